//! The net effect of the commits in the write-ahead log, in memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound;

use crate::store::Write;

#[derive(Default)]
pub struct Changes(BTreeMap<Vec<u8>, Change>);

struct Change {
    /// `None` deletes.
    value: Option<Vec<u8>>,
    /// The key was absent before these changes, so deleting it leaves nothing to remember.
    is_new: bool,
}

impl Changes {
    pub fn apply(&mut self, writes: Vec<Write>) {
        for write in writes {
            let is_new = matches!(write, Write::Create(..));
            let (key, value) = write.into_parts();
            match self.0.entry(key.into_bytes()) {
                Entry::Vacant(entry) => {
                    entry.insert(Change { value, is_new });
                }
                Entry::Occupied(entry) if value.is_none() && entry.get().is_new => {
                    entry.remove();
                }
                Entry::Occupied(entry) => entry.into_mut().value = value,
            }
        }
    }

    /// Gives `None` if the key is unchanged, and `Some(None)` if it is deleted.
    pub fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        self.0.get(key).map(|change| change.value.as_deref())
    }

    pub fn range<'a>(
        &'a self,
        bounds: (Bound<&[u8]>, Bound<&[u8]>),
    ) -> impl DoubleEndedIterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        self.0.range::<[u8], _>(bounds).map(|(key, change)| (key.as_slice(), change.value.as_deref()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.range((Bound::Unbounded, Bound::Unbounded))
    }
}
