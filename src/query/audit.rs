//! Reading the audit log, a page at a time.

use futures::TryStreamExt;

use super::listing::DEFAULT_LIMIT;
use crate::error::Error;
use crate::journal::audit::{self, AuditRecord, Order};
use crate::journal::reader::JournalReader;
use crate::view::audit::{AuditEntry, AuditPage};
use crate::view::timestamp;

/// Which entries [`Coordinator::audit`](crate::Coordinator::audit) gives. By default: the newest 100.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AuditFilter {
    run: Option<String>,
    caller: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

impl AuditFilter {
    /// Only commands for the run with this id, which need not exist any more.
    pub fn run(self, id: impl Into<String>) -> Self {
        Self { run: Some(id.into()), ..self }
    }

    /// Only commands from the caller of this name.
    pub fn caller(self, name: impl Into<String>) -> Self {
        Self { caller: Some(name.into()), ..self }
    }

    /// Goes on from the [`AuditPage::next`] of an earlier page.
    pub fn after(self, cursor: impl Into<String>) -> Self {
        Self { after: Some(cursor.into()), ..self }
    }

    /// At most this many entries.
    pub fn limit(self, entries: usize) -> Self {
        Self { limit: Some(entries.max(1)), ..self }
    }
}

pub async fn read(journal: &JournalReader, filter: AuditFilter) -> Result<AuditPage, Error> {
    let AuditFilter { run, caller, after, limit } = filter;
    if after.as_deref().is_some_and(|cursor| !audit::is_position(cursor)) {
        return Err(Error::InvalidInput("that is not a cursor of the audit log".to_owned()));
    }
    let order = match (&run, &caller) {
        (Some(id), _) => Order::OfRun(id),
        (None, Some(name)) => Order::OfCaller(name),
        (None, None) => Order::All,
    };
    let limit = limit.unwrap_or(DEFAULT_LIMIT);
    let mut records = audit::newest_first(journal, order, after.as_deref(), limit.saturating_add(1));
    let (mut items, mut last) = (Vec::new(), None);
    while let Some((position, record)) = records.try_next().await? {
        // A damaged entry has no name, and may be anyone's.
        if caller.as_ref().is_some_and(|name| !record.by.is_empty() && record.by != *name) {
            continue;
        }
        if items.len() == limit {
            return Ok(AuditPage { items, next: last });
        }
        items.push(entry(record));
        last = Some(position);
    }
    Ok(AuditPage { items, next: None })
}

fn entry(record: AuditRecord) -> AuditEntry {
    AuditEntry {
        at: timestamp(record.at),
        by: record.by.into(),
        role: record.role.map(String::from),
        action: record.action.into(),
        run: record.run.map(String::from),
        event: record.event.map(String::from),
        step: record.step,
        result: record.result.into(),
    }
}
