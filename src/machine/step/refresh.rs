//! Giving pending work its input afresh, after a fork has edited the context or a retry has changed the agent.

use std::collections::{HashMap, VecDeque};

use super::env::Env;
use super::jobs::{invocation, job};
use super::transaction::{Fallible, StepTransaction, optional};
use crate::machine::data::value::{Map, Value};
use crate::machine::definition::agent::{Agent, Body, Invoke};
use crate::machine::definition::expression::{Expr, Scope};
use crate::machine::state::change::Change;
use crate::machine::state::protocol::Refusal;
use crate::machine::state::snapshot::{Conversation, Id, Invocation, Job, Owner, Phase, Progress, Snapshot};

/// Finds the invocation that a job does, and the event that it kept.
fn origin_of<'a, 'r>(agent: &'a Agent, run: &'r Snapshot, job: &'r Job) -> Option<(&'a Invoke, &'r Value)> {
    let (owner, event) = match &job.owner {
        Owner::Item(id, _) => run.invocations.get(id).map(|each| (&each.owner, &each.event))?,
        owner => (owner, &job.event),
    };
    Some((agent.invokes.get(agent.site_of(owner)?)?, event))
}

/// Tests whether a failed job should get its input afresh, given the agent and the run before and after a retry's move.
pub fn is_stale(job: Id, before: (&Agent, &Snapshot), after: (&Agent, &Snapshot)) -> bool {
    fn input<'a>(job: Id, (agent, run): (&'a Agent, &Snapshot)) -> Option<&'a Expr> {
        origin_of(agent, run, run.jobs.get(&job)?)?.0.input.as_ref()
    }
    let (old, new) = (input(job, before), input(job, after));
    match new.map(|input| input.source()) {
        // Rust code may have changed under the same version. A child goes on all the same, to keep its finished work.
        Some(None) => after.1.jobs.get(&job).is_some_and(|job| job.progress.phase == Phase::New),
        new => old.map(|input| input.source()) != new,
    }
}

/// Refuses to work an expression out again if it reads an event that the run has not kept.
fn check_event(agent: &Agent, name: &str, expr: &Expr, event: &Value) -> Result<(), Refusal> {
    if matches!(agent.body, Body::Chart(_)) && expr.mentions("event") && event.is_null() {
        return Err(Refusal::InvalidInput(format!(
            "the input of `{name}` cannot be made again, because it reads an event that the run did not keep: \
             fork the step before the one that started it"
        )));
    }
    Ok(())
}

/// Checks that the input of each of these jobs can be worked out again.
pub fn check_jobs(agent: &Agent, run: &Snapshot, jobs: &[Id]) -> Result<(), Refusal> {
    for job in jobs.iter().filter_map(|id| run.jobs.get(id)) {
        if let Some((Invoke { input: Some(input), .. }, event)) = origin_of(agent, run, job) {
            check_event(agent, &job.name, input, event)?;
        }
    }
    Ok(())
}

/// Refuses a retry under a version that would give a batch which is under way other items.
pub fn check_lists(env: &Env<'_>, run: &Snapshot, before: (&Agent, &Snapshot)) -> Result<(), String> {
    fn for_each<'a>(id: Id, (agent, run): (&'a Agent, &Snapshot)) -> Option<&'a Expr> {
        agent.invokes.get(agent.site_of(&run.invocations.get(&id)?.owner)?)?.for_each.as_ref()
    }
    for (&id, batch) in &run.invocations {
        let (Some(old), Some(new)) = (for_each(id, before), for_each(id, (env.agent(), run))) else { continue };
        let scope = Scope { event: Some(&batch.event), ..Scope::new(&run.context, &run.origin.input, env.id, env.now) };
        if old.source() != new.source() && !new.value(&scope).is_ok_and(|list| list == batch.list) {
            return Err(format!(
                "the batch `{}` is under way, and the new `forEach` gives other items: keep the list and correct the \
                 `input`, or fork the run with `--set` for the field that the list comes from",
                batch.name
            ));
        }
    }
    Ok(())
}

/// Checks that every pending input and list that reads one of these fields can be worked out again.
pub fn check_fields(agent: &Agent, run: &Snapshot, set: &Map) -> Result<(), Refusal> {
    if run.end.is_some() {
        return Ok(());
    }
    let inputs = run.jobs.values().filter_map(|job| {
        let (invoke, event) = origin_of(agent, run, job)?;
        Some((&job.name, invoke.input.as_ref()?, event))
    });
    let lists = run.invocations.values().filter_map(|each| {
        Some((&each.name, agent.invokes.get(agent.site_of(&each.owner)?)?.for_each.as_ref()?, &each.event))
    });
    for (name, expr, event) in inputs.chain(lists) {
        let is_set = |path: &str| match path.strip_prefix("context.") {
            Some(rest) => rest.split('.').next().is_some_and(|field| set.contains_key(field)),
            None => path == "context" && !set.is_empty(),
        };
        if expr.reads().unwrap_or_default().iter().any(|path| is_set(path)) {
            check_event(agent, name, expr, event)?;
        }
    }
    Ok(())
}

/// Works a job's input out from this context. `None` if no expression makes it, as with a spawn from Rust.
fn input_from(tx: &StepTransaction<'_>, job: &Job, context: &Value) -> Option<Fallible<Value>> {
    let (invoke, event) = origin_of(tx.agent, tx.run(), job)?;
    let item = match job.owner {
        Owner::Item(id, index) => Some((index, tx.run().invocations.get(&id)?.list.as_list()?.get(index)?)),
        _ => None,
    };
    match (&invoke.input, item) {
        (None, Some((_, item))) => Some(Ok(item.clone())),
        (None, None) if tx.agent.context.source().is_none() => None,
        (input, item) => Some(optional(input.as_ref(), &Scope { context, item, ..tx.scope(Some(event)) })),
    }
}

/// Starts a failed job again if today's definition gives it another input. Returns whether it did.
pub fn renew_input(tx: &mut StepTransaction<'_>, id: Id, job: &Job) -> Fallible<bool> {
    let is_same = |input: &Value| {
        job::bound_input(tx, &Job { input: input.clone(), ..job.clone() }).as_ref().unwrap_or(input) == &job.input
    };
    match input_from(tx, job, &tx.run().context).transpose()? {
        Some(input) if !is_same(&input) => restart(tx, id, Job { input, ..job.clone() }).map(|()| true),
        _ => Ok(false),
    }
}

/// Gives a job the context fields that its tool or its request has come to read.
pub fn widen_scope(tx: &mut StepTransaction<'_>, id: Id, job: &mut Job) {
    let (wanted, before) = (job::captured_context(tx, &job.src), job.scope.clone());
    for (field, value) in wanted.as_map().into_iter().flatten().filter(|(field, _)| before.get(field).is_none()) {
        job.scope = job.scope.clone().with(field, value.clone());
    }
    if job.scope != before {
        tx.change(Change::Job(id, Some(job.clone().into())));
    }
}

/// Starts a fork's job again if the fields that were set change its call. Returns whether they do.
///
/// An input that the edit does not touch stays as it is, even if the context has moved on since the job began.
pub fn apply_fields(tx: &mut StepTransaction<'_>, id: Id, job: &Job, before: &Value, set: &Map) -> Fallible<bool> {
    if set.is_empty() {
        return Ok(false);
    }
    let mut fresh = job.clone();
    let (old, new) = (input_from(tx, job, before), input_from(tx, job, &tx.run().context));
    if old != new {
        fresh.input = new.transpose()?.unwrap_or_default();
    }
    let read = job::captured_context(tx, &job.src);
    for (field, value) in set.iter().filter(|(field, _)| read.get(field).is_some()) {
        fresh.scope = fresh.scope.with(field, value.clone());
    }
    if fresh == *job {
        return Ok(false);
    }
    // It is still the same call to a script, and so gets the same reply.
    let cue = job.progress.cue.clone().filter(|_| job.progress.phase == Phase::Call);
    let Some((key, position)) = cue else { return restart(tx, id, fresh).map(|()| true) };
    let made = tx.run().scripted.get(&key).copied();
    tx.change(Change::Scripted(key.clone(), Some(position)));
    restart(tx, id, fresh)?;
    tx.change(Change::Scripted(key, made));
    Ok(true)
}

/// As [`start_afresh`], and stores the whole job again, since more than its progress may have changed.
pub fn restart(tx: &mut StepTransaction<'_>, id: Id, mut job: Job) -> Fallible {
    job::remove_job(tx, id);
    job.progress.timer = None;
    start_afresh(tx, id, job)
}

/// Starts a job from its first try. It keeps its id, and so its idempotency key.
pub fn start_afresh(tx: &mut StepTransaction<'_>, id: Id, mut job: Job) -> Fallible {
    job.progress = Progress { failures: 0, conversation: Conversation::default(), ..job.progress };
    job::start(tx, id, job)
}

/// Starts each `forEach` again whose list a fork's edit has changed. Items that had finished keep their results.
pub fn renew_lists(tx: &mut StepTransaction<'_>, before: &Value) -> Fallible {
    for (id, old) in tx.run().invocations.clone() {
        let Some(for_each) = tx.invoke_of(&old.owner).and_then(|invoke| invoke.for_each.as_ref()) else { continue };
        let scope = tx.scope(Some(&old.event));
        let list = invocation::list_of(for_each, &scope);
        if list == invocation::list_of(for_each, &Scope { context: before, ..scope }) {
            continue;
        }
        let (list, old_items) = (list?, old.list.as_list().unwrap_or_default());
        let mut results: HashMap<&Value, VecDeque<Value>> = HashMap::new();
        for (&(_, index), output) in tx.run().items.range((id, 0)..(id + 1, 0)) {
            if let Some(item) = old_items.get(index) {
                results.entry(item).or_default().push_back(output.clone());
            }
        }
        // Their calls and children belong to the original run, so there is nothing to cancel.
        for &running in &old.running {
            job::remove_job(tx, running);
        }
        invocation::close_invocation(tx, id);
        let new =
            Invocation { list: list.clone(), started: 0, finished: 0, running: Default::default(), ..old.clone() };
        tx.change(Change::Invocation(id, Some(Box::new(new))));
        for (index, item) in list.as_list().unwrap_or_default().iter().enumerate() {
            if let Some(output) = results.get_mut(item).and_then(VecDeque::pop_front) {
                tx.change(Change::Item(id, index, output));
            }
        }
        invocation::advance(tx, id)?;
    }
    Ok(())
}
