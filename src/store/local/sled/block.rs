//! How entries are packed into sled's values.
//!
//! A block holds neighbouring entries, and is stored under the last of their keys. So a key is in the first block that
//! is not before it, or in none. Version 0.1 wrote only blocks of one entry. An empty value is no block.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;

use ::sled::IVec;

use super::chunks::Chunks;
use crate::store::keys;

/// sled never syncs a page that it moves to a file of its own. A full leaf of such values stays under that size.
pub const BLOCK_BYTES: usize = 4096;

/// A block ends in one of these: after its only value, after the place of that value's chunks, or after many entries.
const WHOLE: u8 = 0;
const CHUNKED: u8 = 1;
const PACKED: u8 = 2;

/// A packed entry starts with three lengths: what its key shares with the one before, the rest of it, and its value.
const LENGTHS_BYTES: usize = 6;

pub enum Value<'a> {
    Whole(Cow<'a, [u8]>),
    Chunked(Chunks),
}

pub type Entry = (Vec<u8>, Value<'static>);

/// Adds entries of the block under the key `last` to `entries`, or gives `None` if it is malformed. `place` says
/// whether a key is before, among or after those that are wanted.
pub fn unpack(last: &[u8], block: &[u8], place: impl Fn(&[u8]) -> Ordering, entries: &mut Vec<Entry>) -> Option<()> {
    match block.split_last()? {
        (&(WHOLE | CHUNKED), _) if place(last).is_ne() => {}
        (&WHOLE, value) => entries.push((last.to_vec(), Value::Whole(value.to_vec().into()))),
        (&CHUNKED, chunks) => entries.push((last.to_vec(), Value::Chunked(Chunks::decode(chunks)?))),
        (&PACKED, mut rest) => {
            let mut key = Vec::with_capacity(last.len());
            while !rest.is_empty() {
                let (shared, suffix, value) =
                    (take_length(&mut rest)?, take_length(&mut rest)?, take_length(&mut rest)?);
                key.truncate(shared);
                key.extend_from_slice(rest.split_off(..suffix)?);
                let value = rest.split_off(..value)?;
                match place(&key) {
                    Ordering::Less => {}
                    Ordering::Equal => entries.push((key.clone(), Value::Whole(value.to_vec().into()))),
                    Ordering::Greater => break,
                }
            }
        }
        _ => return None,
    }
    Some(())
}

fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    Some(u16::from_le_bytes(bytes.split_off(..2)?.try_into().ok()?).into())
}

/// Cuts entries into blocks, and gives each with its key. A whole value must be shorter than a block.
pub fn pack(entries: &BTreeMap<Cow<'_, [u8]>, Value<'_>>) -> Vec<(IVec, IVec)> {
    let (mut blocks, mut neighbours) = (Vec::new(), Vec::new());
    for (key, value) in entries {
        let key: &[u8] = key;
        let alone = match value {
            // Version 0.1 must still find the store's format, so that it refuses the store.
            Value::Whole(value) if key == keys::FORMAT.as_bytes() => [&value[..], &[WHOLE]].concat(),
            Value::Chunked(chunks) => [&chunks.encode()[..], &[CHUNKED]].concat(),
            Value::Whole(value) => {
                neighbours.push((key, &value[..]));
                continue;
            }
        };
        pack_evenly(&std::mem::take(&mut neighbours), &mut blocks);
        blocks.push((IVec::from(key), IVec::from(alone)));
    }
    pack_evenly(&neighbours, &mut blocks);
    blocks
}

/// Makes blocks of about one size. If all but the last were full, each later insertion would split off a tiny one.
fn pack_evenly(entries: &[(&[u8], &[u8])], blocks: &mut Vec<(IVec, IVec)>) {
    let mut previous: &[u8] = &[];
    let mut shared = Vec::with_capacity(entries.len());
    for &(key, _) in entries {
        shared.push(previous.iter().zip(key).take_while(|(a, b)| a == b).count());
        previous = key;
    }
    let size = |index: usize| LENGTHS_BYTES + entries[index].0.len() - shared[index] + entries[index].1.len();
    let total: usize = (0..entries.len()).map(size).sum();
    let even = total / total.div_ceil(BLOCK_BYTES).max(1);

    let mut block = Vec::with_capacity(BLOCK_BYTES);
    for (index, &(key, value)) in entries.iter().enumerate() {
        let is_first = block.is_empty();
        let (prefix, suffix) = key.split_at(if is_first { 0 } else { shared[index] });
        let bytes = block.len() + LENGTHS_BYTES + suffix.len() + value.len();
        let is_last = index + 1 == entries.len() || bytes > even || bytes + size(index + 1) >= BLOCK_BYTES;
        if is_first && is_last {
            block.extend_from_slice(value);
        } else {
            for length in [prefix.len(), suffix.len(), value.len()] {
                block.extend_from_slice(&(length as u16).to_le_bytes());
            }
            block.extend_from_slice(suffix);
            block.extend_from_slice(value);
        }
        if is_last {
            block.push(if is_first { WHOLE } else { PACKED });
            blocks.push((IVec::from(key), IVec::from(block.as_slice())));
            block.clear();
        }
    }
}
