//! What has been used of each limit that trees share. These types are part of the stored format.
//!
//! Any node may change a ledger, with no lease, so a node that dies holds nobody up. Ledgers are spread over a fixed
//! number of shards. A change creates the shard's next version and deletes the one before, which only one of several
//! writers can do. A writer that is far behind would find its version's key free again, so each writer reads the shard
//! back and looks for its own mark.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::codec;
use super::keys::LEDGERS;
use super::reader::{JournalReader, plain};
use crate::error::Error;
use crate::machine::data::duration::Millis;
use crate::machine::data::quota::Quota;
use crate::machine::data::value::Str;
use crate::machine::state::path::{Path, Sortable};
use crate::machine::state::snapshot::{Id, is_default};
use crate::store::{Scan, Write};

/// How many writes a shard remembers the marks of.
const MARKS: usize = 16;
/// How many versions one read looks at. All but the newest were left by writers that were behind.
const VERSIONS_READ: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The latest time that a writer's clock has shown.
    pub at: Millis,
    /// As the latest call stated it.
    pub quota: Quota,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    /// What calls that have ended used, by the time at which it stops counting.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<Millis, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tokens: BTreeMap<Millis, u64>,
    /// By how many tokens recent calls have passed their estimates.
    #[serde(skip_serializing_if = "is_default")]
    pub margin: u64,
    /// Counts the turns that were given while a lower priority waited too.
    #[serde(skip_serializing_if = "is_default")]
    pub contested_turns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub throttle: Option<Throttle>,
}

/// A call or a run that has a share of a limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub run: Path,
    pub job: Id,
    pub hold: Hold,
    /// When it came into that state.
    pub since: Millis,
    /// Changes while its node is alive.
    pub heartbeat: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tokens: u64,
    /// The ticket from which the same call has taken its slot over. That try is usually dead, but not if it is the
    /// newcomer that has lost its lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_from: Option<u64>,
}

/// A ticket tells one try at making a call from another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hold {
    /// Its turn in the queue has come, and its run is being told.
    Reserved,
    /// A call under this ticket is about to start, or under way.
    Taken(u64),
    /// The request of a call under this ticket has left, so its window has begun.
    Sent(u64),
    /// A run has the slot, or a call that now waits for its rate. The journal says whether it still needs it.
    Kept,
}

/// How a model's calls are slowed after a 429.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Throttle {
    /// No call starts before then.
    pub until: Millis,
    /// When the next call may have its turn, and how long after that the one behind it.
    pub next: Millis,
    pub gap: Millis,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredShard {
    marks: Vec<u64>,
    ledgers: BTreeMap<Str, Ledger>,
}

/// One version of the shard that holds a ledger.
pub struct Shard {
    prefix: String,
    /// The keys of its versions, newest first.
    versions: Vec<String>,
    stored: StoredShard,
}

impl Shard {
    pub async fn read(journal: &JournalReader, limit: &str) -> Result<Self, Error> {
        Self::read_at(journal, format!("{LEDGERS}{}/", codec::hex_hash(limit, 3))).await
    }

    async fn read_at(journal: &JournalReader, prefix: String) -> Result<Self, Error> {
        let versions = journal.store.scan(Scan::new(&prefix, VERSIONS_READ).reversed()).await?;
        let stored = versions.first().map(|(key, bytes)| plain(key, bytes)).transpose().unwrap_or_else(|error| {
            tracing::error!(%error, "what was used of some rates and concurrency limits is lost; they count afresh");
            None
        });
        let versions = versions.into_iter().map(|(key, _)| key).collect();
        Ok(Self { prefix, versions, stored: stored.unwrap_or_default() })
    }

    pub fn ledgers(&mut self) -> &mut BTreeMap<Str, Ledger> {
        &mut self.stored.ledgers
    }

    /// Stores the next version. `false` means that it may not have counted, so the change must be worked out again.
    pub async fn write(self, journal: &JournalReader, mark: u64) -> Result<bool, Error> {
        let Self { prefix, versions, mut stored } = self;
        stored.marks.insert(0, mark);
        stored.marks.truncate(MARKS);
        let version = versions.first().and_then(|key| Sortable::parse(&key[prefix.len()..])).map_or(0, |last| last + 1);
        let mut writes = vec![Write::Create(format!("{prefix}{}", Sortable(version)), codec::plain(&stored))];
        writes.extend(versions.into_iter().map(Write::Delete));
        if !journal.commit(writes).await? {
            return Ok(false);
        }
        Ok(Self::read_at(journal, prefix).await?.stored.marks.contains(&mark))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::MemoryStore;

    #[test]
    fn shards_keep_their_golden_bytes() {
        crate::golden::Golden::default().pin::<StoredShard>("ledger-shard").assert_complete();
    }

    #[tokio::test]
    async fn a_writer_that_is_behind_never_counts() {
        let journal = JournalReader { store: Arc::new(MemoryStore::new()) };
        for writes_missed in 1..4 {
            let behind = Shard::read(&journal, "a").await.unwrap();
            for write in 0..writes_missed {
                assert!(Shard::read(&journal, "a").await.unwrap().write(&journal, write).await.unwrap());
            }
            assert!(!behind.write(&journal, 99).await.unwrap());
        }
    }
}
