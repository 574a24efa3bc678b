//! Graphs written in Rust.

mod node;
mod outcome;

use std::any::type_name;
use std::marker::PhantomData;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;

pub use node::{Node, Waiting};
pub use outcome::Outcome;
pub(crate) use outcome::encode_outcome;
use outcome::encoder;

use super::agent::{Agent, Data, HasPart, Names, Patch, TaskResult};
use super::codec::{self, event_of};
use super::draft::{Blueprint, Draft, place};
use super::names::Payload;
use super::policy::{Limits, Reducer};
use super::request::{Prompt, decision};
use super::task::{NodeCall, Reported, failure_of};
use super::work::Work;
use crate::effects::flow::Concurrency;
use crate::effects::task::TaskFn;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::quota::Priority;
use crate::machine::data::value::Value;
use crate::machine::definition::action::Fields;
use crate::machine::definition::agent::{Body, Invoke, Signature};
use crate::machine::definition::expression::{Expr, Place};
use crate::machine::definition::graph as core;

/// The behaviour of agent `A` as a graph that runs in super-steps.
///
/// Every active node runs at once, on the same context. When all have finished, their patches merge in the order in
/// which the nodes were added, and their signals pick the next nodes. Each node's result is committed as it arrives, so
/// a crash repeats no finished node. The run ends when only final nodes are active.
///
/// The first node added is the start, unless [`start`](Self::start) says otherwise. Targets may be added later.
/// Mistakes are reported together by [`Builder::start`](crate::Builder::start).
#[must_use]
pub struct Graph<A> {
    draft: Draft,
    graph: core::Graph,
    /// The nodes whose signal is a `bool`.
    tests: Vec<usize>,
    agent: PhantomData<fn() -> A>,
}

#[track_caller]
fn place_of(node: &str) -> Place {
    place(format!("nodes.{node}"))
}

impl<A: Agent> Graph<A> {
    /// A graph with no nodes yet. The closure makes a run's first context from its input.
    #[track_caller]
    pub fn new(first_context: impl Fn(A::Input) -> A::Context + Send + Sync + 'static) -> Self {
        let draft = Draft::new::<A>(first_context);
        Self { draft, graph: core::Graph::default(), tests: Vec::new(), agent: PhantomData }
    }

    /// Says what the agent is for, to people and to a model that has it as a tool.
    pub fn describe(&mut self, description: &str) -> &mut Self {
        self.draft.blueprint.agent.description = Some(description.into());
        self
    }

    /// Sets how patches combine with a context field.
    #[track_caller]
    pub fn reduce(&mut self, field: &str, reducer: Reducer) -> &mut Self {
        self.draft.reduce(field, reducer.0);
        self
    }

    /// Gives each root run of this agent a label, made from its input.
    #[track_caller]
    pub fn label(&mut self, name: &str, value: impl Fn(A::Input) -> String + Send + Sync + 'static) -> &mut Self {
        self.draft.label::<A>(name, value);
        self
    }

    /// Limits the runs of this agent that have started and not ended. Further ones wait to start.
    #[track_caller]
    pub fn concurrency(&mut self, concurrency: Concurrency) -> &mut Self {
        self.draft.concurrency(concurrency);
        self
    }

    /// Sets the priority of trees that have this agent at their root, unless their start names one.
    pub fn priority(&mut self, priority: Priority) -> &mut Self {
        self.draft.blueprint.agent.priority = priority;
        self
    }

    /// As [`Chart::never`](super::Chart::never). `call.src` and `done` name a node's task by the node's name.
    #[track_caller]
    pub fn never(&mut self, name: &str, goal: &str) -> &mut Self {
        self.draft.goal(name, goal, false);
        self
    }

    /// As [`Chart::reach`](super::Chart::reach).
    #[track_caller]
    pub fn reach(&mut self, name: &str, goal: &str) -> &mut Self {
        self.draft.goal(name, goal, true);
        self
    }

    /// As [`Chart::invariant`](super::Chart::invariant).
    #[track_caller]
    pub fn invariant<C: Data>(&mut self, name: &str, holds: impl Fn(&C) -> bool + Send + Sync + 'static) -> &mut Self
    where
        A::Context: HasPart<C>,
    {
        self.draft.invariant(name, holds);
        self
    }

    /// Sets the limits of trees that have this agent at their root.
    pub fn limits(&mut self, limits: Limits) -> &mut Self {
        self.draft.blueprint.limits = limits.0;
        self
    }

    /// Sets the nodes of the first super-step.
    #[track_caller]
    pub fn start(&mut self, nodes: impl Names) -> &mut Self {
        self.graph.start = self.draft.targets(&place("start"), nodes);
        self
    }

    /// Keeps events of these types that come before a node waits for them.
    #[track_caller]
    pub fn defer(&mut self, events: impl Names) -> &mut Self {
        for kind in events.into_names() {
            self.draft.check_event(&place("defer"), &kind);
            self.graph.defer.push(kind.into());
        }
        self
    }

    /// As [`defer`](Self::defer), for the event whose payload is a `P`.
    #[track_caller]
    pub fn defer_event<P: Payload<A::Event>>(&mut self) -> &mut Self {
        self.defer(P::TYPE)
    }

    /// A node that is an async function from a copy of the context to a signal and a patch.
    ///
    /// An error or a panic is the node's `fail`. A node in flight at a crash runs again, with the same idempotency key.
    #[track_caller]
    pub fn node<C: Data, R: Outcome<A>, F>(
        &mut self,
        name: &str,
        run: impl Fn(C, NodeCall<A>) -> F + Send + Sync + 'static,
    ) -> Node<'_, A, R::Signal>
    where
        A::Context: HasPart<C>,
        F: Future<Output = TaskResult<R>> + Send + 'static,
    {
        let (draft, place) = (&mut self.draft, place_of(name));
        draft.reads::<C>(&place);
        drop(draft.writes::<R::Patch>(&place));
        let src = draft.own_task(&place, name, Signature::default(), node_task(run));
        let site = draft.site(Invoke { src, id: Some(Expr::literal(name)), place, ..Invoke::default() });
        self.add(name, core::Node { invoke: Some(site), ..outcome::reading_node() })
    }

    /// A node that is a quick function with no I/O, such as a router. It runs within the step, with no call to commit.
    ///
    /// If it has an [`on_fail`](Node::on_fail) edge, a panic is its `fail`.
    #[track_caller]
    pub fn compute<C: Data, R: Outcome<A>>(
        &mut self,
        name: &str,
        compute: impl Fn(C) -> R + Send + Sync + 'static,
    ) -> Node<'_, A, R::Signal>
    where
        A::Context: HasPart<C>,
    {
        self.digesting(name, move |context, _| Ok(compute(context)))
    }

    /// A node that invokes work: a tool call, a model's turn, a tool loop or a child. `input` makes its input, and
    /// `then` makes a signal and a patch of the context and its output.
    #[track_caller]
    pub fn invoke<C: Data, I: Data, O: 'static, E, R: Outcome<A>>(
        &mut self,
        name: &str,
        mut work: Work<A, I, O, E>,
        input: impl Fn(C) -> I + Send + Sync + 'static,
        then: impl Fn(C, O) -> R + Send + Sync + 'static,
    ) -> Node<'_, A, R::Signal>
    where
        A::Context: HasPart<C>,
    {
        work.invoke.id.get_or_insert_with(|| Expr::literal(name));
        let input = codec::of_context(code::INVALID_INPUT, input);
        let (site, read) = work.install(&mut self.draft, place_of(name), Some(input));
        self.digesting(name, move |context, done| Ok(then(context, read(done)?))).invoking(site)
    }

    #[track_caller]
    fn digesting<C: Data, R: Outcome<A>>(
        &mut self,
        name: &str,
        digest: impl Fn(C, &Value) -> Result<R, Failure> + Send + Sync + 'static,
    ) -> Node<'_, A, R::Signal> {
        self.draft.reads::<C>(&place_of(name));
        drop(self.draft.writes::<R::Patch>(&place_of(name)));
        let encode = encoder::<A, R>();
        let digest = Expr::closure(move |scope| {
            encode(digest(codec::context(scope.context)?, event_of(scope))?, Reported::default()).map(Some)
        });
        self.add(name, core::Node { digest: Some(digest), ..outcome::reading_node() })
    }

    /// A node at which a model picks one of the signals that have an edge.
    #[track_caller]
    pub fn decide<C: Data, S>(
        &mut self,
        name: &str,
        model: &str,
        prompt: impl Fn(C) -> Prompt + Send + Sync + 'static,
    ) -> Node<'_, A, S>
    where
        A::Context: HasPart<C>,
    {
        self.draft.reads::<C>(&place_of(name));
        let site = self.draft.site(decision(name, place_of(name), model, prompt));
        self.add(name, core::Node { invoke: Some(site), ..core::Node::default() })
    }

    /// A node that waits for an event, at no cost in memory. Its signal is the event's `type`, and the closure makes a
    /// patch of the event.
    #[track_caller]
    pub fn wait<P: Patch>(
        &mut self,
        name: &str,
        patch: impl Fn(A::Event) -> P + Send + Sync + 'static,
    ) -> Node<'_, A, &'static str> {
        let encode = self.draft.writes::<P>(&place_of(name));
        let patch = Expr::closure(move |scope| encode(&patch(codec::event(event_of(scope))?)).map(Some));
        self.add(name, core::Node { wait: true, patch: Some(Fields::Computed(patch)), ..core::Node::default() })
    }

    /// As [`wait`](Self::wait), with each event declared by its type, through [`Node::on_event`].
    #[track_caller]
    pub fn wait_for(&mut self, name: &str) -> Node<'_, A, Waiting> {
        self.add(name, core::Node { wait: true, ..core::Node::default() })
    }

    /// A final node, with the output that the closure makes of the context.
    #[track_caller]
    pub fn end<C: Data>(&mut self, name: &str, output: impl Fn(C) -> A::Output + Send + Sync + 'static) -> &mut Self
    where
        A::Context: HasPart<C>,
    {
        let ending = Some(self.draft.output(&place_of(name), output));
        self.add::<()>(name, core::Node { ending, ..core::Node::default() });
        self
    }

    /// A final node that fails the run.
    #[track_caller]
    pub fn fail<C: Data>(&mut self, name: &str, error: impl Fn(C) -> Failure + Send + Sync + 'static) -> &mut Self
    where
        A::Context: HasPart<C>,
    {
        let ending = Some(self.draft.error(&place_of(name), error));
        self.add::<()>(name, core::Node { ending, ..core::Node::default() });
        self
    }

    #[track_caller]
    fn add<S>(&mut self, name: &str, node: core::Node) -> Node<'_, A, S> {
        let place = place_of(name);
        if name.is_empty() || name.starts_with('.') {
            self.draft.mistake(&place, "a node needs a name that does not start with a dot");
        }
        if self.graph.nodes.contains_key(name) {
            self.draft.mistake(&place, format!("two nodes are called `{name}`"));
        }
        let id = self.graph.nodes.insert_full(name.into(), core::Node { place, ..node }).0;
        if type_name::<S>() == type_name::<bool>() {
            self.tests.push(id);
        }
        Node::new(&mut self.draft, &mut self.graph.nodes[id])
    }
}

/// The task reads the run's context, which cannot change before the barrier, so no copy of it is stored as an input.
fn node_task<A: Agent, C: Data, R: Outcome<A>, F>(run: impl Fn(C, NodeCall<A>) -> F + Send + Sync + 'static) -> TaskFn
where
    F: Future<Output = TaskResult<R>> + Send + 'static,
{
    let shared = Arc::new((run, encoder::<A, R>()));
    Arc::new(move |_, mut call| {
        let shared = shared.clone();
        async move {
            let (run, encode) = &*shared;
            let context = codec::context(&std::mem::take(&mut call.context))?;
            let reported = Arc::new(Mutex::default());
            let outcome = run(context, NodeCall::new(call, reported.clone())).await.map_err(failure_of)?;
            encode(outcome, std::mem::take(&mut *reported.lock()))
        }
        .boxed()
    })
}

impl<A: Agent> From<Graph<A>> for Blueprint {
    fn from(Graph { mut draft, mut graph, tests, .. }: Graph<A>) -> Self {
        let resolved = draft.resolve_targets("node", &graph.nodes);
        let edges = graph
            .nodes
            .values_mut()
            .flat_map(|node| node.on.values_mut().chain(node.after.iter_mut().map(|(_, to)| to)));
        for target in edges.flatten().chain(&mut graph.start) {
            *target = resolved[*target];
        }
        if graph.nodes.is_empty() {
            let root = draft.blueprint.agent.place.clone();
            draft.mistake(&root, "the graph has no nodes");
        } else if graph.start.is_empty() {
            graph.start.push(0);
        }
        for node in graph.nodes.values().filter(|node| node.ending.is_none() && node.successors().next().is_none()) {
            draft.mistake(&node.place, "no edge leaves it; lead it to a final node, made with `end`");
        }
        for node in tests.into_iter().map(|id| &graph.nodes[id]).filter(|node| !node.on.contains_key("*")) {
            if let Some(signal) = ["true", "false"].into_iter().find(|signal| !node.on.contains_key(*signal)) {
                draft.warn(
                    &node.place,
                    format!("the signal `{signal}` has no edge, so it fails the run"),
                    "add it with `on`",
                );
            }
        }
        for node in graph.nodes.values_mut().filter(|node| node.on.contains_key(core::FAIL)) {
            node.digest = node.digest.take().map(outcome::catching_panics);
        }
        draft.finish(Body::Graph(graph))
    }
}
