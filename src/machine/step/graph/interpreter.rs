//! Running the nodes of a super-step, and merging what they gave at the barrier.
//!
//! The context changes only at the barrier, so every node reads it as it was when the super-step began.

use std::collections::BTreeSet;

use crate::machine::data::failure::{Failure, code};
use crate::machine::data::value::{Map, Value};
use crate::machine::definition::acceptable::Acceptable;
use crate::machine::definition::action::Ending;
use crate::machine::definition::expression::Scope;
use crate::machine::definition::graph::{FAIL, Graph, NodeId, OK};
use crate::machine::state::change::Change;
use crate::machine::state::protocol::{event, type_of};
use crate::machine::state::snapshot::{NodeResult, Owner, Snapshot};
use crate::machine::step::abstraction;
use crate::machine::step::jobs::invocation;
use crate::machine::step::machine::Machine;
use crate::machine::step::transaction::{Fallible, Pending, Settled, StepTransaction, each};

/// Begins a super-step. One made only of instant nodes is left for the next step, so that it shows in the history.
fn activate(graph: &Graph, tx: &mut StepTransaction<'_>, nodes: &BTreeSet<NodeId>) -> Fallible {
    let names: Vec<_> = nodes.iter().map(|&node| graph.name(node).clone()).collect();
    if names != tx.run().state {
        tx.change(Change::State(names));
    }
    let runnable = graph.runnable(tx.run());
    if runnable.is_empty() {
        tx.out.entered.extend(nodes.iter().map(|&node| graph.name(node).clone()));
        let endings = || nodes.iter().filter_map(|&node| graph.nodes[node].ending.as_ref());
        let plain = Ending::default();
        let ending = endings().find(|ending| ending.error.is_some() || ending.output.is_some()).unwrap_or(&plain);
        return tx.reach(ending, &tx.out.input.clone(), tx.run().context.clone());
    }
    tx.out.entered.extend(runnable.iter().map(|&node| graph.name(node).clone()));
    for node in runnable {
        begin(graph, tx, node)?;
    }
    Ok(())
}

fn begin(graph: &Graph, tx: &mut StepTransaction<'_>, id: NodeId) -> Fallible {
    let (name, node) = (graph.name(id), &graph.nodes[id]);
    tx.set_deadlines(name, node.after.iter().map(|(delay, _)| delay), &Value::Null)?;
    node.invoke.map_or(Ok(()), |site| invocation::invoke(tx, name, 0, site, &Value::Null))
}

fn succeed(
    graph: &Graph,
    tx: &mut StepTransaction<'_>,
    id: NodeId,
    signal: &str,
    output: Option<&Value>,
    event: Option<&Value>,
) -> Fallible {
    let node = &graph.nodes[id];
    let scope = Scope { output, ..tx.scope(event) };
    let digest = match node.digest.as_ref().map(|digest| digest.value(&scope)).transpose() {
        // A Rust closure panicked, in a node that has an edge for its failure.
        Err(failure) if failure.code() == code::CRASHED => {
            let event = Value::map([("type", "error".into()), ("error", failure.to_value())]);
            return fail(graph, tx, id, failure, &event);
        }
        digest => digest?,
    };
    let scope = Scope { output: digest.as_ref().or(output), ..scope };
    let mut result = NodeResult {
        signal: node
            .signal
            .as_ref()
            .map_or(Ok(signal.into()), |signal| signal.value(&scope).map(|value| abstraction::signal(node, value)))?,
        patch: node.patch.as_ref().map_or(Ok(Vec::new()), |patch| patch.eval_patch(&scope))?,
        ..NodeResult::default()
    };
    for (field, value) in node.assign.as_ref().map_or(Ok(Vec::new()), |assign| assign.eval(&scope))? {
        match value {
            Some(value) => result.assign.push((field, value)),
            None => result.unset.push(field),
        }
    }
    let events = node.emit.iter().map(|emit| emit.value(&scope)).collect::<Fallible<Vec<_>>>()?;
    let lines = node.log.as_ref().map_or(Ok(Value::Null), |log| log.value(&scope))?;
    for event in events.into_iter().flat_map(each) {
        tx.emit(event)?;
    }
    for line in each(lines) {
        tx.log(line.to_text());
    }
    record(graph, tx, id, result);
    Ok(())
}

fn fail(graph: &Graph, tx: &mut StepTransaction<'_>, id: NodeId, failure: Failure, event: &Value) -> Fallible {
    let scope = Scope { error: event.get("error"), ..tx.scope(Some(event)) };
    let patch = graph.nodes[id].patch_on_fail.as_ref().map_or(Ok(Vec::new()), |patch| patch.eval_patch(&scope))?;
    record(graph, tx, id, NodeResult { signal: FAIL.into(), patch, error: Some(failure), ..NodeResult::default() });
    Ok(())
}

fn record(graph: &Graph, tx: &mut StepTransaction<'_>, node: NodeId, result: NodeResult) {
    invocation::leave(tx, graph.name(node));
    tx.change(Change::Result(graph.name(node).clone(), Some(Box::new(result))));
}

fn barrier(graph: &Graph, tx: &mut StepTransaction<'_>) -> Fallible {
    tx.count_microstep()?;
    // Whatever fails from here on, the nodes' results stay, so that a retry repeats none that succeeded.
    tx.check_context()?;
    tx.keep();
    let ran = graph.runnable(tx.run());
    let results: Vec<_> = ran.iter().filter_map(|&n| Some((n, tx.run().results.get(graph.name(n))?.clone()))).collect();
    let mut next: BTreeSet<_> = graph.active(tx.run()).into_iter().filter(|node| !ran.contains(node)).collect();
    for (node, result) in &results {
        next.extend(graph.targets(*node, result).ok_or_else(|| {
            let why =
                format!("the node `{}` gave the signal `{}`, which has no edge", graph.name(*node), result.signal);
            result.error.clone().unwrap_or_else(|| graph.nodes[*node].place.failure(code::NO_ROUTE, why))
        })?);
    }
    let signals = results.iter().map(|(node, result)| (graph.name(*node).clone(), result.signal.clone().into()));
    tx.out.notes.push(event("barrier").with("signals", Value::map(signals)));
    tx.out.barriers.push(results.iter().map(|(node, result)| (graph.name(*node).clone(), result.clone())).collect());
    merge(graph, tx, results)?;
    tx.check_context()?;
    activate(graph, tx, &next)
}

fn merge(graph: &Graph, tx: &mut StepTransaction<'_>, mut results: Vec<(NodeId, NodeResult)>) -> Fallible {
    for (node, result) in &mut results {
        tx.change(Change::Result(graph.name(*node).clone(), None));
        for (field, value) in result.assign.drain(..) {
            tx.assign(field, Some(value))?;
        }
        for field in result.unset.drain(..) {
            tx.assign(field, None)?;
        }
    }
    let mut writers: Map<NodeId> = Map::default();
    for (node, (field, value)) in results.into_iter().flat_map(|(node, r)| r.patch.into_iter().map(move |p| (node, p)))
    {
        if !tx.agent.reducers.contains_key(&field)
            && let Some(earlier) = writers.insert(field.clone(), node)
        {
            let (earlier, later) = (graph.name(earlier), graph.name(node));
            tx.warn(format!("`{earlier}` and `{later}` both wrote `{field}`, which has no reducer; `{later}` won"));
        }
        tx.patch(field, value)?;
    }
    Ok(())
}

/// Begins again each node whose work a retry has taken back, and gives fresh deadlines to those whose work goes on.
pub fn restart_idle_nodes(graph: &Graph, tx: &mut StepTransaction<'_>) -> Fallible {
    for id in graph.unfinished(tx.run()) {
        let (name, run) = (graph.name(id), tx.run());
        let owns = |owner: &Owner| matches!(owner, Owner::State(node, _) if node == name);
        let is_at_work = run.invoked.iter().any(|(node, _)| node == name)
            || run.invocations.values().any(|each| owns(&each.owner))
            || tx.queue.iter().any(|pending| matches!(pending, Pending::Settled(settled) if owns(&settled.owner)));
        if !run.timer_tags.iter().any(|(tag, ..)| tag == name) {
            tx.set_deadlines(name, graph.nodes[id].after.iter().map(|(delay, _)| delay), &Value::Null)?;
        }
        if let (false, Some(site)) = (is_at_work, graph.nodes[id].invoke) {
            invocation::invoke(tx, name, 0, site, &Value::Null)?;
        }
    }
    Ok(())
}

impl Machine for Graph {
    fn start(&self, tx: &mut StepTransaction<'_>) -> Fallible {
        activate(self, tx, &self.start.iter().copied().collect())
    }

    /// One answer answers one question: the first node that waits for it.
    fn offer(&self, tx: &mut StepTransaction<'_>, event: &Value) -> Fallible<bool> {
        let takes = |&node: &NodeId| self.nodes[node].has_edge(type_of(event));
        let Some(node) = self.waiting(tx.run()).find(takes) else { return Ok(false) };
        succeed(self, tx, node, type_of(event), None, Some(event))?;
        Ok(true)
    }

    fn defers(&self, _: &Snapshot, kind: &str) -> bool {
        self.defer.iter().any(|listed| &**listed == kind || &**listed == "*")
    }

    fn accepts(&self, run: &Snapshot) -> Vec<Acceptable> {
        let signals = self.waiting(run).flat_map(|id| self.nodes[id].on.keys().map(move |kind| (id, kind)));
        signals
            .map(|(id, kind)| Acceptable {
                kind: kind.clone(),
                for_people: true,
                state: self.name(id).clone(),
                description: self.nodes[id].description.clone(),
                meta: self.nodes[id].meta.clone(),
            })
            .collect()
    }

    fn settled(&self, tx: &mut StepTransaction<'_>, settled: Settled) -> Fallible {
        let Owner::State(name, _) = &settled.owner else { return settled.result.map(drop) };
        let Some(node) = self.nodes.get_index_of(name) else { return Ok(()) };
        let event = settled.event();
        match settled.result {
            Ok(output) => succeed(self, tx, node, OK, Some(&output), Some(&event)),
            Err(failure) => fail(self, tx, node, failure, &event),
        }
    }

    fn deadline(&self, tx: &mut StepTransaction<'_>, name: &str, position: usize) -> Fallible {
        if let Some(node) = self.nodes.get_index_of(name) {
            record(
                self,
                tx,
                node,
                NodeResult { signal: "after".into(), deadline: Some(position), ..NodeResult::default() },
            );
        }
        Ok(())
    }

    fn drain(&self, tx: &mut StepTransaction<'_>) -> Fallible {
        while tx.run().end.is_none() {
            match tx.queue.pop_front() {
                Some(Pending::Settled(settled)) => invocation::dispatch(tx, settled)?,
                Some(_) => {}
                None if !tx.run().results.is_empty() && self.unfinished(tx.run()).is_empty() => barrier(self, tx)?,
                None => break,
            }
        }
        Ok(())
    }

    fn has_more(&self, run: &Snapshot) -> bool {
        self.unfinished(run).into_iter().any(|node| self.nodes[node].is_instant())
    }

    fn proceed(&self, tx: &mut StepTransaction<'_>) -> Fallible {
        let instant = self.unfinished(tx.run()).into_iter().filter(|&node| self.nodes[node].is_instant());
        for node in instant.collect::<Vec<_>>() {
            succeed(self, tx, node, OK, None, None)?;
        }
        Ok(())
    }

    /// A model's pick is its node's signal, its `output` and its `event`.
    fn take_pick(&self, tx: &mut StepTransaction<'_>, owner: &Owner, pick: Value, messages: Value) -> Fallible {
        let Owner::State(name, _) = owner else { return Ok(()) };
        let Some(node) = self.nodes.get_index_of(name) else { return Ok(()) };
        succeed(self, tx, node, type_of(&pick), Some(&pick), Some(&pick.clone().with("messages", messages)))
    }
}
