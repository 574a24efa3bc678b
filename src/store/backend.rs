//! The trait that every backend implements.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::commit::{Commit, Verdict};
use super::error::StoreError;
use super::keys;
use super::peers::Peers;
use super::scan::Scan;

/// What [`Store::compact`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Compacted {
    /// The size of the store's files before.
    pub bytes_before: u64,
    /// Their size after.
    pub bytes_after: u64,
}

/// A backend. Keys are UTF-8 without NUL, at most 1 KiB long, and ordered by their bytes. Those that start
/// with `!` are reserved for the backend itself.
///
/// This one counts the commits of another store. [`conformance::check`](super::conformance::check) tests any backend.
///
/// ```
/// use std::sync::atomic::{AtomicUsize, Ordering};
///
/// use dormouse::store::{Commit, MemoryStore, Scan, Store, StoreError, Verdict, Write};
///
/// struct Counting(MemoryStore, AtomicUsize);
///
/// #[async_trait::async_trait]
/// impl Store for Counting {
///     async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
///         self.0.get(key).await
///     }
///
///     async fn scan(&self, scan: Scan<'_>) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
///         self.0.scan(scan).await
///     }
///
///     async fn commit(&self, commits: Vec<Commit>) -> Result<Vec<Verdict>, StoreError> {
///         self.1.fetch_add(commits.len(), Ordering::Relaxed);
///         self.0.commit(commits).await
///     }
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), StoreError> {
/// let store = Counting(MemoryStore::new(), AtomicUsize::new(0));
/// store.commit(vec![Commit::new("", vec![Write::Put("key".into(), vec![7])])]).await?;
/// assert_eq!((store.get("key").await?, store.1.into_inner()), (Some(vec![7]), 1));
/// # Ok(())
/// # }
/// ```
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Reads the value under `key`. Reads show only what is durable.
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError>;

    /// Reads the entries that `scan` selects, in its order, as they were at one moment.
    async fn scan(&self, scan: Scan<'_>) -> Result<Vec<(String, Vec<u8>)>, StoreError>;

    /// Applies the commits in order, each wholly or not at all, and returns once all are durable.
    ///
    /// # Errors
    /// After an error it is unknown which commits were applied, unless the error is
    /// [permanent](StoreError::permanent).
    async fn commit(&self, commits: Vec<Commit>) -> Result<Vec<Verdict>, StoreError>;

    /// Gives up the store, so that another coordinator can open it at once.
    async fn close(&self) {}

    /// How long finished trees are kept, unless the coordinator is told otherwise.
    fn retention(&self) -> Option<Duration> {
        None
    }

    /// Checks that the store would take a commit now. By default, it checks that a read succeeds.
    ///
    /// # Errors
    /// With the cause, such as a full disk.
    async fn ready(&self) -> Result<(), StoreError> {
        self.get(keys::FORMAT).await?;
        Ok(())
    }

    /// Moves a local store to new files, which gives back the room of deleted entries and leaves none of their bytes.
    /// Commits wait meanwhile.
    ///
    /// # Errors
    /// If there is no room for the new files. By default, because the store cannot be compacted.
    async fn compact(&self) -> Result<Compacted, StoreError> {
        Err(StoreError::permanent(
            "only a local store can be compacted; on PostgreSQL run `VACUUM FULL`, and on Redis `BGREWRITEAOF` and `BGSAVE`",
        ))
    }

    /// A number that changes whenever a server may have lost data, so that what must be there is stored again.
    #[doc(hidden)]
    fn epoch(&self) -> u64 {
        0
    }

    /// How this store is shared with other coordinators, if it is. A backend of your own leaves this out. A wrapper
    /// needs to forward it only if it changes keys, or reads on another task.
    fn peers(&self) -> Option<&dyn Peers> {
        None
    }
}

#[async_trait]
impl<S: Store + ?Sized> Store for Arc<S> {
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        S::get(self, key).await
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        S::scan(self, scan).await
    }

    async fn commit(&self, commits: Vec<Commit>) -> Result<Vec<Verdict>, StoreError> {
        S::commit(self, commits).await
    }

    async fn close(&self) {
        S::close(self).await;
    }

    fn retention(&self) -> Option<Duration> {
        S::retention(self)
    }

    async fn ready(&self) -> Result<(), StoreError> {
        S::ready(self).await
    }

    async fn compact(&self) -> Result<Compacted, StoreError> {
        S::compact(self).await
    }

    fn epoch(&self) -> u64 {
        S::epoch(self)
    }

    fn peers(&self) -> Option<&dyn Peers> {
        S::peers(self)
    }
}
