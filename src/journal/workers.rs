//! The workers that have registered. Any node reads them, so a worker may poll at any.

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::reader::{JournalReader, PAGE, plain};
use super::{codec, keys};
use crate::error::Error;
use crate::machine::data::duration::Millis;
use crate::machine::data::value::{Map, Str, Value};
use crate::store::Write;

#[derive(Clone, Serialize, Deserialize)]
pub struct WorkerRecord {
    pub name: Str,
    pub group: Str,
    pub tools: Map<Schemas>,
    pub started: Millis,
    /// When it last polled. This is written only every few seconds.
    pub seen: Millis,
    /// How many calls it had then.
    pub running: usize,
}

/// The JSON Schemas of a tool or of a worker's function. One that is not stated is null.
#[derive(Clone, Serialize, Deserialize)]
pub struct Schemas {
    pub input: Value,
    pub output: Value,
}

/// What a call asks of a worker. It is stored under its hash, which names the queue of such calls.
#[derive(Serialize, Deserialize)]
pub struct Demand {
    pub group: Str,
    pub tool: Str,
    pub schemas: Schemas,
}

/// Reads a worker. One whose record is damaged is not known, and registers again.
pub async fn find(journal: &JournalReader, id: &str) -> Result<Option<WorkerRecord>, Error> {
    let key = keys::worker(id);
    Ok(journal.store.get(&key).await?.and_then(|bytes| plain(&key, &bytes).ok()))
}

/// Lists the workers by id, oldest first. A damaged record is `None`.
pub async fn all(journal: &JournalReader) -> Result<Vec<(Str, Option<WorkerRecord>)>, Error> {
    let entries = journal.entries(keys::WORKERS.to_owned(), None, PAGE);
    entries.map_ok(|(key, bytes)| (key[keys::WORKERS.len()..].into(), plain(&key, &bytes).ok())).try_collect().await
}

pub async fn save(journal: &JournalReader, id: &str, record: &WorkerRecord) -> Result<(), Error> {
    write(journal, vec![Write::Put(keys::worker(id), codec::plain(record))]).await
}

pub async fn forget(journal: &JournalReader, ids: &[Str]) -> Result<(), Error> {
    write(journal, ids.iter().map(|id| Write::Delete(keys::worker(id))).collect()).await
}

async fn write(journal: &JournalReader, writes: Vec<Write>) -> Result<(), Error> {
    if !writes.is_empty() {
        journal.commit(writes).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_keep_their_golden_bytes() {
        crate::golden::Golden::default().pin::<WorkerRecord>("worker").pin::<Demand>("demand").assert_complete();
    }
}
