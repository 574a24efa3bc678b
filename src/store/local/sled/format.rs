//! Checks, salvages and replaces the files of a sled database.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::engine::Sled;
use super::log::{self, Extent, Log};
use super::pages::Pages;
use super::wal::{self, Replay};
use crate::store::local::disk;
use crate::store::local::engine::{Engine, Fault, Format};
use crate::store::local::seal::Audit;
use crate::store::local::watermark::Watermark;
use crate::store::memory::Table;

pub(in crate::store::local) struct SledFormat;

impl Format for SledFormat {
    fn verify(&self, folder: &Path, watermark: Watermark) -> Result<Vec<String>, Fault> {
        let Replay { changes, bytes: logged, damage: mut problems } = Replay::read(folder)?;
        let mut audit = Audit::default();
        for (key, stored) in changes.iter() {
            if let Some(stored) = stored {
                audit.add(key, stored);
            }
        }
        let Some(file) = open_log(folder)? else {
            problems.extend(audit.problem(watermark.batches));
            return Ok(problems);
        };
        if !has_whole_settings(folder)? {
            problems.push("the file conf fails its checksum".to_owned());
        }
        // After an orderly close it is enough to read what sled will. Older pages are checked as they are used.
        if let Some(closed) = watermark.closed
            && logged == 0
            && closed.layout == log::layout(&file)?
        {
            let log = Log::read(folder, &file, Extent::SinceSnapshot)?;
            if log.damage.is_empty() && log.broken_segment.is_none() && log.end >= closed.log_end {
                return Ok(problems);
            }
        }
        let log = Log::read(folder, &file, Extent::UpToTear)?;
        let lost_pages = Pages { folder, file: &file, log: &log }.visit(|key, stored| {
            if changes.get(&key).is_none() {
                audit.add(&key, &stored);
            }
        })?;
        let loss = lost_pages.or_else(|| audit.problem(watermark.batches));
        problems.extend(log.damage);
        // A watermark shows whether a tear has cost any commit, and lets a store that has lost none be rebuilt.
        if watermark.batches == 0 || loss.is_some() {
            problems.extend(log.tear);
        }
        if watermark.batches > 0 {
            problems.extend(log.broken_segment);
        }
        problems.extend(loss);
        Ok(problems)
    }

    fn salvage(&self, folder: &Path) -> Result<Table, Fault> {
        let mut table = Table::default();
        if let Some(file) = open_log(folder)? {
            let log = Log::read(folder, &file, Extent::Everything)?;
            table.0 = Pages { folder, file: &file, log: &log }.gather()?;
        }
        for (key, stored) in Replay::salvage(folder)?.changes.iter() {
            match stored {
                Some(stored) => table.0.insert(key.to_vec(), stored.to_vec()),
                None => table.0.remove(key),
            };
        }
        Ok(table)
    }

    fn open(&self, folder: &Path) -> Result<Box<dyn Engine>, Fault> {
        Ok(Box::new(Sled::open(folder)?))
    }

    fn files(&self, folder: &Path) -> Result<Vec<PathBuf>, Fault> {
        let fixed = vec![folder.join("db"), folder.join("conf")];
        Ok([fixed, log::snapshots(folder)?, blobs(folder)?, wal::files(folder)?].concat())
    }

    fn replace(&self, folder: &Path, new: &Path) -> Result<(), Fault> {
        // sled can do without a snapshot, but not with that of another log.
        for snapshot in log::snapshots(folder)? {
            fs::remove_file(snapshot)?;
        }
        disk::sync(folder)?;
        let mut unused = blobs(folder)?;
        for file in blobs(new)?.into_iter().chain([new.join("conf"), new.join("db")]) {
            let target = folder.join(file.strip_prefix(new)?);
            disk::rename(&file, &target)?;
            unused.retain(|blob| *blob != target);
        }
        for blob in unused {
            fs::remove_file(blob)?;
        }
        Ok(wal::remove(folder, &wal::files(folder)?)?)
    }
}

/// Opens the log, once sled's threads have let go of it: they can outlast a database by a moment.
fn open_log(folder: &Path) -> Result<Option<File>, Fault> {
    let file = match File::open(folder.join("db")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    disk::retry_while_locked(|| file.try_lock(), |error| matches!(error, TryLockError::WouldBlock))?;
    file.unlock()?;
    Ok(Some(file))
}

/// Checks the file `conf`. sled writes it again if it is missing or has no more than eight bytes.
fn has_whole_settings(folder: &Path) -> io::Result<bool> {
    let bytes = match fs::read(folder.join("conf")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
        other => other?,
    };
    Ok(match bytes.split_last_chunk() {
        Some((settings, checksum)) if bytes.len() > 8 => crc32fast::hash(settings) == u32::from_le_bytes(*checksum),
        _ => true,
    })
}

fn blobs(folder: &Path) -> io::Result<Vec<PathBuf>> {
    disk::list(&folder.join("blobs"))
}
