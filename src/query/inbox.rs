//! The runs that wait for a person.

use futures::TryStreamExt;

use super::listing::{DEFAULT_LIMIT, is_key_part};
use super::selector::Selector;
use crate::error::Error;
use crate::journal::index::{self, InboxEntry, List, WaitKind};
use crate::journal::reader::JournalReader;
use crate::machine::data::labels::has_all;
use crate::view::{Inbox, InboxItem, timestamp};

/// Which runs [`Coordinator::inbox`](crate::Coordinator::inbox) gives. By default: the 100 that asked last.
///
/// A run asks if it takes an approval, an event that is kept for people, or one whose state has `meta.interaction`. A
/// chat that takes only `MESSAGE` does not. A paused run is in no inbox.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InboxFilter {
    idle: bool,
    /// It names no status.
    selector: Selector,
    search: Option<String>,
    oldest_first: bool,
    after: Option<String>,
    limit: Option<usize>,
}

impl InboxFilter {
    /// In place of the runs that ask, the others that take an event and have no work under way.
    pub fn idle(self) -> Self {
        Self { idle: true, ..self }
    }

    /// Only runs whose root is of this agent.
    pub fn agent(self, name: impl Into<String>) -> Self {
        Self { selector: self.selector.agent(name), ..self }
    }

    /// Only runs whose tree has this label. A run must have all the labels that are named.
    pub fn label(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        Self { selector: self.selector.label(name, value), ..self }
    }

    /// Only runs with this text, in any case, in their agent or in their root's id or agent. A run that asks is also
    /// found by the state that asks, and by the first 200 bytes of its input, which for an approval name the tool.
    pub fn search(self, text: impl Into<String>) -> Self {
        Self { search: Some(text.into().to_lowercase()), ..self }
    }

    /// The run that has waited longest comes first.
    pub fn oldest_first(self) -> Self {
        Self { oldest_first: true, ..self }
    }

    /// Goes on from the [`Inbox::next`] of an earlier page.
    pub fn after(self, cursor: impl Into<String>) -> Self {
        Self { after: Some(cursor.into()), ..self }
    }

    /// At most this many runs.
    pub fn limit(self, runs: usize) -> Self {
        Self { limit: Some(runs.max(1)), ..self }
    }

    fn picks(&self, entry: &InboxEntry) -> bool {
        self.selector.picks_agent(&entry.agent)
            && has_all(&entry.labels, &self.selector.labels)
            && self.search.as_ref().is_none_or(|text| entry.mentions(text))
    }
}

pub async fn read(journal: &JournalReader, filter: InboxFilter) -> Result<Inbox, Error> {
    let kind = if filter.idle { WaitKind::Idle } else { WaitKind::Asking };
    let (terms, limit) = (filter.selector.terms(), filter.limit.unwrap_or(DEFAULT_LIMIT));
    let is_one_list = terms.len() < 2 && filter.search.is_none();
    let term = index::rarest(journal, List::Inbox(kind), terms).await?;
    let after = filter.after.as_deref().map(parse_cursor).transpose()?;
    let mut entries = index::inbox(journal, kind, term.as_ref(), after.as_deref(), !filter.oldest_first).await?;
    let (mut inbox, mut last) = (Inbox::default(), String::new());
    while let Some((position, run, entry)) = entries.try_next().await? {
        tokio::task::coop::consume_budget().await;
        if !filter.picks(&entry) {
            continue;
        }
        if inbox.items.len() == limit {
            inbox.next = Some(last.replace('/', "-"));
            break;
        }
        inbox.items.push(InboxItem {
            run: if run.is_root() { entry.root.to_string() } else { run.to_string() },
            root: entry.root.to_string(),
            agent: entry.agent.to_string(),
            since: timestamp(entry.wait.since),
        });
        last = position;
    }
    if after.is_none() && inbox.next.is_none() {
        inbox.total = inbox.items.len() as u64;
    } else if is_one_list {
        inbox.total = index::count(journal, List::Inbox(kind), term.as_ref()).await?;
    } else {
        let mut entries = index::inbox(journal, kind, term.as_ref(), None, false).await?;
        while let Some((_, _, entry)) = entries.try_next().await? {
            tokio::task::coop::consume_budget().await;
            inbox.total += u64::from(filter.picks(&entry));
        }
    }
    Ok(inbox)
}

/// Turns a cursor back into a position in the index. It has a dash for the slash, so that it needs no escaping.
fn parse_cursor(text: &str) -> Result<String, Error> {
    match text.split_once('-') {
        Some((since, run)) if is_key_part(since) && is_key_part(run) => Ok(format!("{since}/{run}")),
        _ => Err(Error::InvalidInput("that is not a cursor of the inbox".to_owned())),
    }
}
