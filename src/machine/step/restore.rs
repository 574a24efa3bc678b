//! Going on from an earlier snapshot: retries, forks and upgrades.

use super::jobs::{approval, job, undo};
use super::transaction::{Fallible, StepTransaction};
use super::{graph, refresh, upgrade};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::definition::agent::Body;
use crate::machine::definition::source::Source;
use crate::machine::state::change::Change;
use crate::machine::state::protocol::{CallResult, Effect, Message, Refusal, Restore, event};
use crate::machine::state::queue::{ChildActivity, WHOLE_RUN};
use crate::machine::state::snapshot::{Id, Job, Phase, Progress, Snapshot, Timer};
use crate::machine::state::undo::Undo;

/// Replaces the run's snapshot, and starts again what was in flight in the new one.
pub fn restore(tx: &mut StepTransaction<'_>, snapshot: Snapshot, how: Restore) -> Result<Fallible, Refusal> {
    match &how {
        Restore::Retry { stale, .. } => refresh::check_jobs(tx.agent, &snapshot, stale)?,
        Restore::Fork { set } => refresh::check_fields(tx.agent, &snapshot, set)?,
        Restore::Upgrade => {}
    }
    // Ids and ordinals given out since that snapshot stay used.
    tx.counters.id = tx.counters.id.max(snapshot.counters.id);
    tx.counters.children = tx.counters.children.max(snapshot.counters.children);
    tx.counters.has_backlog = snapshot.counters.has_backlog;
    tx.refresh_limits();
    // A parent that is retried forgets what its children had reported, until one says that it waits for a slot.
    if matches!(how, Restore::Retry { .. }) && tx.run().queued_as(WHOLE_RUN).is_none() {
        tx.counters.reported = ChildActivity::Working;
    }
    Ok(match how {
        Restore::Retry { stale, program } => retry(tx, snapshot, &stale, program.as_ref()),
        Restore::Fork { set } => fork(tx, snapshot, &set),
        Restore::Upgrade => {
            tx.out.input = event("upgrade").with("version", tx.agent.version.clone());
            install(tx, snapshot).and_then(|goes_on| if goes_on { upgrade::settle(tx) } else { Ok(()) })
        }
    })
}

/// Makes the snapshot the run's. Returns whether it has work to go on with, rather than an end or a fresh start.
fn install(tx: &mut StepTransaction<'_>, snapshot: Snapshot) -> Fallible<bool> {
    let (origin, has_ended) = (snapshot.origin.clone(), snapshot.end.is_some());
    let never_began = snapshot.state.is_empty() && !has_ended && snapshot.unwinding.is_none();
    tx.change(Change::Restore(Box::new(snapshot)));
    tx.keep();
    if tx.run().admission.is_some() {
        return Ok(false);
    }
    if never_began {
        tx.begin(origin)?;
    }
    Ok(!never_began && !has_ended)
}

fn jobs(tx: &StepTransaction<'_>) -> Vec<(Id, Job)> {
    tx.run().jobs.iter().map(|(&id, job)| (id, job.clone())).collect()
}

fn retry(tx: &mut StepTransaction<'_>, mut snapshot: Snapshot, stale: &[Id], program: Option<&Str>) -> Fallible {
    tx.out.input = event("retry");
    if program.is_some() {
        tx.out.input = event("retry").with("version", tx.agent.version.clone());
    }
    snapshot.scripted = tx.run().scripted.clone();
    drop_invalid_outputs(tx, &mut snapshot);
    if !install(tx, snapshot)? {
        return Ok(());
    }
    if let Body::Approval = tx.agent.body {
        approval::set_deadline(tx);
    }
    if let Some(unwinding) = &tx.run().unwinding {
        if !unwinding.is_ready {
            tx.out.effects.push(Effect::Send(tx.env.path.clone(), Message::Unwind));
        }
        resolve_failed_undos(tx, program.is_some());
    }
    for (id, mut job) in jobs(tx) {
        if has_result(tx, id) {
            continue;
        }
        if program.is_some() {
            refresh::widen_scope(tx, id, &mut job);
        }
        if stale.contains(&id) && refresh::renew_input(tx, id, &job)? {
            continue;
        }
        if program.is_some() && upgrade::is_unbound(tx.env, tx.run(), &job) {
            refresh::restart(tx, id, job)?;
            continue;
        }
        retry_job(tx, id, job, program)?;
    }
    retry_nodes(tx)
}

fn retry_nodes(tx: &mut StepTransaction<'_>) -> Fallible {
    match &tx.agent.body {
        Body::Graph(graph) if !tx.run().is_unwinding() => graph::restart_idle_nodes(graph, tx),
        _ => Ok(()),
    }
}

/// Tests whether a job's result is among the inputs to take again.
fn has_result(tx: &StepTransaction<'_>, job: Id) -> bool {
    tx.run().replay.iter().any(|input| input.result_of() == Some(job))
}

/// Turns each kept output that still breaks its schema into what it is, a failed call.
fn drop_invalid_outputs(tx: &StepTransaction<'_>, snapshot: &mut Snapshot) {
    for input in std::mem::take(&mut snapshot.replay) {
        if let Message::Reply(reply) = &input
            && let (CallResult::Output(output), Some(job)) = (&reply.result, snapshot.jobs.get(&reply.job))
            && job::checked_output(tx, job, output.clone()).is_err()
        {
            let progress = Progress { phase: Phase::New, ..job.progress.clone() };
            snapshot.apply(Change::Progress(reply.job, Box::new(progress)));
        } else {
            snapshot.replay.push(input);
        }
    }
}

/// Works out again, under today's definition, the undos of the invocation at which an unwinding stopped.
fn resolve_failed_undos(tx: &mut StepTransaction<'_>, has_moved: bool) {
    let Some(site) = tx.run().undos.values().next_back().and_then(|undo| undo.site.clone()) else { return };
    let Some(invoke) = tx.invoke_of(&site).and_then(|invoke| invoke.undo.as_deref()) else { return };
    let is_stale = |undo: &Undo| undo.site.as_ref() == Some(&site) && (has_moved || undo.failure.is_some());
    let stale = tx.run().undos.iter().filter(|(_, undo)| is_stale(undo));
    for (id, old) in stale.map(|(&id, undo)| (id, undo.clone())).collect::<Vec<_>>() {
        let new = undo::resolve(tx, invoke, old.clone());
        if new == old {
            continue;
        }
        if let Some(job) = tx.run().jobs.get(&id).filter(|job| job.progress.phase == Phase::New) {
            let job = Job { src: new.src.clone(), input: new.input.clone(), timeout: new.timeout, ..job.clone() };
            tx.change(Change::Job(id, new.failure.is_none().then(|| job.into())));
        }
        tx.change(Change::Undo(id, Some(Box::new(new))));
    }
}

fn retry_job(tx: &mut StepTransaction<'_>, id: Id, mut job: Job, program: Option<&Str>) -> Fallible {
    match job.progress.phase {
        Phase::Child(ordinal) => {
            // The time that the run spent failed is not held against the child.
            let before = job.progress.clone();
            if let Some(timeout) = job.timeout
                && (before.timer.is_some() || before.time_left.is_some())
            {
                if let Some((due, timer)) = before.timer {
                    tx.change(Change::Timer(due, timer, None));
                }
                job.progress.timer = Some(tx.set_timer(timeout, Timer::Job(id)));
            }
            job.progress.time_left = None;
            job.progress.activity = ChildActivity::Working;
            if job.progress != before {
                job::save(tx, id, job);
            }
            let message = program.map_or(Message::Retry, |program| Message::RetryWith(program.clone()));
            tx.out.effects.push(Effect::Send(tx.env.path.child(ordinal), message));
        }
        // The same try, so that an `atMostOnce` call that had started is not made again.
        Phase::Call => tx.out.effects.push(Effect::Call(id)),
        Phase::Backoff => {}
        Phase::New if tx.run().unwinding.as_ref().is_some_and(|unwinding| !unwinding.is_ready) => {}
        Phase::New => refresh::start_afresh(tx, id, job)?,
    }
    Ok(())
}

fn fork(tx: &mut StepTransaction<'_>, mut snapshot: Snapshot, set: &Map) -> Fallible {
    tx.out.input = event("fork").with("set", set.clone());
    if let Some(source) = &snapshot.forked_from {
        tx.out.input = tx.out.input.clone().with("from", source.run.clone()).with("step", source.step);
    }
    let before = snapshot.context.clone();
    for (field, value) in set {
        snapshot.context = snapshot.context.with(field, value.clone());
    }
    snapshot.origin.parent = None;
    tx.counters.children = 0;
    // What the original run did is for that run to undo.
    snapshot.undos.clear();
    snapshot.stopping.clear();
    drop_invalid_outputs(tx, &mut snapshot);
    adopt_messages(tx, &mut snapshot);
    if !install(tx, snapshot)? {
        return Ok(());
    }
    let original = jobs(tx);
    refresh::renew_lists(tx, &before)?;
    for (id, job) in original {
        if tx.run().jobs.contains_key(&id) && !has_result(tx, id) {
            fork_job(tx, id, job, &before, set)?;
        }
    }
    retry_nodes(tx)
}

/// Makes the kept messages of the original run's children come from the fork's.
fn adopt_messages(tx: &mut StepTransaction<'_>, snapshot: &mut Snapshot) {
    for input in &mut snapshot.replay {
        let (Message::Ended(child, _) | Message::Sent(child, _) | Message::Emitted(child, _)) = input else { continue };
        child.undo = None;
        if let Some(Phase::Child(ordinal)) = snapshot.jobs.get(&child.job).map(|job| job.progress.phase) {
            child.path = tx.env.path.child(ordinal);
            tx.counters.children = tx.counters.children.max(ordinal + 1);
        }
    }
}

fn fork_job(tx: &mut StepTransaction<'_>, id: Id, job: Job, before: &Value, set: &Map) -> Fallible {
    let is_once = matches!(tx.env.source(&job.src), Some(Source::Tool(tool, ..)) if tool.at_most_once);
    if is_once && job.progress.phase == Phase::Call && job.progress.queued.is_none() {
        let why = format!("`{}` may have been called by the run that was forked", job.src);
        job::conclude(tx, id, &job, Err(Failure::new(code::INTERRUPTED, why)), None);
        return Ok(());
    }
    if refresh::apply_fields(tx, id, &job, before, set)? {
        return Ok(());
    }
    match job.progress.phase {
        Phase::Call => tx.out.effects.push(Effect::Call(id)),
        Phase::Child(_) => job::launch(tx, id, job)?,
        Phase::Backoff => {}
        Phase::New => refresh::start_afresh(tx, id, job)?,
    }
    Ok(())
}
