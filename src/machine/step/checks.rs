//! Judging a step by the checks of its tree's root.

use std::collections::BTreeSet;

use super::env::Env;
use super::facts::{Facts, counts_for};
use super::jobs::{job, model_request};
use super::transaction::{Fallible, StepTransaction};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::check::{Check, Test, counts, public_name};
use crate::machine::definition::expression::Scope;
use crate::machine::definition::source::Source;
use crate::machine::state::change::Change;
use crate::machine::state::protocol::{BuiltIn, CallResult, Effect, Input, Message};
use crate::machine::state::queue::WHOLE_RUN;
use crate::machine::state::snapshot::{Job, Outcome, Phase, Successes};

/// Gives each check that applies, with its position. A `reach` is nothing to a running agent.
fn checks_of<'a>(env: &Env<'a>) -> impl Iterator<Item = (usize, &'a Check)> + use<'a> {
    let own: &'a [Check] = &env.agent().checks;
    let own = if own.is_empty() || env.path.is_root() { own } else { &[] };
    let only_observes = env.checking.only_observes;
    env.checking.checks.unwrap_or(own).iter().enumerate().filter(move |(_, check)| only_observes || !check.is_wanted)
}

/// Notes the success that an input brings. It counts even if the step then fails, since the work has been done.
pub fn note_input(tx: &mut StepTransaction<'_>, input: &Input) {
    let Input::Message(message) = input else { return };
    // A call was judged when the run asked for it, before it had to wait in a queue.
    if matches!(message, Message::Admitted(job) if *job != WHOLE_RUN) {
        tx.judging.effects = 1;
    }
    if checks_of(tx.env).all(|(_, check)| check.counted.is_empty()) {
        return;
    }
    let counted: BTreeSet<&Str> = checks_of(tx.env).flat_map(|(_, check)| &check.counted).collect();
    let Some((src, name)) = success_in(tx, message) else { return };
    let is_counted = |counted: &&Str| counts(counted, public_name(&src)) || counts(counted, &name);
    tx.judging.succeeded = counted.into_iter().filter(is_counted).cloned().collect();
}

/// Gives the `src` and the name of the call or the child agent whose success a message tells of.
fn success_in(tx: &StepTransaction<'_>, message: &Message) -> Option<(Str, Str)> {
    let names = |job: &Job| (job.src.clone(), job.name.clone());
    match message {
        Message::Reply(reply) => {
            let job = tx.run().jobs.get(&reply.job).filter(|job| job.progress.turn == reply.turn)?;
            let output = match &reply.result {
                CallResult::Output(output) => output,
                CallResult::Answer(answer) => &answer.output,
                CallResult::Fault(_) => return None,
            };
            (tx.env.asks_model(job) || job::checked_output(tx, job, output.clone()).is_ok()).then(|| names(job))
        }
        Message::Ended(child, Outcome::Done(_)) => {
            let stopped = tx.run().stopping.get(&child.path).map(|work| (work.src.clone(), work.name.clone()));
            let is_its_job = |job: &&Job| matches!(job.progress.phase, Phase::Child(_));
            let (src, name) = stopped.or_else(|| tx.run().jobs.get(&child.job).filter(is_its_job).map(names))?;
            // A tool loop and an approval have counted their own calls.
            matches!(tx.env.source(&src), Some(Source::Agent(..))).then_some((src, name))
        }
        _ => None,
    }
}

/// Gives the tree's counts after this step. Those of a fork are at first only in its snapshot.
fn successes(tx: &StepTransaction<'_>) -> Successes {
    let mut done = tx.env.checking.facts.map(|facts| facts.done.clone()).unwrap_or_default();
    for name in checks_of(tx.env).flat_map(|(_, check)| &check.counted) {
        let count = done.entry(name.clone()).or_default();
        *count = tx.run().done.get(name).map_or(*count, |own| *own.max(count));
    }
    for name in &tx.judging.succeeded {
        *done.entry(name.clone()).or_default() += 1;
    }
    done
}

/// Lists the calls and the child agents that the step has started since it was last judged.
fn new_calls(tx: &StepTransaction<'_>) -> Vec<Value> {
    let (run, approved) = (tx.run(), tx.env.built_in == Some(BuiltIn::Approval));
    let call = |effect: &Effect| match effect {
        Effect::Call(id) if run.end.is_none() && run.calls.contains(id) => {
            let job = run.jobs.get(id)?;
            Some((job.src.clone(), model_request::subject(tx.env, run, job).0.clone()))
        }
        Effect::Send(_, Message::Start(start)) if start.agent.built_in.is_none() => {
            Some((start.agent.name.clone(), start.origin.input.clone()))
        }
        _ => None,
    };
    let describe = |(src, input): (Str, Value)| {
        Value::map([("src", public_name(&src).into()), ("input", input), ("approved", approved.into())])
    };
    tx.out.effects.iter().skip(tx.judging.effects).filter_map(call).map(describe).collect()
}

fn is_met(tx: &StepTransaction<'_>, check: &Check) -> Fallible<bool> {
    let (run, is_root) = (tx.run(), tx.env.path.is_root());
    let condition = match &check.test {
        Test::Enters(agent, path) => return Ok(*agent == tx.agent.name && tx.out.entered.contains(path)),
        Test::Holds(condition) | Test::Calls(condition) => condition,
    };
    let none = Facts::default();
    let facts = tx.env.checking.facts.unwrap_or(&none);
    let (state, context, input) = if is_root {
        (&run.state, &run.context, &run.origin.input)
    } else {
        (&facts.state, &facts.context, &facts.input)
    };
    let done = if check.counted.is_empty() { Value::Null } else { counts_for(check, &successes(tx), &facts.at_least) };
    let position = Some((facts.steps, &state[..]));
    let scope = Scope { done: Some(&done), position, ..tx.env.scope(context, input, tx.env.now) };
    if let Test::Calls(_) = check.test {
        for call in new_calls(tx) {
            if condition.is_met(&Scope { call: Some(&call), ..scope })? {
                return Ok(true);
            }
        }
        return Ok(false);
    }
    // A run that has broken a check once must still be able to stop, and to undo its work.
    let is_stopping = run.unwinding.is_some() || run.end.as_ref().is_some_and(|end| end.outcome == Outcome::Cancelled);
    let has_counted = !tx.judging.has_passed && tx.judging.succeeded.iter().any(|name| check.counted.contains(name));
    if state.is_empty() || !(has_counted || (is_root && !is_stopping)) { Ok(false) } else { condition.is_met(&scope) }
}

/// Fails the step if what it has done so far breaks a `never`, or if a `never` cannot be evaluated.
pub fn judge(tx: &mut StepTransaction<'_>) -> Fallible {
    let mut first_broken = None;
    for (position, check) in checks_of(tx.env) {
        let why = match is_met(tx, check) {
            Ok(false) => continue,
            Ok(true) => format!("the step would break the check `{}`: never {}", check.name, check.goal),
            Err(_) if check.is_wanted => continue,
            Err(failure) => format!("the check `{}` cannot be evaluated: {}", check.name, failure.message()),
        };
        tx.out.met.push(position);
        first_broken
            .get_or_insert_with(|| Failure::permanent(code::CHECK_FAILED, why).with("check", check.name.clone()));
    }
    (tx.judging.effects, tx.judging.has_passed) = (tx.out.effects.len(), true);
    first_broken.filter(|_| !tx.env.checking.only_observes).map_or(Ok(()), Err)
}

/// Notes for a search what a step that has failed still leaves behind, such as a success that it counted.
pub fn observe_failure(tx: &mut StepTransaction<'_>) {
    tx.judging.effects = tx.judging.effects.min(tx.out.effects.len());
    if tx.env.checking.only_observes {
        judge(tx).ok();
    }
    tx.judging.has_passed = true;
}

/// Hands the counts to the tree if they have changed. A root also keeps them, for its forks and its upgrades.
pub fn record_successes(tx: &mut StepTransaction<'_>) {
    if checks_of(tx.env).all(|(_, check)| check.counted.is_empty()) {
        // Counts that nothing keeps up must not pass for true ones when a later version reads them.
        if !tx.run().done.is_empty() {
            tx.change(Change::Done(Successes::new()));
        }
        return;
    }
    let mut done = successes(tx);
    if tx.env.checking.facts.is_none_or(|facts| facts.done != done) {
        tx.out.done = Some(done.clone());
    }
    done.retain(|name, _| checks_of(tx.env).any(|(_, check)| check.counted.contains(name)));
    if tx.env.checking.checks.is_none() && tx.run().done != done {
        tx.change(Change::Done(done));
    }
}
