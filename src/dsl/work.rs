//! What a state or a node can invoke.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::agent::{Agent, Data, TaskResult};
use super::codec::{self, Reader};
use super::draft::Draft;
use super::policy::Retry;
use super::shape::Shape;
use super::suspects::Usage;
use super::task;
use crate::effects::task::{Call, TaskFn};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::action::Site;
use crate::machine::definition::agent::{Invoke, Relay, Signature};
use crate::machine::definition::expression::{Expr, Place};
use crate::machine::step::action::SELF;

/// Something that agent `A` can invoke, which takes `I`, gives `O` and emits `E` on the way.
///
/// Its start and its result are each committed, so finished work is never done again.
#[must_use]
pub struct Work<A, I = (), O = (), E = ()> {
    pub(crate) invoke: Invoke,
    /// Reads the `done` event.
    pub(crate) read: Reader<O>,
    pub(crate) declarations: Vec<Declaration>,
    many: bool,
    types: PhantomData<fn(A, I) -> E>,
}

/// Adds to the agent what a piece of work needs there.
pub type Declaration = Box<dyn FnOnce(&mut Draft, &mut Invoke)>;

impl<A: Agent> Work<A> {
    /// A child run of agent `C`, which must be registered too, from Rust or from a manifest.
    pub fn agent<C: Agent>() -> Work<A, C::Input, C::Output, C::Emit> {
        Work::of(C::NAME)
            .checked()
            .declaring(|draft, _| draft.blueprint.children.push((C::NAME.into(), C::VERSION.into())))
    }

    /// One call of a task registered with [`Builder::task`](crate::Builder::task), or of a tool in a registered manifest.
    pub fn tool<I: Data, O: Data>(name: &str) -> Work<A, I, O> {
        Work::of(name).checked()
    }

    /// One call of an async function that only this agent uses. It is stored under `name`.
    pub fn task<I: Data, O: Data, F>(name: &str, task: impl Fn(I, Call) -> F + Send + Sync + 'static) -> Work<A, I, O>
    where
        F: Future<Output = TaskResult<O>> + Send + 'static,
    {
        let (name, task) = (Str::from(name), task::task_fn(task));
        Work::of(&name.clone()).declaring(move |draft, invoke| {
            let signature = draft.accept(&invoke.place, task::signature::<I, O>()).unwrap_or_default();
            invoke.id.get_or_insert_with(|| Expr::literal(name.clone()));
            invoke.src = draft.own_task(&invoke.place, &name, signature, task);
        })
    }
}

impl<A: Agent, I: Data, O: Data, E> Work<A, I, O, E> {
    /// Has its types compared with those of what it calls, once that is registered.
    fn checked(self) -> Self {
        self.declaring(|draft, invoke| {
            let (place, src) = (invoke.place.clone(), invoke.src.clone());
            draft.blueprint.usages.push(Usage { place, src, input: Shape::written::<I>(), output: Shape::read::<O>() });
        })
    }
}

impl<A: Agent, I, O: Data, E> Work<A, I, O, E> {
    pub(crate) fn of(src: &str) -> Self {
        let invoke = Invoke { src: src.into(), ..Invoke::default() };
        let read = Arc::new(|done: &Value| codec::output(done.field("output")));
        Self { invoke, read, declarations: Vec::new(), many: false, types: PhantomData }
    }
}

impl<A: Agent, I, O: 'static, E> Work<A, I, O, E> {
    pub(crate) fn declaring(mut self, declare: impl FnOnce(&mut Draft, &mut Invoke) + 'static) -> Self {
        self.declarations.push(Box::new(declare));
        self
    }

    pub(crate) fn reading<J, P>(self, read: Reader<P>) -> Work<A, J, P, E> {
        Work { invoke: self.invoke, read, declarations: self.declarations, many: self.many, types: PhantomData }
    }

    /// Names the invocation, and so the child. By default it has the name of what it invokes, or of its graph node.
    ///
    /// Running work is matched by this name when the code changes, so give one to each of several alike in one place.
    /// For a spawn, whose closure names the children, that is its only use.
    pub fn named(mut self, name: &str) -> Self {
        self.invoke.id = Some(Expr::literal(name));
        self
    }

    /// Fails a try that takes longer than this with `timeout`.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.invoke.timeout = Some(Expr::literal(codec::millis(limit)));
        self
    }

    /// Tries again after a failure. A child starts afresh.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.invoke.retry = Some(retry.0);
        self
    }

    /// Does the work once for each input, `concurrency` at a time, and gives the outputs in the order of the inputs.
    /// The first failure cancels the rest. Children are named `name[index]`.
    pub fn each(self, concurrency: usize) -> Work<A, Vec<I>, Vec<O>, E> {
        let read = self.read.clone();
        self.for_each(concurrency, false, move |output| read(&Value::map([("output", output.clone())])))
    }

    /// As [`each`](Self::each), but a failure is that item's result and disturbs no other.
    pub fn each_settled(self, concurrency: usize) -> Work<A, Vec<I>, Vec<Result<O, Failure>>, E> {
        let read = self.read.clone();
        self.for_each(concurrency, true, move |item| result_of(&read, item))
    }

    /// After [`each`](Self::each): a child that waits for an outside event gives its slot to the next input.
    pub fn release_slots(mut self) -> Self {
        self.invoke.releases_slots = true;
        if self.many {
            return self;
        }
        self.declaring(|draft, invoke| draft.mistake(&invoke.place, "`release_slots` goes after `each`"))
    }

    fn for_each<T>(
        mut self,
        concurrency: usize,
        settle: bool,
        read: impl Fn(&Value) -> Result<T, Failure> + Send + Sync + 'static,
    ) -> Work<A, Vec<I>, Vec<T>, E> {
        if self.many {
            self = self.declaring(|draft, invoke| draft.mistake(&invoke.place, "`each` cannot be nested; use a child"));
        }
        self.many = true;
        self.invoke.concurrency = Some(concurrency);
        self.invoke.settle = settle;
        self.reading(Arc::new(move |done| {
            done.field("output").as_list().unwrap_or_default().iter().map(&read).collect()
        }))
    }

    /// Turns what the child emits into events of this agent, which arrive in order and before the child's result.
    /// The closure gets the child's name. An event that no transition takes is dropped.
    pub fn route(self, route: impl Fn(&str, E) -> Option<A::Event> + Send + Sync + 'static) -> Self
    where
        E: Data,
    {
        self.route_to::<A>(SELF, route)
    }

    /// As [`route`](Self::route), but to another child, a run of `C` named `child`.
    pub fn route_to<C: Agent>(
        mut self,
        child: &str,
        route: impl Fn(&str, E) -> Option<C::Event> + Send + Sync + 'static,
    ) -> Self
    where
        E: Data,
    {
        let translate: Relay = Arc::new(move |from, emitted| {
            route(from, codec::event(emitted)?).map(|event| codec::encode(&event, code::INVALID_EVENT)).transpose()
        });
        self.invoke.route.entry("*".into()).or_default();
        self.invoke.relays.push((child.into(), translate));
        self
    }

    /// Adds it to the agent. With no `input`, it is a spawn.
    pub(crate) fn install(self, draft: &mut Draft, place: Place, input: Option<Expr>) -> (Site, Reader<O>) {
        let mut invoke = Invoke { place, ..self.invoke };
        match input {
            None if self.many => {
                draft.mistake(&invoke.place, "a spawn lists its children itself, so it takes no `each`")
            }
            list if self.many => invoke.for_each = list,
            input => invoke.input = input,
        }
        for declare in self.declarations {
            declare(draft, &mut invoke);
        }
        (draft.site(invoke), self.read)
    }
}

/// Reads a map that has either an `error` or an `output`.
pub fn result_of<O>(read: &Reader<O>, settled: &Value) -> Result<Result<O, Failure>, Failure> {
    settled.get("error").map_or_else(|| read(settled).map(Ok), |error| Ok(Err(Failure::from_value(error))))
}

impl Draft {
    pub fn site(&mut self, invoke: Invoke) -> Site {
        self.blueprint.agent.invokes.push(invoke);
        self.blueprint.agent.invokes.len() - 1
    }

    /// Declares a task that belongs to this agent, and returns its `src`.
    pub fn own_task(&mut self, place: &Place, name: &str, signature: Signature, task: TaskFn) -> Str {
        let src = Str::from(format!("{}::{name}", self.blueprint.agent.name));
        if self.blueprint.tasks.insert(src.clone(), (signature, task)).is_some() {
            self.mistake(place, format!("two tasks or nodes are called `{name}`"));
        }
        src
    }
}
