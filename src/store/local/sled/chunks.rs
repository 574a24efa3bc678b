//! How values too long for a block are cut into chunks, each under a key of its own.

use std::cmp::Ordering;

use ::sled::IVec;
use foldhash::HashMap;

use super::block::{self, Value};
use crate::store::DAMAGED;

/// Starts the keys of chunks, which so lie beyond all text.
pub const CHUNK_PREFIX: u8 = 0xFF;

/// Where the chunks of one value are.
#[derive(Clone, Copy)]
pub struct Chunks {
    pub id: u64,
    pub count: u64,
}

impl Chunks {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[id, count], []) = bytes.as_chunks() else { return None };
        Some(Self { id: u64::from_be_bytes(id), count: u64::from_be_bytes(count) })
    }

    pub fn encode(self) -> Vec<u8> {
        [self.id, self.count].map(u64::to_be_bytes).concat()
    }

    pub fn keys(self) -> impl Iterator<Item = IVec> {
        (0..self.count)
            .map(move |index| [&[CHUNK_PREFIX][..], &self.id.to_be_bytes(), &index.to_be_bytes()].concat().into())
    }
}

/// Puts entries together from sled's, which must come in the order of their keys.
#[derive(Default)]
pub struct Assembler {
    /// The key and the number of chunks of each value whose chunks are still to come, by their id.
    awaited: HashMap<u64, (Vec<u8>, u64)>,
    id: u64,
    chunks: Vec<Vec<u8>>,
}

impl Assembler {
    /// Takes one of sled's entries, and gives the keys and values that it completes.
    pub fn add(&mut self, key: Vec<u8>, stored: Vec<u8>) -> Vec<(Vec<u8>, Vec<u8>)> {
        if stored.is_empty() {
            return Vec::new();
        }
        if let Some(id) = chunks_id(&key) {
            return Vec::from_iter(self.add_chunk(id, stored));
        }
        let (mut entries, mut complete) = (Vec::new(), Vec::new());
        if block::unpack(&key, &stored, |_| Ordering::Equal, &mut entries).is_none() {
            complete.push((key, DAMAGED.to_vec()));
        }
        for (key, value) in entries {
            match value {
                Value::Whole(value) => complete.push((key, value.into_owned())),
                Value::Chunked(Chunks { id, count }) => {
                    self.awaited.insert(id, (key, count));
                }
            }
        }
        complete
    }

    fn add_chunk(&mut self, id: u64, chunk: Vec<u8>) -> Option<(Vec<u8>, Vec<u8>)> {
        if std::mem::replace(&mut self.id, id) != id {
            self.chunks.clear();
        }
        self.chunks.push(chunk);
        if self.awaited.get(&id)?.1 != self.chunks.len() as u64 {
            return None;
        }
        Some((self.awaited.remove(&id)?.0, self.chunks.concat()))
    }

    /// Gives the values that lack chunks.
    pub fn finish(self) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        self.awaited.into_values().map(|(key, _)| (key, DAMAGED.to_vec()))
    }
}

/// Reads the id in the key of a chunk.
pub fn chunks_id(key: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*key.strip_prefix(&[CHUNK_PREFIX])?.first_chunk()?))
}
