//! Runs in short. Nothing here replays a run or reads its context.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use futures::future::BoxFuture;

use super::status;
use crate::error::Error;
use crate::journal::damaged;
use crate::journal::reader::{JournalReader, PAGE};
use crate::journal::records::{Ended, Ending, RunMetadata};
use crate::machine::data::labels::to_strings;
use crate::machine::data::usage::Usage;
use crate::machine::state::path::Path;
use crate::view::{ChildCounts, RunSummary, Status, strings, timestamp};

pub fn of_run<'a>(journal: &'a JournalReader, path: &'a Path) -> BoxFuture<'a, Result<RunSummary, Error>> {
    Box::pin(async move {
        let head = journal.head_again(path).await?;
        read(journal, path, &head, status::of_run(journal, path, &head).await?).await
    })
}

pub(super) async fn read(
    journal: &JournalReader,
    path: &Path,
    head: &RunMetadata,
    status: Status,
) -> Result<RunSummary, Error> {
    let ((step, last), usage, child_count, parent, labels) = tokio::try_join!(
        journal.last_step(path, head),
        journal.usage(path),
        journal.child_count(path),
        journal.parent_id(path),
        damaged::labels(journal, path, head)
    )?;
    let error = match head.ended {
        Some(Ended { how: Ending::Failed, step, .. }) => journal.failure(path, step).await?,
        _ => None,
    };
    let (state, updated_at) = (strings(&last.state), timestamp(last.at));
    let labels = to_strings(&labels);
    Ok(RunSummary { labels, step, state, usage, error, child_count, parent, updated_at, ..outline(path, head, status) })
}

/// Shows what a run's head alone tells of it.
pub(super) fn outline(path: &Path, head: &RunMetadata, status: Status) -> RunSummary {
    RunSummary {
        id: head.id.to_string(),
        agent: head.agent.label().to_owned(),
        name: head.name.as_deref().map(str::to_owned),
        parent: path.parent().map(|parent| parent.to_string()),
        labels: to_strings(&head.terms.labels),
        status,
        step: 0,
        state: Vec::new(),
        usage: Usage::default(),
        error: None,
        damaged: None,
        child_count: 0,
        created_at: timestamp(head.created),
        updated_at: timestamp(head.created),
    }
}

/// Counts a run's children by status, with a read for each page of them and none for each child.
pub async fn child_counts(journal: &JournalReader, parent: &Path) -> Result<ChildCounts, Error> {
    let (pauses, at_work) = tokio::try_join!(journal.pauses(parent), journal.at_work_within(parent))?;
    let running: BTreeSet<Path> = at_work.iter().filter(|run| !pauses.hold(run)).flat_map(Path::lineage).collect();
    let (mut children, mut counts) = (journal.children(parent, None, PAGE), ChildCounts::default());
    while let Some((child, head)) = children.try_next().await? {
        let is_unwinding = head.as_ref().is_ok_and(|head| head.is_unwinding);
        let count = match head.map(|head| head.ended.map(|ended| ended.how)) {
            Err(_) => &mut counts.damaged,
            Ok(Some(Ending::Done)) => &mut counts.done,
            Ok(Some(Ending::Failed)) => &mut counts.failed,
            Ok(Some(Ending::Cancelled)) => &mut counts.cancelled,
            Ok(None) if pauses.hold(&child) => &mut counts.paused,
            Ok(None) if is_unwinding || running.contains(&child) => &mut counts.running,
            Ok(None) => &mut counts.waiting,
        };
        *count += 1;
    }
    Ok(counts)
}
