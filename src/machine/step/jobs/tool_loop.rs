//! The built-in agent behind a request with tools. Each model call and each tool call is a step of its own.

use super::model_request::ModelRequest;
use super::model_turns::{tool_message, tool_result};
use super::tool_loop_state::{ContentResult, LoopContext, LoopEnd, LoopInput, Report, Update};
use super::{chat, job, model_reply};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::names::is_under;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::agent::Request;
use crate::machine::definition::source::Source;
use crate::machine::state::chat::Compaction;
use crate::machine::state::prompt::{Answer, AnswerCall, ToolKind};
use crate::machine::state::protocol::{BuiltIn, event};
use crate::machine::state::snapshot::{Job, Owner, Progress};
use crate::machine::step::machine::Machine;
use crate::machine::step::transaction::{Fallible, Pending, Settled, StepTransaction, bounded};

pub struct ToolLoop;

impl Machine for ToolLoop {
    fn start(&self, tx: &mut StepTransaction<'_>) -> Fallible {
        let earlier = LoopInput::of(tx.run()).turns.to_vec();
        tx.change(Update::SetTurns(earlier).into());
        ask_model(tx)
    }

    fn settled(&self, tx: &mut StepTransaction<'_>, settled: Settled) -> Fallible {
        match settled.owner {
            Owner::BuiltIn(position) if settled.owner != Owner::LOOP_MODEL => take_result(tx, position, settled.result),
            _ => {
                take_last_turns(tx, settled);
                Ok(())
            }
        }
    }
}

/// Gives the input for the loop that will do `job`.
pub fn loop_input(tx: &StepTransaction<'_>, job: &Job) -> Fallible<Value> {
    let input = LoopInput {
        src: job.src.clone(),
        name: job.name.clone(),
        input: &job.input,
        scope: &job.scope,
        events: ModelRequest::of(tx.env, tx.run(), job)?.events().cloned().collect(),
        turns: &job.progress.conversation.turns,
        budget: model_reply::model_calls_left(tx, job),
    };
    Ok(input.into_value())
}

/// Whether a job's result goes to a model: it is the call of a loop or a chat, or the approval of one.
pub fn serves_model(tx: &StepTransaction<'_>, job: &Job) -> bool {
    match tx.env.built_in {
        Some(BuiltIn::ToolLoop) => true,
        Some(BuiltIn::Approval) => tx.run().origin.input.field("forModel").is_true(),
        None => chat::is_tool_call(tx, job),
    }
}

/// Gives a tool's result to whoever made the call: its output to a machine, and its content, if any, to a model.
pub fn result_for_caller(tx: &StepTransaction<'_>, job: &Job, output: Value, content: Vec<Value>) -> Fallible<Value> {
    if content.is_empty() || !serves_model(tx, job) {
        return Ok(output);
    }
    bounded("the output", ContentResult(content.into()).into_value())
}

fn ask_model(tx: &mut StepTransaction<'_>) -> Fallible {
    let LoopInput { src, name, .. } = LoopInput::of(tx.run());
    let max_turns = match tx.env.source(&src) {
        Some(Source::Request(request)) => request.max_turns,
        _ => Request::MAX_TURNS,
    };
    let rounds = LoopContext::of(tx.run()).rounds;
    tx.change(Update::Rounds(rounds + 1).into());
    if rounds >= u64::from(max_turns) {
        finish(tx, LoopEnd::Failed(too_many_turns(&name, max_turns)));
        return Ok(());
    }
    tx.enter("asking");
    let id = tx.next_id();
    let (input, scope, at) = (Value::Null, Value::Null, tx.env.now);
    let mut progress = Progress::default();
    progress.conversation.compaction = LoopContext::of(tx.run()).compaction();
    let job =
        Job { owner: Owner::LOOP_MODEL, src, name, input, scope, at, timeout: None, progress, event: Value::Null };
    job::launch(tx, id, job)
}

pub fn too_many_turns(name: &str, max_turns: u32) -> Failure {
    let why = format!("`{name}` gave no answer within its `maxTurns` limit of {max_turns}");
    Failure::new(code::LIMIT_EXCEEDED, why)
}

/// Puts the first call that picks an event before the others. Returns whether there is one.
pub fn put_pick_first(request: &ModelRequest, calls: &mut [AnswerCall]) -> bool {
    let pick = calls.iter().position(|call| request.events().any(|offer| offer.name == call.name));
    if let Some(pick) = pick {
        calls[..=pick].rotate_right(1);
    }
    pick.is_some()
}

fn finish(tx: &mut StepTransaction<'_>, end: LoopEnd) {
    let outcome = Report::write(tx.run(), end);
    tx.end(outcome, true);
}

/// Takes a model's turn that calls tools or picks an event. `turn` is `answer` as the transcript keeps it.
pub fn take_calls(
    tx: &mut StepTransaction<'_>,
    request: &ModelRequest,
    job: &Job,
    answer: &Answer,
    turn: Value,
) -> Fallible {
    let mut calls = answer.calls.clone();
    let mut turns = job.progress.conversation.turns.clone();
    if put_pick_first(request, &mut calls) {
        turns.push(turn);
        tx.change(Update::AddTurns(turns).into());
        finish(tx, LoopEnd::Picked(calls));
        return Ok(());
    }
    tx.change(Update::AddTurns(turns).into());
    let compaction = Compaction { lowered: None, ..job.progress.conversation.compaction.clone() };
    if compaction != LoopContext::of(tx.run()).compaction() {
        tx.change(Update::Compaction(compaction).into());
    }
    tx.change(Update::OpenTurn(turn).into());
    tx.change(Update::ClearResults.into());
    tx.enter("calling");
    let earlier_calls = LoopContext::of(tx.run()).tool_calls;
    tx.change(Update::ToolCalls(earlier_calls + calls.len() as u64).into());
    for (position, call) in calls.into_iter().enumerate() {
        let name: Str = format!("{}[{}]", call.name, earlier_calls + position as u64).into();
        if is_offered(request, &call.name) {
            job::open_job(tx, Owner::BuiltIn(position), call.name, name, call.input, None)?;
        } else {
            let failure = Failure::new(code::TOOL_FAILED, format_args!("there is no tool called `{}`", call.name));
            let settled = Settled { owner: Owner::BuiltIn(position), name, result: Err(failure), messages: None };
            tx.queue.push_back(Pending::Settled(settled));
        }
    }
    Ok(())
}

pub fn is_offered(request: &ModelRequest, tool: &str) -> bool {
    request.prompt.offers.iter().any(|offer| match offer.kind {
        ToolKind::Tool => offer.name == tool,
        ToolKind::McpServer => is_under(tool, &offer.name),
        ToolKind::Event => false,
    })
}

/// Takes the result of one call. The last of a round sends them all to the model.
fn take_result(tx: &mut StepTransaction<'_>, position: usize, result: Result<Value, Failure>) -> Fallible {
    let calls = LoopContext::of(tx.run()).open_calls();
    let Some(call) = calls.get(position) else { return Ok(()) };
    let part = match result {
        Err(failure) if ends_loop(&failure) => {
            finish(tx, LoopEnd::Failed(failure));
            return Ok(());
        }
        result => result_part(call, result),
    };
    tx.change(Update::AddResult(position, part).into());
    let context = LoopContext::of(tx.run());
    let Some(results) = context.results(calls.len()) else { return Ok(()) };
    let round = vec![context.open_turn.clone(), tool_message(results)];
    tx.change(Update::AddTurns(round.clone()).into());
    tx.emit(event("TURN").with("messages", round))?;
    ask_model(tx)
}

/// Tests whether a call's failure is one that a model cannot fix. Asking it to would only spend more.
pub fn ends_loop(failure: &Failure) -> bool {
    matches!(failure.code(), code::UNSCRIPTED | code::LIMIT_EXCEEDED)
}

/// Writes a call's result as a model is to see it.
pub fn result_part(call: &AnswerCall, result: Result<Value, Failure>) -> Value {
    match result {
        Ok(text @ Value::Text(_)) => tool_result(call, "text", text),
        Ok(output) => match ContentResult::read(&output) {
            Some(ContentResult(content)) => tool_result(call, "content", content),
            None => tool_result(call, "json", output),
        },
        Err(failure) => tool_result(call, "error-json", without_causes(failure).to_value()),
    }
}

/// Leaves out the causes of a task's error, which may name hosts, queries and files that are no business of a model.
fn without_causes(mut failure: Failure) -> Failure {
    failure.details.shift_remove(Failure::TRACEBACK);
    if let Some(Value::Text(causes)) = failure.details.get(Failure::CAUSES).cloned() {
        failure.details.shift_remove(Failure::CAUSES);
        failure.message = failure.message.replace(&format!(": {causes}"), "").into();
    }
    failure
}

/// Takes the model's answer, or the failure of its call, and ends the loop.
fn take_last_turns(tx: &mut StepTransaction<'_>, settled: Settled) {
    // The job's messages run from the prompt on, and the invoker has the prompt already.
    let added = settled.messages.as_ref().and_then(Value::as_list).unwrap_or_default();
    let prompt = usize::from(added.first().is_some_and(|first| first.field("role").as_str() == Some("user")));
    let new = added.iter().skip(prompt + LoopContext::of(tx.run()).turns.len()).cloned().collect();
    tx.change(Update::AddTurns(new).into());
    finish(tx, settled.result.map_or_else(LoopEnd::Failed, LoopEnd::Answered));
}
