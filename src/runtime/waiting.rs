//! Waiting for a tree to come to rest or a run to end, and driving the tree meanwhile.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::OptionFuture;
use tokio::sync::oneshot;

use super::command::{Command, Request};
use super::engine::{Engine, POLL};
use super::error::TreeError;
use super::limits::stalled::has_moving_work;
use super::routing;
use super::shared::duration_of;
use super::tree::handle::{Pin, Tree};
use super::tree::state::TreeState;
use crate::error::Error;
use crate::journal::reader::{JournalReader, Pauses};
use crate::journal::records::RunMetadata;
use crate::journal::scans;
use crate::machine::data::duration::Millis;
use crate::machine::state::path::Path;
use crate::machine::state::snapshot::Outcome;

/// Waits until the tree has nothing in flight or parked, and no timer due within `wait`.
pub async fn settle(engine: &Arc<Engine>, root: &Path, wait: Duration) -> Result<(), Error> {
    let signal = engine.signals.follow(root.as_str());
    let mut commits = signal.commits.subscribe();
    let mut _kept_open = None;
    loop {
        let Some(tree) = drive(engine, root).await? else {
            _kept_open = None;
            if has_settled_elsewhere(engine, root, wait).await? {
                return Ok(());
            }
            engine.wait_for_signal(&mut commits, POLL).await?;
            continue;
        };
        match tree.wait_for(TreeState::is_idle).await {
            Ok(()) => {}
            Err(TreeError::Error(error)) => return Err(error),
            Err(TreeError::Stale | TreeError::Elsewhere) => continue,
        }
        if let Some(reason) = tree.read(|state| state.blocked_within(root).next().map(|(_, why)| why.clone())) {
            return Err(reason);
        }
        commits.mark_unchanged();
        let pauses = engine.journal.pauses(root).await?;
        let timer = next_timer(engine, root, &pauses).await?;
        let is_parked = has_moving_work(&engine.journal, root, &pauses).await?;
        if commits.has_changed().unwrap_or(false) || !tree.read(TreeState::is_idle) {
            continue;
        }
        let left = timer.as_ref().map_or(Duration::MAX, |(due, _)| duration_of(due - engine.now()));
        if (timer.is_none() || left > wait) && !is_parked {
            return Ok(());
        }
        if let Some((_, run)) = timer.filter(|_| left.is_zero()) {
            tree.update(|state| state.wake(&run));
        } else {
            engine.wait_for_signal(&mut commits, left.min(engine.settings.sweep_every)).await?;
        }
        _kept_open = Some(tree);
    }
}

/// Reads from the store whether a tree that another coordinator drives has come to rest.
async fn has_settled_elsewhere(engine: &Engine, root: &Path, wait: Duration) -> Result<bool, Error> {
    let journal = &engine.journal;
    let pauses = journal.pauses(root).await?;
    if has_work(journal, root, &pauses).await? {
        return Ok(false);
    }
    let timer = next_timer(engine, root, &pauses).await?;
    // A timer that fired between the two reads shows as work.
    if has_work(journal, root, &pauses).await? {
        return Ok(false);
    }
    Ok(timer.is_none_or(|(due, _)| duration_of(due - engine.now()) > wait))
}

async fn has_work(journal: &JournalReader, root: &Path, pauses: &Pauses) -> Result<bool, Error> {
    // A call that moves from one index to the other between two reads is found by the third.
    Ok(is_in_flight(journal, root, pauses).await?
        || has_moving_work(journal, root, pauses).await?
        || is_in_flight(journal, root, pauses).await?)
}

async fn is_in_flight(journal: &JournalReader, root: &Path, pauses: &Pauses) -> Result<bool, Error> {
    Ok(scans::active_within(journal, root).await?.iter().any(|run| !pauses.hold(run)))
}

/// Takes a tree over, unless another coordinator has it.
async fn drive(engine: &Arc<Engine>, root: &Path) -> Result<Option<Pin>, Error> {
    match engine.open(root).await {
        Ok(tree) => Ok(Some(tree)),
        Err(TreeError::Error(error)) => Err(error),
        Err(TreeError::Stale | TreeError::Elsewhere) => Ok(None),
    }
}

/// Reads the tree's first stored timer that no pause holds.
async fn next_timer(engine: &Engine, root: &Path, pauses: &Pauses) -> Result<Option<(Millis, Path)>, Error> {
    engine.journal.timers(root.as_str()).try_filter(|(_, run)| ready(!pauses.hold(run))).try_next().await
}

/// Waits for a run to end. Fails with the reason if it is blocked or damaged, since it then never would.
pub async fn outcome(engine: &Arc<Engine>, run: &Path) -> Result<Outcome, Error> {
    let signal = engine.signals.follow(run.uid());
    let mut ends = signal.ends.subscribe();
    let mut _kept_open = None;
    let mut has_asked_owner = false;
    loop {
        let told = watch_for_end(engine, run).await;
        if told.is_none()
            && let Some(outcome) = Box::pin(stored_outcome(engine, run, &mut has_asked_owner)).await?
        {
            return Ok(outcome);
        }
        if let Some(reason) = engine.trees.get(run.uid()).and_then(|tree| tree.read(|state| blocked(state, run))) {
            return Err(reason);
        }
        // With no recovery, only a tree that is held open has its timers fired.
        if !engine.settings.recover {
            _kept_open = Box::pin(drive(engine, &run.root())).await?;
        }
        // A tree that comes to rest gives no signal.
        let has_blocked = |tree: Arc<Tree>| tree.read(|state| state.blocked_within(run).next().is_some());
        let longest = match engine.trees.get(run.uid()).map(has_blocked) {
            Some(true) => engine.settings.sweep_every,
            _ => engine.poll_interval(run.uid()),
        };
        tokio::select! {
            biased;
            Some(Ok(outcome)) = OptionFuture::from(told) => return Ok(outcome),
            signalled = engine.wait_for_signal(&mut ends, longest) => signalled?,
        }
    }
}

/// Asks to be told a run's outcome, if the run is going on here. That spares reading the store.
async fn watch_for_end(engine: &Engine, run: &Path) -> Option<oneshot::Receiver<Outcome>> {
    let tree = engine.trees.get(run.uid())?;
    let told = tree.update(|state| state.watch_for_end(run))?;
    // Another coordinator may have moved the run on.
    engine.holds_lease(&tree.root).await.ok()?.then_some(told)
}

/// Reads a run's outcome. If it has none yet, this makes sure, once, that some process can go on with it.
async fn stored_outcome(
    engine: &Arc<Engine>,
    run: &Path,
    has_asked_owner: &mut bool,
) -> Result<Option<Outcome>, Error> {
    let head = engine.journal.head_again(run).await?;
    if let Some(ended) = head.ended {
        wait_for_observers(engine, run).await;
        return scans::outcome(&engine.journal, run, ended.step).await.map(Some);
    }
    // Another process may have the code that this one lacks, so the tree's owner has the last word.
    // Whether changed Rust code still fits a run shows only once the run is loaded.
    let is_unchecked = head.agent.program.is_empty() && engine.trees.get(run.uid()).is_none();
    if !*has_asked_owner && (is_unchecked || is_missing_code(engine, &head).await) {
        *has_asked_owner = true;
        Box::pin(routing::submit(engine, Request::new(run.clone(), Command::Migrate))).await?;
    }
    Ok(None)
}

async fn is_missing_code(engine: &Engine, head: &RunMetadata) -> bool {
    let script = engine.catalog.script(head.terms.script.as_ref()).await.unwrap_or_default();
    matches!(engine.catalog.runnable(&head.agent, script.as_deref()).await, Err(Error::Conflict(_)))
}

/// Says why a run cannot end: it is blocked itself, or a descendant is and nothing else in the tree moves.
fn blocked(state: &TreeState, run: &Path) -> Option<Error> {
    let (path, reason) = state.blocked_within(run).next()?;
    (path == run || state.is_idle()).then(|| reason.clone())
}

/// Waits until the observers have seen all the tree's steps that are in the store, which shows them a little sooner.
async fn wait_for_observers(engine: &Engine, run: &Path) {
    if engine.settings.watcher.is_some()
        && let Some(tree) = engine.trees.get(run.uid())
        && let Some(pin) = tree.pin()
    {
        drop(pin.barrier().await);
    }
}
