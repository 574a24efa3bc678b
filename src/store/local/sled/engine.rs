//! An open store on sled: the write-ahead log, and checkpoints on a thread of their own.
//!
//! A read looks at the latest changes, then at those that a checkpoint is moving, and then at the tree. A change is
//! there only once it is synced.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use parking_lot::{Mutex, RwLock};

use super::block::Value;
use super::changes::Changes;
use super::tree::Tree;
use super::wal::{self, Replay, Wal};
use crate::store::local::engine::{Engine, Fault};
use crate::store::local::watermark::Closed;
use crate::store::scan::{KeyRange, directed};
use crate::store::{Entries, Scan, Write, keys};

/// A checkpoint starts once this much is logged. Commits wait if the last one has not ended by then.
const CHECKPOINT_BYTES: u64 = 4 << 20;
/// One also starts once scans have stepped over this many deletions, as they do when a queue is read from its head.
const CHECKPOINT_SKIPS: u64 = 200_000;

pub(super) struct Sled {
    layers: Arc<Layers>,
    logger: Mutex<Logger>,
}

struct Layers {
    folder: PathBuf,
    recent: RwLock<Recent>,
    tree: Tree,
    /// How many deletions scans have stepped over since the last checkpoint began.
    skips: AtomicU64,
}

struct Recent {
    latest: Changes,
    moving: Arc<Changes>,
}

struct Logger {
    wal: Option<Wal>,
    /// How much of the log no checkpoint has taken.
    bytes: u64,
    checkpoint: Option<JoinHandle<Result<(), Fault>>>,
}

impl Sled {
    /// Leaves what a killed process has logged to the next checkpoint, so that opening needs little room.
    pub fn open(folder: &Path) -> Result<Self, Fault> {
        let tree = Tree::open(folder)?;
        let Replay { changes, bytes, .. } = Replay::read(folder)?;
        let recent = RwLock::new(Recent { latest: changes, moving: Arc::default() });
        let layers = Arc::new(Layers { folder: folder.into(), recent, tree, skips: AtomicU64::new(0) });
        Ok(Self { layers, logger: Mutex::new(Logger { wal: None, bytes, checkpoint: None }) })
    }
}

impl Logger {
    fn start_checkpoint(&mut self, layers: &Arc<Layers>) -> Result<(), Fault> {
        self.finish_checkpoint()?;
        let files = wal::files(&layers.folder)?;
        if files.is_empty() && self.bytes == 0 {
            return Ok(());
        }
        self.wal = None;
        self.bytes = 0;
        layers.skips.store(0, Relaxed);
        let mut recent = layers.recent.write();
        let moving = Arc::new(std::mem::take(&mut recent.latest));
        recent.moving = moving.clone();
        drop(recent);

        let layers = layers.clone();
        let checkpoint = move || -> Result<(), Fault> {
            layers.tree.apply(&moving)?;
            wal::remove(&layers.folder, &files)?;
            layers.recent.write().moving = Arc::default();
            Ok(())
        };
        self.checkpoint = Some(std::thread::Builder::new().name("dormouse-sled".into()).spawn(checkpoint)?);
        Ok(())
    }

    fn finish_checkpoint(&mut self) -> Result<(), Fault> {
        let Some(checkpoint) = self.checkpoint.take() else { return Ok(()) };
        checkpoint.join().unwrap_or_else(|_| Err("a checkpoint has panicked".into()))
    }
}

impl Drop for Logger {
    fn drop(&mut self) {
        // Whoever opens the files next must find them at rest. If it fails, the log still has its commits.
        let _ = self.finish_checkpoint();
    }
}

impl Engine for Sled {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Fault> {
        let (key, recent) = (key.as_bytes(), self.layers.recent.read());
        if let Some(value) = recent.latest.get(key).or_else(|| recent.moving.get(key)) {
            return Ok(value.map(<[u8]>::to_vec));
        }
        drop(recent);
        self.layers.tree.read().get(key)
    }

    fn scan(&self, scan: Scan<'_>) -> Result<Entries, Fault> {
        let Some(range) = KeyRange::of(&scan) else { return Ok(Vec::new()) };
        let (recent, tree) = (self.layers.recent.read(), self.layers.tree.read());
        let [latest, moving] = [&recent.latest, &*recent.moving].map(|changes| {
            directed(changes.range(range.bounds()), scan.reverse)
                .map(|(key, value)| Ok((Cow::Borrowed(key), value.map(|value| Value::Whole(Cow::Borrowed(value))))))
        });
        let stored =
            tree.range(&range, scan.reverse).map(|entry| entry.map(|(key, value)| (Cow::Owned(key), Some(value))));
        let mut entries = Vec::new();
        for entry in overlay(overlay(latest, moving, scan.reverse), stored, scan.reverse) {
            let (key, Some(value)) = entry? else {
                self.layers.skips.fetch_add(1, Relaxed);
                continue;
            };
            if !scan.hides(&key) {
                let value = tree.load(&key, value)?;
                entries.push((keys::text(key)?, value));
                if entries.len() == scan.limit {
                    break;
                }
            }
        }
        Ok(entries)
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), Fault> {
        let logger = &mut *self.logger.lock();
        if logger.checkpoint.as_ref().is_some_and(JoinHandle::is_finished) {
            logger.finish_checkpoint()?;
        }
        let follows_replay = logger.wal.is_none() && logger.bytes > 0;
        if follows_replay {
            wal::sync_newest(&self.layers.folder)?;
        }
        let wal = logger.wal.take().map_or_else(|| Wal::create(&self.layers.folder), Ok)?;
        logger.bytes += logger.wal.insert(wal).append(&writes)?;
        let mut recent = self.layers.recent.write();
        recent.latest.apply(writes);
        // Version 0.1 knows nothing of the log, and must find the format in sled to refuse the store.
        let changes_format = recent.latest.get(keys::FORMAT.as_bytes()).is_some();
        drop(recent);
        let slows_scans = logger.checkpoint.is_none() && self.layers.skips.load(Relaxed) >= CHECKPOINT_SKIPS;
        if changes_format || slows_scans || logger.bytes >= CHECKPOINT_BYTES {
            logger.start_checkpoint(&self.layers)?;
        }
        if changes_format {
            logger.finish_checkpoint()?;
        }
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<Option<Closed>, Fault> {
        let Self { layers, logger } = *self;
        let mut logger = logger.into_inner();
        logger.start_checkpoint(&layers)?;
        logger.finish_checkpoint()?;
        Arc::into_inner(layers).map(|layers| layers.tree.close()).transpose()
    }
}

/// A key in one layer, with its value unless that layer deletes it.
type Layered<'a> = Result<(Cow<'a, [u8]>, Option<Value<'a>>), Fault>;

/// Merges two layers in the order of a scan. Where both have a key, the upper one counts.
fn overlay<'a>(
    upper: impl Iterator<Item = Layered<'a>>,
    lower: impl Iterator<Item = Layered<'a>>,
    reverse: bool,
) -> impl Iterator<Item = Layered<'a>> {
    let (mut upper, mut lower) = (upper.peekable(), lower.peekable());
    std::iter::from_fn(move || {
        let order = match (upper.peek(), lower.peek()) {
            (Some(Ok((a, _))), Some(Ok((b, _)))) if reverse => b.cmp(a),
            (Some(Ok((a, _))), Some(Ok((b, _)))) => a.cmp(b),
            (Some(Err(_)), _) | (_, None) => Ordering::Less,
            _ => Ordering::Greater,
        };
        if order.is_eq() {
            lower.next();
        }
        if order.is_gt() { lower.next() } else { upper.next() }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scans_do_not_step_over_the_same_deletions_for_ever() {
        let folder = tempfile::tempdir().unwrap();
        let sled = Sled::open(folder.path()).unwrap();
        let keys = || (0..1000).map(|number| format!("queue/{number}"));
        sled.write(keys().map(Write::Delete).collect()).unwrap();
        for _ in 0..CHECKPOINT_SKIPS / 1000 {
            assert_eq!(sled.scan(Scan::new("queue/", 1)).unwrap(), []);
        }
        sled.write(vec![Write::Put("other".into(), vec![1])]).unwrap();
        sled.logger.lock().finish_checkpoint().unwrap();
        assert_eq!(sled.scan(Scan::new("", 9)).unwrap(), [("other".to_owned(), vec![1])]);
        assert_eq!(sled.layers.skips.load(Relaxed), 0);
    }
}
