//! The life of a call whose step is durable: it waits for its turn, is made, and hands its result to its run.

use std::pin::pin;
use std::sync::Arc;

use tracing::Instrument;

use super::clearance::{self, Clearance, Denial};
use super::delegation::Delegate;
use super::gates::{Gates, Place};
use super::perform::perform;
use crate::journal::scans;
use crate::journal::writes::CallTry;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::usage::Usage;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::{CallResult, Reply};
use crate::machine::state::queue::Queued;
use crate::runtime::calls::worker::{self, Unreported};
use crate::runtime::error::TreeError;
use crate::runtime::host::CallRequest;
use crate::runtime::spans;
use crate::runtime::tree::action::{CallWork, PendingCall};
use crate::runtime::tree::handle::Tree;
use crate::runtime::tree::inbox::{Envelope, Payload};
use crate::runtime::tree::state::TreeState;

/// What became of an attempt to make a call.
enum Dispatched {
    Finished(CallResult, Usage),
    /// It is to be started again later: the run was paused or the coordinator began to stop while it waited for its
    /// turn, or the coordinator that was to make it did not.
    Withheld,
    /// It is to wait in a queue of the store, and its run may hibernate.
    Queued(Box<Queued>),
}

/// Makes the call in a task of its own.
///
/// Each future on the way is pinned before it is passed on. One that is passed by value takes its room twice, and
/// every call in flight pays for that.
pub fn start(tree: &Arc<Tree>, gates: &Arc<Gates>, call: Box<PendingCall>) {
    let (owner, gates) = (tree.clone(), gates.clone());
    tree.shared.calls.spawn(async move { owner.abort_on_failure(pin!(run_call(&owner, &gates, call))).await });
}

async fn run_call(tree: &Arc<Tree>, gates: &Gates, call: Box<PendingCall>) -> Result<(), TreeError> {
    let PendingCall { run, job, turn, cancel, work } = *call;
    let dispatched = match work {
        CallWork::Ready(result) => Dispatched::Finished(result, Usage::default()),
        // The request is dropped before its result is handed over, so the next step can change the context in place.
        CallWork::Request(request, span) => {
            let dispatch = pin!(dispatch(tree, gates, &run, &request).instrument(span.clone()));
            let Some(dispatched) = cancel.run_until_cancelled(dispatch).await.transpose()? else { return Ok(()) };
            if let Dispatched::Finished(result, usage) = &dispatched {
                spans::end_call(&span, result, *usage);
            }
            dispatched
        }
    };
    let arrived = tree.shared.now();
    tree.update(|state| match dispatched {
        Dispatched::Finished(result, usage) => {
            let payload = Payload::CallResult(Box::new(Reply { job, turn, result }), usage);
            state.push(&run, Envelope { arrived, ..payload.into() });
        }
        Dispatched::Withheld => state.withhold_call(&run, job, turn),
        Dispatched::Queued(queued) => {
            state.push(&run, Envelope { arrived, ..Payload::NoRoom { job, turn, queued }.into() });
        }
    });
    Ok(())
}

async fn dispatch(tree: &Arc<Tree>, gates: &Gates, run: &Path, request: &CallRequest) -> Result<Dispatched, TreeError> {
    let (shared, rules, call) = (&tree.shared, tree.rules()?, &request.call);
    let refuse = |failure: Failure| Ok(Dispatched::Finished(failure.into(), Usage::default()));
    let for_workers = worker::queue_of(shared, request);
    let delegate = if for_workers.is_some() { None } else { Delegate::of(shared, gates, request) };
    let limit = gates.concurrency_limit(request, if delegate.is_some() { Place::Delegated } else { Place::Here });
    let may_wait = limit.is_some() || delegate.is_some() || clearance::is_needed(request);
    let _permit = match limit {
        Some(limit) => {
            let turn = limit.acquire(&tree.root, tree.read(TreeState::priority));
            Box::pin(shared.stopping.run_until_cancelled(turn)).await
        }
        None => None,
    };
    if let Some(delegate) = &delegate {
        Box::pin(shared.stopping.run_until_cancelled(delegate.wait_for_provider())).await;
    }
    let is_held = || tree.read(|state| state.holds_calls(run));
    let mut clearance = None;
    if clearance::is_needed(request) {
        if is_held() {
            return Ok(Dispatched::Withheld);
        }
        match Box::pin(Clearance::obtain(tree, gates, run, request)).await? {
            Ok(obtained) => clearance = Some(obtained),
            Err(Denial::Failed(failure)) => return refuse(failure),
            Err(Denial::Queued(queued)) => return Ok(Dispatched::Queued(queued)),
        }
    }
    if may_wait && is_held() {
        return Ok(Dispatched::Withheld);
    }
    if let Some(queue) = for_workers {
        // A worker may take the call at any moment, and its result cancels this task.
        if let Some(clearance) = &mut clearance {
            clearance.set_started(true);
        }
        let unreported = Box::pin(worker::make(tree, run, request, queue)).await?;
        if let (Some(clearance), Unreported::Parked(_)) = (&mut clearance, &unreported) {
            clearance.set_started(false);
        }
        return match unreported {
            Unreported::Failed(failure) => refuse(failure),
            Unreported::Withheld => Ok(Dispatched::Withheld),
            Unreported::Parked(queue) => {
                let queued = Queued::new(queue.name.clone(), queue.reason(), rules.priority, shared.now());
                Ok(Dispatched::Queued(Box::new(queued)))
            }
        };
    }
    if call.at_most_once && !Box::pin(mark_started(tree, CallTry { run, job: call.job, turn: call.turn })).await? {
        let why = format!("`{}` had started when the run was interrupted, and is called at most once", call.name);
        return refuse(Failure::new(code::INTERRUPTED, why));
    }
    let make = pin!(async {
        match &delegate {
            Some(delegate) => Box::pin(delegate.call(tree, run)).await,
            None => Ok(Some(perform(shared, gates, run, request, rules.script.as_deref()).await)),
        }
    });
    let made = match &mut clearance {
        Some(clearance) => Box::pin(clearance.cover(make)).await?,
        None => make.await?,
    };
    let Some((result, usage)) = made else { return Ok(Dispatched::Withheld) };
    // Before the permit is given back, so that the next call sees it.
    if !usage.is_zero() {
        tree.update(|state| state.spend(usage));
    }
    if let Some(clearance) = clearance {
        clearance.finish(&result, usage);
    }
    Ok(Dispatched::Finished(result, usage))
}

/// Durably records that an `atMostOnce` call starts. Returns false if it has started before.
async fn mark_started(tree: &Arc<Tree>, call: CallTry<'_>) -> Result<bool, TreeError> {
    if scans::has_started(&tree.shared.journal, call).await? {
        return Ok(false);
    }
    tree.update(|state| state.writer().mark_started(call));
    tree.barrier().await?;
    Ok(true)
}
