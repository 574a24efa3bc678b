//! Records as bytes: MessagePack with named fields.
//!
//! A long record is packed, so that text which passes through many steps is stored about once. Each large string, list
//! or map in it is replaced by a reference to blocks, which the records of a tree share by hash. This goes from the
//! inside out, so a list of long messages becomes a short list of references, whichever part of a transcript it holds.
//! A very large value is cut at fixed offsets, so one that has grown adds only its new end. A shorter string that the
//! record repeats is stored once in it.
//!
//! Packing and unpacking walk the bytes. A parsed form would take many times the memory of the record.

use foldhash::{HashMap, HashSet};
use rmpv::ValueRef;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A record that is shorter has little to share.
const PACK_FROM: usize = 384;
/// From these sizes on, a value goes into blocks. Maps are mostly a record's own structure, which seldom repeats.
const SHARE_TEXT_FROM: usize = 256;
const SHARE_LIST_FROM: usize = 1024;
const SHARE_MAP_FROM: usize = 4096;
/// A list or a map with more items is shared only as a whole, since each block costs a read.
const MAX_SEPARATE_ITEMS: usize = 4096;
/// Large blocks keep the list of hashes short, and small ones the end that the next record cannot share.
const BLOCK_SIZES: [usize; 2] = [65_536, 2048];

/// The header of a list of one item, in which a packed record is wrapped. No plain record starts with it.
const PACKED: u8 = 0x91;
const NIL: u8 = 0xc0;
const STR_8: u8 = 0xd9;
const STR_16: u8 = 0xda;
/// The extension type of a [`Reference`].
const SHARED: i8 = 2;
/// The extension type of a repeat: the position of an earlier string of at least `REPEAT_FROM` bytes.
const REPEAT: i8 = 1;
const REPEAT_FROM: usize = 48;

/// Above any record that is written, and low enough that reading a damaged one cannot overflow the stack.
const MAX_DEPTH: usize = 160;

pub type Blocks = HashMap<u128, Vec<u8>>;

pub struct Encoded {
    pub bytes: Vec<u8>,
    /// Must be stored with the record, unless the tree has them.
    pub blocks: Blocks,
    /// How many bytes it takes to read the record back.
    pub weight: usize,
}

/// Encodes a record without packing it.
pub fn plain(record: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    rmp_serde::encode::write_named(&mut bytes, record).expect("records have only encodable types");
    bytes
}

pub fn from_plain<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    reader.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut reader).map_err(|error| error.to_string())
}

/// Encodes a record, and packs it if it has large values.
pub fn encode(record: &impl Serialize) -> Encoded {
    let bytes = plain(record);
    if may_shrink(&bytes) {
        let room = || Vec::with_capacity(SHARE_LIST_FROM);
        let (mut packer, mut packed) = (Packer { input: &bytes, output: room(), blocks: Blocks::default() }, room());
        packed.push(PACKED);
        let is_packed = packer.pack(0).is_ok()
            && write_repeats(&mut &packer.output[..], &mut HashMap::default(), &mut packed).is_ok();
        if is_packed && packed.len() < bytes.len() {
            return Encoded { weight: packed.len() + weight_of(&packer.blocks), bytes: packed, blocks: packer.blocks };
        }
    }
    Encoded { weight: bytes.len(), bytes, blocks: Blocks::default() }
}

/// Says, at a glance, whether packing could make a record shorter. Most have no long list and no long string.
fn may_shrink(bytes: &[u8]) -> bool {
    let starts_long_string = |pair: &[u8]| {
        matches!(*pair, [STR_16, _]) || matches!(*pair, [STR_8, length] if usize::from(length) >= REPEAT_FROM)
    };
    bytes.len() >= SHARE_LIST_FROM || (bytes.len() >= PACK_FROM && bytes.windows(2).any(starts_long_string))
}

fn weight_of(blocks: &Blocks) -> usize {
    blocks.values().map(Vec::len).sum()
}

pub fn hash(block: &[u8]) -> u128 {
    let mut first = [0; 16];
    first.copy_from_slice(&blake3::hash(block).as_bytes()[..16]);
    u128::from_be_bytes(first)
}

/// Gives the first `digits` hexadecimal digits of the [`hash`], of which there are 32.
pub fn hex_hash(bytes: impl AsRef<[u8]>, digits: usize) -> String {
    uuid::Uuid::from_u128(hash(bytes.as_ref())).simple().encode_lower(&mut [0; 32])[..digits].to_owned()
}

/// A value's encoding, as the bytes before its blocks, the hashes of those, and the bytes after.
#[derive(Serialize, Deserialize)]
struct Reference(serde_bytes::ByteBuf, Vec<u128>, serde_bytes::ByteBuf);

/// The header of a list or a map, with its count, or else a whole value.
enum Token<'a> {
    List(usize),
    Map(usize),
    /// A small number, a short string or the like, which packing never looks into.
    Short,
    Scalar(ValueRef<'a>),
}

/// Takes the next token off `input`, and gives it with its bytes.
fn next_token<'a>(input: &mut &'a [u8]) -> Result<(Token<'a>, &'a [u8]), String> {
    let all = *input;
    let (token, length) = match *all {
        [marker @ 0x80..=0x8f, ..] => (Token::Map(usize::from(marker & 0x0f)), 1),
        [marker @ 0x90..=0x9f, ..] => (Token::List(usize::from(marker & 0x0f)), 1),
        [0x00..=0x7f | 0xe0..=0xff | NIL | 0xc2 | 0xc3, ..] => (Token::Short, 1),
        [marker @ 0xa0..=0xbf, ..] if usize::from(marker & 0x1f) < all.len() => {
            (Token::Short, 1 + usize::from(marker & 0x1f))
        }
        [0xdc, a, b, ..] => (Token::List(u16::from_be_bytes([a, b]).into()), 3),
        [0xdd, a, b, c, d, ..] => (Token::List(u32::from_be_bytes([a, b, c, d]) as usize), 5),
        [0xde, a, b, ..] => (Token::Map(u16::from_be_bytes([a, b]).into()), 3),
        [0xdf, a, b, c, d, ..] => (Token::Map(u32::from_be_bytes([a, b, c, d]) as usize), 5),
        _ => {
            let value = rmpv::decode::read_value_ref(input).map_err(|error| error.to_string())?;
            (Token::Scalar(value), all.len() - input.len())
        }
    };
    let (bytes, rest) = all.split_at(length);
    *input = rest;
    Ok((token, bytes))
}

/// Takes `count` whole values off `input`, and gives their bytes.
fn next_values<'a>(input: &mut &'a [u8], mut count: usize) -> Result<&'a [u8], String> {
    let all = *input;
    while count > 0 {
        count += match next_token(input)?.0 {
            Token::List(items) => items,
            Token::Map(entries) => 2 * entries,
            Token::Short | Token::Scalar(_) => 0,
        };
        count -= 1;
    }
    Ok(&all[..all.len() - input.len()])
}

struct Packer<'a> {
    input: &'a [u8],
    output: Vec<u8>,
    blocks: Blocks,
}

impl Packer<'_> {
    /// Moves the next value from the input to the output.
    fn pack(&mut self, depth: usize) -> Result<(), String> {
        let start = self.output.len();
        let (token, bytes) = next_token(&mut self.input)?;
        self.output.extend(bytes);
        // A header holds a length, which changes as the value grows, so it stays out of the blocks.
        let (header, share_from) = match token {
            Token::Scalar(ValueRef::String(text)) => (bytes.len() - text.as_bytes().len(), SHARE_TEXT_FROM),
            Token::Short | Token::Scalar(_) => return Ok(()),
            Token::List(items) if items > MAX_SEPARATE_ITEMS => {
                self.output.extend(next_values(&mut self.input, items)?);
                (bytes.len(), SHARE_LIST_FROM)
            }
            Token::Map(entries) if entries > MAX_SEPARATE_ITEMS => {
                self.output.extend(next_values(&mut self.input, 2 * entries)?);
                (bytes.len(), SHARE_MAP_FROM)
            }
            Token::List(items) => {
                for _ in 0..items {
                    self.pack(depth + 1)?;
                }
                (bytes.len(), SHARE_LIST_FROM)
            }
            Token::Map(entries) => {
                for _ in 0..entries {
                    self.output.extend(next_values(&mut self.input, 1)?);
                    self.pack(depth + 1)?;
                }
                (bytes.len(), SHARE_MAP_FROM)
            }
        };
        if depth > 0 && self.output.len() - start >= header + share_from {
            self.share(start, header);
        }
        Ok(())
    }

    /// Replaces the output from `start` on, which is one value, with a reference.
    fn share(&mut self, start: usize, header: usize) {
        let (header, mut rest) = self.output[start..].split_at(header);
        let mut cut = Vec::new();
        for size in BLOCK_SIZES {
            let blocks = rest.chunks_exact(size);
            rest = blocks.remainder();
            cut.extend(blocks);
        }
        if rest.len() >= SHARE_TEXT_FROM {
            cut.push(std::mem::take(&mut rest));
        }
        let mut hashes = Vec::new();
        for block in cut {
            let hash = hash(block);
            self.blocks.entry(hash).or_insert_with(|| block.to_vec());
            hashes.push(hash);
        }
        let reference = plain(&Reference(header.to_vec().into(), hashes, rest.to_vec().into()));
        self.output.truncate(start);
        write_extension(SHARED, &reference, &mut self.output);
    }
}

/// Moves the next value from `input` to `output`, with each string that has come before as its position in `strings`.
fn write_repeats<'a>(
    input: &mut &'a [u8],
    strings: &mut HashMap<&'a [u8], usize>,
    output: &mut Vec<u8>,
) -> Result<(), String> {
    let (token, bytes) = next_token(input)?;
    let (items, has_keys) = match token {
        Token::List(items) => (items, false),
        Token::Map(entries) => (entries, true),
        Token::Scalar(ValueRef::String(text)) if text.as_bytes().len() >= REPEAT_FROM => {
            if let Some(position) = strings.get(bytes) {
                write_extension(REPEAT, &plain(position), output);
                return Ok(());
            }
            strings.insert(bytes, strings.len());
            (0, false)
        }
        Token::Short | Token::Scalar(_) => (0, false),
    };
    output.extend(bytes);
    for _ in 0..items {
        output.extend(next_values(input, usize::from(has_keys))?);
        write_repeats(input, strings, output)?;
    }
    Ok(())
}

fn write_extension(kind: i8, data: &[u8], output: &mut Vec<u8>) {
    rmpv::encode::write_value_ref(output, &ValueRef::Ext(kind, data)).expect("writing to memory does not fail");
}

/// What came of decoding a record with the blocks at hand.
pub enum Decoded<T> {
    /// The record, and how many bytes it took to read.
    Record(T, usize),
    /// These blocks are needed, and they may lead to more.
    Needs(HashSet<u128>),
}

/// Says by a field's name whether it is needed. In the others, large values read as null, and their blocks stay unread.
pub type Fields = fn(&str) -> bool;

pub const ALL_FIELDS: Fields = |_| true;

pub fn decode<T: DeserializeOwned>(bytes: &[u8], blocks: &Blocks, fields: Fields) -> Result<Decoded<T>, String> {
    let Some(mut input) = bytes.strip_prefix(&[PACKED]) else {
        return Ok(Decoded::Record(from_plain(bytes)?, bytes.len()));
    };
    let (used, missing) = (HashSet::default(), HashSet::default());
    let mut unpacker =
        Unpacker { blocks, fields, output: Vec::new(), used, missing, strings: Vec::new(), is_needed: true };
    unpacker.unpack(&mut input, 0, false)?;
    if !unpacker.missing.is_empty() {
        return Ok(Decoded::Needs(unpacker.missing));
    }
    let weight = bytes.len() + unpacker.used.iter().map(|hash| blocks[hash].len()).sum::<usize>();
    Ok(Decoded::Record(from_plain(&unpacker.output)?, weight))
}

struct Unpacker<'a> {
    blocks: &'a Blocks,
    fields: Fields,
    output: Vec<u8>,
    used: HashSet<u128>,
    missing: HashSet<u128>,
    /// Where the strings that a `REPEAT` may name are in the output.
    strings: Vec<std::ops::Range<usize>>,
    /// Whether the field that is being unpacked is needed.
    is_needed: bool,
}

impl Unpacker<'_> {
    /// Moves the next value from `input` to the output, with each reference replaced by what it stands for.
    fn unpack(&mut self, input: &mut &[u8], depth: usize, is_in_block: bool) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err("it is nested too deeply".to_owned());
        }
        let (token, bytes) = next_token(input)?;
        match token {
            Token::Scalar(ValueRef::Ext(SHARED, reference)) => self.follow(from_plain(reference)?, depth)?,
            Token::Scalar(ValueRef::Ext(REPEAT, position)) => {
                let string = self.strings.get(from_plain::<usize>(position)?);
                self.output.extend_from_within(string.ok_or("it repeats a string that it lacks")?.clone());
            }
            Token::Short => self.output.extend(bytes),
            Token::Scalar(value) => {
                if !is_in_block && matches!(value, ValueRef::String(text) if text.as_bytes().len() >= REPEAT_FROM) {
                    self.strings.push(self.output.len()..self.output.len() + bytes.len());
                }
                self.output.extend(bytes);
            }
            Token::List(items) => {
                self.output.extend(bytes);
                for _ in 0..items {
                    self.unpack(input, depth + 1, is_in_block)?;
                }
            }
            Token::Map(entries) => {
                self.output.extend(bytes);
                for _ in 0..entries {
                    let key = next_values(input, 1)?;
                    if depth == 0 {
                        self.is_needed = (self.fields)(&from_plain::<String>(key)?);
                    }
                    self.output.extend(key);
                    self.unpack(input, depth + 1, is_in_block)?;
                }
            }
        }
        Ok(())
    }

    fn follow(&mut self, Reference(header, hashes, end): Reference, depth: usize) -> Result<(), String> {
        if !self.is_needed {
            self.output.push(NIL);
            return Ok(());
        }
        if hashes.iter().any(|hash| !self.blocks.contains_key(hash)) {
            self.missing.extend(hashes.into_iter().filter(|hash| !self.blocks.contains_key(hash)));
            return Ok(());
        }
        let mut value = header.into_vec();
        for hash in hashes {
            value.extend(&self.blocks[&hash]);
            self.used.insert(hash);
        }
        value.extend(end);
        if matches!(next_token(&mut &value[..])?.0, Token::Scalar(ValueRef::Ext(..))) {
            return Err("a reference stands for another".to_owned());
        }
        self.unpack(&mut &value[..], depth, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::records::Record;
    use crate::machine::data::value::Value;

    /// Decodes as a reader does, fetching blocks as they turn out to be needed.
    fn read<T: DeserializeOwned>(bytes: &[u8], stored: &Blocks, fields: Fields) -> Result<(T, Blocks), String> {
        let mut fetched = Blocks::default();
        loop {
            match decode(bytes, &fetched, fields)? {
                Decoded::Record(record, _) => return Ok((record, fetched)),
                Decoded::Needs(hashes) => {
                    for hash in hashes {
                        fetched.insert(hash, stored.get(&hash).ok_or("a block is missing")?.clone());
                    }
                }
            }
        }
    }

    fn random(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let size = if depth == 0 { 0 } else { rng.usize(..6) };
        match rng.u8(..8) {
            0 => Value::from(u64::MAX - rng.u64(..2)),
            1 => Value::from(i64::MIN),
            2 | 3 => "\0é\\u0041".repeat(*rng.choice(&[0, 1, 5, 6, 28, 29, 100, 455, 456, 8000]).unwrap()).into(),
            4 => Value::list((0..size).map(|_| random(rng, depth - 1))),
            5 => Value::list((0..size * 1000).map(|number| number.to_string().into())),
            _ => {
                Value::map((0..size).map(|_| (*rng.choice(&["", "input", "a", "b"]).unwrap(), random(rng, depth - 1))))
            }
        }
    }

    #[test]
    fn any_value_comes_back_exactly() {
        for seed in 0..300 {
            let value = Value::map([("value", random(&mut fastrand::Rng::with_seed(seed), 4))]);
            let encoded = encode(&value);
            let (decoded, _) = read::<Value>(&encoded.bytes, &encoded.blocks, ALL_FIELDS).unwrap();
            assert!(decoded.is_identical(&value), "seed {seed}");
        }
    }

    /// Adds up what it takes to store the last `window` turns after each of 300 turns of 1,000 bytes.
    fn transcript_bytes(window: usize) -> usize {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut turns, mut blocks, mut stored) = (Vec::new(), Blocks::default(), 0);
        for _ in 0..300 {
            turns.push(Value::from((0..1000).map(|_| rng.alphanumeric()).collect::<String>()));
            let shown = turns[turns.len().saturating_sub(window)..].to_vec();
            let encoded = encode(&Value::map([("any key", shown.into())]));
            stored += encoded.bytes.len();
            blocks.extend(encoded.blocks);
        }
        stored + weight_of(&blocks)
    }

    #[test]
    fn a_growing_transcript_is_stored_in_linear_space() {
        assert!(transcript_bytes(300) < 4 * 300_000, "{}", transcript_bytes(300));
    }

    #[test]
    fn so_is_a_window_that_slides_over_it() {
        assert!(transcript_bytes(41) < 4 * 300_000, "{}", transcript_bytes(41));
    }

    #[test]
    fn the_blocks_of_a_field_that_is_not_needed_stay_unread() {
        let (small, large) = (Value::from("a".repeat(300)), Value::from("b".repeat(9000)));
        let encoded = encode(&Value::map([("skipped", large), ("kept", small.clone())]));
        let (decoded, fetched) = read::<Value>(&encoded.bytes, &encoded.blocks, |field| field == "kept").unwrap();
        assert_eq!(decoded, Value::map([("skipped", Value::Null), ("kept", small)]));
        assert_eq!(weight_of(&fetched), 300);
    }

    #[test]
    fn a_record_with_any_bytes_changed_gives_an_error_or_a_record() {
        let mut refused = 0;
        for seed in 0..1500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let input = random(&mut rng, 2);
            let set = Value::map([("set", Value::list(["field".into(), input.clone()]))]);
            let fields =
                [("at", 1_u64.into()), ("input", input), ("changes", Value::list([set])), ("state", Value::list([]))];
            let Encoded { mut bytes, blocks, .. } = encode(&Value::map(fields));
            assert!(read::<Record>(&bytes, &blocks, ALL_FIELDS).is_ok());
            for _ in 0..rng.usize(1..4) {
                let position = rng.usize(..bytes.len().min(80));
                bytes[position] = rng.u8(..);
            }
            refused += usize::from(read::<Record>(&bytes, &blocks, ALL_FIELDS).is_err());
        }
        assert!(refused > 750, "{refused}");
    }
}
