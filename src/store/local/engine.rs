//! What an embedded database must do for a local store.

use std::path::{Path, PathBuf};

use super::watermark::{Closed, Watermark};
use crate::store::memory::Table;
use crate::store::{Entries, Scan, Write};

/// An engine's own error, to which the store's path is added later.
pub(super) type Fault = Box<dyn std::error::Error + Send + Sync>;

/// An open database. Reads may come during a write, and show none of it until all of it is durable.
pub(super) trait Engine: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Fault>;

    /// Shows reserved keys only to a scan whose prefix is reserved.
    fn scan(&self, scan: Scan<'_>) -> Result<Entries, Fault>;

    /// Applies a batch wholly or not at all, and syncs it. Only one thread calls this, and it has checked that the key of
    /// each [`Write::Create`] is absent. After an error it opens the database again.
    fn write(&self, writes: Vec<Write>) -> Result<(), Fault>;

    /// Closes in order. Nothing may be lost without it.
    fn close(self: Box<Self>) -> Result<Option<Closed>, Fault> {
        Ok(None)
    }
}

/// The files of one kind of database.
pub(super) trait Format: Send + Sync {
    /// Says what is damaged, and changes nothing. If it finds nothing, opening loses nothing that was synced.
    fn verify(&self, path: &Path, watermark: Watermark) -> Result<Vec<String>, Fault>;

    /// Reads every entry that can be found in damaged files, and changes nothing.
    fn salvage(&self, path: &Path) -> Result<Table, Fault>;

    /// Opens or creates the database.
    fn open(&self, path: &Path) -> Result<Box<dyn Engine>, Fault>;

    /// Lists the files that hold the data.
    fn files(&self, path: &Path) -> Result<Vec<PathBuf>, Fault>;

    /// Puts the closed database `new` in the place of the one at `path`, so that a kill leaves one or the other.
    fn replace(&self, path: &Path, new: &Path) -> Result<(), Fault>;
}
