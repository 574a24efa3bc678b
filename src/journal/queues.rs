//! The queues in which calls and runs wait. An entry is written by the step that queues its call.

use std::collections::BTreeMap;
use std::future::ready;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::keys::QUEUES;
use super::reader::{JournalReader, plain};
use super::{codec, scans};
use crate::error::Error;
use crate::machine::data::quota::Priority;
use crate::machine::data::value::Str;
use crate::machine::state::change::Change;
use crate::machine::state::path::{Path, Sortable};
use crate::machine::state::queue::{Demand, Queued, WHOLE_RUN};
use crate::machine::state::snapshot::{Id, Snapshot};
use crate::store::{Scan, Write};

const FIRST_PAGE: usize = 32;

/// One entry of a queue.
#[derive(Clone, Debug)]
pub struct Waiter {
    /// The entry's key.
    pub entry: String,
    pub run: Path,
    pub job: Id,
    pub rank: u64,
    pub demand: Demand,
}

/// Gives the key of the entry with which a job waits, if it does.
pub fn entry_of(run: &Path, snapshot: &Snapshot, job: Id) -> Option<String> {
    let Queued { queue, priority, rank, since, .. } = snapshot.queued_as(job)?;
    let (rank, since) = (Sortable(*rank), Sortable(since.unsigned_abs()));
    Some(format!("{QUEUES}{queue}/{}/{rank}/{since}/{}/{run}", priority.level(), Sortable(job)))
}

fn read_entry((entry, value): (String, Vec<u8>)) -> Option<Waiter> {
    let mut parts = entry.rsplit('/');
    let (run, job, rank) = (Path::new(parts.next()?), Sortable::parse(parts.next()?)?, Sortable::parse(parts.nth(1)?)?);
    // Its run states the demand again when it is admitted, so nothing is lost with it.
    let demand = plain(&entry, &value).unwrap_or_else(|error| {
        tracing::warn!(%run, %error, "a call's entry in a queue is damaged");
        Demand::default()
    });
    Some(Waiter { entry, run, job, rank, demand })
}

/// Lists those who wait in a queue, in their order: of one priority, or of all with the highest first.
pub fn waiters(
    journal: &JournalReader,
    queue: &str,
    priority: Option<Priority>,
) -> BoxStream<'static, Result<Waiter, Error>> {
    let level = priority.map(|priority| format!("{}/", priority.level())).unwrap_or_default();
    let entries = journal.entries(format!("{QUEUES}{queue}/{level}"), None, FIRST_PAGE);
    entries.try_filter_map(|entry| ready(Ok(read_entry(entry)))).boxed()
}

/// Lists the queues in which anything waits, of those whose names start with `prefix`. It costs a read for each.
pub async fn names(journal: &JournalReader, prefix: &str) -> Result<Vec<Str>, Error> {
    let (prefix, mut names) = (format!("{QUEUES}{prefix}"), Vec::<Str>::new());
    loop {
        let after = names.last().map(|name| format!("{QUEUES}{name}/~"));
        let Some((key, _)) = journal.store.scan(Scan::new(&prefix, 1).after(after.as_deref())).await?.pop() else {
            return Ok(names);
        };
        let Some((name, _)) = key[QUEUES.len()..].split_once('/') else { return Ok(names) };
        names.push(name.into());
    }
}

/// Names the queue in which a job waits, unless it has been called from there.
pub async fn waited_in(journal: &JournalReader, run: &Path, job: Id) -> Result<Option<Str>, Error> {
    if !scans::is_listed_as_parked(journal, run).await? {
        return Ok(None);
    }
    let snapshot = journal.replay(run, u64::MAX).await?.at.snapshot;
    let Some((entry, queued)) = entry_of(run, &snapshot, job).zip(snapshot.queued_as(job)) else { return Ok(None) };
    Ok(journal.store.get(&entry).await?.map(|_| queued.queue.clone()))
}

/// Deletes the entry of a run that is gone, and so cannot do that itself.
pub async fn discard(journal: &JournalReader, entry: &str) -> Result<(), Error> {
    journal.commit(vec![Write::Delete(entry.to_owned())]).await?;
    Ok(())
}

/// The entries that one run has written.
#[derive(Default)]
pub(super) struct RunEntries(BTreeMap<Id, String>);

/// What one step does to the queues.
#[derive(Default)]
pub(super) struct QueueWrites {
    pub left: Vec<String>,
    /// The queue, the key and the value.
    pub joined: Vec<(Str, String, Vec<u8>)>,
}

impl RunEntries {
    pub fn of(run: &Path, snapshot: &Snapshot) -> Self {
        Self(queued_jobs(snapshot).filter_map(|job| Some((job, entry_of(run, snapshot, job)?))).collect())
    }

    /// Follows a step that has made these changes and left this snapshot.
    pub fn update(&mut self, run: &Path, changes: &[Change], snapshot: &Snapshot) -> QueueWrites {
        let (mut writes, mut touched) = (QueueWrites::default(), Vec::new());
        if self.0.is_empty() && snapshot.queued.is_empty() && snapshot.admission.is_none() {
            return writes;
        }
        for change in changes {
            match change {
                Change::Job(job, _) | Change::Progress(job, _) => touched.push(*job),
                Change::Admission(_) => touched.push(WHOLE_RUN),
                Change::End(_) | Change::Restore(_) => {
                    touched.extend(self.0.keys().copied().chain(queued_jobs(snapshot)));
                }
                _ => {}
            }
        }
        for job in touched {
            let entry = entry_of(run, snapshot, job);
            if entry.as_ref() == self.0.get(&job) {
                continue;
            }
            writes.left.extend(self.0.remove(&job));
            if let Some((entry, queued)) = entry.zip(snapshot.queued_as(job)) {
                writes.joined.push((queued.queue.clone(), entry.clone(), codec::plain(&queued.demand)));
                self.0.insert(job, entry);
            }
        }
        writes
    }
}

fn queued_jobs(snapshot: &Snapshot) -> impl Iterator<Item = Id> {
    snapshot.queued.iter().copied().chain([WHOLE_RUN])
}
