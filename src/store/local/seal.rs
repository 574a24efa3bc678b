//! The record by which a local store proves that its set of entries is whole.
//!
//! Every batch also writes the seal: a count of the batches, and a digest of all keys with their values' checksums. An
//! entry that is lost, renamed or out of date breaks the digest. A value whose bytes have changed does not; its own
//! checksum names it.

use serde::{Deserialize, Serialize};

use crate::store::memory::Table;
use crate::store::{Write, checksum, keys};

pub(super) const SEAL_KEY: &str = "!seal";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Seal {
    pub batches: u64,
    digest: u64,
}

impl Seal {
    pub fn decode(stored: &[u8]) -> Option<Self> {
        rmp_serde::from_slice(&checksum::verify(SEAL_KEY.as_bytes(), stored.to_vec())).ok()
    }

    /// Counts a batch, and gives the write that must be part of it.
    pub fn next_batch(&mut self) -> Write {
        self.batches += 1;
        let mut write = Write::Put(SEAL_KEY.into(), rmp_serde::to_vec_named(self).expect("plain data can be encoded"));
        write.add_checksum();
        write
    }

    /// Takes in the change of an entry, given by its [`digest`] before and after. That of an absent entry is 0.
    pub fn replace(&mut self, old: u64, new: u64) {
        self.digest = self.digest.wrapping_sub(old).wrapping_add(new);
    }
}

/// Computes one entry's part of the seal's digest.
pub(super) fn digest(key: &[u8], stored: &[u8]) -> u64 {
    if keys::is_reserved(key) {
        return 0;
    }
    let checksum = checksum::split(key, stored).1.unwrap_or_else(|| checksum::compute(key, stored));
    u64::from(crc32fast::hash(key)) << 32 | u64::from(checksum)
}

/// Compares the entries that were found in a store's files with the seal among them.
#[derive(Default)]
pub(super) struct Audit {
    found: Seal,
    stored: Option<Vec<u8>>,
}

impl Audit {
    pub fn of(table: &Table) -> Self {
        let mut audit = Self::default();
        for (key, stored) in &table.0 {
            audit.add(key, stored);
        }
        audit
    }

    pub fn add(&mut self, key: &[u8], stored: &[u8]) {
        if key == SEAL_KEY.as_bytes() {
            self.stored = Some(stored.to_vec());
        }
        self.found.replace(0, digest(key, stored));
    }

    /// Says what is wrong, given how many batches are known to have been synced. A store from before there were seals
    /// has none.
    pub fn problem(&self, synced: u64) -> Option<String> {
        match self.stored.as_deref().map(Seal::decode) {
            None => lost_batches(0, synced),
            Some(None) => Some("the record of its commits cannot be read".to_owned()),
            Some(Some(seal)) if seal.digest == self.found.digest => lost_batches(seal.batches, synced),
            Some(Some(_)) => Some("some of its records are missing or out of date".to_owned()),
        }
    }
}

pub(super) fn lost_batches(found: u64, synced: u64) -> Option<String> {
    (found < synced).then(|| format!("its files hold {found} of the {synced} batches of commits that were written"))
}
