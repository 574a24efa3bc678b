//! Ranges of keys to read.

use std::ops::Bound;

use super::keys;

/// Keys with their values.
pub(super) type Entries = Vec<(String, Vec<u8>)>;

/// A range of keys.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scan<'a> {
    /// Only keys that start with this.
    pub prefix: &'a str,
    /// Only keys past this one, in the direction of the scan.
    pub after: Option<&'a str>,
    /// At most this many entries. Fewer means that there are no more.
    pub limit: usize,
    /// Greatest key first.
    pub reverse: bool,
}

impl<'a> Scan<'a> {
    /// The first `limit` keys that start with `prefix`.
    pub fn new(prefix: &'a str, limit: usize) -> Self {
        Self { prefix, after: None, limit, reverse: false }
    }

    /// Continues past `key`.
    #[must_use]
    pub fn after(self, key: Option<&'a str>) -> Self {
        Self { after: key, ..self }
    }

    /// Whether the scan leaves `key` out, as one of the backend's own.
    pub(super) fn hides(&self, key: &[u8]) -> bool {
        keys::is_reserved(key) && !keys::is_reserved(self.prefix.as_bytes())
    }

    /// Scans from the greatest key down.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { reverse: true, ..self }
    }
}

/// The keys from `low` up to, but without, `high`.
#[derive(Clone)]
pub(super) struct KeyRange {
    pub low: Vec<u8>,
    pub high: Vec<u8>,
}

impl KeyRange {
    /// The keys that `scan` may give, or `None` if it can give none.
    pub fn of(scan: &Scan<'_>) -> Option<Self> {
        let mut low = scan.prefix.as_bytes().to_vec();
        // UTF-8 never holds the byte 0xFF.
        let mut high = [scan.prefix.as_bytes(), &[0xFF]].concat();
        match scan.after {
            Some(after) if scan.reverse => high = high.min(after.into()),
            Some(after) => low = low.max([after.as_bytes(), &[0]].concat()),
            None => {}
        }
        (low < high && scan.limit > 0).then_some(Self { low, high })
    }

    pub fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Bound::Included(&self.low), Bound::Excluded(&self.high))
    }
}

/// Iterates over `items` from the front, or from the back if `reverse`.
pub(super) fn directed<I: DoubleEndedIterator>(mut items: I, reverse: bool) -> impl Iterator<Item = I::Item> {
    std::iter::from_fn(move || if reverse { items.next_back() } else { items.next() })
}
