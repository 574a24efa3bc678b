//! The events that a run would consider now.

use super::agent::{Agent, Body};
use super::chart::{Chart, Transition, key_takes};
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::state::protocol::is_reserved;
use crate::machine::state::snapshot::Snapshot;

/// An event that a run would consider now. Guards may still refuse it.
#[derive(Clone, Debug, PartialEq)]
pub struct Acceptable {
    pub kind: Str,
    pub for_people: bool,
    /// The state or node that takes it.
    pub state: Str,
    pub description: Option<Str>,
    /// The `meta` of that state or node.
    pub meta: Value,
}

/// Lists the events that the active states have transitions for, the deepest state's first.
pub fn in_chart(chart: &Chart, run: &Snapshot) -> Vec<Acceptable> {
    let states = chart.lineages(&run.state).map(|id| &chart.states[id]);
    let handled = states.flat_map(|state| state.on.iter().map(move |(kind, transitions)| (state, kind, transitions)));
    handled
        .map(|(state, kind, transitions)| Acceptable {
            kind: kind.clone(),
            for_people: transitions.iter().any(Transition::is_for_people),
            state: state.path.clone(),
            description: transitions.iter().find_map(|transition| transition.description.clone()),
            meta: state.meta.clone(),
        })
        .collect()
}

/// Keeps the first of each event type, and leaves out the types that only the runtime may send.
pub fn distinct(all: Vec<Acceptable>) -> Vec<Acceptable> {
    let mut unique: Map<Acceptable> = Map::default();
    for acceptable in all.into_iter().filter(|acceptable| !is_reserved(&acceptable.kind)) {
        let for_people = acceptable.for_people;
        unique.entry(acceptable.kind.clone()).or_insert(acceptable).for_people |= for_people;
    }
    unique.into_values().collect()
}

/// Tests whether an active state or a waiting node has a transition for this type, whatever its guard says.
pub fn has_handler(agent: &Agent, run: &Snapshot, kind: &str) -> bool {
    match &agent.body {
        Body::Chart(chart) => chart.lineages(&run.state).any(|id| chart.states[id].handlers(kind).next().is_some()),
        Body::Graph(graph) => graph.waiting(run).any(|id| graph.nodes[id].has_edge(kind)),
        Body::ToolLoop | Body::Approval => false,
    }
}

/// As [`distinct`], and leaves out the internal types too.
pub fn from_outside(agent: &Agent, all: Vec<Acceptable>) -> Vec<Acceptable> {
    let mut open = distinct(all);
    open.retain(|acceptable| !is_internal(agent, &acceptable.kind));
    open
}

/// Tests whether `meta: {actor: internal}` keeps this event type for the run's own tree.
///
/// One mark holds in every state, so an event cannot be slipped in early to be held or deferred. A marked wildcard
/// covers the types that no state names.
pub fn is_internal(agent: &Agent, kind: &str) -> bool {
    let (mut is_named, mut by_name, mut by_wildcard) = (false, false, false);
    let mut note = |key: &str, meta: &Value| {
        let is_marked = || meta.field("actor").as_str() == Some("internal");
        if key == kind {
            is_named = true;
            by_name |= is_marked();
        } else if key_takes(key, kind) {
            by_wildcard |= is_marked();
        }
    };
    match &agent.body {
        Body::Chart(chart) => {
            for (key, transitions) in chart.states.iter().flat_map(|state| &state.on) {
                for transition in transitions {
                    note(key, &transition.meta);
                }
            }
        }
        Body::Graph(graph) => {
            for node in graph.nodes.values().filter(|node| node.wait) {
                for key in node.on.keys() {
                    note(key, &node.meta);
                }
            }
        }
        Body::ToolLoop | Body::Approval => {}
    }
    by_name || (by_wildcard && !is_named)
}
