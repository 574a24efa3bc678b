//! Async Rust functions as tasks and as graph nodes.

use std::marker::PhantomData;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;

use super::agent::{Agent, Data, TaskResult};
use super::codec;
use super::shape::{self, Shape};
use crate::effects::task::{Call, TaskFn};
use crate::machine::data::failure::{Failure, code};
use crate::machine::definition::agent::Signature;

pub fn failure_of(error: Box<dyn std::error::Error + Send + Sync>) -> Failure {
    error.downcast::<Failure>().map_or_else(
        |other| {
            let causes = std::iter::successors(other.source(), |error| error.source());
            match causes.map(ToString::to_string).collect::<Vec<_>>().join(": ") {
                none if none.is_empty() => Failure::new(code::TOOL_FAILED, other),
                causes => Failure::new(code::TOOL_FAILED, format!("{other}: {causes}")).with(Failure::CAUSES, causes),
            }
        },
        |failure| *failure,
    )
}

/// The doc comment of the input type describes the task to a model that has it as a tool.
pub fn signature<I: Data, O: Data>() -> Result<Signature, String> {
    let description = Shape::read::<I>().description();
    Ok(Signature {
        description,
        input: Some(shape::input_schema::<I>()?),
        output: Some(shape::schema::<O>()?),
        ..Signature::default()
    })
}

pub fn task_fn<I: Data, O: Data, F>(task: impl Fn(I, Call) -> F + Send + Sync + 'static) -> TaskFn
where
    F: Future<Output = TaskResult<O>> + Send + 'static,
{
    let task = Arc::new(task);
    Arc::new(move |input, call| {
        let task = task.clone();
        async move {
            let input = codec::input(&input)?;
            codec::encode(&task(input, call).await.map_err(failure_of)?, code::INVALID_OUTPUT)
        }
        .boxed()
    })
}

/// What a graph node knows of its call. It dereferences to [`Call`], for the run's id, the step, the idempotency key
/// and cancellation.
pub struct NodeCall<A: Agent> {
    call: Call,
    reported: Arc<Mutex<Reported<A::Emit>>>,
    agent: PhantomData<fn() -> A>,
}

/// What a node has emitted and logged.
pub struct Reported<Emit> {
    pub events: Vec<Emit>,
    pub lines: Vec<String>,
}

impl<Emit> Default for Reported<Emit> {
    fn default() -> Self {
        Self { events: Vec::new(), lines: Vec::new() }
    }
}

impl<A: Agent> NodeCall<A> {
    pub(crate) fn new(call: Call, reported: Arc<Mutex<Reported<A::Emit>>>) -> Self {
        Self { call, reported, agent: PhantomData }
    }

    /// The value of this type that was given to [`Builder::service`](crate::Builder::service).
    pub fn service<T: Send + Sync + 'static>(&self) -> Result<&T, Failure> {
        self.call.service()
    }

    /// Emits an event. It is committed with the node's result, so a node that fails or is repeated emits nothing twice.
    pub fn emit(&self, event: A::Emit) {
        self.reported.lock().events.push(event);
    }

    /// Adds a line to the run's history, committed with the node's result.
    pub fn log(&self, line: impl Into<String>) {
        self.reported.lock().lines.push(line.into());
    }
}

impl<A: Agent> std::ops::Deref for NodeCall<A> {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.call
    }
}
