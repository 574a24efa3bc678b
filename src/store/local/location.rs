//! Where a local store is, and which engine keeps it.

use std::path::{Path, PathBuf};

use super::disk::{self, Lock};
use super::engine::Format;
use crate::store::StoreError;

/// Which engine keeps a store, and where.
#[derive(Clone)]
pub(in crate::store) struct Location {
    path: PathBuf,
    /// Holds the lock, and whatever else the processes that share the store need.
    pub peers: PathBuf,
    pub(super) watermark: PathBuf,
    pub(super) format: &'static dyn Format,
}

impl Location {
    pub fn sled(folder: &Path) -> Result<Self, StoreError> {
        let location = Self::folder(folder, &super::sled::SledFormat)?;
        if folder.join("changes.jsonl").exists() {
            return Err(location.error("it is a file store; name it with `file:` in front"));
        }
        Ok(location)
    }

    #[cfg(feature = "file")]
    pub fn file(folder: &Path) -> Result<Self, StoreError> {
        let location = Self::folder(folder, &super::file::JsonFormat)?;
        if folder.join("conf").exists() && folder.join("db").exists() {
            return Err(location.error("it is a sled store; name it without `file:`"));
        }
        Ok(location)
    }

    #[cfg(feature = "redb")]
    pub fn redb(file: &Path) -> Result<Self, StoreError> {
        // Every name of the file must lead to the same lock.
        let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        let mut location = Self::folder(&file, &super::redb::RedbFormat)?;
        if location.path.is_dir() {
            return Err(location.error("it is a folder, and `redb:` takes a file"));
        }
        location.peers = location.path.with_added_extension("peers");
        location.watermark = location.peers.join("synced");
        Ok(location)
    }

    fn folder(path: &Path, format: &'static dyn Format) -> Result<Self, StoreError> {
        let path = std::path::absolute(path).map_err(|_| StoreError::new("the store's path is empty"))?;
        Ok(Self { peers: path.join("peers"), watermark: path.join("synced"), path, format })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the sizes of the files that hold the data.
    pub(super) fn file_sizes(&self) -> impl Iterator<Item = u64> {
        let files = self.format.files(&self.path).unwrap_or_default();
        files.into_iter().map(|file| file.metadata().map_or(0, |file| file.len()))
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> StoreError {
        StoreError::new(format!("the store {}: {cause}", self.path.display()))
    }

    /// Takes the store for this process, unless another has it.
    pub fn try_lock(&self) -> Result<Option<Lock>, StoreError> {
        disk::create_private_folder(&self.peers)
            .and_then(|()| Lock::try_take(&self.peers.join("lock")))
            .map_err(|error| self.error(error))
    }
}
