//! Locks and syncs of files and folders.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};

/// An exclusive lock on a file, which ends with this value or with the process.
pub(in crate::store) struct Lock(File);

impl Lock {
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child process that is just starting has a copy of the descriptor.
        let _ = self.0.unlock();
    }
}

/// Opens an engine whose own lock can outlast its last owner by a moment.
pub(super) fn retry_while_locked<T, E>(open: impl FnMut() -> Result<T, E>, is_locked: fn(&E) -> bool) -> Result<T, E> {
    let retries = ConstantBuilder::new().with_delay(Duration::from_millis(5)).with_max_times(2000);
    open.retry(retries).sleep(std::thread::sleep).when(is_locked).call()
}

/// Lists what is in a folder, which is nothing if there is no such folder.
pub(super) fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// Syncs a file, or a folder's list of names.
pub(super) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Renames a file or folder, so that a power cut cannot undo it.
pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    to.parent().map_or(Ok(()), sync)
}

/// Checks that a file of `length` bytes could grow, by writing that far into the file `scratch` and removing it.
pub(super) fn check_room(scratch: &Path, length: u64) -> io::Result<()> {
    const ROOM_BYTES: usize = 1 << 20;
    let written = File::create(scratch).and_then(|file| {
        file.write_all_at(&vec![1; ROOM_BYTES], length)?;
        file.sync_data()
    });
    let _ = fs::remove_file(scratch);
    written
}

/// Creates a folder that only the owner may enter, and any missing folders above it.
pub(super) fn create_private_folder(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), create_folder)?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Creates a folder and any missing folders above it, so that a power cut cannot lose them.
fn create_folder(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    if path.is_dir() {
        return Ok(());
    }
    if path.exists() {
        return Err(io::Error::other(format!("{} is a file, not a folder", path.display())));
    }
    create_folder(parent)?;
    fs::create_dir_all(path)?;
    sync(parent)
}
