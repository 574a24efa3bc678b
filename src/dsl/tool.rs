//! Async Rust functions as tools, with all the settings that a manifest's tool has.

use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::agent::{Data, TaskResult};
use super::policy::Retry;
use super::{codec, task};
use crate::effects::flow::{Concurrency, Rate};
use crate::effects::task::{Call, TaskFn};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::expression::{Compute, Expr, Place, Scope};
use crate::machine::definition::program::{self, Binding};

/// An async function from `I` to `O` that agents invoke by name, and that models can call. Register it with
/// [`Builder::tool`](crate::Builder::tool).
///
/// The schemas come from the types, and the doc comment of `I` describes it to a model.
#[must_use = "give it to `Builder::tool`"]
pub struct Tool<I, O> {
    pub(crate) name: Str,
    pub(crate) definition: program::Tool,
    /// `None` if a worker does it.
    pub(crate) function: Option<TaskFn>,
    pub(crate) mistakes: Vec<String>,
    types: PhantomData<fn(I) -> O>,
}

impl<I: Data, O: Data> Tool<I, O> {
    /// Makes a tool of a function. It can reach shared values through [`Call::service`].
    pub fn new<F>(name: &str, function: impl Fn(I, Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = TaskResult<O>> + Send + 'static,
    {
        Self { function: Some(task::task_fn(function)), ..Self::bound_to(name, Binding::Task) }
    }

    /// Declares a tool that any worker of `group` does. Workers poll the coordinator's HTTP routes.
    pub fn worker(name: &str, group: &str) -> Self {
        Self::bound_to(name, Binding::Worker(group.into()))
    }

    fn bound_to(name: &str, binding: Binding) -> Self {
        let (signature, mistakes) = match task::signature::<I, O>() {
            Ok(signature) => (signature, Vec::new()),
            Err(why) => (Default::default(), vec![why]),
        };
        let definition = program::Tool::new(signature, binding);
        Self { name: name.into(), definition, function: None, mistakes, types: PhantomData }
    }

    /// Makes a tool of a function that is given a clone of `state`, such as a pool, for each call.
    pub fn with<S, F>(state: S, name: &str, function: impl Fn(S, I, Call) -> F + Send + Sync + 'static) -> Self
    where
        S: Clone + Send + Sync + 'static,
        F: Future<Output = TaskResult<O>> + Send + 'static,
    {
        Self::new(name, move |input, call| function(state.clone(), input, call))
    }

    /// Tells a model what it does, in place of the doc comment of `I`.
    pub fn description(mut self, description: &str) -> Self {
        self.definition.signature.description = Some(description.into());
        self
    }

    /// Limits the time of one try. The default is 5 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.definition.timeout = codec::millis(timeout);
        self
    }

    /// Tries again after a failure that is not [permanent](Failure::permanent).
    pub fn retry(mut self, retry: Retry) -> Self {
        self.definition.retry = Some(retry.0);
        self
    }

    /// Makes a call that was in flight at a crash fail with `interrupted`, instead of running again.
    pub fn at_most_once(mut self) -> Self {
        self.definition.at_most_once = true;
        self
    }

    /// Limits the calls that one coordinator makes at a time.
    pub fn concurrency(mut self, calls: usize) -> Self {
        if calls == 0 {
            self.mistakes.push("a `concurrency` of 0 would let no call through".to_owned());
        }
        self.definition.concurrency = Some(calls);
        self
    }

    /// Limits the calls that all coordinators of the store together make at a time.
    pub fn shared_concurrency(mut self, concurrency: Concurrency) -> Self {
        self.definition.signature.flow.concurrency = concurrency.checked().map_err(|why| self.mistakes.push(why)).ok();
        self
    }

    /// Limits the calls of all coordinators of the store together in any window of time. Further calls wait.
    pub fn rate(mut self, rate: Rate) -> Self {
        let rate = rate.checked().map_err(|why| self.mistakes.push(why)).ok();
        if rate.as_ref().is_some_and(|rate| rate.quota.tokens.is_some()) {
            self.mistakes.push("a tool uses no tokens, so its rate can limit only requests".to_owned());
        }
        self.definition.signature.flow.rate = rate;
        self
    }

    /// Holds each call until a person sends `APPROVE` or `REJECT`.
    pub fn approval(mut self) -> Self {
        self.definition.approval = Some(Expr::literal(true));
        self
    }

    /// Holds a call for a person if its input, with the bound fields set, meets the condition.
    pub fn approval_if(mut self, condition: impl Fn(&I) -> bool + Send + Sync + 'static) -> Self {
        self.definition.approval =
            Some(reading("input", move |scope| Ok(Some(condition(&codec::input(scope.input)?).into()))));
        self
    }

    /// Rejects a call that nobody has approved within this time. With no condition, every call needs approval.
    pub fn approval_expires(mut self, after: Duration) -> Self {
        self.definition.approval.get_or_insert_with(|| Expr::literal(true));
        self.definition.approval_expires = Some(codec::millis(after));
        self
    }

    /// Sets a field of the input from the calling run's context, of which `C` names the fields that it needs. A model
    /// does not see the field, and what a caller puts there is overwritten. `None` fails the call.
    pub fn bind<C: DeserializeOwned, T: Serialize>(
        self,
        field: &str,
        value: impl Fn(C) -> T + Send + Sync + 'static,
    ) -> Self {
        self.bind_to(field, codec::of_context(code::INVALID_INPUT, value))
    }

    /// As [`bind`](Self::bind), from a label of the calling run's tree. A tree without that label fails the call.
    pub fn bind_label(self, field: &str, label: &str) -> Self {
        self.bind_to(field, label_reader(label))
    }

    fn bind_to(mut self, field: &str, value: Expr) -> Self {
        let signature = &mut self.definition.signature;
        let listed = signature.input.as_ref().and_then(|schema| schema.json().get("properties"));
        if listed.is_some_and(|listed| listed.get(field).is_none()) {
            self.mistakes.push(format!("it binds `{field}`, which is no field of its input"));
        }
        signature.bind.insert(field.into(), value);
        self
    }
}

/// Makes an expression that gives a label of the run's tree.
pub fn label_reader(label: &str) -> Expr {
    let label = Str::from(label);
    reading("run.labels", move |scope| Ok(scope.tree.and_then(|tree| tree.field("labels").get(&label)).cloned()))
}

/// Makes an expression that reads only `path`, so that no context is stored with the call.
fn reading(path: &str, compute: impl Fn(&Scope<'_>) -> Result<Option<Value>, Failure> + Send + Sync + 'static) -> Expr {
    Expr::new(Reading { paths: [path.into()], compute }, Place::default())
}

struct Reading<F> {
    paths: [Str; 1],
    compute: F,
}

impl<F: Fn(&Scope<'_>) -> Result<Option<Value>, Failure> + Send + Sync> Compute for Reading<F> {
    fn eval(&self, scope: &Scope<'_>) -> Result<Option<Value>, Failure> {
        (self.compute)(scope)
    }

    fn reads(&self) -> Option<&[Str]> {
        Some(&self.paths)
    }
}
