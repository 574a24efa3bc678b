//! Statecharts written in Rust.

mod state;
mod transition;

use std::marker::PhantomData;

pub use state::{Invocation, State};
pub use transition::Transition;

use super::agent::{Agent, Data, HasPart};
use super::draft::{Blueprint, Draft, place};
use super::policy::{Limits, Reducer};
use super::shape::Shape;
use crate::effects::flow::Concurrency;
use crate::machine::data::failure::Failure;
use crate::machine::data::quota::Priority;
use crate::machine::data::value::{Map, Str};
use crate::machine::definition::action::Ending;
use crate::machine::definition::agent::Body;
use crate::machine::definition::chart::{self as core, Kind, ROOT, StateId};

/// The behaviour of agent `A` as a statechart: nested and parallel states, with guarded transitions between them.
///
/// States are named by dotted paths from the root, such as `work.drafting`, and come into being when they are first
/// named by [`state`](Self::state). The first child of a state is its initial one. Targets are whole paths, and may be
/// defined later. Mistakes are reported together by [`Builder::start`](crate::Builder::start).
///
/// Closures are called within a step, so they must be quick and do no I/O: that is what [`Work`](super::Work) is for.
/// They need not be deterministic, because their results are stored and never recomputed.
#[must_use]
pub struct Chart<A> {
    draft: Draft,
    /// By path, in the order of their first mention.
    states: Map<core::State>,
    agent: PhantomData<fn() -> A>,
}

impl<A: Agent> Chart<A> {
    /// A chart with no states yet. The closure makes a run's first context from its input.
    #[track_caller]
    pub fn new(first_context: impl Fn(A::Input) -> A::Context + Send + Sync + 'static) -> Self {
        let (draft, root) =
            (Draft::new::<A>(first_context), core::State { place: place(""), ..core::State::default() });
        Self { draft, states: [(Str::default(), root)].into_iter().collect(), agent: PhantomData }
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

    /// Promises that no run meets `goal`, which is written as in a manifest's `checks`. A step that would meet it
    /// fails with `check-failed`, and [`Simulator::explore`](crate::testing::Simulator::explore) looks for a proof.
    #[track_caller]
    pub fn never(&mut self, name: &str, goal: &str) -> &mut Self {
        self.draft.goal(name, goal, false);
        self
    }

    /// Promises that some run can meet `goal`, which is written as for [`never`](Self::never).
    #[track_caller]
    pub fn reach(&mut self, name: &str, goal: &str) -> &mut Self {
        self.draft.goal(name, goal, true);
        self
    }

    /// As [`never`](Self::never), with a closure that the context must pass after each step. A search can refute it,
    /// but cannot prove it.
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

    /// The state that holds all others. Its transitions apply in every state.
    pub fn root(&mut self) -> State<'_, A> {
        State::new(&mut self.draft, &mut self.states[ROOT])
    }

    /// The state at this path, made now if it is new, and its ancestors with it.
    #[track_caller]
    pub fn state(&mut self, path: &str) -> State<'_, A> {
        let id = self.find_or_add(path);
        State::new(&mut self.draft, &mut self.states[id])
    }

    /// A top-level final state, which ends the run with the output that the closure makes of the context.
    #[track_caller]
    pub fn end<C: Data>(&mut self, name: &str, output: impl Fn(C) -> A::Output + Send + Sync + 'static) -> State<'_, A>
    where
        A::Context: HasPart<C>,
    {
        let ending = self.draft.output(&place(format!("states.{name}")), output);
        self.ending(name, ending)
    }

    /// A final state that fails the run.
    #[track_caller]
    pub fn fail<C: Data>(&mut self, path: &str, error: impl Fn(C) -> Failure + Send + Sync + 'static) -> State<'_, A>
    where
        A::Context: HasPart<C>,
    {
        let ending = self.draft.error(&place(format!("states.{path}")), error);
        self.ending(path, ending)
    }

    /// Makes the top-level states parallel regions. The run ends, with this output, when all of them are complete.
    #[track_caller]
    pub fn parallel<C: Data>(&mut self, output: impl Fn(C) -> A::Output + Send + Sync + 'static) -> &mut Self
    where
        A::Context: HasPart<C>,
    {
        self.states[ROOT].ending = self.draft.output(&place(""), output);
        self.states[ROOT].kind = Kind::Parallel;
        self
    }

    #[track_caller]
    fn ending(&mut self, path: &str, ending: Ending) -> State<'_, A> {
        let id = self.find_or_add(path);
        self.states[id].ending = ending;
        self.state(path).complete()
    }

    #[track_caller]
    fn find_or_add(&mut self, path: &str) -> StateId {
        // The root has the empty key, and a nameless state must not take its place.
        let key = if path.is_empty() { "." } else { path };
        if let Some(id) = self.states.get_index_of(key) {
            return id;
        }
        let place = place(format!("states.{path}"));
        if path.is_empty() || path.ends_with('.') {
            self.draft.mistake(&place, "a state needs a name");
        }
        let parent = match path.rsplit_once('.') {
            Some((parent, _)) if path != "." => self.find_or_add(parent),
            _ => ROOT,
        };
        let state = core::State { path: path.into(), parent: Some(parent), place, ..core::State::default() };
        let id = self.states.insert_full(key.into(), state).0;
        self.states[parent].children.push(id);
        id
    }

    /// Sorts the states so that each comes straight before its descendants, as the machine needs.
    fn sort(&mut self) {
        let (mut order, mut open) = (vec![0; self.states.len()], vec![ROOT]);
        for position in 0.. {
            let Some(id) = open.pop() else { break };
            order[id] = position;
            open.extend(self.states[id].children.iter().rev());
        }
        let mut states: Vec<_> = std::mem::take(&mut self.states).into_iter().zip(order.iter().copied()).collect();
        states.sort_by_key(|(_, position)| *position);
        self.states = states.into_iter().map(|(state, _)| state).collect();
        for state in self.states.values_mut() {
            for id in state.parent.iter_mut().chain(&mut state.children) {
                *id = order[*id];
            }
        }
    }

    fn resolve_targets(&mut self) {
        let resolved = self.draft.resolve_targets("state", &self.states);
        for state in self.states.values_mut() {
            let invoked = state.invoke.iter_mut().flat_map(|call| call.on_done.iter_mut().chain(&mut call.on_error));
            let timed = state.after.iter_mut().flat_map(|(_, transitions)| transitions);
            let others = state.on.values_mut().flatten().chain(&mut state.always).chain(&mut state.on_done);
            let targets = invoked.chain(timed).chain(others).flat_map(|transition| &mut transition.targets);
            for target in targets.chain(&mut state.initial) {
                *target = resolved[*target];
            }
        }
    }
}

/// Gives each state with children its kind and its initial child.
fn fill_in(chart: &mut core::Chart) {
    for id in 0..chart.states.len() {
        let first = chart.regions(id).next();
        let state = &mut chart.states[id];
        if state.kind == Kind::Atomic && !state.children.is_empty() {
            state.kind = Kind::Compound;
            if state.initial.is_empty() {
                state.initial.extend(first);
            }
        }
    }
}

fn mistake_in(chart: &core::Chart, id: StateId, gives_output: bool) -> Option<&'static str> {
    let state = &chart.states[id];
    let holder = if matches!(state.kind, Kind::History { .. }) { state.parent.unwrap_or(ROOT) } else { id };
    let ends_run = match state.kind {
        Kind::Final => state.parent == Some(ROOT) && chart.states[ROOT].kind != Kind::Parallel,
        kind => id == ROOT && kind == Kind::Parallel,
    };
    let has_ending = state.ending.output.is_some() || state.ending.error.is_some();
    let are_apart = |a: StateId, b: StateId| {
        let meeting = chart.lineage(a).find(|&above| above == b || chart.is_inside(b, above)).unwrap_or(ROOT);
        meeting == a || meeting == b || chart.states[meeting].kind == Kind::Parallel
    };
    let can_hold = |targets: &[StateId]| targets.iter().all(|&a| targets.iter().all(|&b| are_apart(a, b)));
    Some(match state.kind {
        _ if id == ROOT && state.children.is_empty() => "the chart has no states",
        Kind::Final | Kind::History { .. } if id == ROOT => "the root cannot be a final or a history state",
        Kind::Final | Kind::History { .. } if !state.children.is_empty() => "a final or history state has no children",
        Kind::Compound | Kind::Parallel if chart.regions(id).next().is_none() => "it needs a child that can be active",
        _ if state.initial.iter().any(|&first| first != ROOT && !chart.is_inside(first, holder)) => {
            "its initial state must lie inside it"
        }
        Kind::History { .. }
            if state.initial.iter().any(|&to| matches!(chart.states[to].kind, Kind::History { .. })) =>
        {
            "a history state cannot default to a history state"
        }
        _ if ends_run && gives_output && !has_ending => "it ends the run, so it needs an output",
        _ if !ends_run && state.ending.output.is_some() => "only a top-level final state has an output; use `complete`",
        _ if !state.transitions().all(|transition| can_hold(&transition.targets)) => {
            "the targets of one transition must lie in different parallel regions"
        }
        _ => return None,
    })
}

impl<A: Agent> From<Chart<A>> for Blueprint {
    fn from(mut chart: Chart<A>) -> Self {
        chart.sort();
        chart.resolve_targets();
        let (mut draft, mut chart) = (chart.draft, core::Chart::new(chart.states.into_values().collect()));
        fill_in(&mut chart);
        let gives_output = !Shape::read::<A::Output>().is_unit();
        for (id, state) in chart.states.iter().enumerate() {
            if let Some(why) = mistake_in(&chart, id, gives_output) {
                draft.mistake(&state.place, why);
            }
        }
        draft.finish(Body::Chart(chart))
    }
}

#[cfg(test)]
mod tests {
    use super::{Agent, Blueprint, Chart};

    struct Plain;

    impl Agent for Plain {
        const NAME: &'static str = "plain";
        type Input = ();
        type Context = ();
        type Event = ();
        type Emit = ();
        type Output = ();
    }

    #[test]
    fn a_nameless_state_is_a_mistake_however_often_it_is_met() {
        for paths in [[".a", ".b"], ["", ""], ["a", "."]] {
            let mut chart = Chart::<Plain>::new(|()| ());
            for path in paths {
                chart.state(path);
            }
            let mistakes = Blueprint::from(chart).mistakes;
            assert!(mistakes.iter().any(|mistake| mistake.message.contains("a state needs a name")), "{paths:?}");
        }
    }
}
