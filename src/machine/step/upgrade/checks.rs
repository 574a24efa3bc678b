//! Whether an agent can go on from a snapshot as it stands.
//!
//! These checks also run each time that a run of a Rust agent is loaded, so none may fail on a snapshot that the same
//! agent made.

use std::collections::BTreeSet;

use crate::machine::data::caller::unsign;
use crate::machine::data::schema;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::agent::{Agent, Body};
use crate::machine::definition::chart::{Chart, Kind, ROOT};
use crate::machine::definition::graph::Graph;
use crate::machine::state::protocol::{Refusal, is_reserved, type_of};
use crate::machine::state::snapshot::{Owner, Snapshot, Timer};
use crate::machine::step::action::SELF;
use crate::machine::step::input::check_outside;
use crate::machine::step::jobs::chat;

/// With `is_resumed`, a node may have work that it has yet to start.
pub fn check(agent: &Agent, run: &Snapshot, is_resumed: bool) -> Result<(), String> {
    match &agent.body {
        _ if run.unwinding.is_some() => {}
        Body::Chart(chart) => check_chart(chart, run)?,
        Body::Graph(graph) => check_graph(agent, graph, run, is_resumed)?,
        Body::ToolLoop | Body::Approval => return Err("it is a built-in agent".to_owned()),
    }
    check_kept_events(agent, run)?;
    chat::check_history(agent, run)?;
    for check in agent.checks.iter().filter(|check| !check.is_wanted && run.origin.parent.is_none()) {
        if let Some(name) = check.counted.iter().find(|name| !run.done.contains_key(*name)) {
            return Err(format!("the check `{}` reads `done.{name}`, which the run has not been counting", check.name));
        }
    }
    if let Some(decodes) = &agent.context_type {
        decodes(&run.context)?;
    }
    schema::check(agent.schemas.context.as_ref(), &run.context)
        .map_err(|why| format!("the context breaks its schema: {why}"))
}

fn check_chart(chart: &Chart, run: &Snapshot) -> Result<(), String> {
    let active = chart.check_configuration(&run.state)?;
    for id in active.iter() {
        let state = &chart.states[id];
        if state.kind == Kind::Final || !chart.is_complete(id, &active) {
            continue;
        }
        if id == ROOT {
            return Err(format!("`{}` now ends the run, which is already there", run.state.join("`, `")));
        }
        if state.on_done.first().is_some_and(|first| first.guard.is_none() && !first.targets.is_empty()) {
            return Err(format!("`{}` is already complete, so its `onDone` would never be taken", state.path));
        }
    }
    for (history, remembered) in &run.history {
        check_history(chart, history, remembered)?;
    }
    Ok(())
}

/// Checks that the states that a history state remembers can still be entered together.
fn check_history(chart: &Chart, history: &Str, remembered: &[Str]) -> Result<(), String> {
    let Some(parent) = chart.find(history).and_then(|id| chart.states[id].parent) else { return Ok(()) };
    let mut states = Vec::new();
    for path in remembered {
        let state = chart.find(path).filter(|&state| chart.is_inside(state, parent));
        states.extend(chart.lineage(state.ok_or_else(|| format!("`{history}` remembers `{path}`, which is gone"))?));
    }
    for &state in &states {
        let entered = chart.regions(state).filter(|child| states.contains(child));
        if chart.states[state].kind == Kind::Compound && entered.count() > 1 {
            return Err(format!("the states that `{history}` remembers are no longer parallel"));
        }
    }
    Ok(())
}

fn check_graph(agent: &Agent, graph: &Graph, run: &Snapshot, is_resumed: bool) -> Result<(), String> {
    if let Some(name) = run.state.iter().find(|name| !graph.nodes.contains_key(*name)) {
        return Err(format!("it has no node `{name}`"));
    }
    let runnable = graph.runnable(run);
    if runnable.is_empty() {
        return Err(format!("`{}` now ends the run, which is already there", run.state.join("`, `")));
    }
    for id in graph.active(run) {
        let (name, invoke) = (graph.name(id), graph.nodes[id].invoke.map(|site| &agent.invokes[site]));
        let owner = Owner::State(name.clone(), 0);
        let batch = run.invocations.values().find(|batch| batch.owner == owner);
        let job = match batch {
            Some(batch) => batch.running.first(),
            None => run.invoked.range((name.clone(), 0)..).next().filter(|(node, _)| node == name).map(|(_, job)| job),
        };
        let job = job.and_then(|job| run.jobs.get(job));
        let (is_invoking, is_finished) = (job.is_some() || batch.is_some(), run.results.contains_key(name));
        if !runnable.contains(&id) {
            if is_invoking || is_finished {
                return Err(format!("the node `{name}` has begun, and is now a final node or a join that must wait"));
            }
        } else if is_invoking {
            let is_same = invoke.is_some_and(|invoke| {
                invoke.for_each.is_some() == batch.is_some() && job.is_none_or(|job| job.src == invoke.src)
            });
            if !is_same {
                let work = job.map_or(name, |job| &job.name);
                return Err(format!("`{work}` is at work, and the node `{name}` no longer invokes it in that way"));
            }
        } else if invoke.is_some() && !is_finished && !is_resumed {
            return Err(format!("the node `{name}` now invokes something, which the run has not started"));
        }
    }
    Ok(())
}

/// Lists the events that the run has deferred or scheduled for itself.
fn kept_events(run: &Snapshot) -> Vec<Value> {
    let scheduled = run.timers.values().filter_map(|timer| match timer {
        Timer::Send { to, event, .. } if to == SELF => Some(event),
        _ => None,
    });
    run.deferred.iter().map(|kept| unsign(kept).0).chain(scheduled.cloned()).collect()
}

/// Refuses a version that takes a kept event nowhere, if the old one is known to have. Otherwise gives a note for it.
pub fn check_handlers(old: Option<&Agent>, new: &Agent, run: &Snapshot) -> Result<Vec<String>, String> {
    let takes = |agent: &Agent, kind: &str| match &agent.body {
        Body::Chart(chart) => chart.states.iter().any(|state| state.handlers(kind).next().is_some()),
        Body::Graph(graph) => graph.nodes.values().any(|node| node.wait && node.has_edge(kind)),
        Body::ToolLoop | Body::Approval => false,
    };
    let (events, mut notes) = (kept_events(run), Vec::new());
    for kind in events.iter().map(type_of).collect::<BTreeSet<_>>().into_iter().filter(|kind| !takes(new, kind)) {
        let why = format!("the run keeps the event `{kind}` for later, and no state takes that any more");
        if old.is_some_and(|old| takes(old, kind)) {
            return Err(why);
        }
        notes.push(why);
    }
    Ok(notes)
}

fn check_kept_events(agent: &Agent, run: &Snapshot) -> Result<(), String> {
    for event in kept_events(run).iter().filter(|event| !is_reserved(type_of(event))) {
        // The `from` of a child's event is no part of its payload.
        if let Err(Refusal::InvalidEvent(why)) = check_outside(agent, event)
            && check_outside(agent, &event.without("from")).is_err()
        {
            return Err(format!("the run keeps an event for later, and {why}"));
        }
    }
    Ok(())
}
