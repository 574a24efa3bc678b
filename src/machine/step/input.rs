//! Taking each kind of input, and running the machine until it is at rest.

use std::sync::Arc;

use super::action::{self, SELF};
use super::jobs::{approval, chat, job, model_reply, result_record, undo};
use super::reply_positions;
use super::transaction::{Fallible, Payload, StepTransaction, check_event, result_event};
use super::{queueing, unwinding};
use crate::machine::data::caller::{sign, unsign};
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::definition::acceptable;
use crate::machine::definition::agent::{Agent, Body};
use crate::machine::definition::expression::Fuel;
use crate::machine::state::change::Change;
use crate::machine::state::protocol::{CallResult, Child, Message, Refusal, event, is_reserved, type_of};
use crate::machine::state::snapshot::{End, Id, Job, Outcome, Owner, Phase, Snapshot, Timer};

/// How many deferred events one step takes. The rest wait for the next, so that other runs get their turn.
const DEFERRED_BATCH: usize = 256;

/// Checks an event from outside against the agent, whatever state its run is in.
pub fn check_outside(agent: &Agent, event: &Value) -> Result<(), Refusal> {
    if let Some(why) = event.excess() {
        return Err(Refusal::TooLarge(format!("the event {why}")));
    }
    if is_reserved(type_of(event)) {
        return Err(Refusal::NotAccepted(format!("only a child can send `{}`", type_of(event))));
    }
    if acceptable::is_internal(agent, type_of(event)) {
        let why = format!("`{:.100}` is internal: only the run's own tree can send it", type_of(event));
        return Err(Refusal::NotAccepted(why));
    }
    check_incoming(agent, event).map_err(Refusal::InvalidEvent)
}

/// Checks an event from outside that a paused run is to keep for later.
pub fn check_held(agent: &Agent, run: &Snapshot, event: &Value, now: Millis) -> Result<(), Refusal> {
    check_outside(agent, event)?;
    match agent.body {
        Body::Approval => approval::check_in_time(run, now).map_err(Refusal::InvalidEvent),
        _ => Ok(()),
    }
}

fn check_incoming(agent: &Agent, event: &Value) -> Result<(), String> {
    check_event(&agent.schemas.events, event)?;
    if agent.schemas.events_are_closed && !agent.schemas.events.contains_key(type_of(event)) {
        return Err(format!("`{}` has no event `{:.100}`", agent.name, type_of(event)));
    }
    Ok(())
}

pub fn take_outside(tx: &mut StepTransaction<'_>, event: Value) -> Result<Fallible, Refusal> {
    check_outside(tx.agent, &event)?;
    if tx.run().is_unwinding() {
        return Err(Refusal::NotAccepted("the run has stopped, and is undoing its work".to_owned()));
    }
    if let Body::Approval = tx.agent.body {
        approval::check(tx, &event).map_err(Refusal::InvalidEvent)?;
    }
    tx.refresh_limits();
    tx.out.input = event.clone();
    tx.input = Some(Message::Event(sign(&event, tx.caller.as_ref())));
    match tx.offer_or_defer(&event) {
        Ok(false) => Err(Refusal::NotAccepted(why_not(tx, type_of(&event)))),
        Ok(true) => Ok(Ok(())),
        Err(failure) => Ok(Err(failure)),
    }
}

fn why_not(tx: &StepTransaction<'_>, kind: &str) -> String {
    let accepted: Vec<_> = acceptable::from_outside(tx.agent, tx.machine.accepts(tx.run()))
        .into_iter()
        .map(|acceptable| acceptable.kind)
        .collect();
    let state = tx.run().state.join(", ");
    match accepted.as_slice() {
        _ if accepted.iter().any(|accepted| &**accepted == kind) => format!("a guard refuses `{kind}` in {state}"),
        [] => format!("the run takes no event in {state}"),
        _ => format!("the run does not take `{kind}` in {state}; it takes {}", accepted.join(", ")),
    }
}

/// Takes an event that cannot be refused, because its sender has moved on.
fn receive(tx: &mut StepTransaction<'_>, event: Value, from: Option<&Str>) -> Fallible {
    // A sibling's event already has `from`, which is no part of its payload.
    let checked =
        check_incoming(tx.agent, &event).or_else(|why| check_incoming(tx.agent, &event.without("from")).or(Err(why)));
    let event = from.map_or(event.clone(), |from| event.with("from", from.clone()));
    tx.out.input = event.clone();
    match checked {
        Err(why) => tx.warn(format!("{why}; it was dropped")),
        Ok(()) if tx.offer_or_defer(&event)? => {}
        Ok(()) => tx.warn(format!("the event `{}` was dropped: nothing took it", type_of(&event))),
    }
    Ok(())
}

pub fn take_message(tx: &mut StepTransaction<'_>, message: Message) -> Result<Fallible, Refusal> {
    let is_unwinding = tx.run().is_unwinding();
    if let Message::Event(_) | Message::Sent(..) | Message::Emitted(..) | Message::Ended(..) | Message::Reply(_) =
        message
    {
        tx.input = Some(message.clone());
    }
    let is_late_result = match &message {
        Message::Ended(child, outcome) => unwinding::take_late_end(tx, child, outcome),
        Message::Reply(reply) => is_unwinding && unwinding::take_late_reply(tx, reply),
        _ => false,
    };
    Ok(match message {
        _ if is_late_result => Ok(()),
        Message::Event(_) | Message::Sent(..) | Message::Emitted(..) | Message::Cancel if is_unwinding => {
            return Err(Refusal::Late);
        }
        Message::Start(start) => tx.begin(start.origin),
        Message::Event(kept) => {
            let (event, caller) = unsign(&kept);
            tx.caller = caller;
            count_step(tx, None).and_then(|()| receive(tx, event, None))
        }
        Message::Sent(child, event) => {
            let job = job_of(tx, &child)?;
            count_step(tx, Some(&*job)).and_then(|()| receive(tx, event, Some(&job.name)))
        }
        Message::Emitted(child, event) => {
            let job = job_of(tx, &child)?;
            count_step(tx, Some(&*job)).and_then(|()| route(tx, &job, event))
        }
        Message::Ended(child, outcome) => {
            let job = job_of(tx, &child)?;
            describe_result(
                tx,
                child.job,
                &job,
                match &outcome {
                    Outcome::Done(output) => ("done", "output", output.clone()),
                    Outcome::Failed(failure) => ("error", "error", failure.to_value()),
                    Outcome::Cancelled => ("error", "error", Failure::new(code::CANCELLED, "cancelled").to_value()),
                },
            );
            reply_positions::catch_up(tx, &child.scripted);
            if unwinding::take_unwound_child(tx, &job, &child, &outcome) {
                return Ok(Ok(()));
            }
            if child.undo.is_some() && !is_unwinding {
                let work = undo::describe(tx, &job);
                undo::remember_child(tx, &work, &child, &outcome);
            }
            count_step(tx, Some(&*job)).and_then(|()| job::take_child_outcome(tx, child.job, &job, outcome))
        }
        Message::Reply(reply) => {
            let awaited = |job: &Arc<Job>| job.progress.phase == Phase::Call && job.progress.turn == reply.turn;
            let job = tx.run().jobs.shared(reply.job).filter(awaited).ok_or(Refusal::Late)?;
            describe_result(
                tx,
                reply.job,
                &job,
                match &reply.result {
                    CallResult::Output(output) if output.excess().is_none() => ("done", "output", output.clone()),
                    CallResult::Output(_) => ("done", "output", Value::Null),
                    CallResult::Answer(answer) if !answer.content().is_empty() => {
                        ("done", "output", answer.output.clone())
                    }
                    CallResult::Answer(answer) => ("answer", "answer", model_reply::describe(answer)),
                    CallResult::Fault(fault) => ("error", "error", fault.failure.to_value()),
                },
            );
            tx.out.input = result_record::complete(std::mem::take(&mut tx.out.input), &reply.result);
            count_step(tx, Some(&*job)).and_then(|()| job::take_reply(tx, reply.job, &job, reply.result))
        }
        Message::Cancel => {
            tx.out.input = event("cancel");
            tx.end(Outcome::Cancelled, false);
            Ok(())
        }
        Message::ForceCancel => {
            tx.out.input = event("cancel").with("force", true);
            let end = End { outcome: Outcome::Cancelled, job: None, reached: false, cancel_from: None, forced: true };
            tx.change(Change::End(Some(Box::new(end))));
            Ok(())
        }
        Message::Unwind if is_unwinding => {
            tx.out.input = event("unwind");
            unwinding::become_ready(tx);
            Ok(())
        }
        Message::Activity(child, activity) => {
            let job = job_of(tx, &child)?;
            queueing::take_activity(tx, child.job, Job::clone(&job), activity)
        }
        Message::Retry | Message::RetryWith(_) | Message::Undo | Message::Unwind | Message::Admitted(_) => {
            return Err(Refusal::Late);
        }
    })
}

/// Takes the next part of work that needs no input.
pub fn take_more(tx: &mut StepTransaction<'_>) -> Fallible {
    tx.out.input = event("continue");
    if tx.run().is_unwinding() {
        return tx.machine.proceed(tx);
    }
    if let Some((first, rest)) = tx.run().replay.split_first() {
        let (first, rest) = (first.clone(), rest.to_vec());
        tx.change(Change::Replay(rest));
        tx.keep();
        tx.is_input_applied = false;
        return take_message(tx, first).unwrap_or(Ok(()));
    }
    if tx.counters.has_backlog {
        return Ok(());
    }
    count_step(tx, None)?;
    tx.machine.proceed(tx)
}

fn describe_result(tx: &mut StepTransaction<'_>, id: Id, job: &Job, payload: Payload) {
    tx.job = Some(id);
    tx.out.input = result_event(job.call_name(), payload);
}

/// The job that a child does, unless it has been cancelled or replaced.
fn job_of(tx: &StepTransaction<'_>, child: &Child) -> Result<Arc<Job>, Refusal> {
    let current = |job: &Arc<Job>| matches!(job.progress.phase, Phase::Child(n) if tx.env.path.child(n) == child.path);
    tx.run().jobs.shared(child.job).filter(current).ok_or(Refusal::Late)
}

fn route(tx: &mut StepTransaction<'_>, job: &Job, event: Value) -> Fallible {
    let routes = tx.invoke_of(&job.owner).map(|invoke| &invoke.route);
    let receivers = routes.and_then(|routes| routes.get(type_of(&event)).or_else(|| routes.get("*")));
    let signed = event.clone().with("from", job.name.clone());
    tx.out.input = signed.clone();
    // Siblings first, because the parent's own reaction may stop them.
    let (own, siblings): (Vec<_>, Vec<_>) = receivers.into_iter().flatten().partition(|to| &***to == SELF);
    for to in siblings {
        action::send(tx, to, signed.clone());
    }
    if own.is_empty() { relay(tx, job, &event) } else { receive(tx, event, Some(&job.name)) }
}

fn relay(tx: &mut StepTransaction<'_>, job: &Job, event: &Value) -> Fallible {
    let relays = tx.invoke_of(&job.owner).into_iter().flat_map(|invoke| &invoke.relays);
    let (own, siblings): (Vec<_>, Vec<_>) = relays.partition(|(to, _)| &**to == SELF);
    for (to, translate) in siblings.into_iter().chain(own) {
        match translate(&job.name, event)? {
            Some(event) if &**to != SELF => action::send(tx, to, event),
            Some(event) if tx.run().end.is_none() => receive(tx, event, None)?,
            _ => {}
        }
    }
    Ok(())
}

pub fn take_timer(tx: &mut StepTransaction<'_>) -> Result<Fallible, Refusal> {
    let first = tx.run().timers.first_key_value().filter(|((due, _), _)| *due <= tx.env.now);
    let ((due, id), timer) = first.map(|(key, timer)| (*key, timer.clone())).ok_or(Refusal::Late)?;
    tx.change(Change::Timer(due, id, None));
    tx.out.input = event("timer").with("due", due);
    Ok(match timer {
        Timer::After(state, position, waited) => {
            if waited {
                tx.refresh_limits();
            }
            count_step(tx, None).and_then(|()| tx.machine.deadline(tx, &state, position))
        }
        Timer::Send { to, event, immediate: true, .. } if &*to == SELF => {
            count_step(tx, None).and_then(|()| receive(tx, event, None))
        }
        Timer::Send { to, event, .. } if &*to == SELF => {
            tx.refresh_limits();
            receive(tx, event, None)
        }
        Timer::Send { to, event, .. } => {
            action::send(tx, &to, event);
            Ok(())
        }
        Timer::Job(job) => {
            tx.job = Some(job);
            job::take_job_timer(tx, job)
        }
    })
}

/// Counts a step toward the limit. Undos and the items of a `forEach` are bounded by their own retries or runs.
fn count_step(tx: &mut StepTransaction<'_>, job: Option<&Job>) -> Fallible {
    if job.is_some_and(|job| matches!(job.owner, Owner::Item(..) | Owner::Undo(_))) {
        return Ok(());
    }
    tx.counters.steps += 1;
    let limit = tx.env.limits.steps;
    if tx.counters.steps > limit {
        let why = format!("the run passed the `steps` limit of {limit} with no outside event or timer");
        return Err(Failure::new(code::LIMIT_EXCEEDED, why));
    }
    Ok(())
}

/// Lets the machine settle, and offers it the deferred events after each change of state.
pub fn run_to_completion(tx: &mut StepTransaction<'_>) -> Fallible {
    settle(tx)?;
    let (mut search, mut taken) = (DeferredSearch::default(), 0);
    let mut has_backlog = (tx.counters.has_backlog || !tx.out.entered.is_empty()) && !tx.run().deferred.is_empty();
    while has_backlog && is_working(tx) && taken < DEFERRED_BATCH && (taken == 0 || tx.fuel.used() < Fuel::PER_STEP / 2)
    {
        // The machine is at rest, so checks see the same whether an event was deferred or came just now.
        if !tx.run().deferred.is_empty() {
            super::checks::judge(tx)?;
        }
        has_backlog = search.offer_next(tx)?;
        let deferred = tx.run().deferred.len();
        settle(tx)?;
        // A chat has taken messages, so the positions that the search knows are out of date.
        if tx.run().deferred.len() < deferred {
            search = DeferredSearch::default();
        }
        taken += 1;
    }
    tx.check_context()?;
    tx.counters.has_backlog = has_backlog && !tx.run().deferred.is_empty();
    Ok(())
}

fn is_working(tx: &StepTransaction<'_>) -> bool {
    tx.run().end.is_none() && tx.run().unwinding.is_none()
}

/// Reacts to what is pending, and lets each chat go on that can.
fn settle(tx: &mut StepTransaction<'_>) -> Fallible {
    let machine = tx.machine;
    machine.drain(tx)?;
    while is_working(tx) && chat::advance(tx)? {
        machine.drain(tx)?;
    }
    Ok(())
}

/// Looks for the oldest deferred event that the machine takes, without going over the same ones again and again.
#[derive(Default)]
struct DeferredSearch {
    /// The events before this position all have one of the `unhandled` types.
    from: usize,
    unhandled: Map<()>,
}

impl DeferredSearch {
    /// Returns whether an event was taken.
    fn offer_next(&mut self, tx: &mut StepTransaction<'_>) -> Fallible<bool> {
        if self.unhandled.keys().any(|kind| acceptable::has_handler(tx.agent, tx.run(), kind)) {
            *self = Self::default();
        }
        for position in self.from..tx.run().deferred.len() {
            let (event, caller) = unsign(&tx.run().deferred[position]);
            tx.caller = caller;
            let kind = type_of(&event);
            if self.unhandled.contains_key(kind) || !acceptable::has_handler(tx.agent, tx.run(), kind) {
                self.unhandled.insert(kind.into(), ());
                if self.from == position {
                    self.from += 1;
                }
            } else if tx.machine.offer(tx, &event)? {
                tx.change(Change::Undefer(position));
                return Ok(true);
            }
        }
        Ok(false)
    }
}
