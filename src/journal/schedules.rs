//! Where each schedule stands. These types are part of the stored format.
//!
//! A schedule belongs to no tree and has no owner. Each change creates the next version's key, `schedule/NAME/N`, so of
//! several nodes that change it at once only one succeeds. The highest version counts, and the others are deleted.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::reader::{JournalReader, PAGE, plain};
use super::{codec, keys};
use crate::error::Error;
use crate::machine::data::duration::Millis;
use crate::machine::data::value::Str;
use crate::machine::state::path::Sortable;
use crate::machine::state::snapshot::is_default;
use crate::store::{Scan, Write};

/// How many of the latest times, and of the runs that may not have ended, are remembered.
const REMEMBERED: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScheduleState {
    /// As the node that started last has it.
    pub definition: StoredSchedule,
    /// Every time up to this one has been queued or passed over. There is none until the schedule is first served.
    #[serde(skip_serializing_if = "is_default")]
    pub cursor: Option<Millis>,
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,
    /// The times whose runs are yet to start, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub queue: VecDeque<Millis>,
    /// The time whose run is to start now, and may have started.
    #[serde(skip_serializing_if = "is_default")]
    pub starting: Option<Millis>,
    /// The times of the runs that were not known to have ended when the last one started.
    #[serde(skip_serializing_if = "is_default")]
    pub active: Vec<Millis>,
    /// Newest first.
    #[serde(skip_serializing_if = "is_default")]
    pub history: VecDeque<Firing>,
}

/// Enough of a schedule to show it without its manifest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredSchedule {
    pub agent: Str,
    pub timing: StoredTiming,
    pub overlap: Str,
    pub catch_up: Str,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StoredTiming {
    /// The expression and the zone.
    Cron(Str, Str),
    Every(Millis),
}

impl Default for StoredTiming {
    fn default() -> Self {
        Self::Every(0)
    }
}

/// What became of one of a schedule's times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    pub due: Millis,
    pub result: FiringResult,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FiringResult {
    Started,
    Triggered,
    /// The run for this other time had not ended.
    Skipped(Millis),
    /// So were all since this earlier time.
    Missed(Millis),
    Refused(Str),
}

impl ScheduleState {
    pub fn note(&mut self, due: Millis, result: FiringResult) {
        if matches!(result, FiringResult::Started | FiringResult::Triggered) {
            self.active.push(due);
            self.active.drain(..self.active.len().saturating_sub(REMEMBERED));
        }
        self.history.push_front(Firing { due, result });
        self.history.truncate(REMEMBERED);
    }
}

/// A schedule as it was read.
#[derive(Default)]
pub struct Stored {
    pub state: Option<ScheduleState>,
    /// The keys of its versions, highest first.
    keys: Vec<String>,
}

fn prefix(name: &str) -> String {
    format!("{}{name}/", keys::SCHEDULES)
}

pub async fn read(journal: &JournalReader, name: &str) -> Result<Stored, Error> {
    let versions = journal.store.scan(Scan::new(&prefix(name), PAGE).reversed()).await?;
    let state = versions.first().map(|(key, bytes)| plain(key, bytes)).transpose()?;
    Ok(Stored { state, keys: versions.into_iter().map(|(key, _)| key).collect() })
}

/// Tries to put `state` in place of what was read.
///
/// Only reading again tells whether it is in place: a writer that is two versions behind finds its key free, and creates
/// a version that is not the highest.
pub async fn propose(journal: &JournalReader, name: &str, read: Stored, state: &ScheduleState) -> Result<(), Error> {
    let version = read.keys.first().and_then(|key| keys::number_in(key)).map_or(0, |last| last + 1);
    let create = Write::Create(format!("{}{}", prefix(name), Sortable(version)), codec::plain(state));
    let writes = [create].into_iter().chain(read.keys.into_iter().map(Write::Delete)).collect();
    journal.commit(writes).await?;
    Ok(())
}

pub async fn names(journal: &JournalReader) -> Result<BTreeSet<Str>, Error> {
    let keys = journal.keys(keys::SCHEDULES.to_owned()).await?;
    Ok(keys.iter().filter_map(|key| key.split('/').nth(1)).map(Str::from).collect())
}

/// Deletes all that is stored of a schedule, even if it is damaged. Returns whether there was anything.
pub async fn delete(journal: &JournalReader, name: &str) -> Result<bool, Error> {
    let writes: Vec<_> = journal.keys(prefix(name)).await?.into_iter().map(Write::Delete).collect();
    if writes.is_empty() {
        return Ok(false);
    }
    journal.commit(writes).await?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_schedules_state_keeps_its_golden_bytes() {
        crate::journal::records::golden().pin::<super::ScheduleState>("schedule").assert_complete();
    }
}
