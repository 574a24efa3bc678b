//! How a run takes each command from outside.

use futures::future::{BoxFuture, FutureExt, ready};

use super::damaged;
use super::loaded::LoadedRun;
use super::question;
use super::runner::Runner;
use super::{admission, migration, recovery};
use crate::error::Error;
use crate::journal::scans;
use crate::journal::writes::EncodedMessage;
use crate::machine::data::caller::sign;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::Value;
use crate::machine::state::protocol::{Input, Message, Restore, Start};
use crate::machine::state::snapshot::Origin;
use crate::machine::step::check_held;
use crate::runtime::command::{Answer, Breakpoint, Command, Creation, StartFrom};
use crate::runtime::tree::state::TreeState;

/// Gives each kind of command a future of its own, so that the common ones do not carry the room that a retry needs.
pub fn execute(runner: &mut Runner, command: Command) -> BoxFuture<'_, Result<Answer, Error>> {
    if let (Command::Cancel | Command::ForceCancel, Some(reason)) = (&command, runner.broken_reason().cloned()) {
        return damaged::cancel(runner, reason).boxed();
    }
    let answer = match command {
        Command::Create(creation) => return create(runner, *creation).boxed(),
        Command::Deliver { event, key, step, question } => return deliver(runner, event, key, step, question).boxed(),
        Command::Retry => return recovery::retry_root(runner, None).boxed(),
        Command::RetryWith(agent) => return recovery::retry_root(runner, Some(agent)).boxed(),
        Command::Upgrade(agent) => return migration::upgrade(runner, agent, Vec::new()).boxed(),
        Command::UpgradeRenaming(agent, renames) => return migration::upgrade(runner, agent, renames).boxed(),
        Command::Pause => pause(runner),
        Command::Resume(until) => resume(runner, until),
        Command::Cancel => recovery::cancel(runner, false),
        Command::ForceCancel => recovery::cancel(runner, true),
        // Loading the run has migrated it, if anything could.
        Command::Migrate => runner.existing().and_then(|run| run.check_unblocked()).map(|()| Answer::Unchanged),
        Command::Admit { job, entry } => Ok(admission::call_from_queue(runner, job, &entry)),
        Command::Requeue { job, entry } => admission::requeue_if_outdated(runner, job, &entry),
        // The tree does this itself, with no actor.
        Command::Prune(_) | Command::Trim(_) => Ok(Answer::Unchanged),
    };
    ready(answer).boxed()
}

/// Gives the run, or an error if it has ended.
pub fn unfinished(runner: &mut Runner) -> Result<&mut LoadedRun, Error> {
    let run = runner.existing()?;
    if run.has_ended() {
        return Err(Error::Conflict(format!("the run `{}` has ended", run.head.id)));
    }
    Ok(run)
}

/// Takes a step for a command, whose sender hears of a refusal. `also` adds to the step's commit.
pub fn step(runner: &mut Runner, input: Input, also: impl FnOnce(&mut TreeState)) -> Result<Answer, Error> {
    runner.advance(input, Usage::default(), also)?.map_err(Error::refused)?;
    Ok(Answer::Applied)
}

async fn create(runner: &mut Runner, Creation { head, from, until }: Creation) -> Result<Answer, Error> {
    // The command is a repeat.
    if runner.run().is_some() {
        return Ok(Answer::Applied);
    }
    let (path, id, agent) = (runner.path.clone(), head.id.clone(), head.agent.clone());
    runner.begin(head).await?;
    if let Some(until) = until {
        runner.tree.update(|state| state.set_breakpoint(&path, until));
    }
    let is_fork = matches!(from, StartFrom::Fork { .. });
    let input = match from {
        StartFrom::Input(input) => {
            let start = Start { agent, name: None, origin: Origin { input, parent: None } };
            admission::first_input(runner, Box::new(start)).await?
        }
        StartFrom::Fork { snapshot, set } => {
            if snapshot.end.is_none() {
                Box::pin(admission::require_slot(runner, &snapshot.origin.input)).await?;
            }
            Input::Restore(snapshot, Restore::Fork { set })
        }
    };
    step(runner, input, |state| {
        state.writer().claim_id(&id);
        if is_fork {
            state.pause(&path);
        }
    })
}

async fn deliver(
    runner: &mut Runner,
    event: Value,
    key: Option<String>,
    at: Option<u64>,
    question: Option<u64>,
) -> Result<Answer, Error> {
    let (tree, path, caller) = (runner.tree.clone(), runner.path.clone(), runner.caller.clone());
    let run = runner.existing()?;
    if let Some(key) = &key
        && (tree.read(|state| state.has_recent_key(&path, key))
            || scans::is_dedup_key_spent(&tree.shared.journal, &path, key).await?)
    {
        return Ok(Answer::Duplicate);
    }
    if let Some(at) = at
        && at != run.last_step()
    {
        return Err(Error::Conflict(format!("the run is at step {}, not {at}", run.last_step())));
    }
    let (is_cancelled, is_paused) = tree.read(|state| (state.is_cancelled(&path), state.is_paused(&path)));
    if run.has_ended() || is_cancelled {
        return Err(Error::NotAccepted(format!("the run `{}` has ended", run.head.id)));
    }
    run.check_unblocked()?;
    if let Some(seen) = question {
        question::check(run, &event, seen, is_paused)?;
    }
    let spend_key = |state: &mut TreeState| {
        if let Some(key) = key {
            state.spend_dedup_key(&path, key);
        }
    };
    if !is_paused {
        return step(runner, Input::Event(event), spend_key);
    }
    check_held(run.agent(), &run.snapshot, &event, tree.shared.now()).map_err(Error::refused)?;
    let message = EncodedMessage::new(Message::Event(sign(&event, caller.as_ref())));
    apply(runner, |state| {
        state.enqueue(&path, message);
        spend_key(state);
        Ok(Answer::Applied)
    })
}

/// Makes a change that takes no step, and finishes the command in the same commit.
fn apply(runner: &Runner, change: impl FnOnce(&mut TreeState) -> Result<Answer, Error>) -> Result<Answer, Error> {
    runner.tree.update(|state| {
        let answer = change(state);
        state.finish_input(&runner.path, answer.clone());
        answer
    })
}

fn pause(runner: &mut Runner) -> Result<Answer, Error> {
    unfinished(runner)?;
    apply(runner, |state| Ok(Answer::applied_if(state.pause(&runner.path))))
}

fn resume(runner: &mut Runner, until: Option<Breakpoint>) -> Result<Answer, Error> {
    if runner.existing()?.has_ended() {
        return Ok(Answer::Unchanged);
    }
    let path = &runner.path;
    apply(runner, |state| {
        if path.parent().is_some_and(|parent| state.is_paused(&parent)) {
            return Err(Error::Conflict("a run above this one is paused: resume that one".to_owned()));
        }
        if let Some(until) = until {
            state.set_breakpoint(path, until);
        }
        Ok(Answer::applied_if(state.resume(path)))
    })
}
