//! A store of readable JSON, for debugging: `data.json`, and the groups since it was written in `changes.jsonl`.
//!
//! Changes that the data's seal already counts are skipped, so a kill between rewriting one file and emptying the other
//! is harmless.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write as _};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::disk;
use super::engine::{Engine, Fault, Format};
use super::readable::Readable;
use super::seal::{Audit, SEAL_KEY, Seal};
use super::watermark::{Closed, Watermark};
use crate::store::memory::Table;
use crate::store::{DAMAGED, Entries, Scan, Write, checksum, keys};

const DATA: &str = "data.json";
const CHANGES: &str = "changes.jsonl";
/// Changes are folded into the data when they outweigh both it and this.
const MIN_FOLDED_BYTES: u64 = 1 << 20;

pub(super) struct JsonFormat;

impl Format for JsonFormat {
    fn verify(&self, folder: &Path, watermark: Watermark) -> Result<Vec<String>, Fault> {
        let Contents { table, mut problems, .. } = Contents::read(folder)?;
        problems.extend(Audit::of(&table).problem(watermark.batches));
        Ok(problems)
    }

    fn salvage(&self, folder: &Path) -> Result<Table, Fault> {
        Ok(Contents::read(folder)?.table)
    }

    fn open(&self, folder: &Path) -> Result<Box<dyn Engine>, Fault> {
        Ok(Box::new(Files::open(folder)?))
    }

    fn files(&self, folder: &Path) -> Result<Vec<PathBuf>, Fault> {
        Ok(vec![folder.join(CHANGES), folder.join(DATA)])
    }

    fn replace(&self, folder: &Path, new: &Path) -> Result<(), Fault> {
        // By way of the name that a fold uses, which so takes the place of any that a kill left unfinished.
        let unfinished = folder.join(DATA).with_added_extension("new");
        fs::rename(new.join(DATA), &unfinished)?;
        disk::rename(&unfinished, &folder.join(DATA))?;
        disk::rename(&new.join(CHANGES), &folder.join(CHANGES))?;
        Ok(())
    }
}

/// All that can be read from the two files.
#[derive(Default)]
struct Contents {
    table: Table,
    problems: Vec<String>,
    data_bytes: u64,
    /// The length of the changes up to their last line's end.
    changes_bytes: u64,
}

impl Contents {
    fn read(folder: &Path) -> io::Result<Self> {
        let read = |name| match fs::read(folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        };
        let mut contents = Self::default();
        if let Some(data) = read(DATA)? {
            contents.data_bytes = data.len() as u64;
            contents.add_data(&data);
        }
        let count = |stored: Option<&[u8]>| stored.and_then(Seal::decode).map(|seal| seal.batches);
        let folded = count(contents.table.get(SEAL_KEY));
        let lines = read(CHANGES)?.unwrap_or_default();
        for (line, number) in lines.split_inclusive(|byte| *byte == b'\n').zip(1..) {
            // A line without its end was cut off by a kill, and so never acknowledged.
            if !line.ends_with(b"\n") {
                break;
            }
            contents.changes_bytes += line.len() as u64;
            match parse(line) {
                Ok(writes) => {
                    let batches = count(writes.iter().find(|write| write.key() == SEAL_KEY).and_then(Write::value));
                    if batches.is_none() || batches > folded {
                        contents.table.apply(writes);
                    }
                }
                Err(error) => contents.problems.push(format!("line {number} of {CHANGES} is damaged: {error}")),
            }
        }
        Ok(contents)
    }

    fn add_data(&mut self, data: &[u8]) {
        let error = match parse(data) {
            Ok(writes) => return self.table.apply(writes),
            Err(error) => error,
        };
        self.problems.push(format!("{DATA} is damaged: {error}"));
        // Each entry starts a line with two spaces and its key, so it can be read by itself.
        for entry in String::from_utf8_lossy(data).split("\n  \"").skip(1) {
            let entry = entry.rsplit_once("\n  }").map_or(entry, |(entry, _)| entry);
            self.table.apply(parse(format!("{{\"{entry}}}}}").as_bytes()).unwrap_or_default());
        }
    }
}

/// A value and its checksum, as the files show them.
#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    value: Readable,
    #[serde(skip_serializing_if = "Option::is_none")]
    crc: Option<u32>,
}

impl Entry {
    fn of(key: &[u8], stored: &[u8]) -> Self {
        let (value, crc) = checksum::split(key, stored);
        Self { value: Readable::of(value), crc }
    }

    /// Reads an entry as the bytes that are stored. One that makes no sense will fail its checksum.
    fn parse(mut json: Value) -> Vec<u8> {
        let crc = json.as_object_mut().and_then(|fields| fields.remove("crc"));
        let value = Readable::deserialize(json).ok().and_then(|value| value.into_bytes().ok());
        let mut stored = value.unwrap_or_else(|| DAMAGED.to_vec());
        if let Some(crc) = crc {
            checksum::append(u32::deserialize(crc).unwrap_or(0), &mut stored);
        }
        stored
    }
}

struct Files {
    folder: PathBuf,
    table: RwLock<Table>,
    changes: File,
    data_bytes: AtomicU64,
}

impl Files {
    fn open(folder: &Path) -> Result<Self, Fault> {
        fs::create_dir_all(folder)?;
        let Contents { table, data_bytes, changes_bytes, .. } = Contents::read(folder)?;
        let changes = File::options().create(true).append(true).open(folder.join(CHANGES))?;
        changes.set_len(changes_bytes)?;
        changes.sync_all()?;
        disk::sync(folder)?;
        Ok(Self { folder: folder.into(), table: RwLock::new(table), changes, data_bytes: data_bytes.into() })
    }

    /// Rewrites the data and empties the changes, if these are more than `spared` bytes.
    fn fold(&self, spared: u64) -> Result<(), Fault> {
        if self.changes.metadata()?.len() <= spared {
            return Ok(());
        }
        let unfinished = self.folder.join(DATA).with_added_extension("new");
        let mut file = BufWriter::new(File::create(&unfinished)?);
        let table = self.table.read();
        let entries = table.0.iter().map(|(key, value)| (String::from_utf8_lossy(key), Entry::of(key, value)));
        serde::Serializer::collect_map(&mut serde_json::Serializer::pretty(&mut file), entries)?;
        file.write_all(b"\n")?;
        let file = file.into_inner()?;
        file.sync_all()?;
        disk::rename(&unfinished, &self.folder.join(DATA))?;
        self.data_bytes.store(file.metadata()?.len(), Ordering::Relaxed);
        self.changes.set_len(0)?;
        Ok(self.changes.sync_all()?)
    }
}

/// Reads an object of keys and values, where `null` deletes.
fn parse(json: &[u8]) -> serde_json::Result<Vec<Write>> {
    let json = json.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(json);
    let entries = serde_json::from_slice::<BTreeMap<String, Option<Value>>>(json)?;
    let write = |(key, entry)| match entry {
        Some(entry) => Write::Put(key, Entry::parse(entry)),
        None => Write::Delete(key),
    };
    Ok(entries.into_iter().map(write).collect())
}

impl Engine for Files {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.table.read().get(key).map(<[u8]>::to_vec))
    }

    fn scan(&self, scan: Scan<'_>) -> Result<Entries, Fault> {
        Ok(self.table.read().scan(scan)?)
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), Fault> {
        self.fold(self.data_bytes.load(Ordering::Relaxed).max(MIN_FOLDED_BYTES))?;
        let last_writes = keys::last_writes(writes.iter());
        let readable: BTreeMap<_, _> = last_writes
            .into_iter()
            .map(|(key, value)| (key, value.map(|value| Entry::of(key.as_bytes(), value))))
            .collect();
        let mut line = serde_json::to_vec(&readable)?;
        line.push(b'\n');
        (&self.changes).write_all(&line)?;
        self.changes.sync_data()?;
        self.table.write().apply(writes);
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<Option<Closed>, Fault> {
        self.fold(0)?;
        Ok(None)
    }
}
