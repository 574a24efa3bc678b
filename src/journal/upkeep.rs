//! Stored data that belongs to no step: the sources of manifests, and deleting a tree.

use futures::future::try_join_all;

use super::reader::{JournalReader, intact, missing};
use super::records::RunMetadata;
use super::writes::Deletions;
use super::{feed, keys};
use crate::error::Error;
use crate::machine::data::duration::Millis;
use crate::machine::state::path::Path;
use crate::store::{DAMAGED, Scan, Write};

/// How many keys of one kind a commit deletes.
const CHUNK: usize = 1024;

/// Stores the source of a manifest or a script under its hash, unless it is there.
pub async fn keep_source(journal: &JournalReader, hash: &str, source: &[u8]) -> Result<(), Error> {
    let key = keys::source(hash);
    // A damaged copy is replaced, which also repairs the runs that have it.
    if journal.store.get(&key).await?.is_none_or(|stored| stored == DAMAGED) {
        journal.commit(vec![Write::Put(key, source.to_vec())]).await?;
    }
    Ok(())
}

pub async fn read_source(journal: &JournalReader, hash: &str) -> Result<Vec<u8>, Error> {
    let key = keys::source(hash);
    let source = journal.store.get(&key).await?.ok_or_else(|| missing(&key))?;
    intact(&key, &source)?;
    Ok(source)
}

pub fn damaged_source(hash: &str, why: impl std::fmt::Display) -> Error {
    Error::damaged(&keys::source(hash), why)
}

/// Finds the keys of an ended tree, one commit's worth at a time.
///
/// The first commit hides the tree, and the last takes it off the list of ended trees. In between it is listed there as
/// having ended at time 0, so that any later prune finishes a deletion that is cut short.
pub struct TreeEraser {
    first: Vec<String>,
    /// The prefixes that may still have keys.
    prefixes: Vec<String>,
    root: Path,
}

impl TreeEraser {
    /// `head` is `None` if an earlier deletion was cut short.
    pub fn new(root: &Path, head: Option<&RunMetadata>, ended_at: Millis) -> Self {
        Self {
            first: [keys::ended(ended_at, root)]
                .into_iter()
                .chain(head.into_iter().flat_map(|head| [keys::id(&head.id), keys::head(root)]))
                .collect(),
            prefixes: keys::BY_TREE.iter().map(|kind| format!("{kind}/{root}")).chain([feed::pointers(root)]).collect(),
            root: root.clone(),
        }
    }

    /// Gives the next keys to delete, or `None` at the end. The earlier ones must be gone by now.
    pub async fn next(&mut self, journal: &JournalReader) -> Result<Option<Deletions>, Error> {
        if self.prefixes.is_empty() {
            return Ok(None);
        }
        let prefixes = std::mem::take(&mut self.prefixes);
        let pages = try_join_all(prefixes.iter().map(|prefix| journal.store.scan(Scan::new(prefix, CHUNK)))).await?;
        let mut keys = std::mem::take(&mut self.first);
        for (prefix, page) in prefixes.into_iter().zip(pages) {
            if page.len() == CHUNK {
                self.prefixes.push(prefix);
            }
            keys.extend(page.iter().filter_map(|(key, bytes)| feed::target(key, bytes)));
            keys.extend(page.into_iter().map(|(key, _)| key));
        }
        let marker = keys::ended(0, &self.root);
        if self.prefixes.is_empty() {
            keys.push(marker);
            return Ok(Some(Deletions { keys, marker: None }));
        }
        Ok(Some(Deletions { keys, marker: Some(marker) }))
    }
}
