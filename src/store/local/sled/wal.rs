//! The write-ahead log: the files `wal.N`, which hold the commits that sled may not have yet.
//!
//! A file is a row of records, one for each group of commits. A record is the length and the checksum of its body, a
//! checksum of those, and the body. Each opening and each checkpoint starts a new file, so only a file's last record
//! can be torn. Replaying a file that sled already has changes nothing, provided that the later files follow.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::changes::Changes;
use crate::store::local::disk;
use crate::store::local::engine::Fault;
use crate::store::local::seal::SEAL_KEY;
use crate::store::{Write, checksum};

const HEADER_BYTES: usize = 16;
/// A sync takes longer if the file has grown. So a small record that passes the end brings zeros for the next ones.
const SMALL_RECORD_BYTES: usize = 8 << 10;
const GROWTH_BYTES: usize = 64 << 10;

/// The file that is being written.
pub struct Wal {
    file: File,
    /// Where the records end, and where the zeros after them do.
    end: u64,
    length: u64,
}

impl Wal {
    /// Starts a file after all that are there.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let last = files(folder)?.last().and_then(|path| number_of(path));
        let file = File::create_new(folder.join(format!("wal.{}", last.unwrap_or(0).saturating_add(1))))?;
        disk::sync(folder)?;
        Ok(Self { file, end: 0, length: 0 })
    }

    /// Writes and syncs one record, and gives its size.
    pub fn append(&mut self, writes: &[Write]) -> Result<u64, Fault> {
        let mut record = encode(writes, self.end)?;
        let size = record.len() as u64;
        if self.end + size > self.length && record.len() < SMALL_RECORD_BYTES {
            record.resize(GROWTH_BYTES, 0);
            self.length = self.end + GROWTH_BYTES as u64;
        }
        self.file.write_all_at(&record, self.end)?;
        self.file.sync_data()?;
        self.end += size;
        Ok(size)
    }
}

/// Lists the files, oldest first.
pub fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = disk::list(folder)?;
    files.retain(|path| number_of(path).is_some());
    files.sort_by_key(|path| number_of(path));
    Ok(files)
}

fn number_of(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_prefix("wal.")?.parse().ok()
}

/// Makes the newest file durable, before commits build on what was replayed from it. Its last record may be only in
/// the page cache, after a kill or a failed sync. Linux forgets a page whose sync has failed, so it is written again.
pub fn sync_newest(folder: &Path) -> io::Result<()> {
    let Some(path) = files(folder)?.pop() else { return Ok(()) };
    let file = File::options().write(true).open(&path)?;
    file.write_all_at(&fs::read(&path)?, 0)?;
    file.sync_data()
}

/// Removes files in the order given, so that a power cut cannot bring one back without its successors.
pub fn remove(folder: &Path, files: &[PathBuf]) -> io::Result<()> {
    for file in files {
        fs::remove_file(file)?;
        disk::sync(folder)?;
    }
    Ok(())
}

/// What the files hold.
#[derive(Default)]
pub struct Replay {
    pub changes: Changes,
    pub bytes: u64,
    /// What no kill can explain.
    pub damage: Vec<String>,
}

impl Replay {
    /// Reads the whole records.
    pub fn read(folder: &Path) -> io::Result<Self> {
        Self::read_files(folder, false)
    }

    /// Also reads the records that fail their checksum. Most of their values may be whole, and each has its own.
    pub fn salvage(folder: &Path) -> io::Result<Self> {
        Self::read_files(folder, true)
    }

    fn read_files(folder: &Path, salvages: bool) -> io::Result<Self> {
        let mut replay = Self::default();
        for path in files(folder)? {
            let bytes = fs::read(&path)?;
            replay.bytes += bytes.len() as u64;
            // Where the last whole record ends, or the last damage that was reported.
            let mut sound_to = 0;
            let mut next = find_record(&bytes, 0);
            while let Some(record) = next {
                next = find_record(&bytes, record.end());
                if record.start > sound_to {
                    let name = path.file_name().unwrap_or_default().display();
                    replay.damage.push(format!("the file {name} fails a checksum at byte {sound_to}"));
                }
                sound_to = if record.is_whole { record.end() } else { record.start };
                if record.is_whole || salvages {
                    let writes = record.writes();
                    // A last record that lacks its end was torn by a kill, and so never acknowledged.
                    if record.is_whole || next.is_some() || writes.last().is_some_and(is_seal) {
                        replay.changes.apply(writes);
                    }
                }
            }
        }
        Ok(replay)
    }
}

fn is_seal(write: &Write) -> bool {
    write.key() == SEAL_KEY
        && write.value().is_some_and(|stored| checksum::split(SEAL_KEY.as_bytes(), stored).1.is_some())
}

/// Each write is the length of its key, the length of its value plus one (0 deletes), the key, and the value.
fn encode(writes: &[Write], offset: u64) -> Result<Vec<u8>, Fault> {
    let length: usize = writes.iter().map(|write| 6 + write.key().len() + write.value().map_or(0, <[u8]>::len)).sum();
    let mut record = Vec::with_capacity(HEADER_BYTES + length);
    record.resize(HEADER_BYTES, 0);
    for write in writes {
        record.extend(u16::try_from(write.key().len())?.to_le_bytes());
        record.extend(u32::try_from(write.value().map_or(0, |value| value.len() + 1))?.to_le_bytes());
        record.extend_from_slice(write.key().as_bytes());
        record.extend_from_slice(write.value().unwrap_or_default());
    }
    let (header, body) = record.split_at_mut(HEADER_BYTES);
    header[..8].copy_from_slice(&(length as u64).to_le_bytes());
    header[8..12].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    let checksum = header_checksum(&header[..12], offset);
    header[12..].copy_from_slice(&checksum);
    Ok(record)
}

/// Covers the record's place, so that a copy of a record inside a value is not taken for one.
fn header_checksum(fields: &[u8], offset: u64) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(offset as u32);
    hasher.update(fields);
    hasher.finalize().to_le_bytes()
}

struct Record<'a> {
    start: usize,
    /// As much of it as the file has.
    body: &'a [u8],
    is_whole: bool,
}

/// Finds the first record from the byte `from` on whose header is whole.
fn find_record(bytes: &[u8], from: usize) -> Option<Record<'_>> {
    (from..bytes.len()).find_map(|start| {
        let (header, rest) = bytes[start..].split_at_checked(HEADER_BYTES)?;
        let length = u64::from_le_bytes(*header.first_chunk()?);
        if !(1..1 << 40).contains(&length) || header[12..] != header_checksum(&header[..12], start as u64) {
            return None;
        }
        let body = &rest[..length.min(rest.len() as u64) as usize];
        let is_whole = body.len() as u64 == length && header[8..12] == crc32fast::hash(body).to_le_bytes();
        Some(Record { start, body, is_whole })
    })
}

impl Record<'_> {
    fn end(&self) -> usize {
        self.start + HEADER_BYTES + self.body.len()
    }

    /// Reads the writes, up to one that makes no sense.
    fn writes(&self) -> Vec<Write> {
        let mut rest = self.body;
        std::iter::from_fn(|| take_write(&mut rest)).collect()
    }
}

fn take_write(bytes: &mut &[u8]) -> Option<Write> {
    let key_length = u16::from_le_bytes(bytes.split_off(..2)?.try_into().ok()?);
    let value_length = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?).checked_sub(1);
    let key = String::from_utf8_lossy(bytes.split_off(..usize::from(key_length))?).into_owned();
    Some(match value_length {
        Some(length) => Write::Put(key, bytes.split_off(..length as usize)?.to_vec()),
        None => Write::Delete(key),
    })
}
