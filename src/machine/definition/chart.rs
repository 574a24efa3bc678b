//! A statechart as data.

use std::cmp::Reverse;

use super::action::{Action, Ending, Guard, Site};
use super::expression::{Expr, Place};
pub use super::state_set::StateId;
use super::state_set::StateSet;
use crate::machine::data::names::is_under;
use crate::machine::data::value::{Map, Str, Value};

pub const ROOT: StateId = 0;

/// States in document order: the root first, and each state before its children.
pub struct Chart {
    pub states: Vec<State>,
    by_path: Map<StateId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Atomic,
    Compound,
    Parallel,
    Final,
    /// Left at once through `always`.
    Choice,
    History {
        deep: bool,
    },
}

#[derive(Clone, Default)]
pub struct State {
    /// Dotted, from the root. The root's is empty.
    pub path: Str,
    pub kind: Kind,
    pub parent: Option<StateId>,
    pub children: Vec<StateId>,
    /// A compound state's first child, or a history state's default targets.
    pub initial: Vec<StateId>,
    /// By event type, or under a wildcard: `*`, or a prefix such as `order.*`.
    pub on: Map<Vec<Transition>>,
    /// Also a choice state's `choice`.
    pub always: Vec<Transition>,
    pub after: Vec<(Expr, Vec<Transition>)>,
    pub invoke: Vec<StateInvoke>,
    pub on_done: Vec<Transition>,
    pub entry: Vec<Action>,
    pub exit: Vec<Action>,
    pub defer: Vec<Str>,
    pub ending: Ending,
    pub meta: Value,
    pub description: Option<Str>,
    pub place: Place,
    /// The keys that the manifest's reader accepted and could not use.
    pub ignored: Vec<Remark>,
}

/// A warning that is known when a definition is made, kept for lint.
#[derive(Clone)]
pub struct Remark {
    pub place: Place,
    pub why: String,
    pub fix: &'static str,
}

#[derive(Clone)]
pub struct StateInvoke {
    pub site: Site,
    pub on_done: Vec<Transition>,
    pub on_error: Vec<Transition>,
}

#[derive(Clone, Default)]
pub struct Transition {
    pub targets: Vec<StateId>,
    pub guard: Option<Guard>,
    /// Its `assign`, then its `patch`, then its `actions`.
    pub actions: Vec<Action>,
    /// The sites that its Rust closures may spawn from.
    pub spawns: Vec<Site>,
    pub reenter: bool,
    /// Under `after`: the name that the user chose for the timer.
    pub id: Option<Str>,
    pub meta: Value,
    pub description: Option<Str>,
    pub place: Place,
}

impl Transition {
    pub fn is_for_people(&self) -> bool {
        self.meta.field("actor").as_str() == Some("human")
    }
}

impl State {
    /// Every transition that leaves from this state, whatever triggers it.
    pub fn transitions(&self) -> impl Iterator<Item = &Transition> {
        let invoked = self.invoke.iter().flat_map(|invoke| invoke.on_done.iter().chain(&invoke.on_error));
        let timed = self.after.iter().flat_map(|(_, transitions)| transitions);
        self.on.values().flatten().chain(&self.always).chain(timed).chain(invoked).chain(&self.on_done)
    }

    /// Lists the transitions for an event type, then those of the wildcards that match it, the longest first.
    pub fn handlers(&self, kind: &str) -> impl Iterator<Item = &Transition> + use<'_> {
        let mut wildcards: Vec<_> = self.on.iter().filter(|(key, _)| *key != kind && key_takes(key, kind)).collect();
        wildcards.sort_by_key(|(key, _)| Reverse(key.len()));
        self.on.get(kind).into_iter().chain(wildcards.into_iter().map(|(_, transitions)| transitions)).flatten()
    }
}

pub fn is_wildcard(key: &str) -> bool {
    key == "*" || key.ends_with(".*")
}

/// Tests whether a key of a state's `on` takes events of this type. `order.*` takes `order` and all that is below it.
pub fn key_takes(key: &str, kind: &str) -> bool {
    match key.strip_suffix(".*") {
        Some(prefix) => is_under(kind, prefix),
        None => key == kind || key == "*",
    }
}

impl Chart {
    pub fn new(states: Vec<State>) -> Self {
        let by_path = states.iter().enumerate().map(|(id, state)| (state.path.clone(), id)).collect();
        Self { states, by_path }
    }

    pub fn find(&self, path: &str) -> Option<StateId> {
        self.by_path.get(path).copied()
    }

    /// The state itself, then its parent, and so on up to the root.
    pub fn lineage(&self, state: StateId) -> impl Iterator<Item = StateId> {
        std::iter::successors(Some(state), |&id| self.states[id].parent)
    }

    /// Gives the lineage of each of these states, one after the other.
    pub fn lineages(&self, paths: &[Str]) -> impl Iterator<Item = StateId> {
        paths.iter().filter_map(|path| self.find(path)).flat_map(|state| self.lineage(state))
    }

    pub fn is_inside(&self, state: StateId, ancestor: StateId) -> bool {
        self.lineage(state).skip(1).any(|id| id == ancestor)
    }

    /// The children that can be active, which history states never are.
    pub fn regions(&self, state: StateId) -> impl Iterator<Item = StateId> {
        let children = self.states[state].children.iter().copied();
        children.filter(|&child| !matches!(self.states[child].kind, Kind::History { .. }))
    }

    /// Checks that these atomic states can be active together and leave no region out. Returns them with their ancestors.
    pub fn check_configuration(&self, atomic: &[Str]) -> Result<StateSet, String> {
        let mut active = StateSet::default();
        for path in atomic {
            let state = self.find(path).ok_or_else(|| format!("it has no state `{path}`"))?;
            if !matches!(self.states[state].kind, Kind::Atomic | Kind::Final) {
                return Err(format!("`{path}` is no longer a plain state"));
            }
            active.extend(self.lineage(state));
        }
        for state in active.iter() {
            let (on, off): (Vec<_>, Vec<_>) = self.regions(state).partition(|&child| active.contains(child));
            match (self.states[state].kind, on.as_slice(), off.first()) {
                (Kind::Parallel, _, Some(&idle)) => {
                    return Err(format!("the run is not in its new region `{}`", self.states[idle].path));
                }
                (Kind::Compound, &[one, other, ..], _) => {
                    let (one, other) = (&self.states[one].path, &self.states[other].path);
                    return Err(format!("`{one}` and `{other}` are no longer parallel"));
                }
                _ => {}
            }
        }
        Ok(active)
    }

    pub fn is_complete(&self, state: StateId, active: &StateSet) -> bool {
        match self.states[state].kind {
            Kind::Final => active.contains(state),
            Kind::Compound => self.regions(state).any(|c| self.states[c].kind == Kind::Final && active.contains(c)),
            Kind::Parallel => self.regions(state).all(|region| self.is_complete(region, active)),
            _ => false,
        }
    }
}
