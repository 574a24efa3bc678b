//! The loop of a run's actor: what it does with each kind of input.

use std::time::Duration;

use super::loaded::{LoadedRun, Surroundings};
use super::runner::Runner;
use super::time_slice::{self, TimeSlice};
use super::{admission, commands, damaged, migration};
use crate::error::Error;
use crate::journal::records::{Ending, RunMetadata, TreeConfig};
use crate::journal::writes::EncodedMessage;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::usage::Usage;
use crate::machine::state::protocol::{Input, Message, Reply, Start};
use crate::machine::state::queue::WHOLE_RUN;
use crate::runtime::command::{Answer, Command};
use crate::runtime::error::TreeError;
use crate::runtime::tree::inbox::Payload;
use crate::runtime::tree::state::Next;

/// How long a postponed retry leaves the run's children to themselves.
const RETRY_PAUSE: Duration = Duration::from_millis(1);

/// Takes input until the run has none left, or has passed its turn on. An error aborts the tree.
pub async fn take_all(runner: &mut Runner) -> Result<(), TreeError> {
    if runner.needs_loading() {
        let loaded = Box::pin(runner.load()).await;
        runner.quarantine_on_error(loaded)?;
        let migrated = Box::pin(migration::migrate(runner)).await;
        runner.quarantine_on_error(migrated)?;
    }
    let mut slice = TimeSlice::begin();
    loop {
        let next = runner.next();
        let may_be_slow = match &next {
            Next::Step(_) => runner.expects_slow_step,
            Next::Take(payload) => runner.expects_slow_step && !payload.is_stop(),
            _ => false,
        };
        let permit = if may_be_slow { Box::pin(time_slice::wait_for_slow_step(runner)).await } else { None };
        match next {
            Next::Step(input) => runner.advance_or_drop(input, Usage::default())?,
            Next::Take(Payload::CallResult(reply, usage)) => {
                load_usage(runner, usage).await?;
                runner.advance_or_drop(Input::Message(Message::Reply(reply)), usage)?;
            }
            Next::Take(Payload::NoRoom { job, turn, queued }) => admission::queue_call(runner, job, turn, queued)?,
            Next::Take(Payload::Message(_, message)) => take_message(runner, message).await?,
            Next::Take(Payload::Command(Command::Retry | Command::RetryWith(_))) if postpone_retry(runner) => {
                Box::pin(tokio::time::sleep(RETRY_PAUSE)).await;
                slice.end();
            }
            Next::Take(Payload::Command(command)) => {
                let answer = commands::execute(runner, command).await;
                runner.finish(answer);
            }
            Next::StoreResult(reply, usage) => store_result(runner, reply, usage).await?,
            Next::Show => {
                runner.tree.update(|state| state.show(&runner.path, || runner.run().map(LoadedRun::checkpoint)));
            }
            Next::StartCalls => start_calls(runner)?,
            Next::WaitForCommit => Box::pin(runner.tree.barrier()).await?,
            Next::Rest => return Ok(()),
        }
        drop(permit);
        if slice.spend() {
            if !Box::pin(time_slice::wait_for_next_slice(runner)).await {
                return Ok(());
            }
            slice = TimeSlice::begin();
        }
    }
}

/// A run that fails cancels its children. Retried before it has heard the last of them, it would take their ends for news.
fn postpone_retry(runner: &Runner) -> bool {
    runner.run().is_some_and(|run| run.ending() == Some(Ending::Failed))
        && runner.tree.update(|state| state.postpone_until_settled(&runner.path))
}

async fn take_message(runner: &mut Runner, message: Message) -> Result<(), TreeError> {
    let was_stopped = matches!(runner.run().and_then(|run| run.ending()), Some(Ending::Failed | Ending::Cancelled));
    let is_lost = runner.run().is_some_and(damaged::is_lost);
    let taken = match message {
        // Only a cancel gets through to such a run.
        _ if let Some(reason) = runner.broken_reason().cloned() => {
            Box::pin(damaged::cancel(runner, reason)).await.map(|answer| runner.finish(Ok(answer)))
        }
        Message::Retry | Message::RetryWith(_) if is_lost => {
            let why = format_args!("the child `{}` cannot be retried, because its records were damaged", runner.path);
            let failure = Failure::permanent(code::CANCELLED, why);
            runner.advance_or_drop(Input::Fail(failure), Usage::default())
        }
        Message::Start(start) => Box::pin(start_child(runner, start)).await,
        Message::Retry if was_stopped => Box::pin(admission::retry_child(runner, None)).await,
        Message::RetryWith(program) if was_stopped => Box::pin(admission::retry_child(runner, Some(program))).await,
        Message::Admitted(WHOLE_RUN) => Box::pin(admission::take_turn(runner)).await,
        message => return Ok(runner.advance_or_drop(Input::Message(message), Usage::default())?),
    };
    runner.quarantine_on_error(taken)
}

async fn start_child(runner: &mut Runner, start: Box<Start>) -> Result<(), Error> {
    let shared = &runner.tree.shared;
    let head = RunMetadata {
        id: runner.path.text().clone(),
        agent: migration::newest(&shared.catalog.registry, &start.agent),
        name: start.name.clone(),
        created: shared.now(),
        terms: TreeConfig::default(),
        ended: None,
        is_unwinding: false,
    };
    runner.begin(head).await?;
    let input = admission::first_input(runner, start).await?;
    runner.advance_or_drop(input, Usage::default())
}

/// Keeps a result that comes during a pause in the run's stored inbox.
async fn store_result(runner: &Runner, reply: Box<Reply>, usage: Usage) -> Result<(), Error> {
    load_usage(runner, usage).await?;
    let message = EncodedMessage::new(Message::Reply(reply));
    runner.tree.update(|state| {
        state.enqueue(&runner.path, message);
        state.finish_input(&runner.path, Ok(Answer::Applied));
    });
    Ok(())
}

/// Reads the totals that `usage` is about to be added to.
async fn load_usage(runner: &Runner, usage: Usage) -> Result<(), Error> {
    if usage.is_zero() {
        return Ok(());
    }
    let tree = &runner.tree;
    for path in runner.path.lineage() {
        if !tree.update(|state| state.writer().knows_usage(&path)) {
            let stored = tree.shared.journal.usage(&path).await?;
            tree.update(|state| state.writer().know_usage(path, stored));
        }
    }
    Ok(())
}

/// Starts the calls that a restart or a pause left unstarted.
fn start_calls(runner: &mut Runner) -> Result<(), Error> {
    let Some(run) = runner.run() else { return Ok(()) };
    if run.has_ended() {
        return Ok(());
    }
    // Working out a call is what has been panicking. Any step now fails the run.
    if runner.is_poisoned() {
        return runner.advance_or_drop(Input::Continue, Usage::default());
    }
    let (tree, around) = (&runner.tree, Surroundings::of(&runner.tree)?);
    let mut jobs = Vec::from_iter(run.snapshot.calls.iter().copied());
    tree.read(|state| jobs.retain(|job| !state.is_in_flight(&run.path, *job)));
    let calls: Vec<_> = jobs.into_iter().filter_map(|job| run.pending_call(around, job)).collect();
    tree.update(|state| {
        for call in calls {
            state.add_call(call);
        }
    });
    Ok(())
}
