//! The feed of a Rust agent: the steps in which any of its runs emitted events, in one order that never changes.
//!
//! Trees commit on their own, on any node, so a step cannot know its place. It is listed as new, and whoever reads the
//! feed moves the new entries to its end, a batch at a time. A batch creates its number, so of two readers one wins.

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::codec;
use super::keys::FEEDS;
use super::reader::{JournalReader, PAGE, plain};
use crate::error::Error;
use crate::machine::state::path::{Path, Sortable};
use crate::store::{Scan, Write};

/// How many batches keep their number claimed, against a reader that stalls between its reads and its commit.
const CLAIMS_KEPT: u64 = 4096;

/// A step that emitted events. This type is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedEntry {
    pub run: Path,
    pub step: u64,
}

/// The place of an entry in its feed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub batch: u64,
    pub index: u64,
}

#[derive(Clone)]
pub struct Feed {
    id: String,
}

impl FeedEntry {
    fn name(&self) -> String {
        format!("{}/{}", self.run, Sortable(self.step))
    }

    /// The key that says where the entry is, so that it can be deleted with its tree.
    fn pointer(&self) -> String {
        format!("{FEEDS}p/{}", self.name())
    }
}

/// The prefix of the pointers to a tree's entries.
pub(super) fn pointers(root: &Path) -> String {
    format!("{FEEDS}p/{root}")
}

/// Gives the key of the entry that a pointer names, if this is a pointer that can be read.
pub(super) fn target(key: &str, bytes: &[u8]) -> Option<String> {
    key.strip_prefix(FEEDS)?.starts_with("p/").then(|| plain(key, bytes).ok())?
}

/// Lists the keys of the entries for a run's steps before `end`, each followed by its pointer.
pub(super) async fn keys_before(journal: &JournalReader, run: &Path, end: u64) -> Result<Vec<String>, Error> {
    let prefix = format!("{}/", pointers(run));
    let (mut listed, mut keys) = (journal.entries(prefix.clone(), None, PAGE), Vec::new());
    while let Some((key, bytes)) = listed.try_next().await?
        && Sortable::parse(&key[prefix.len()..]).is_some_and(|step| step < end)
    {
        keys.extend(target(&key, &bytes));
        keys.push(key);
    }
    Ok(keys)
}

impl Feed {
    pub fn of(agent: &str) -> Self {
        Self { id: codec::hex_hash(agent, 16) }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    fn new_entries(&self) -> String {
        format!("{FEEDS}n/{}/", self.id)
    }

    fn claims(&self) -> String {
        format!("{FEEDS}b/{}/", self.id)
    }

    fn placed_entries(&self) -> String {
        format!("{FEEDS}e/{}/", self.id)
    }

    fn key_at(&self, place: Place) -> String {
        format!("{}{}/{}", self.placed_entries(), Sortable(place.batch), Sortable(place.index))
    }

    /// Gives the keys and values that list a step as new.
    pub(super) fn add(&self, entry: &FeedEntry) -> [(String, Vec<u8>); 2] {
        let key = self.new_entries() + &entry.name();
        [(entry.pointer(), codec::plain(&key)), (key, Vec::new())]
    }

    /// Counts the batches that have been placed.
    pub async fn batches(&self, journal: &JournalReader) -> Result<u64, Error> {
        let claims = self.claims();
        let last = journal.store.scan(Scan::new(&claims, 1).reversed()).await?;
        Ok(last.first().and_then(|(key, _)| Sortable::parse(&key[claims.len()..])).map_or(0, |last| last + 1))
    }

    /// Moves a page of new entries to the end of the feed, unless another reader does. Says whether there were any.
    pub async fn place_new(&self, journal: &JournalReader) -> Result<bool, Error> {
        // Read first: if the entries below have been placed since, this number is taken.
        let batch = self.batches(journal).await?;
        let prefix = self.new_entries();
        let new = journal.store.scan(Scan::new(&prefix, PAGE)).await?;
        if new.is_empty() {
            return Ok(false);
        }
        let claim = |batch| format!("{}{}", self.claims(), Sortable(batch));
        let mut writes = vec![Write::Create(claim(batch), Vec::new())];
        writes.extend(batch.checked_sub(CLAIMS_KEPT).map(|old| Write::Delete(claim(old))));
        for (index, (key, _)) in (0..).zip(new) {
            let (run, step) = key[prefix.len()..].split_once('/').unwrap_or_default();
            let step = Sortable::parse(step).ok_or_else(|| Error::damaged(&key, "it names no step"))?;
            let (entry, placed) = (FeedEntry { run: Path::new(run), step }, self.key_at(Place { batch, index }));
            writes.push(Write::Put(entry.pointer(), codec::plain(&placed)));
            writes.extend([Write::Put(placed, codec::plain(&entry)), Write::Delete(key)]);
        }
        journal.commit(writes).await?;
        Ok(true)
    }

    /// Reads a page of the entries that come after a place. A damaged one does not end the list.
    pub async fn page(
        &self,
        journal: &JournalReader,
        after: Option<Place>,
    ) -> Result<Vec<(Place, Result<FeedEntry, Error>)>, Error> {
        let (prefix, after) = (self.placed_entries(), after.map(|place| self.key_at(place)));
        let page = journal.store.scan(Scan::new(&prefix, PAGE).after(after.as_deref())).await?;
        let place_in = |key: &str| {
            let (batch, index) = key[prefix.len()..].split_once('/')?;
            Some(Place { batch: Sortable::parse(batch)?, index: Sortable::parse(index)? })
        };
        let read = |(key, bytes): (String, Vec<u8>)| {
            Ok((place_in(&key).ok_or_else(|| Error::damaged(&key, "it names no place"))?, plain(&key, &bytes)))
        };
        page.into_iter().map(read).collect()
    }

    /// Reads the entry at a place. `None` if its tree has been deleted.
    pub async fn entry(&self, journal: &JournalReader, place: Place) -> Result<Option<FeedEntry>, Error> {
        journal.get(&self.key_at(place)).await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn feed_entries_keep_their_golden_bytes() {
        crate::journal::records::golden().pin::<super::FeedEntry>("feed-entry").assert_complete();
    }
}
