//! The step function. The runtime, the simulator and the explorer all call it, so what is verified is what runs.

pub mod abstraction;
pub mod action;
pub mod chart;
mod checks;
mod ending;
pub mod env;
pub mod facts;
pub mod graph;
mod input;
pub mod jobs;
pub mod labels;
pub mod machine;
mod queueing;
pub mod refresh;
mod reply_positions;
mod restore;
pub mod transaction;
pub mod unwinding;
pub mod upgrade;

pub use input::check_held;

use crate::machine::data::failure::{Failure, code};
use crate::machine::data::schema;
use crate::machine::data::value::Value;
use crate::machine::definition::acceptable::{self, Acceptable};
use crate::machine::definition::agent::{Agent, Body};
use crate::machine::state::protocol::{Input, Message, Queueing, Refusal, Restore, Step, UndoState, event};
use crate::machine::state::queue::{OnAdmission, WHOLE_RUN};
use crate::machine::state::snapshot::{Outcome, Snapshot};
use crate::machine::step::env::Env;
use crate::machine::step::jobs::{approval, tool_loop};
use crate::machine::step::machine::Machine;
use crate::machine::step::transaction::StepTransaction;

/// Finds the interpreter for an agent.
fn machine_of(agent: &Agent) -> &dyn Machine {
    match &agent.body {
        Body::Chart(chart) => chart,
        Body::Graph(graph) => graph,
        Body::ToolLoop => &tool_loop::ToolLoop,
        Body::Approval => &approval::Approval,
    }
}

/// Takes one input. The snapshot is changed in place by exactly the step's `changes`, and not at all by a refusal.
///
/// A run begins with a default snapshot and [`Message::Start`].
pub fn step(env: &Env<'_>, snapshot: &mut Snapshot, input: Input) -> Result<Step, Refusal> {
    let mut tx = StepTransaction::new(env, interpreter(env.agent(), snapshot), snapshot);
    checks::note_input(&mut tx, &input);
    take(&mut tx, input)?;
    Ok(tx.finish())
}

fn take(tx: &mut StepTransaction<'_>, input: Input) -> Result<(), Refusal> {
    let env = tx.env;
    let result = match input {
        Input::DuringReplies(drafts, input) => {
            tx.drafts = drafts;
            return take(tx, *input);
        }
        Input::From(caller, input) => {
            tx.caller = Some(caller);
            return take(tx, *input);
        }
        Input::Restore(mut snapshot, how) => {
            // The runtime has got a slot for a run that is retried or forked.
            if !matches!(how, Restore::Upgrade) {
                snapshot.admission = None;
            }
            tx.machine = interpreter(env.agent(), &snapshot);
            let has_ended = snapshot.end.is_some();
            let restored = restore::restore(tx, *snapshot, how)?;
            if has_ended {
                return Ok(());
            }
            restored
        }
        _ if tx.run().end.is_some() => return step_after_end(tx, &input),
        Input::Event(event) => input::take_outside(tx, event)?,
        Input::Queue(what, queued) => queueing::enqueue(tx, what, *queued)?,
        Input::Message(Message::Admitted(job)) => queueing::admit(tx, job, machine_of(env.agent()))?,
        Input::Message(message) => input::take_message(tx, message)?,
        Input::Timer => input::take_timer(tx)?,
        Input::Continue => input::take_more(tx),
        Input::Fail(failure) => {
            tx.out.input = event("crash");
            Err(failure)
        }
    };
    if let Err(failure) = result.and_then(|()| input::run_to_completion(tx)).and_then(|()| checks::judge(tx)) {
        tx.discard();
        checks::observe_failure(tx);
        tx.end(Outcome::Failed(failure), false);
    }
    ending::conclude(tx);
    queueing::report_activity(tx);
    checks::record_successes(tx);
    upgrade::record_names(tx);
    Ok(())
}

/// Takes one of the few inputs that mean something to a run that has ended.
fn step_after_end(tx: &mut StepTransaction<'_>, input: &Input) -> Result<(), Refusal> {
    let Some(mut outcome) = tx.run().end.as_ref().map(|end| end.outcome.clone()) else { return Err(Refusal::Late) };
    match input {
        Input::Continue => {
            tx.out.input = event("continue");
            ending::cancel_children(tx);
        }
        Input::Message(Message::Undo) if tx.run().undo_state() == Some(UndoState::Pending) => {
            tx.out.input = event("undo");
            unwinding::revive(tx);
        }
        Input::Message(Message::Undo | Message::Retry | Message::RetryWith(_)) => {
            tx.out.input = event("retry");
            if tx.run().undo_state() == Some(UndoState::Undone) {
                let why = format!("`{}` cannot be retried, because its work has been undone", tx.env.id);
                outcome = Outcome::Failed(Failure::permanent(code::CANCELLED, why));
            }
            tx.tell_parent(|child| Message::Ended(child, outcome));
        }
        Input::Queue(Queueing::Run(then @ OnAdmission::Retry(_)), queued) => {
            queueing::enqueue_run(tx, then.clone(), *queued.clone());
            queueing::report_activity(tx);
        }
        Input::Message(message) if message.is_cancel() && tx.run().queued_as(WHOLE_RUN).is_some() => {
            queueing::abandon_retry(tx);
        }
        // The runtime could not retry this child, whose parent waits to hear from it.
        Input::Fail(failure) => {
            tx.out.input = event("retry");
            queueing::leave_queue(tx);
            tx.warn(failure.message().to_owned());
            tx.tell_parent(|child| Message::Ended(child, Outcome::Failed(failure.clone())));
        }
        Input::Event(_) => return Err(Refusal::NotAccepted("the run has ended".to_owned())),
        _ => return Err(Refusal::Late),
    }
    Ok(())
}

/// Finds what takes a run's inputs now.
fn interpreter<'a>(agent: &'a Agent, snapshot: &Snapshot) -> &'a dyn Machine {
    if snapshot.unwinding.is_some() {
        &unwinding::Unwinder
    } else if snapshot.admission.is_some() {
        &queueing::Unadmitted
    } else {
        machine_of(agent)
    }
}

/// Tests whether the run wants [`Input::Continue`] before any other input.
pub fn has_more(agent: &Agent, snapshot: &Snapshot) -> bool {
    match &snapshot.end {
        Some(end) => end.cancel_from.is_some(),
        None if snapshot.unwinding.is_some() => unwinding::Unwinder.has_more(snapshot),
        None if snapshot.admission.is_some() => false,
        None => !snapshot.replay.is_empty() || snapshot.counters.has_backlog || machine_of(agent).has_more(snapshot),
    }
}

/// Tests whether the run itself has work in flight: a call, a retry's wait, or more to do.
pub fn is_busy(agent: &Agent, snapshot: &Snapshot) -> bool {
    (snapshot.end.is_none() && !snapshot.calls.is_empty()) || snapshot.is_parked() || has_more(agent, snapshot)
}

/// Lists the event types that the run would consider now, each once, the deepest state's first.
pub fn accepts(agent: &Agent, snapshot: &Snapshot) -> Vec<Acceptable> {
    if snapshot.end.is_some() {
        return Vec::new();
    }
    acceptable::from_outside(agent, interpreter(agent, snapshot).accepts(snapshot))
}

/// Checks that a root run may start with this input.
pub fn check_start(agent: &Agent, input: &Value) -> Result<(), Refusal> {
    if let Some(why) = input.excess() {
        return Err(Refusal::TooLarge(format!("the input {why}")));
    }
    schema::check_input(agent.schemas.input.as_ref(), input)
        .map_err(|why| Refusal::InvalidInput(format!("the input of `{}` breaks its schema: {why}", agent.name)))
}
