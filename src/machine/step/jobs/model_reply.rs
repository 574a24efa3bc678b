//! The gate between a model and the machine: a reply counts only once schemas and guards have let it through.

use super::model_request::{ModelRequest, request_of};
use super::model_turns::{assistant, tool_message, tool_result, user};
use super::tool_loop_state::{LoopContext, LoopEnd, LoopInput, Report, Update};
use super::{chat, compaction, job, tool_loop};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::schema;
use crate::machine::data::value::{MAX_BYTES, Value};
use crate::machine::definition::agent::{Body, Retry};
use crate::machine::state::prompt::{Answer, AnswerCall, Fault};
use crate::machine::state::protocol::{CallResult, call_id, event};
use crate::machine::state::snapshot::{Id, Job, Owner};
use crate::machine::step::transaction::{Fallible, StepTransaction, bounded, check_event, each};

/// For a provider's transient faults, such as 429 and 500, before its fallback or the invocation's own `retry`.
const PROVIDER_RETRY: Retry = Retry { attempts: 4, backoff: 500, max_backoff: 30_000 };

/// Tests whether a job's next try starts a tool loop, which then makes the calls.
pub fn starts_loop(tx: &StepTransaction<'_>, job: &Job) -> bool {
    let has_tools = request_of(tx.env, job).is_some_and(|request| !request.tools.is_empty());
    has_tools && !tx.env.is_loop(job) && job.progress.chat.is_none()
}

/// Decides what a request's next try asks. Returns false if there is to be none now.
pub fn prepare(tx: &mut StepTransaction<'_>, id: Id, job: &mut Job) -> Fallible<bool> {
    let Some(request) = request_of(tx.env, job) else { return Ok(true) };
    job.progress.conversation.compaction.writing = None;
    if !chat::begin_turn(tx, id, job, request)? {
        return Ok(false);
    }
    if let Some(settings) = &request.compact
        && !starts_loop(tx, job)
    {
        compaction::plan(tx, job, settings);
    }
    Ok(true)
}

/// The outer error fails the run, and the inner one only the job.
pub fn start_model_call(tx: &mut StepTransaction<'_>, id: Id, job: &mut Job) -> Fallible<Fallible> {
    let request = match ModelRequest::of(tx.env, tx.run(), job) {
        Err(failure) if failure.code() == code::INVALID_INPUT => return Ok(Err(failure)),
        other => other?,
    };
    if request.must_pick && request.events().next().is_none() {
        let why = format!("`{}` has no event that a model may pick here", job.name);
        return Ok(Err(Failure::new(code::DECISION_EXHAUSTED, why)));
    }
    if model_calls_left(tx, job) == 0 {
        let limit = tx.env.limits.model_calls;
        let why = format!("the run reached the `modelCalls` limit of {limit} with no outside event or timer");
        return Ok(Err(Failure::new(code::LIMIT_EXCEEDED, why)));
    }
    count_model_calls(tx, job, |made| made + 1);
    let config = tx.env.definition.program.models.get(&request.prompt.model);
    let provider_model = config.map(|config| format!("{}/{}", config.provider, config.model));
    let note = job::note_call(tx, "model.started", id, job);
    // The name in the manifest may stand for another model by the time that someone reads this step.
    if let Some(name) = provider_model {
        *note = std::mem::take(note).with("providerModel", name.as_str());
    }
    *note = std::mem::take(note).with("model", request.prompt.model);
    Ok(Ok(()))
}

pub fn model_calls_left(tx: &StepTransaction<'_>, job: &Job) -> u64 {
    let made = match job.owner {
        _ if tx.env.built_in.is_some() => {
            return LoopInput::of(tx.run()).budget.saturating_sub(LoopContext::of(tx.run()).model_calls);
        }
        Owner::Item(..) => job.progress.conversation.model_calls,
        _ => tx.counters.model_calls,
    };
    tx.env.limits.model_calls.saturating_sub(made)
}

fn count_model_calls(tx: &mut StepTransaction<'_>, job: &mut Job, count: impl Fn(u64) -> u64) {
    job.progress.conversation.model_calls = count(job.progress.conversation.model_calls);
    match job.owner {
        _ if tx.env.built_in.is_some() => {
            let before = LoopContext::of(tx.run()).model_calls;
            tx.change(Update::ModelCalls(count(before)).into());
        }
        Owner::Item(..) => {}
        _ => tx.counters.model_calls = count(tx.counters.model_calls),
    }
}

pub fn take_answer(tx: &mut StepTransaction<'_>, id: Id, mut job: Job, result: CallResult) -> Fallible {
    let request = ModelRequest::of(tx.env, tx.run(), &job)?;
    let mut answer = match result {
        CallResult::Answer(answer) => answer,
        CallResult::Output(output) => Answer { text: output.to_text(), output, ..Answer::default() },
        CallResult::Fault(fault) => return take_fault(tx, id, job, &request, fault),
    };
    job.progress.conversation.faults = 0;
    record_details(tx, &answer);
    let mut turn = assistant(&answer);
    // The reply's deltas have the same id, so a front end can tell that this is the message that it is showing.
    if job.progress.chat.is_some() {
        turn = turn.with("id", call_id(id, job.progress.turn));
    }
    if let Err(failure) = bounded("the model's reply", turn.clone()).and(bounded("its output", answer.output.clone())) {
        job::finish_try(tx, id, &job, Err(failure), Some(request.added().to_vec().into()));
        return Ok(());
    }
    if job.progress.is_summarizing() {
        return compaction::take_summary(tx, id, job, &answer);
    }
    if job.progress.chat.is_some()
        && !answer.calls.is_empty()
        && !tool_loop::put_pick_first(&request, &mut answer.calls)
    {
        return chat::take_calls(tx, (id, job), &request, &answer.calls, turn);
    }
    if tx.env.is_loop(&job) && !answer.calls.is_empty() {
        job::remove_job(tx, id);
        return tool_loop::take_calls(tx, &request, &job, &answer, turn);
    }
    job.progress.conversation.turns.push(turn);
    match answer.calls.as_slice() {
        [] if request.must_pick => {
            let feedback = format!("Pick one of these events by calling it: {}.", names(&request));
            reject(tx, id, job, &request, &[], ("unknown-event", feedback))
        }
        [] => take_output(tx, id, job, &request, answer.output),
        calls => take_pick(tx, id, job, &request, calls),
    }
}

/// Adds to the run's history what the transcript does not keep of a reply.
fn record_details(tx: &mut StepTransaction<'_>, answer: &Answer) {
    let details = answer.details.as_deref().cloned().unwrap_or_default();
    let reasoning = answer.reasoning.as_ref().or(details.unkept_reasoning.as_ref());
    for (key, text) in [("model", details.model.as_ref()), ("reasoning", reasoning)] {
        if let Some(text) = text.filter(|text| text.len() <= MAX_BYTES) {
            tx.out.input = std::mem::take(&mut tx.out.input).with(key, text.clone());
        }
    }
    if let Some(warning) = &details.warning {
        tx.warn(warning.to_string());
    }
}

fn take_fault(tx: &mut StepTransaction<'_>, id: Id, mut job: Job, request: &ModelRequest, fault: Fault) -> Fallible {
    if let Some(settings) = request_of(tx.env, &job).and_then(|request| request.compact.as_ref())
        && compaction::lower_threshold(&mut job, settings, &request.prompt, &fault.failure)
    {
        return job::launch(tx, id, job);
    }
    if fault.is_rate_limit() {
        count_model_calls(tx, &mut job, |made| made.saturating_sub(1));
    }
    let conversation = &mut job.progress.conversation;
    let is_the_providers = matches!(fault.failure.code(), code::MODEL_FAILED | code::TIMEOUT)
        && (fault.is_outage() || !request.falls_back_on_outage_only);
    match fault.retry_after {
        Some(least) if fault.is_rate_limit() && request.falls_back_on_outage_only => {
            job::back_off(tx, id, job, PROVIDER_RETRY.backoff.max(least));
        }
        Some(least) if conversation.faults + 1 < PROVIDER_RETRY.attempts => {
            let wait = PROVIDER_RETRY.wait(conversation.faults).max(least);
            conversation.faults += 1;
            job::back_off(tx, id, job, wait);
        }
        _ if request.has_fallback && is_the_providers => {
            conversation.faults = 0;
            conversation.fallbacks += 1;
            return job::launch(tx, id, job);
        }
        least => job::finish_try_after(tx, least, id, &job, Err(fault.failure), Some(request.added().to_vec().into())),
    }
    Ok(())
}

/// The turns that the job has added, including those since `request` was sent.
fn added(tx: &StepTransaction<'_>, job: &Job) -> Fallible<Value> {
    Ok(ModelRequest::of(tx.env, tx.run(), job)?.added().to_vec().into())
}

fn take_output(tx: &mut StepTransaction<'_>, id: Id, mut job: Job, request: &ModelRequest, output: Value) -> Fallible {
    let Err(why) = schema::check(request.output.as_ref(), &output) else {
        if job.progress.chat.is_some() {
            chat::take_answer(tx, id, job, output);
            return Ok(());
        }
        let messages = added(tx, &job)?;
        job::conclude(tx, id, &job, Ok(output), Some(messages));
        return Ok(());
    };
    tx.warn(format!("the reply to `{}` breaks its schema: {why}", job.name));
    if job.progress.conversation.rejections >= request.max_retries {
        let failure =
            Failure::new(code::INVALID_OUTPUT, format_args!("the reply to `{}` breaks its schema: {why}", job.name));
        let messages = added(tx, &job)?;
        job::finish_try(tx, id, &job, Err(failure), Some(messages));
        return Ok(());
    }
    job.progress.conversation.rejections += 1;
    job.progress
        .conversation
        .turns
        .push(user(format!("Your reply does not fit the schema: {why}. Answer again.").into()));
    job::launch(tx, id, job)
}

/// `calls` are those of the last turn, of which the first is the pick.
fn take_pick(tx: &mut StepTransaction<'_>, id: Id, job: Job, request: &ModelRequest, calls: &[AnswerCall]) -> Fallible {
    let AnswerCall { name, input, .. } = &calls[0];
    if !request.events().any(|offer| offer.name == *name) {
        let feedback = format!("`{name}` is not an event that you may pick. Pick one of: {}.", names(request));
        return reject(tx, id, job, request, calls, ("unknown-event", feedback));
    }
    let payload = input.as_map().into_iter().flatten().filter(|(key, _)| &***key != "type");
    let pick = payload.fold(event(name), |pick, (key, value)| pick.with(key, value.clone()));
    if let Err(why) = check_event(&tx.agent.schemas.events, &pick) {
        return reject(tx, id, job, request, calls, ("invalid-payload", why));
    }
    if chat::has_running_calls(tx.run(), &job) {
        let feedback = format!("`{name}` cannot be picked until your open calls have ended. Answer in words for now.");
        return reject(tx, id, job, request, calls, ("rejected-by-guard", feedback));
    }
    let mut accepted = job.clone();
    accepted.progress.conversation.turns.push(results(calls, "text", "Accepted."));
    let messages = added(tx, &accepted)?;
    let pick = if request.must_pick { pick } else { pick.with("messages", messages.clone()) };
    if matches!(tx.agent.body, Body::Graph(_)) {
        job::remove_job(tx, id);
        return tx.machine.take_pick(tx, &job.owner, pick, messages);
    }
    if !tx.machine.takes_pick(tx, &pick)? {
        let feedback = format!("`{name}` is not allowed now with that payload. Pick another event or payload.");
        return reject(tx, id, job, request, calls, ("rejected-by-guard", feedback));
    }
    chat::take_pick(tx, &accepted);
    job::remove_job(tx, id);
    tx.out
        .notes
        .push(event("decision.accepted").with("name", job.name.clone()).with("event", pick.without("messages")));
    tx.machine.offer(tx, &pick)?;
    Ok(())
}

fn reject(
    tx: &mut StepTransaction<'_>,
    id: Id,
    mut job: Job,
    request: &ModelRequest,
    calls: &[AnswerCall],
    (reason, feedback): (&str, String),
) -> Fallible {
    let note = job::note_call(tx, "decision.rejected", id, &job);
    let picked = calls.first().map(|call| call.input.clone().with("type", call.name.clone()));
    *note = std::mem::take(note)
        .with("reason", reason)
        .with("message", &*feedback)
        .with("event", picked.unwrap_or_default());
    let conversation = &mut job.progress.conversation;
    conversation.turns.push(if calls.is_empty() {
        user(feedback.as_str().into())
    } else {
        results(calls, "error-text", &feedback)
    });
    conversation.rejections += 1;
    if conversation.rejections <= request.max_retries {
        return job::launch(tx, id, job);
    }
    let why = format!("`{}` made {} bad picks; the last was {reason}: {feedback}", job.name, conversation.rejections);
    let messages = added(tx, &job)?;
    job::finish_try(tx, id, &job, Err(Failure::new(code::DECISION_EXHAUSTED, why)), Some(messages));
    Ok(())
}

/// A loop's picks are judged here, by its invoker, whose guards they must pass.
pub fn take_loop_result(
    tx: &mut StepTransaction<'_>,
    id: Id,
    mut job: Job,
    result: Result<Value, Failure>,
) -> Fallible {
    let report = Report::read(result);
    count_model_calls(tx, &mut job, |made| made + report.model_calls);
    let request = ModelRequest::of(tx.env, tx.run(), &job)?;
    if let Some(turns) = report.turns {
        job.progress.conversation.turns = each(turns);
    }
    let result = match report.end {
        LoopEnd::Picked(calls) if calls.is_empty() => return Ok(()),
        LoopEnd::Picked(calls) => return take_pick(tx, id, job, &request, &calls),
        LoopEnd::Answered(output) => Ok(output),
        LoopEnd::Failed(failure) => Err(failure),
    };
    let messages = added(tx, &job)?;
    job::finish_try(tx, id, &job, result, Some(messages));
    Ok(())
}

fn names(request: &ModelRequest) -> String {
    request.events().map(|offer| offer.name.clone()).collect::<Vec<_>>().join(", ")
}

/// A reply as the run's history shows it.
pub fn describe(answer: &Answer) -> Value {
    let content = assistant(answer).field("content").clone();
    if content.excess().is_some() { Value::Null } else { content }
}

/// Answers every call of a turn, because providers refuse a transcript in which a call has no result.
fn results(calls: &[AnswerCall], kind: &str, first: &str) -> Value {
    tool_message(calls.iter().enumerate().map(|(position, call)| match position {
        0 => tool_result(call, kind, first.into()),
        _ => tool_result(call, "error-text", "Not run: a turn that picks an event does nothing else.".into()),
    }))
}
