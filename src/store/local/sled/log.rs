//! Reads sled's log without changing it.
//!
//! The file `db` is a row of segments, which are numbered in the order of their writing and reused in any order. A
//! segment is a header and then messages, each with a checksum. A message replaces a page, adds a change to one, or
//! frees one. A position in the log is a segment's number times its size, plus the offset in it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use crate::store::local::disk;

const SEGMENT_BYTES: u64 = 512 << 10;
const SEGMENT_HEADER_BYTES: usize = 20;
/// No message starts after this offset in a segment.
const LAST_START: usize = SEGMENT_BYTES as usize - 32;

/// The kinds of message. A blob is a message whose body is in a file of its own.
const CANCELLED: u8 = 1;
const END_OF_SEGMENT: u8 = 2;
const BATCH: u8 = 3;
const FREE: u8 = 4;
const CHANGE: u8 = 10;
const CHANGE_BLOB: u8 = 11;
const BLOBS: [u8; 3] = [7, 9, CHANGE_BLOB];

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// What sled reads when it opens: from its latest snapshot up to a tear.
    SinceSnapshot,
    /// From the start, up to where sled would stop.
    UpToTear,
    /// Every message that can be found, even one that fails its checksum.
    Everything,
}

/// Where the body of a message is.
pub struct Body {
    pub position: u64,
    kind: u8,
    bytes: Range<u64>,
}

#[derive(Default)]
pub struct Log {
    /// The base of each page, and then its changes.
    pub pages: HashMap<u64, Vec<Body>>,
    /// The position up to which the log was read.
    pub end: u64,
    /// What no kill can explain.
    pub damage: Vec<String>,
    /// Whole messages after a broken one in the last segments. A kill between two writes can leave that too.
    pub tear: Option<String>,
    /// An earlier segment that breaks off. A kill while a segment is reused can leave that too.
    pub broken_segment: Option<String>,
    /// The messages of a batch, which count only once the log has passed the position given.
    batch: Option<(u64, Vec<(u64, Body)>)>,
}

impl Log {
    pub fn read(folder: &Path, file: &File, extent: Extent) -> io::Result<Self> {
        let mut log = Self::default();
        let snapshot = log.read_snapshot_position(folder)?;
        let (segments, stable) = log.find_segments(file, extent)?;
        // A kill can have torn only what was written after the last position that is known to be stable.
        let first_unstable = snapshot.max(stable) / SEGMENT_BYTES;
        let first = if extent == Extent::SinceSnapshot { snapshot / SEGMENT_BYTES } else { 0 };
        log.end = first_unstable * SEGMENT_BYTES;
        for (&number, &offset) in segments.range(first..) {
            let stops_at_tear = number >= first_unstable && extent != Extent::Everything;
            if stops_at_tear && number * SEGMENT_BYTES != log.end {
                break;
            }
            let segment = Segment { number, offset, bytes: read_at(file, offset, SEGMENT_BYTES)? };
            let length = log.read_segment(&segment, stops_at_tear);
            log.end = log.end.max(number * SEGMENT_BYTES + length);
            if length < SEGMENT_BYTES && !stops_at_tear {
                log.broken_segment = Some(format!("the file db breaks off at byte {}", offset + length));
            }
        }
        log.finish_batch(log.end);
        if log.end < snapshot {
            log.damage.push("the file db holds less than it did when it was last opened".to_owned());
        }
        Ok(log)
    }

    fn read_snapshot_position(&mut self, folder: &Path) -> io::Result<u64> {
        let Some(path) = snapshots(folder)?.into_iter().filter(|path| !is_unfinished(path)).max() else { return Ok(0) };
        // The position plus one, the pages, their length, and a checksum.
        let bytes = fs::read(&path)?;
        if let Some((body, &[.., a, b, c, d])) = bytes.split_last_chunk::<12>()
            && crc32fast::hash(body) == u32::from_le_bytes([a, b, c, d])
            && let Some(position) = body.first_chunk()
        {
            return Ok(u64::from_le_bytes(*position).saturating_sub(1));
        }
        self.damage.push(format!("the file {} fails its checksum", path.file_name().unwrap_or_default().display()));
        Ok(0)
    }

    /// Finds the offset of each segment by its number, and the last position that a header calls stable.
    fn find_segments(&mut self, file: &File, extent: Extent) -> io::Result<(BTreeMap<u64, u64>, u64)> {
        let (mut segments, mut stable) = (BTreeMap::new(), 0);
        for offset in (0..file.metadata()?.len()).step_by(SEGMENT_BYTES as usize) {
            let header = read_at(file, offset, SEGMENT_HEADER_BYTES as u64)?;
            if let Some([position, stable_then]) = parse_segment_header(&header) {
                stable = stable.max(stable_then);
                if segments.insert(position / SEGMENT_BYTES, offset).is_some() && extent != Extent::Everything {
                    self.damage.push(format!("the file db repeats a segment at byte {offset}"));
                }
            } else if !is_zero(&header) || extent == Extent::Everything {
                let bytes = read_at(file, offset, SEGMENT_BYTES)?;
                if let Some(message) = find_message(&bytes, SEGMENT_HEADER_BYTES, None) {
                    self.damage.push(format!("the file db fails a checksum at byte {offset}"));
                    segments.entry(message.segment).or_insert(offset);
                }
            }
        }
        Ok((segments, stable))
    }

    /// Applies the messages of a segment, and gives how far into it they reach.
    fn read_segment(&mut self, segment: &Segment, stops_at_tear: bool) -> u64 {
        let mut at = SEGMENT_HEADER_BYTES;
        while at <= LAST_START {
            let message = parse_message(&segment.bytes, at, Some(segment.number));
            if let Some(message) = &message
                && message.is_whole
            {
                if message.kind == END_OF_SEGMENT {
                    break;
                }
                self.add(segment, message);
                at = message.body.end;
                continue;
            }
            let mut next = find_message(&segment.bytes, at + 1, Some(segment.number)).map(|next| next.start);
            let problem = format!("the file db fails a checksum at byte {}", segment.offset + at as u64);
            if stops_at_tear {
                // Zeros are a write that never happened.
                if next.is_some() && !is_zero(&segment.bytes[at..at + 5]) {
                    self.tear = Some(problem);
                }
                return if at == LAST_START { SEGMENT_BYTES } else { at as u64 };
            }
            // Most of its entries may be whole, and each has a checksum of its own.
            if let Some(mut message) = message {
                let is_followed = parse_message(&segment.bytes, message.body.end, Some(segment.number)).is_some();
                if let Some(next) = next
                    && (next < message.body.end || !is_followed)
                {
                    // Its length is what was hit.
                    message.body.end = next.max(message.body.start);
                }
                self.add(segment, &message);
                at = message.body.end;
                // What follows may be damaged too, with nothing whole after it.
                let Some(whole) = next else { continue };
                next = Some(whole.min(at));
            }
            let Some(next) = next else { return if at >= LAST_START { SEGMENT_BYTES } else { at as u64 } };
            self.damage.push(problem);
            at = next;
        }
        SEGMENT_BYTES
    }

    fn add(&mut self, segment: &Segment, message: &Message) {
        let position = segment.number * SEGMENT_BYTES + message.start as u64;
        self.finish_batch(position);
        let bytes = segment.offset + message.body.start as u64..segment.offset + message.body.end as u64;
        let body = Body { position, kind: message.kind, bytes };
        match (message.kind, &mut self.batch) {
            (CANCELLED | END_OF_SEGMENT, _) => {}
            (BATCH, _) => {
                self.finish_batch(u64::MAX);
                if let Some(last) = segment.bytes[message.body.clone()].first_chunk()
                    && message.is_whole
                {
                    self.batch = Some((u64::from_le_bytes(*last), Vec::new()));
                }
            }
            (_, Some((_, batch))) => batch.push((message.page, body)),
            (_, None) => self.apply(message.page, body),
        }
    }

    fn finish_batch(&mut self, position: u64) {
        if let Some((_, batch)) = self.batch.take_if(|(last, _)| *last < position) {
            for (page, body) in batch {
                self.apply(page, body);
            }
        }
    }

    fn apply(&mut self, page: u64, body: Body) {
        if body.kind == FREE {
            self.pages.remove(&page);
        } else if !matches!(body.kind, CHANGE | CHANGE_BLOB) {
            self.pages.insert(page, vec![body]);
        } else if let Some(bodies) = self.pages.get_mut(&page) {
            bodies.push(body);
        }
    }
}

impl Body {
    /// Reads the body, or gives `None` if its blob is missing or damaged.
    pub fn read(&self, folder: &Path, file: &File) -> io::Result<Option<Vec<u8>>> {
        let bytes = read_at(file, self.bytes.start, self.bytes.end - self.bytes.start)?;
        if !BLOBS.contains(&self.kind) {
            return Ok(Some(bytes));
        }
        let Some(id) = bytes.first_chunk() else { return Ok(None) };
        // A checksum, the kind, and the body.
        let blob = match fs::read(folder.join("blobs").join(i64::from_le_bytes(*id).to_string())) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        Ok(match blob.split_first_chunk() {
            Some((checksum, rest @ [_, body @ ..])) if u32::from_le_bytes(*checksum) == crc32fast::hash(rest) => {
                Some(body.to_vec())
            }
            _ => None,
        })
    }
}

struct Segment {
    number: u64,
    offset: u64,
    bytes: Vec<u8>,
}

struct Message {
    start: usize,
    kind: u8,
    segment: u64,
    page: u64,
    body: Range<usize>,
    is_whole: bool,
}

/// Reads the position of a segment, and the position that was stable when it was begun.
fn parse_segment_header(header: &[u8]) -> Option<[u64; 2]> {
    let (checksum, rest) = header.split_first_chunk()?;
    let (&[position, stable], []) = rest.as_chunks() else { return None };
    // sled says -1 while nothing is stable.
    let decode = |bytes| u64::try_from(i64::from_le_bytes(bytes) ^ i64::MAX).unwrap_or(0);
    (!u32::from_le_bytes(*checksum) == crc32fast::hash(rest)).then(|| [position, stable].map(decode))
}

/// Reads the message at `start`, if its header is that of a message in this `segment`.
fn parse_message(bytes: &[u8], start: usize, segment: Option<u64>) -> Option<Message> {
    let (&[a, b, c, d, kind @ CANCELLED..=CHANGE_BLOB], mut rest) = bytes.get(start..)?.split_first_chunk()? else {
        return None;
    };
    let (length, number, page) = (take_number(&mut rest)?, take_number(&mut rest)?, take_number(&mut rest)?);
    if segment.is_some_and(|segment| segment != number) || number >= u64::MAX / SEGMENT_BYTES {
        return None;
    }
    let (body_start, body) = (bytes.len() - rest.len(), rest.get(..usize::try_from(length).ok()?)?);
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(body);
    hasher.update(&bytes[start + 4..body_start]);
    let is_whole = hasher.finalize() == !u32::from_le_bytes([a, b, c, d]);
    Some(Message { start, kind, segment: number, page, body: body_start..body_start + body.len(), is_whole })
}

fn find_message(bytes: &[u8], from: usize, segment: Option<u64>) -> Option<Message> {
    (from..bytes.len()).filter_map(|start| parse_message(bytes, start, segment)).find(|message| message.is_whole)
}

/// Takes one of sled's variable-length numbers from the front of `bytes`.
pub fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let first = u64::from(*bytes.split_off_first()?);
    Some(match first {
        0..=240 => first,
        241..=248 => 240 + 256 * (first - 241) + u64::from(*bytes.split_off_first()?),
        249 => 2288 + u64::from(u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?)),
        _ => bytes.split_off(..first as usize - 247)?.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte)),
    })
}

/// Sums up the length of the file and the headers of its segments, which change if one is lost.
pub fn layout(file: &File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let mut hasher = crc32fast::Hasher::new();
    for offset in (0..length).step_by(SEGMENT_BYTES as usize) {
        hasher.update(&read_at(file, offset, SEGMENT_HEADER_BYTES as u64)?);
    }
    Ok(length << 32 ^ u64::from(hasher.finalize()))
}

pub fn snapshots(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut snapshots = disk::list(folder)?;
    snapshots.retain(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"snap.")));
    Ok(snapshots)
}

pub fn is_unfinished(snapshot: &Path) -> bool {
    snapshot.extension().is_some_and(|extension| extension == "generating")
}

/// Reads `length` bytes, or up to the end of the file.
fn read_at(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    let mut filled = 0;
    while filled < bytes.len() {
        match file.read_at(&mut bytes[filled..], offset + filled as u64)? {
            0 => bytes.truncate(filled),
            more => filled += more,
        }
    }
    Ok(bytes)
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}
