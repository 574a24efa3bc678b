//! A job's life: its tries as a call or a child, the waits between them, and its result.

use super::{bind, chat, model_reply, tool_loop, undo};
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::names::without_index;
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::data::{schema, unknown};
use crate::machine::definition::action::Site;
use crate::machine::definition::expression::Scope;
use crate::machine::definition::registry::Definition;
use crate::machine::definition::source::Source;
use crate::machine::state::change::Change;
use crate::machine::state::prompt::Answer;
use crate::machine::state::protocol::{AgentRef, BuiltIn, CallResult, Effect, Message, Start, call_id};
use crate::machine::state::queue::ChildActivity;
use crate::machine::state::snapshot::{Conversation, Id, Job, Origin, Outcome, Owner, Parent, Phase, Progress, Timer};
use crate::machine::step::reply_positions;
use crate::machine::step::transaction::{Fallible, Pending, Settled, StepTransaction, bounded};

/// The longest path of a run. Paths are part of the store's keys, whose length is bounded.
const MAX_PATH_BYTES: usize = 800;

pub fn open_job(
    tx: &mut StepTransaction<'_>,
    owner: Owner,
    src: Str,
    name: Str,
    input: Value,
    timeout: Option<Millis>,
) -> Fallible {
    let (id, job) = (tx.next_id(), new_job(tx, owner, src, name, input, timeout));
    start(tx, id, job)
}

/// Opens the job of an `invoke` or a `spawn` that `event` led to.
pub fn open_invoked(
    tx: &mut StepTransaction<'_>,
    owner: Owner,
    site: Site,
    name: Str,
    input: Value,
    event: &Value,
) -> Fallible {
    let invoke = &tx.agent.invokes[site];
    let timeout = tx.timeout_of(site, &tx.scope(Some(event)))?;
    let (id, mut job) = (tx.next_id(), new_job(tx, owner, invoke.src.clone(), name, input, timeout));
    if invoke.input.as_ref().is_some_and(|input| input.mentions("event")) {
        job.event = event.clone();
    }
    start(tx, id, job)
}

pub fn new_job(
    tx: &StepTransaction<'_>,
    owner: Owner,
    src: Str,
    name: Str,
    input: Value,
    timeout: Option<Millis>,
) -> Job {
    let (scope, at) = (captured_context(tx, &src), tx.env.now);
    Job { owner, src, name, input, scope, at, timeout, progress: Progress::default(), event: Value::Null }
}

/// Launches a job if its input is valid, and fails it otherwise.
pub fn start(tx: &mut StepTransaction<'_>, id: Id, mut job: Job) -> Fallible {
    match prepare_input(tx, id, &mut job) {
        Ok(()) => launch(tx, id, job),
        Err(failure) => {
            conclude(tx, id, &job, Err(failure), None);
            Ok(())
        }
    }
}

/// Sets the bound fields of a job's input, and checks the result.
fn prepare_input(tx: &mut StepTransaction<'_>, id: Id, job: &mut Job) -> Fallible {
    let input = bounded("the input", bound_input(tx, job)?)?;
    let before = std::mem::replace(&mut job.input, input);
    // Today's `bind` may change the input of a job that is stored, of which `save` stores only the progress.
    if !before.is_identical(&job.input) && tx.run().jobs.contains_key(&id) {
        tx.change(Change::Job(id, Some(job.clone().into())));
    }
    super::abstraction::may_not_start(tx, job)?;
    let schema = match tx.env.source(&job.src) {
        Some(source) => source.input_schema(),
        None if script_key(tx, job).is_some() => None,
        None => return Err(Failure::new(code::TOOL_FAILED, format_args!("nothing is called `{}`", job.src))),
    };
    schema::check_input(schema, &job.input).map_err(|why| {
        Failure::new(code::INVALID_INPUT, format_args!("the input of `{}` breaks its schema: {why}", job.src))
    })
}

/// Gives a job's input with its bound fields set.
pub fn bound_input(tx: &StepTransaction<'_>, job: &Job) -> Fallible<Value> {
    bind::apply(tx.env, &job.src, &scope_of(tx, job))
}

/// Copies the context fields that a request or a tool reads, so that every repeat of the call is the same call.
pub fn captured_context(tx: &StepTransaction<'_>, src: &str) -> Value {
    let context = match tx.env.built_in {
        Some(_) => tx.run().origin.input.field("scope"),
        None => &tx.run().context,
    };
    if unknown::is_open(context) {
        return context.clone();
    }
    let (caller, mut readers) = (&*tx.env.definition.agent, Vec::new());
    match tx.env.source(src) {
        Some(Source::Request(request)) => {
            for name in &request.tools {
                if let Some(tool) = tx.env.source(name) {
                    tool.add_expressions(name, caller, &mut readers);
                }
            }
            readers.push(&request.prompt);
        }
        Some(other) => other.add_expressions(src, caller, &mut readers),
        None => {}
    }
    let mut captured = Map::default();
    for reader in readers {
        let Some(paths) = reader.reads() else { return context.clone() };
        for mut parts in paths.iter().map(|path| path.split('.')) {
            match (parts.next(), parts.next()) {
                (Some("context"), None) => return context.clone(),
                (Some("context"), Some(field)) => {
                    captured.extend(context.get(field).map(|v| (field.into(), v.clone())))
                }
                _ => {}
            }
        }
    }
    if captured.is_empty() { Value::Null } else { captured.into() }
}

/// The script's key for a job: the invocation's id, else its src.
fn script_key(tx: &StepTransaction<'_>, job: &Job) -> Option<Str> {
    let replies = &tx.env.script?.replies;
    if job.progress.is_summarizing() {
        return Some(job.call_name()).filter(|key| replies.contains_key(key));
    }
    let known = |key: &str| replies.get_key_value(key).map(|(key, _)| key.clone());
    known(&job.name).or_else(|| known(without_index(&job.name))).or_else(|| known(&job.src))
}

/// Starts a job's next try.
pub fn launch(tx: &mut StepTransaction<'_>, id: Id, mut job: Job) -> Fallible {
    clear_timer(tx, &mut job);
    if !model_reply::prepare(tx, id, &mut job)? {
        return Ok(());
    }
    job.progress.turn += 1;
    job.progress.cue = None;
    let cue = script_key(tx, &job);
    let src = job.src.clone();
    let source = tx.env.source(&src);
    let child = match source {
        Some(Source::Agent(program, agent)) if cue.is_none() => {
            Some((Definition { program: program.clone(), agent: agent.clone() }.reference(), job.input.clone()))
        }
        Some(Source::Request(_)) if model_reply::starts_loop(tx, &job) => {
            Some((built_in(tx, BuiltIn::ToolLoop), tool_loop::loop_input(tx, &job)?))
        }
        Some(Source::Tool(tool, ..)) if tx.env.built_in != Some(BuiltIn::Approval) => match &tool.approval {
            Some(rule) if rule.may_hold(&scope_of(tx, &job))? => {
                Some((built_in(tx, BuiltIn::Approval), approval_input(tx, id, &job)))
            }
            _ => None,
        },
        _ => None,
    };
    let started = match child {
        Some((agent, input)) => start_child(tx, id, &mut job, agent, input),
        None if source.is_some_and(Source::is_model) => model_reply::start_model_call(tx, id, &mut job)?,
        None => {
            if !matches!(source, Some(Source::Echo)) {
                note_call(tx, "tool.started", id, &job);
            }
            Ok(())
        }
    };
    if let Err(failure) = started {
        conclude(tx, id, &job, Err(failure), None);
        return Ok(());
    }
    if !matches!(job.progress.phase, Phase::Child(_)) {
        job.progress.phase = Phase::Call;
        job.progress.cue = cue.map(|key| {
            let made = tx.run().scripted.get(&key).copied().unwrap_or(0);
            tx.change(Change::Scripted(key.clone(), Some(made + 1)));
            (key, made)
        });
        tx.out.effects.push(Effect::Call(id));
    }
    save(tx, id, job);
    Ok(())
}

/// Makes the scope of a tool's own expressions.
fn scope_of<'s>(tx: &'s StepTransaction<'_>, job: &'s Job) -> Scope<'s> {
    Scope { fuel: Some(&tx.fuel), ..tx.env.scope(&job.scope, &job.input, job.at) }
}

fn built_in(tx: &StepTransaction<'_>, which: BuiltIn) -> AgentRef {
    AgentRef { built_in: Some(which), ..tx.env.definition.reference() }
}

fn start_child(tx: &mut StepTransaction<'_>, id: Id, job: &mut Job, agent: AgentRef, input: Value) -> Fallible {
    let (limits, ordinal) = (tx.env.limits, tx.counters.children);
    let passes =
        |limit: String| Failure::new(code::LIMIT_EXCEEDED, format_args!("starting `{}` would {limit}", job.src));
    if tx.env.path.depth() >= limits.depth as usize && agent.built_in.is_none() {
        return Err(passes(format!("nest children past the `depth` limit of {}", limits.depth)));
    }
    let path = tx.env.path.child(ordinal);
    if path.as_str().len() > MAX_PATH_BYTES {
        return Err(passes(format!("nest children so deep that an id passes the limit of {MAX_PATH_BYTES} bytes")));
    }
    // A tree that has met its limit must still be able to clean up.
    if let Some(most) = limits.runs
        && tx.env.runs + tx.children_started >= most
        && !matches!(job.owner, Owner::Undo(_))
    {
        return Err(passes(format!("pass the `runs` limit of {most} for one tree")));
    }
    tx.counters.children += 1;
    tx.children_started += 1;
    job.progress.phase = Phase::Child(ordinal);
    // A person's time to answer does not count toward the call's timeout.
    if let Some(timeout) = job.timeout
        && agent.built_in != Some(BuiltIn::Approval)
    {
        job.progress.timer = Some(tx.set_timer(timeout, Timer::Job(id)));
    }
    let invoke = tx.invoke_of(&job.owner);
    let routes = invoke.map(|invoke| invoke.route.keys().cloned().collect());
    // What this run reports to its own parent depends on what its children are doing.
    let above = tx.run().origin.parent.as_ref();
    let releases_slot = invoke.is_some_and(|invoke| invoke.releases_slots);
    let parent = Parent {
        job: id,
        watches_queues: job.progress.timer.is_some() || above.is_some_and(|above| above.watches_queues),
        watches_idling: releases_slot || above.is_some_and(|above| above.watches_idling),
        routes: routes.unwrap_or_default(),
        scripted: reply_positions::to_share(tx),
    };
    let origin = Origin { input, parent: Some(parent) };
    let start = Start { agent, name: Some(job.name.clone()), origin };
    tx.out.effects.push(Effect::Send(path, Message::Start(Box::new(start))));
    Ok(())
}

pub fn note_call<'t>(tx: &'t mut StepTransaction<'_>, kind: &'static str, id: Id, job: &Job) -> &'t mut Value {
    let mut note = Value::object([
        ("type", Value::word(kind)),
        ("callId", Value::Text(call_id(id, job.progress.turn))),
        ("name", Value::Text(job.call_name())),
        ("src", Value::Text(job.src.clone())),
    ]);
    if let Some(in_history) = chat::tool_call_id(tx, id) {
        note = note.with("toolCallId", in_history);
    }
    tx.out.notes.push_mut(note)
}

pub fn save(tx: &mut StepTransaction<'_>, id: Id, job: Job) {
    if tx.run().jobs.contains_key(&id) {
        tx.change(Change::Progress(id, Box::new(job.progress)));
    } else {
        tx.change(Change::Job(id, Some(job.into())));
    }
}

/// Also forgets the try that the timer belonged to.
fn clear_timer(tx: &mut StepTransaction<'_>, job: &mut Job) {
    job.progress.phase = Phase::New;
    job.progress.queued = None;
    job.progress.activity = ChildActivity::Working;
    job.progress.time_left = None;
    if let Some((due, timer)) = job.progress.timer.take() {
        tx.change(Change::Timer(due, timer, None));
    }
}

pub fn take_reply(tx: &mut StepTransaction<'_>, id: Id, job: &Job, result: CallResult) -> Fallible {
    let source = tx.env.source(&job.src);
    if source.is_some_and(Source::is_model) {
        return model_reply::take_answer(tx, id, job.clone(), result);
    }
    let least_wait = if let CallResult::Fault(fault) = &result { fault.retry_after } else { None };
    let content = if let CallResult::Answer(answer) = &result { answer.content().to_vec() } else { Vec::new() };
    let result = match result {
        CallResult::Output(output) | CallResult::Answer(Answer { output, .. }) => {
            checked_output(tx, job, output).and_then(|output| tool_loop::result_for_caller(tx, job, output, content))
        }
        CallResult::Fault(fault) => Err(fault.failure),
    };
    if !matches!(source, Some(Source::Echo)) {
        let note = note_call(tx, "tool.ended", id, job);
        if let Err(failure) = &result {
            *note = std::mem::take(note).with("error", failure.to_value());
        }
    }
    finish_try_after(tx, least_wait, id, job, result, None);
    Ok(())
}

pub fn checked_output(tx: &StepTransaction<'_>, job: &Job, output: Value) -> Fallible<Value> {
    let output = bounded("the output", output)?;
    let schema = tx.env.source(&job.src).and_then(Source::output_schema);
    schema::check(schema, &output).map_err(|why| {
        Failure::new(code::INVALID_OUTPUT, format_args!("the output of `{}` breaks its schema: {why}", job.src))
    })?;
    Ok(output)
}

pub fn take_child_outcome(tx: &mut StepTransaction<'_>, id: Id, job: &Job, outcome: Outcome) -> Fallible {
    let result = match outcome {
        Outcome::Done(output) => Ok(output),
        Outcome::Failed(failure) => Err(failure),
        Outcome::Cancelled => Err(Failure::new(code::CANCELLED, format_args!("`{}` was cancelled", job.name))),
    };
    match tx.env.source(&job.src) {
        Some(Source::Request(_)) => return model_reply::take_loop_result(tx, id, job.clone(), result),
        // The approval has made the call's retries itself: a person is asked once.
        Some(Source::Tool(..)) => conclude(tx, id, job, result, None),
        _ => finish_try(tx, id, job, result, None),
    }
    Ok(())
}

pub fn take_job_timer(tx: &mut StepTransaction<'_>, id: Id) -> Fallible {
    let Some(mut job) = tx.run().jobs.get(&id).cloned() else { return Ok(()) };
    job.progress.timer = None;
    if job.progress.phase == Phase::Backoff {
        return launch(tx, id, job);
    }
    interrupt(tx, id, &job);
    let failure = timed_out(&job.name, job.timeout.unwrap_or_default());
    finish_try(tx, id, &job, Err(failure), None);
    Ok(())
}

/// Tries again if the result is a failure and the policy allows, and concludes the job otherwise.
pub fn finish_try(
    tx: &mut StepTransaction<'_>,
    id: Id,
    job: &Job,
    result: Result<Value, Failure>,
    messages: Option<Value>,
) {
    finish_try_after(tx, None, id, job, result, messages);
}

/// `least_wait` is what the other side asked for, as with `Retry-After`.
pub fn finish_try_after(
    tx: &mut StepTransaction<'_>,
    least_wait: Option<Millis>,
    id: Id,
    job: &Job,
    result: Result<Value, Failure>,
    messages: Option<Value>,
) {
    let wait = result.as_ref().err().and_then(|failure| retry_wait(tx, job, failure));
    let Some(wait) = wait else { return conclude(tx, id, job, result, messages) };
    let mut job = job.clone();
    job.progress.failures += 1;
    job.progress.conversation =
        Conversation { model_calls: job.progress.conversation.model_calls, ..Conversation::default() };
    back_off(tx, id, job, wait.max(least_wait.unwrap_or(0)));
}

/// Applies the invocation's retry policy, or else the tool's. `None` means that the job has failed for good.
fn retry_wait(tx: &mut StepTransaction<'_>, job: &Job, failure: &Failure) -> Option<Millis> {
    let tool = match tx.env.source(&job.src) {
        Some(Source::Tool(tool, ..)) => Some(tool),
        _ => None,
    };
    let invoke = tx.invoke_of(&job.owner);
    let retry = invoke.and_then(|invoke| invoke.retry).or(tool.and_then(|tool| tool.retry))?;
    let is_retryable = match failure.code() {
        code::CANCELLED | code::INTERRUPTED | code::LIMIT_EXCEEDED | code::REJECTED => false,
        code::UNDO_FAILED | code::UNSCRIPTED => false,
        // Only a tool that says it failed is known not to have done its work.
        other => other == code::TOOL_FAILED || !tool.is_some_and(|tool| tool.at_most_once),
    };
    if !is_retryable || failure.is_permanent() || job.progress.failures + 1 >= retry.attempts {
        return None;
    }
    // What a tool calls not worth a retry stays so under an invocation's own policy, unless that has a `when` too.
    let (when, scope) = match invoke.and_then(|invoke| invoke.retry_when.as_ref()) {
        Some(when) => (Some(when), tx.scope(None)),
        None => (tool.and_then(|tool| tool.retry_when.as_ref()), scope_of(tx, job)),
    };
    let error = failure.to_value();
    match when.map_or(Ok(true), |when| when.holds(&Scope { error: Some(&error), ..scope })) {
        Ok(holds) => holds.then(|| retry.wait(job.progress.failures)),
        Err(broken) => {
            tx.warn(format!("`{}` is not tried again, because its `retry.when` failed: {broken}", job.name));
            None
        }
    }
}

pub fn back_off(tx: &mut StepTransaction<'_>, id: Id, mut job: Job, wait: Millis) {
    clear_timer(tx, &mut job);
    job.progress.phase = Phase::Backoff;
    job.progress.timer = Some(tx.set_timer(wait, Timer::Job(id)));
    save(tx, id, job);
}

pub fn conclude(
    tx: &mut StepTransaction<'_>,
    id: Id,
    job: &Job,
    result: Result<Value, Failure>,
    messages: Option<Value>,
) {
    if chat::take_result(tx, id, job, &result) {
        return;
    }
    match &result {
        Ok(output) => undo::remember(tx, job, output),
        Err(failure) if tx.job_failure.is_none() => tx.job_failure = Some((id, failure.clone())),
        Err(_) => {}
    }
    remove_job(tx, id);
    let (owner, name) = (job.owner.clone(), job.name.clone());
    tx.queue.push_back(Pending::Settled(Settled { owner, name, result, messages }));
}

pub fn remove_job(tx: &mut StepTransaction<'_>, id: Id) {
    let Some(job) = tx.run().jobs.get(&id) else { return };
    if let Some((due, timer)) = job.progress.timer {
        tx.change(Change::Timer(due, timer, None));
    }
    tx.change(Change::Job(id, None));
}

pub fn cancel_job(tx: &mut StepTransaction<'_>, id: Id) {
    let Some(job) = tx.run().jobs.shared(id) else { return };
    if job.progress.phase == Phase::Call && tx.env.asks_model(&job) {
        note_call(tx, "model.aborted", id, &job);
    }
    interrupt(tx, id, &job);
    chat::stop(tx, id, &job);
    remove_job(tx, id);
}

/// Stops the try that is under way.
fn interrupt(tx: &mut StepTransaction<'_>, id: Id, job: &Job) {
    match job.progress.phase {
        Phase::Call => tx.out.effects.push(Effect::Abort(id)),
        Phase::Child(ordinal) => {
            undo::await_child(tx, job, ordinal);
            tx.out.effects.push(Effect::Send(tx.env.path.child(ordinal), Message::Cancel));
        }
        Phase::New | Phase::Backoff => {}
    }
}

pub fn timed_out(name: &str, timeout: Millis) -> Failure {
    Failure::new(code::TIMEOUT, format_args!("`{name}` took longer than its timeout of {timeout} ms"))
}

/// Makes the input of the approval that holds a job's call.
fn approval_input(tx: &StepTransaction<'_>, id: Id, job: &Job) -> Value {
    let input = Value::map([
        ("tool", job.src.clone().into()),
        ("name", job.name.clone().into()),
        ("input", job.input.clone()),
        ("scope", job.scope.clone()),
        ("timeout", job.timeout.map(Value::from).unwrap_or_default()),
    ]);
    let input = chat::tool_call_id(tx, id).into_iter().fold(input, |input, id| input.with("toolCallId", id));
    if tool_loop::serves_model(tx, job) { input.with("forModel", true) } else { input }
}
