//! Keeps the entries of paused runs out of the two indexes that sweeps read, so that a paused run costs them nothing.
//!
//! An entry is moved under `h/UID/` when its tree closes, and moved back when the tree opens. So an open tree has
//! nothing on its shelf. Each entry moves atomically, and a move that is cut short leaves a sound store. Only the
//! tree's owner may call these, while it has no commit under way.

use futures::TryStreamExt;

use super::keys;
use super::reader::{JournalReader, PAGE};
use crate::error::Error;
use crate::machine::state::path::Path;
use crate::store::Write;

/// Moves the work in flight, the unread messages and the timers of the tree's paused runs to its shelf.
pub async fn shelve(journal: &JournalReader, root: &Path) -> Result<(), Error> {
    let (pauses, shelf) = (journal.pauses(root).await?, keys::shelf(root));
    let mut mover = Mover { journal, root, writes: Vec::new() };
    let mut active = journal.entries(keys::active(root), None, PAGE);
    while let Some((key, value)) = active.try_next().await? {
        if pauses.hold(&keys::path_in(&key)) {
            mover.rename(format!("{shelf}{key}"), key, value).await?;
        }
    }
    let mut timers = journal.timers(root.as_str());
    while let Some((due, run)) = timers.try_next().await? {
        if pauses.hold(&run) {
            let key = keys::timer(due, &run);
            mover.rename(format!("{shelf}{key}"), key, Vec::new()).await?;
        }
    }
    mover.flush().await
}

/// Moves all that is on the tree's shelf back. Returns false if there was nothing.
pub async fn unshelve(journal: &JournalReader, root: &Path) -> Result<bool, Error> {
    let (shelf, mut has_moved) = (keys::shelf(root), false);
    let mut mover = Mover { journal, root, writes: Vec::new() };
    let mut entries = journal.entries(shelf.clone(), None, PAGE);
    while let Some((key, value)) = entries.try_next().await? {
        mover.rename(key[shelf.len()..].to_owned(), key, value).await?;
        has_moved = true;
    }
    mover.flush().await?;
    Ok(has_moved)
}

struct Mover<'a> {
    journal: &'a JournalReader,
    root: &'a Path,
    writes: Vec<Write>,
}

impl Mover<'_> {
    async fn rename(&mut self, to: String, from: String, value: Vec<u8>) -> Result<(), Error> {
        self.writes.extend([Write::Put(to, value), Write::Delete(from)]);
        if self.writes.len() >= 2 * PAGE {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        if self.writes.is_empty() {
            return Ok(());
        }
        if !self.journal.commit_for(self.root.as_str(), std::mem::take(&mut self.writes)).await? {
            return Err(Error::Unavailable("the lease on a paused run was lost".to_owned()));
        }
        Ok(())
    }
}
