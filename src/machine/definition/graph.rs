//! A graph as data.

use std::collections::BTreeMap;

use super::action::{Ending, Fields, Site};
use super::expression::{Expr, Place};
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::state::snapshot::{NodeResult, Snapshot};

/// A position in [`Graph::nodes`].
pub type NodeId = usize;

pub const OK: &str = "ok";
pub const FAIL: &str = "fail";

#[derive(Default)]
pub struct Graph {
    /// By name, in the order in which their patches merge.
    pub nodes: Map<Node>,
    pub start: Vec<NodeId>,
    pub defer: Vec<Str>,
}

#[derive(Clone, Default)]
pub struct Node {
    pub invoke: Option<Site>,
    /// Computed once, and then stands as `output` for the node's other expressions.
    pub digest: Option<Expr>,
    pub assign: Option<Fields>,
    pub patch: Option<Fields>,
    pub patch_on_fail: Option<Fields>,
    /// Each gives an event, a list of events, or nothing.
    pub emit: Vec<Expr>,
    /// Gives a line, a list of lines, or nothing.
    pub log: Option<Expr>,
    pub signal: Option<Expr>,
    /// Targets by signal.
    pub on: Map<Vec<NodeId>>,
    pub join: bool,
    pub wait: bool,
    pub after: Vec<(Expr, Vec<NodeId>)>,
    /// The names that the user chose for timers, by position in `after`.
    pub timer_ids: BTreeMap<usize, Str>,
    /// Set on a final node.
    pub ending: Option<Ending>,
    pub meta: Value,
    pub description: Option<Str>,
    pub place: Place,
}

impl Node {
    pub fn successors(&self) -> impl Iterator<Item = NodeId> {
        self.on.values().chain(self.after.iter().map(|(_, targets)| targets)).flatten().copied()
    }

    /// Tests whether an event of this type leads anywhere from it.
    pub fn has_edge(&self, kind: &str) -> bool {
        self.on.contains_key(kind) || self.on.contains_key("*")
    }

    /// Whether the node finishes at once, with no call and no wait.
    pub fn is_instant(&self) -> bool {
        self.invoke.is_none() && !self.wait
    }
}

impl Graph {
    /// For each node, whether one or more edges lead to it from any of `from`.
    pub fn reachable(&self, from: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        let mut seen = vec![false; self.nodes.len()];
        let mut open: Vec<NodeId> = from.into_iter().collect();
        while let Some(node) = open.pop() {
            open.extend(self.nodes[node].successors().filter(|&next| !std::mem::replace(&mut seen[next], true)));
        }
        seen
    }

    pub fn name(&self, node: NodeId) -> &Str {
        self.nodes.get_index(node).expect("node ids come from this graph").0
    }

    pub fn active(&self, run: &Snapshot) -> Vec<NodeId> {
        run.state.iter().filter_map(|name| self.nodes.get_index_of(name)).collect()
    }

    /// The active nodes that run in this super-step: all but final nodes and joins that hold back.
    pub fn runnable(&self, run: &Snapshot) -> Vec<NodeId> {
        let working: Vec<_> = self.active(run).into_iter().filter(|&node| self.nodes[node].ending.is_none()).collect();
        let is_held = |&node: &NodeId| {
            self.nodes[node].join && self.reachable(working.iter().copied().filter(|&other| other != node))[node]
        };
        let free: Vec<_> = working.iter().copied().filter(|node| !is_held(node)).collect();
        if free.is_empty() { working.into_iter().take(1).collect() } else { free }
    }

    pub fn unfinished(&self, run: &Snapshot) -> Vec<NodeId> {
        let mut nodes = self.runnable(run);
        nodes.retain(|&node| !run.results.contains_key(self.name(node)));
        nodes
    }

    pub fn waiting(&self, run: &Snapshot) -> impl Iterator<Item = NodeId> {
        self.unfinished(run).into_iter().filter(|&node| self.nodes[node].wait)
    }

    pub fn targets(&self, node: NodeId, result: &NodeResult) -> Option<&[NodeId]> {
        let node = &self.nodes[node];
        match result.deadline {
            Some(position) => node.after.get(position).map(|(_, targets)| targets.as_slice()),
            None if result.error.is_some() => node.on.get(&result.signal).map(Vec::as_slice),
            None => node.on.get(&result.signal).or(node.on.get("*")).map(Vec::as_slice),
        }
    }
}
