//! What the memory tools keep. It belongs to no tree, so it is written without a lease.
//!
//! A store can only refuse a commit for a key that exists. So each write to an entry creates the key of its next
//! version, and of two writers that read the same version, one is refused.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::reader::{JournalReader, PAGE, plain};
use super::{codec, keys};
use crate::error::Error;
use crate::machine::data::value::{Str, Value};
use crate::machine::state::path::{Path, Sortable};
use crate::machine::state::snapshot::Id;
use crate::store::{Scan, Write};

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub value: Value,
    pub version: u64,
    /// The labels of every tree that has written it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    labels: BTreeSet<(Str, Str)>,
}

/// Where an entry is: the hash of its space, a slash, and its key.
pub struct Address(String);

fn hash(text: &str) -> String {
    codec::hex_hash(text, 32)
}

fn label_prefix((name, value): &(Str, Str)) -> String {
    format!("{}l/{}/", keys::MEMORY, hash(&format!("{name}={value}")))
}

impl Address {
    pub fn new(space: &str, key: &str) -> Self {
        Self(format!("{}/{key}", hash(space)))
    }

    fn entry(&self) -> String {
        format!("{}e/{}", keys::MEMORY, self.0)
    }

    fn versions(&self) -> String {
        format!("{}v/{}/", keys::MEMORY, hash(&self.0))
    }

    fn under_label(&self, label: &(Str, Str)) -> String {
        format!("{}{}", label_prefix(label), self.0)
    }

    /// Lists the writes that take an entry away.
    fn removal(&self, entry: &Entry) -> Vec<Write> {
        entry.labels.iter().map(|label| self.under_label(label)).chain([self.entry()]).map(Write::Delete).collect()
    }
}

pub async fn get(journal: &JournalReader, address: &Address) -> Result<Option<Entry>, Error> {
    journal.get(&address.entry()).await
}

/// Reads at most `limit` entries of a space whose keys start with `prefix` and come after `after`.
pub async fn list(
    journal: &JournalReader,
    space: &str,
    prefix: &str,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<(String, Entry)>, Error> {
    let key_of = |key: &str| Address::new(space, key).entry();
    let (start, after) = (key_of("").len(), after.filter(|after| *after >= prefix).map(key_of));
    let entries = journal.store.scan(Scan::new(&key_of(prefix), limit).after(after.as_deref())).await?;
    entries.iter().map(|(key, bytes)| Ok((key[start..].to_owned(), plain(key, bytes)?))).collect()
}

/// One call's change to an entry.
pub struct Change<'a> {
    pub address: Address,
    /// `None` deletes the entry.
    pub value: Option<&'a Value>,
    /// The version that the writer has read, which is 0 for no entry.
    pub expected: u64,
    /// The run and the job that make the call, however often it is tried.
    pub call: (&'a Path, Id),
    pub labels: Vec<(Str, Str)>,
}

pub enum Written {
    /// The entry has this version, or none after a deletion.
    Done(u64),
    /// It was not as the writer had read it. This is how it is.
    Conflict(Option<Entry>),
}

pub async fn write(journal: &JournalReader, change: Change<'_>) -> Result<Written, Error> {
    let Change { address, value, expected, call: (run, job), labels } = change;
    let receipt = keys::memory_receipt(run, job);
    loop {
        // In this order: any write after the first read takes the version that this one wants.
        let version = latest_version(journal, &address).await? + 1;
        let old = get(journal, &address).await?;
        if let Some(written) = journal.get(&receipt).await? {
            return Ok(Written::Done(written));
        }
        let is_gone_already = old.is_none() && value.is_none();
        if old.as_ref().map_or(0, |old| old.version) != expected && !is_gone_already {
            return Ok(Written::Conflict(old));
        }
        let mut writes = vec![Write::Create(format!("{}{}", address.versions(), Sortable(version)), Vec::new())];
        match (value, old) {
            (Some(value), old) => {
                writes.extend(labels.iter().map(|label| Write::Put(address.under_label(label), Vec::new())));
                let labels = old.into_iter().flat_map(|old| old.labels).chain(labels.iter().cloned()).collect();
                writes
                    .push(Write::Put(address.entry(), codec::plain(&Entry { value: value.clone(), version, labels })));
            }
            (None, Some(old)) => writes.extend(address.removal(&old)),
            (None, None) => writes.clear(),
        }
        let written = if value.is_some() { version } else { 0 };
        writes.push(Write::Create(receipt.clone(), codec::plain(&written)));
        if journal.commit(writes).await? {
            return Ok(Written::Done(written));
        }
    }
}

async fn latest_version(journal: &JournalReader, address: &Address) -> Result<u64, Error> {
    let prefix = address.versions();
    let last = journal.store.scan(Scan::new(&prefix, 1).reversed()).await?.pop();
    Ok(last.and_then(|(key, _)| Sortable::parse(&key[prefix.len()..])).unwrap_or(0))
}

/// Deletes each entry that trees with all these labels have written, and counts them.
///
/// The keys of its versions stay, so that a writer who read it before cannot put it back. They are hashes and numbers.
pub async fn erase_by_labels(journal: &JournalReader, labels: &[(Str, Str)], is_dry_run: bool) -> Result<u64, Error> {
    let Some(prefix) = labels.first().map(label_prefix) else { return Ok(0) };
    let (mut listed, mut count) = (journal.entries(prefix.clone(), None, PAGE), 0);
    while let Some((key, _)) = listed.try_next().await? {
        let address = Address(key[prefix.len()..].to_owned());
        loop {
            let version = latest_version(journal, &address).await? + 1;
            let has_labels = |entry: &Entry| labels.iter().all(|label| entry.labels.contains(label));
            let Some(entry) = get(journal, &address).await?.filter(has_labels) else { break };
            let mut writes = address.removal(&entry);
            writes.push(Write::Create(format!("{}{}", address.versions(), Sortable(version)), Vec::new()));
            if is_dry_run || journal.commit(writes).await? {
                count += 1;
                break;
            }
        }
    }
    Ok(count)
}
