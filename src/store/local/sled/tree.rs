//! The entries that checkpoints have moved to sled.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::iter::{self, Peekable};
use std::path::Path;

use ::sled::{Batch, Db, IVec};
use parking_lot::{RwLock, RwLockReadGuard};

use super::block::{self, BLOCK_BYTES, Entry, Value};
use super::changes::Changes;
use super::chunks::{CHUNK_PREFIX, Chunks, chunks_id};
use super::log;
use crate::store::local::disk;
use crate::store::local::engine::Fault;
use crate::store::local::watermark::Closed;
use crate::store::scan::{KeyRange, directed};

const CACHE_BYTES: u64 = 32 << 20;
/// How much of a checkpoint is written at once. Readers wait meanwhile.
const PART_BYTES: usize = 1 << 20;
/// The entries that one of sled's leaves has after a split.
const LEAF_ENTRIES: usize = 9;
/// The end of the blocks.
const END: &[u8] = &[CHUNK_PREFIX];

pub struct Tree {
    db: Db,
    /// A checkpoint moves entries between blocks, and a read may take several looks.
    blocks: RwLock<()>,
    /// sled's `flush` does not reach the disk, so its log is synced through this second descriptor.
    file: File,
}

impl Tree {
    pub fn open(folder: &Path) -> Result<Self, Fault> {
        // sled would take a snapshot that a kill or a full disk left unfinished for its latest.
        for snapshot in log::snapshots(folder)? {
            if log::is_unfinished(&snapshot) {
                fs::remove_file(snapshot)?;
            }
        }
        let config = ::sled::Config::new().path(folder).cache_capacity(CACHE_BYTES);
        let db =
            disk::retry_while_locked(|| config.open(), |error| error.to_string().contains("could not acquire lock"))?;
        db.flush()?;
        // sled syncs neither its settings nor its snapshot, and a killed process may have left either log unsynced.
        for path in disk::list(folder)? {
            if path.is_file() {
                disk::sync(&path)?;
            }
        }
        disk::sync(folder)?;
        Ok(Self { db, blocks: RwLock::default(), file: File::open(folder.join("db"))? })
    }

    pub fn read(&self) -> Reader<'_> {
        Reader { db: &self.db, _at_rest: self.blocks.read() }
    }

    /// Applies the changes and syncs them. A kill leaves some of them applied, each wholly. One thread at a time calls this.
    pub fn apply(&self, changes: &Changes) -> Result<(), Fault> {
        let mut changes = changes.iter().peekable();
        while changes.peek().is_some() {
            let mut part = Part::new(&self.db)?;
            while part.bytes < PART_BYTES
                && let Some(&(key, _)) = changes.peek()
            {
                part.rewrite_block(key, &mut changes)?;
            }
            let _no_readers = self.blocks.write();
            part.write()?;
        }
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }

    pub fn close(self) -> Result<Closed, Fault> {
        let Self { db, file, .. } = self;
        db.flush()?;
        let log_end = u64::try_from(db.context.pagecache.log.stable_offset() + 1)?;
        drop(db);
        file.sync_data()?;
        Ok(Closed { log_end, layout: log::layout(&file)? })
    }
}

/// The tree at one moment.
pub struct Reader<'a> {
    db: &'a Db,
    _at_rest: RwLockReadGuard<'a, ()>,
}

impl Reader<'_> {
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let Some((last, block)) = self.blocks(key, END).next().transpose()? else { return Ok(None) };
        unpack(&last, &block, |other| other.cmp(key))?.pop().map(|(_, value)| self.load(key, value)).transpose()
    }

    pub fn range(&self, range: &KeyRange, reverse: bool) -> impl Iterator<Item = Result<Entry, Fault>> {
        let (low, high) = (range.low.as_slice(), range.high.as_slice());
        let place = move |key: &[u8]| match key {
            _ if key < low => Ordering::Less,
            _ if key < high => Ordering::Equal,
            _ => Ordering::Greater,
        };
        // The first block past the range may start inside it.
        let past = iter::once_with(move || self.blocks(high, END).next()).flatten();
        directed(self.blocks(low, high).chain(past), reverse).flat_map(move |block| {
            let entries = block.map_err(Fault::from).and_then(|(last, block)| unpack(&last, &block, place));
            let (entries, fault) = match entries {
                Ok(entries) => (entries, None),
                Err(fault) => (Vec::new(), Some(Err(fault))),
            };
            directed(entries.into_iter(), reverse).map(Ok).chain(fault)
        })
    }

    /// Reads the chunks of a value, if it has any.
    pub fn load(&self, key: &[u8], value: Value<'_>) -> Result<Vec<u8>, Fault> {
        let chunks = match value {
            Value::Whole(value) => return Ok(value.into_owned()),
            Value::Chunked(chunks) => chunks,
        };
        let mut value = Vec::new();
        for chunk_key in chunks.keys() {
            value.extend_from_slice(&self.db.get(chunk_key)?.ok_or_else(|| damaged(key))?);
        }
        Ok(value)
    }

    fn blocks(&self, low: &[u8], high: &[u8]) -> impl DoubleEndedIterator<Item = ::sled::Result<(IVec, IVec)>> + use<> {
        self.db.range(low..high).filter(|block| !block.as_ref().is_ok_and(|(_, block)| block.is_empty()))
    }
}

fn unpack(last: &[u8], block: &[u8], place: impl Fn(&[u8]) -> Ordering) -> Result<Vec<Entry>, Fault> {
    let mut entries = Vec::new();
    block::unpack(last, block, place, &mut entries).ok_or_else(|| damaged(last))?;
    Ok(entries)
}

fn damaged(key: &[u8]) -> Fault {
    format!("what is stored under `{}` is damaged", key.escape_ascii()).into()
}

/// A part of a checkpoint, which sled applies wholly or not at all.
struct Part<'a> {
    db: &'a Db,
    batch: Batch,
    bytes: usize,
    /// Long rows of new keys, which get empty values first. sled rewrites a leaf several times while it fills and
    /// splits it, and this way it has little to copy, and leaves little garbage on disk.
    placeholders: Vec<IVec>,
    next_chunks_id: u64,
}

impl<'a> Part<'a> {
    fn new(db: &'a Db) -> Result<Self, Fault> {
        let next_chunks_id = db.last()?.and_then(|(key, _)| chunks_id(&key)).map_or(0, |id| id + 1);
        Ok(Self { db, batch: Batch::default(), bytes: 0, placeholders: Vec::new(), next_chunks_id })
    }

    /// Takes the changes that fall into the same block as `first`, until the part is full.
    fn rewrite_block<'c>(
        &mut self,
        first: &[u8],
        changes: &mut Peekable<impl Iterator<Item = (&'c [u8], Option<&'c [u8]>)>>,
    ) -> Result<(), Fault> {
        let old = self.find_block(first)?;
        let mut entries: BTreeMap<Cow<'c, [u8]>, Value<'c>> = BTreeMap::new();
        if let Some((last, block)) = &old {
            for (key, value) in unpack(last, block, |_| Ordering::Equal)? {
                entries.insert(Cow::Owned(key), value);
            }
        }
        let old_key = old.as_ref().map_or(END, |(last, _)| &last[..]);
        while self.bytes < PART_BYTES
            && let Some((key, value)) = changes.next_if(|(key, _)| *key <= old_key)
        {
            self.bytes += key.len() + value.map_or(0, <[u8]>::len);
            let replaced = match value {
                Some(value) => entries.insert(Cow::Borrowed(key), self.split(value)),
                None => entries.remove(key),
            };
            if let Some(Value::Chunked(chunks)) = replaced {
                for chunk_key in chunks.keys() {
                    self.batch.remove(chunk_key);
                }
            }
        }

        let mut blocks = block::pack(&entries);
        if blocks.len() > LEAF_ENTRIES {
            // The end of the row goes first, so that the splits do not carry the blocks after it along.
            let (start, end) = blocks.split_at(blocks.len() - LEAF_ENTRIES);
            let keys = end.iter().chain(start).map(|(key, _)| key);
            self.placeholders.extend(keys.filter(|key| key[..] != *old_key).cloned());
        }
        if let Some(old) = old {
            self.bytes += old.1.len();
            if blocks.last() == Some(&old) {
                blocks.pop();
            } else {
                self.batch.remove(old.0);
            }
        }
        for (key, block) in blocks {
            self.batch.insert(key, block);
        }
        Ok(())
    }

    /// Finds the block for `key`, and removes the placeholders that a kill has left on the way.
    fn find_block(&mut self, key: &[u8]) -> Result<Option<(IVec, IVec)>, Fault> {
        for entry in self.db.range(key..END) {
            let (last, block) = entry?;
            if !block.is_empty() {
                return Ok(Some((last, block)));
            }
            self.batch.remove(last);
        }
        Ok(None)
    }

    /// Writes the chunks of `value`, if it needs any, and gives what its block is to hold.
    fn split<'v>(&mut self, value: &'v [u8]) -> Value<'v> {
        if value.len() < BLOCK_BYTES {
            return Value::Whole(Cow::Borrowed(value));
        }
        let chunks = Chunks { id: self.next_chunks_id, count: value.len().div_ceil(BLOCK_BYTES) as u64 };
        self.next_chunks_id += 1;
        for (key, chunk) in chunks.keys().zip(value.chunks(BLOCK_BYTES)) {
            self.placeholders.push(key.clone());
            self.batch.insert(key, chunk);
        }
        Value::Chunked(chunks)
    }

    fn write(self) -> Result<(), Fault> {
        for key in self.placeholders {
            self.db.insert(key, IVec::default())?;
        }
        Ok(self.db.apply_batch(self.batch)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Write;

    fn apply(tree: &Tree, writes: Vec<Write>) {
        let mut changes = Changes::default();
        changes.apply(writes);
        tree.apply(&changes).unwrap();
    }

    #[test]
    fn replaced_and_deleted_values_leave_no_chunks_and_no_blobs() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path()).unwrap();
        let put = |key: &str, length| Write::Put(key.into(), vec![7; length]);
        apply(&tree, vec![put("a", 900_000), put("b", 20_000)]);
        apply(&tree, vec![put("b", 5_000)]);
        assert_eq!(fs::read_dir(folder.path().join("blobs")).unwrap().count(), 0);
        apply(&tree, vec![put("a", 1), Write::Delete("b".into())]);
        assert_eq!(tree.db.len(), 1);
    }

    #[test]
    fn a_placeholder_that_a_kill_has_left_hides_nothing_and_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path()).unwrap();
        apply(&tree, vec![Write::Put("a".into(), vec![1]), Write::Put("c".into(), vec![3])]);
        tree.db.insert("b", IVec::default()).unwrap();
        assert_eq!(tree.read().get(b"a").unwrap(), Some(vec![1]));
        assert_eq!(tree.read().get(b"b").unwrap(), None);
        apply(&tree, vec![Write::Put("b".into(), vec![2])]);
        assert_eq!(tree.db.len(), 1);
        assert_eq!(tree.read().range(&KeyRange { low: "a".into(), high: "c".into() }, true).count(), 2);
    }
}
