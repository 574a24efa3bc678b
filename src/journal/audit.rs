//! The audit log: who did what to which run, and when. It belongs to no tree, and so outlives the runs that it names.
//!
//! Each entry is stored three times, so that a list reads only what it shows: under `z/t/` by time, under `z/r/` by
//! run and under `z/c/` by caller.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::codec;
use super::reader::{JournalReader, PAGE, plain};
use crate::error::Error;
use crate::machine::data::duration::Millis;
use crate::machine::data::value::Str;
use crate::machine::state::path::Sortable;
use crate::machine::state::snapshot::is_default;
use crate::store::Write;

/// The most bytes that an entry keeps of text that a sender chose.
const MAX_TEXT: usize = 200;

/// One command, with no payload. This type is part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AuditRecord {
    pub at: Millis,
    pub by: Str,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<Str>,
    pub action: Str,
    /// The run's id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<Str>,
    /// The type of the event that was sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub event: Option<Str>,
    /// The step that the command caused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<u64>,
    /// `done`, `unchanged`, or the code of the refusal.
    pub result: Str,
}

/// Cuts text that a sender chose to the length that an entry keeps.
pub fn clip(text: &str) -> Str {
    text[..text.floor_char_boundary(MAX_TEXT)].into()
}

/// One of the orders in which the log is stored.
#[derive(Clone, Copy)]
pub enum Order<'a> {
    All,
    OfRun(&'a str),
    OfCaller(&'a str),
}

impl Order<'_> {
    fn prefix(self) -> String {
        match self {
            Self::All => "z/t/".to_owned(),
            Self::OfRun(id) => format!("z/r/{}/", codec::hex_hash(id, 32)),
            Self::OfCaller(name) => format!("z/c/{}/", codec::hex_hash(name, 32)),
        }
    }
}

impl AuditRecord {
    fn keys(&self, position: &str) -> impl Iterator<Item = String> {
        let orders = [Some(Order::All), Some(Order::OfCaller(&self.by)), self.run.as_deref().map(Order::OfRun)];
        orders.into_iter().flatten().map(move |order| order.prefix() + position)
    }

    /// Gives the keys and values that add this entry to the log.
    pub(super) fn entries(&self) -> Vec<(String, Vec<u8>)> {
        let position = format!("{}-{}", Sortable(self.at.max(0).unsigned_abs()), uuid::Uuid::now_v7().simple());
        let bytes = codec::plain(self);
        self.keys(&position).map(|key| (key, bytes.clone())).collect()
    }
}

/// Adds an entry in a commit of its own. That is for a refusal, which has changed nothing else.
pub async fn append(journal: &JournalReader, record: &AuditRecord) -> Result<(), Error> {
    let writes = record.entries().into_iter().map(|(key, bytes)| Write::Put(key, bytes)).collect();
    journal.commit(writes).await?;
    Ok(())
}

/// Says whether `text` could be the position of an entry.
pub fn is_position(text: &str) -> bool {
    text.len() < 64 && time_of(text).is_some() && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric())
}

fn time_of(position: &str) -> Option<Millis> {
    Sortable::parse(position.split_once('-')?.0)?.try_into().ok()
}

/// Lists the entries before the position `after`, newest first, each with its position.
///
/// A damaged entry is listed with its time and the result `damaged`, so that it hides no other.
pub fn newest_first(
    journal: &JournalReader,
    order: Order<'_>,
    after: Option<&str>,
    page: usize,
) -> BoxStream<'static, Result<(String, AuditRecord), Error>> {
    let prefix = order.prefix();
    let entries = journal.scan(prefix.clone(), after.map(|after| format!("{prefix}{after}")), page.min(PAGE), true);
    entries.map_ok(move |(key, bytes)| read(&prefix, &key, &bytes)).boxed()
}

fn read(prefix: &str, key: &str, bytes: &[u8]) -> (String, AuditRecord) {
    let position = &key[prefix.len()..];
    let record = plain(key, bytes).unwrap_or_else(|error| {
        tracing::error!(%error, "an entry of the audit log cannot be read");
        AuditRecord { at: time_of(position).unwrap_or(0), result: error.code().into(), ..AuditRecord::default() }
    });
    (position.to_owned(), record)
}

/// Deletes the entries from `until` or earlier, and counts them.
pub async fn delete_until(journal: &JournalReader, until: Millis) -> Result<u64, Error> {
    let (prefix, mut count) = (Order::All.prefix(), 0);
    let entries = journal.entries(prefix.clone(), None, PAGE).map_ok(|(key, bytes)| read(&prefix, &key, &bytes));
    let old = entries.try_take_while(|(_, record)| std::future::ready(Ok(record.at <= until)));
    let mut pages = old.try_chunks(PAGE);
    while let Some(page) = pages.try_next().await.map_err(|failed| failed.1)? {
        let writes = page.iter().flat_map(|(position, record)| record.keys(position)).map(Write::Delete).collect();
        journal.commit(writes).await?;
        count += page.len() as u64;
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    #[test]
    fn audit_entries_keep_their_golden_bytes() {
        crate::journal::records::golden().pin::<super::AuditRecord>("audit").assert_complete();
    }
}
