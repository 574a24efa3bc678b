//! Making one call in this process.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;

use super::gates::Gates;
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::usage::Usage;
use crate::machine::definition::script::Script;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::CallResult;
use crate::machine::step::jobs::call::{Call, Target};
use crate::machine::step::jobs::job::timed_out;
use crate::runtime::calls::writing::Writing;
use crate::runtime::error::panic_message;
use crate::runtime::host::CallRequest;
use crate::runtime::shared::{Shared, duration_of};

/// For a model that states no `timeout`.
const MODEL_TIMEOUT: Millis = 600_000;
/// The first and the longest wait of a call for which the system has no file descriptor or process left.
const FIRST_RESOURCE_WAIT: Duration = Duration::from_millis(50);
const MAX_RESOURCE_WAIT: Duration = Duration::from_secs(2);

/// Makes the call. While the system lacks the resources to start it, it waits, and its timeout does not run.
pub async fn perform(
    shared: &Shared,
    gates: &Gates,
    run: &Path,
    request: &CallRequest,
    script: Option<&Script>,
) -> (CallResult, Usage) {
    // A task or a script may give any code, and could not promise that it has done nothing.
    let may_wait = request.call.cue.is_none() && !matches!(request.call.target, Target::Task);
    let mut wait = FIRST_RESOURCE_WAIT;
    loop {
        match attempt(shared, run, request, script).await {
            (CallResult::Fault(fault), _) if may_wait && fault.failure.code() == code::OUT_OF_RESOURCES => {
                if wait == FIRST_RESOURCE_WAIT {
                    tracing::info!(%run, "a call waits: {}", fault.failure.message());
                }
            }
            made => {
                gates.note_call_ended();
                return made;
            }
        }
        Box::pin(gates.wait_for_resources(wait)).await;
        wait = (wait * 2).min(MAX_RESOURCE_WAIT);
    }
}

/// Makes the call within its timeout. A panic becomes its failure.
async fn attempt(shared: &Shared, run: &Path, request: &CallRequest, script: Option<&Script>) -> (CallResult, Usage) {
    let call = &request.call;
    let asked = pin!(ask(shared, run, request, script));
    let guarded = AssertUnwindSafe(asked)
        .catch_unwind()
        .map(|made| made.unwrap_or_else(|panic| (panicked(call, panic_message(&*panic)).into(), Usage::default())));
    let (result, usage) = match timeout_of(request) {
        Some(timeout) => tokio::time::timeout(duration_of(timeout), guarded).await.unwrap_or_else(|_| {
            request.cancelled.cancel();
            (timed_out(&call.name, timeout).into(), Usage::default())
        }),
        None => guarded.await,
    };
    if !usage.is_zero() {
        shared.counters.model_calls.add(usage.model_calls);
        shared.counters.input_tokens.add(usage.input_tokens);
        shared.counters.output_tokens.add(usage.output_tokens);
    }
    (result, usage)
}

fn timeout_of(CallRequest { call, program, .. }: &CallRequest) -> Option<Millis> {
    let Target::Model(prompt) = &call.target else { return call.timeout };
    let of_model = program.models.get(&prompt.model).and_then(|model| model.timeout);
    Some(call.timeout.into_iter().chain(of_model).min().unwrap_or(MODEL_TIMEOUT))
}

/// Gets the result from the script if it has one, and from the host if not.
async fn ask(shared: &Shared, run: &Path, request: &CallRequest, script: Option<&Script>) -> (CallResult, Usage) {
    let CallRequest { call, program, .. } = request;
    let writing = Writing::begin(shared, run, request);
    let on_delta = |text: &str| {
        if let Some(writing) = &writing {
            writing.add(text);
        }
    };
    let price = match &call.target {
        Target::Model(prompt) => program.models.get(&prompt.model).and_then(|model| model.price),
        _ => None,
    };
    let Some(scripted) = call.scripted(script, price) else {
        if let Some(operation) = super::memory::operation_of(shared, request) {
            return (Box::pin(super::memory::call(&shared.journal, run, call, operation)).await, Usage::default());
        }
        return shared.host.perform(request, &on_delta).await;
    };
    if scripted.delay > 0 {
        Box::pin(tokio::time::sleep(duration_of(scripted.delay))).await;
    }
    if let (Target::Model(prompt), CallResult::Answer(answer)) = (&call.target, &scripted.result)
        && prompt.stream
    {
        for word in answer.text.split_inclusive(' ') {
            on_delta(word);
        }
    }
    (scripted.result, scripted.usage)
}

fn panicked(call: &Call, message: &str) -> Failure {
    let code = if matches!(call.target, Target::Model(_)) { code::MODEL_FAILED } else { code::TOOL_FAILED };
    Failure::new(code, format_args!("`{}` panicked: {message}", call.name))
}
