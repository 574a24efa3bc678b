//! A run's side of the queues: joining one, being called from one, and the slot that its agent's `concurrency` asks for.

use std::sync::Arc;

use super::loaded::{LoadedRun, Surroundings};
use super::recovery;
use super::runner::Runner;
use crate::error::Error;
use crate::journal::queues;
use crate::journal::writes::EncodedMessage;
use crate::machine::data::failure::Failure;
use crate::machine::data::quota::Quota;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::{Str, Value};
use crate::machine::state::protocol::{Input, Message, Queueing, Start};
use crate::machine::state::queue::{OnAdmission, Queued, WHOLE_RUN};
use crate::machine::state::snapshot::Id;
use crate::machine::step::jobs::call::Call;
use crate::runtime::command::Answer;
use crate::runtime::limits::permit::KeyedLimit;
use crate::runtime::tree::handle::Tree;

/// What has come of asking for a slot.
enum Slot {
    /// The run has one, or needs none.
    Granted,
    Queued(Box<Queued>),
    /// The limit's key cannot be worked out.
    Failed(Failure),
}

async fn ask_for_slot(tree: &Arc<Tree>, run: &LoadedRun, input: &Value) -> Result<Slot, Error> {
    let around = Surroundings::of(tree)?;
    let limit = match run.slot(around, input) {
        None => return Ok(Slot::Granted),
        Some(Err(failure)) => return Ok(Slot::Failed(failure)),
        Some(Ok(limit)) => limit,
    };
    // The run gives its slot back once its end is durable, and that must not take the new one away.
    if run.has_ended() {
        tree.flush_steps().await?;
    }
    match tree.shared.applicant(&run.path, around.rules.priority).ask_for_run(&limit).await {
        Ok(queued) => Ok(queued.map_or(Slot::Granted, |queued| Slot::Queued(Box::new(queued)))),
        Err(error) => {
            // The run may be in memory with no step yet, and must not be taken for one that has started.
            tree.abort(error.clone().into());
            Err(error)
        }
    }
}

/// Gives the first input of a run that has just been made: its start, or a place in its agent's queue.
pub async fn first_input(runner: &mut Runner, start: Box<Start>) -> Result<Input, Error> {
    let tree = runner.tree.clone();
    let run = runner.existing()?;
    if run.slot(Surroundings::of(&tree)?, &start.origin.input).is_some() {
        match Box::pin(ask_for_slot(&tree, run, &start.origin.input)).await? {
            Slot::Granted => {}
            Slot::Queued(queued) => return Ok(Input::Queue(Queueing::Start(start.origin), queued)),
            Slot::Failed(failure) => runner.fail_with(failure),
        }
    }
    Ok(Input::Message(Message::Start(start)))
}

/// Takes a slot for a root that is retried or forked. It has work under way at once, so it cannot wait for one.
pub async fn require_slot(runner: &mut Runner, input: &Value) -> Result<(), Error> {
    let tree = runner.tree.clone();
    match ask_for_slot(&tree, runner.existing()?, input).await? {
        Slot::Granted => Ok(()),
        Slot::Queued(queued) => {
            Err(Error::Busy(format!("the run needs {}; try again once one is free", queued.reason)))
        }
        Slot::Failed(failure) => Err(Error::InvalidInput(failure.message().to_owned())),
    }
}

/// Retries a child along with its parent, as soon as it has a slot.
pub async fn retry_child(runner: &mut Runner, program: Option<Str>) -> Result<(), Error> {
    take_slot_for(runner, OnAdmission::Retry(program)).await
}

/// Takes the message that the run's own turn for a slot has come.
pub async fn take_turn(runner: &mut Runner) -> Result<(), Error> {
    let queued = runner.run().filter(|run| run.snapshot.queued_as(WHOLE_RUN).is_some());
    let Some(admission) = queued.and_then(|run| run.snapshot.admission.clone()) else {
        runner.finish(Ok(Answer::Unchanged));
        return Ok(());
    };
    take_slot_for(runner, admission.then).await
}

async fn take_slot_for(runner: &mut Runner, then: OnAdmission) -> Result<(), Error> {
    let tree = runner.tree.clone();
    let run = &*runner.existing()?;
    let input = match (ask_for_slot(&tree, run, &run.snapshot.origin.input).await?, then) {
        (Slot::Granted, OnAdmission::Start(_)) => Input::Message(Message::Admitted(WHOLE_RUN)),
        (Slot::Granted, OnAdmission::Retry(program)) => return recovery::retry_child(runner, program).await,
        (Slot::Queued(queued), then) => Input::Queue(Queueing::Run(then), queued),
        (Slot::Failed(failure), _) => Input::Fail(failure),
    };
    runner.advance_or_drop(input, Usage::default())
}

/// Puts a call for which there was no room in its queue. That of a run which is held asks again when the run goes on.
pub fn queue_call(runner: &mut Runner, job: Id, turn: u32, queued: Box<Queued>) -> Result<(), Error> {
    if runner.tree.read(|state| state.holds_calls(&runner.path)) {
        runner.finish(Ok(Answer::Unchanged));
        return Ok(());
    }
    runner.advance_or_drop(Input::Queue(Queueing::Call { job, turn }, queued), Usage::default())
}

/// Has a call or a run that is queued ask again, unless it still has the limit that it was queued under. Only then is
/// the answer `Unchanged`.
pub fn requeue_if_outdated(runner: &Runner, job: Id, entry: &str) -> Result<Answer, Error> {
    let Some(run) = runner.run().filter(|run| run.blocked.is_none()) else { return Ok(Answer::Applied) };
    let Some(queued) = run.snapshot.queued_as(job) else { return Ok(Answer::Applied) };
    let around = Surroundings::of(&runner.tree)?;
    let limits = match Call::of(&run.env(around), &run.snapshot, job) {
        Some(Ok(call)) => {
            Vec::from_iter(call.limits.iter().map(|own| KeyedLimit::new(&own.subject, &own.limit, &call.scope())))
        }
        _ => Vec::from_iter(run.slot(around, &run.snapshot.origin.input)),
    };
    // With no quota, it waits after a 429.
    if queued.demand.quota == Quota::default() || limits.iter().flatten().any(|limit| limit.is_waited_for_by(queued)) {
        return Ok(Answer::Unchanged);
    }
    Ok(leave_queue(runner, job, entry, |_| Answer::Applied))
}

/// Takes an entry out of its queue, and leaves the run a message that its turn has come.
///
/// The answer is `Applied` if the run will act on that at once. One that is paused or blocked does so when it goes on.
pub fn call_from_queue(runner: &Runner, job: Id, entry: &str) -> Answer {
    leave_queue(runner, job, entry, Answer::applied_if)
}

/// `answer` is told whether the run goes on at once.
fn leave_queue(runner: &Runner, job: Id, entry: &str, answer: fn(bool) -> Answer) -> Answer {
    let path = &runner.path;
    let run = runner.run().filter(|run| queues::entry_of(path, &run.snapshot, job).as_deref() == Some(entry));
    runner.tree.update(|state| {
        state.writer().leave_queue(entry);
        if run.is_some() {
            state.enqueue(path, EncodedMessage::new(Message::Admitted(job)));
        }
        let answer = answer(run.is_some_and(|run| run.blocked.is_none()) && !state.is_paused(path));
        state.finish_input(path, Ok(answer));
        answer
    })
}
