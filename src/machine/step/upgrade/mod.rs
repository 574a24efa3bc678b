//! Moving a run to another version of its agent, or saying what does not fit.

mod binds;
mod checks;
mod matching;
mod moves;
mod past;
#[cfg(test)]
mod tests;
mod timers;
mod work;

pub use binds::is_unbound;
pub use past::Past;

use moves::Versions;

use super::env::Env;
use super::jobs::job;
use super::transaction::{Fallible, StepTransaction};
use super::{chart, refresh};
use crate::machine::data::value::{Map, Str};
use crate::machine::definition::agent::{Agent, Body};
use crate::machine::definition::migration::{Migration, Renames, migrate_context};
use crate::machine::definition::outline;
use crate::machine::state::change::Change;
use crate::machine::state::outline::Outline;
use crate::machine::state::protocol::Effect;
use crate::machine::state::snapshot::{Job, Owner, Phase, Snapshot, Timer};

/// What is known about the version that a run comes from.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    /// Its manifest's agent. A run of a Rust agent has the names that it needs in its snapshot.
    pub agent: Option<&'a Agent>,
    /// For a Rust agent, the migrations that lead to the new version.
    pub migrations: &'a [&'a Migration],
    pub renames: &'a Renames,
    pub past: &'a Past,
    /// The snapshot is for a retry or a fork, which begins each idle node of a graph afresh.
    pub is_resumed: bool,
}

/// A snapshot that the new version can go on from.
pub struct Fitted {
    pub snapshot: Snapshot,
    /// What changes for the run, for people.
    pub notes: Vec<String>,
}

/// Fits a run to the agent of `env`, with its pending work matched by name. The error says what does not fit.
pub fn fit(env: &Env<'_>, mut run: Snapshot, earlier: Earlier<'_>) -> Result<Fitted, String> {
    // A run that failed at its start begins afresh.
    if run.state.is_empty() {
        return Ok(Fitted { snapshot: run, notes: Vec::new() });
    }
    let (new, recorded) = (env.agent(), run.outline.take());
    let mut renames: Vec<_> = earlier.migrations.iter().map(|migration| &migration.renames).collect();
    renames.push(earlier.renames);
    let old = recorded.as_deref().or(earlier.agent.map(outline::of));
    let has_failed =
        |job: &&Job| earlier.is_resumed && job.progress.phase == Phase::New && matches!(job.owner, Owner::State(..));
    let failed: Vec<_> = run.jobs.values().filter(has_failed).map(|job| job.owner.clone()).collect();
    let versions =
        Versions { failed: &failed, old, new, renames: &renames, past: earlier.past, is_resumed: earlier.is_resumed };

    // A run that unwinds takes no more transitions, so its states and timers no longer matter.
    let is_unwinding = run.unwinding.is_some();
    let moves = if is_unwinding { Vec::new() } else { versions.move_states(&mut run)? };
    if new.context_type.is_some() {
        migrate(earlier.migrations, &mut run)?;
        let visited = recorded.iter().flat_map(|old| old.states.keys()).map(|path| versions.heir(path));
        run.outline = Some(excerpt(new, visited.chain(moves.iter().map(|state| state.new.clone()))));
    } else {
        add_new_fields(env, earlier.agent, &mut run)?;
    }
    work::move_work(&versions, &moves, &mut run)?;
    checks::check(new, &run, earlier.is_resumed)?;
    // A retry begins such a call again, and a run of a Rust agent has no earlier version to stay on.
    if !earlier.is_resumed && new.context_type.is_none() {
        binds::check(env, &run)?;
    }
    let mut notes = Vec::new();
    if !is_unwinding {
        notes = timers::move_timers(env, &versions, &moves, &mut run)?;
        notes.extend(checks::check_handlers(earlier.agent, new, &run)?);
        notes.extend(work::missed_undos(&versions, &run));
    }
    Ok(Fitted { snapshot: run, notes })
}

/// Tests, cheaply, that a run of a Rust agent needs no [`fit`]: the code still has the shape that the run recorded.
pub fn is_current(agent: &Agent, run: &Snapshot) -> bool {
    let (Some(recorded), now) = (&run.outline, outline::of(agent)) else { return false };
    let is_in_order = match &agent.body {
        Body::Chart(chart) => run.state.is_sorted_by_key(|path| chart.find(path)),
        Body::Graph(graph) => run.state.is_sorted_by_key(|name| graph.nodes.get_index_of(name)),
        Body::ToolLoop | Body::Approval => true,
    };
    recorded.version == now.version
        && recorded.spawns == now.spawns
        && is_in_order
        && begun(agent, run).iter().all(|state| recorded.states.get(state) == now.states.get(state))
        && checks::check(agent, run, false).is_ok()
}

/// Tests whether [`fit`] may need the run's [`Past`], which costs a read of its whole journal.
pub fn needs_past(new: &Agent, run: &Snapshot, is_renamed: bool) -> bool {
    let names = outline::of(new);
    let has_timers = match is_renamed {
        true => names.states.values().any(|state| !state.timers.is_empty()),
        false => begun(new, run).iter().any(|state| !names.timers(state).is_empty()),
    };
    let has_spawned = || run.jobs.values().any(|job| matches!(job.owner, Owner::Spawn(_)));
    has_timers
        || new.invokes.iter().any(|invoke| invoke.undo.is_some())
        || run.timers.values().any(|timer| matches!(timer, Timer::After(..)))
        || (run.outline.is_none() && names.spawns.len() > 1 && has_spawned())
}

/// Takes, in the upgrade's step, the `always` transitions and the deferred events that the new version has a use for.
pub fn settle(tx: &mut StepTransaction<'_>) -> Fallible {
    let pending = tx.run().jobs.iter().filter(|(_, job)| !matches!(job.progress.phase, Phase::Child(_)));
    for (id, mut job) in pending.map(|(&id, job)| (id, job.clone())).collect::<Vec<_>>() {
        refresh::widen_scope(tx, id, &mut job);
        // The new version may have other limits or other workers, so a call that waits in a queue asks again.
        if job.progress.queued.take().is_some() {
            job::save(tx, id, job);
            tx.out.effects.push(Effect::Call(id));
        }
    }
    if tx.run().unwinding.is_some() {
        return Ok(());
    }
    tx.counters.has_backlog = true;
    match &tx.agent.body {
        Body::Chart(body) => chart::follow_always(body, tx, &tx.out.input.clone()),
        _ => Ok(()),
    }
}

/// Records, for a run of a Rust agent, the names in the states that this step has entered.
pub fn record_names(tx: &mut StepTransaction<'_>) {
    if tx.agent.context_type.is_none() || tx.run().end.is_some() {
        return;
    }
    let Some(recorded) = &tx.run().outline else {
        let first = excerpt(tx.agent, begun(tx.agent, tx.run()));
        return tx.change(Change::Outline(Some(first)));
    };
    let now = &outline::of(tx.agent).states;
    let mut stale: Vec<_> =
        tx.out.entered.iter().filter(|state| recorded.states.get(*state) != now.get(*state)).cloned().collect();
    stale.sort();
    stale.dedup();
    for state in stale {
        let names = now.get(&state).cloned().map(Box::new);
        tx.change(Change::StateNames(state, names));
    }
}

/// Lists the active states with their ancestors, or the active nodes that have begun.
fn begun(agent: &Agent, run: &Snapshot) -> Vec<Str> {
    match &agent.body {
        Body::Chart(chart) => chart.lineages(&run.state).map(|state| chart.states[state].path.clone()).collect(),
        Body::Graph(graph) => graph.runnable(run).into_iter().map(|node| graph.name(node).clone()).collect(),
        Body::ToolLoop | Body::Approval => Vec::new(),
    }
}

/// Gives the agent's outline, with only these of its states.
fn excerpt(agent: &Agent, states: impl IntoIterator<Item = Str>) -> Box<Outline> {
    let whole = outline::of(agent);
    let states = states.into_iter().filter_map(|state| Some((state.clone(), whole.states.get(&state)?.clone())));
    Box::new(Outline { version: whole.version.clone(), spawns: whole.spawns.clone(), states: states.collect() })
}

fn migrate(migrations: &[&Migration], run: &mut Snapshot) -> Result<(), String> {
    if migrations.is_empty() {
        return Ok(());
    }
    let context = migrate_context(migrations, &run.context).map_err(|failure| failure.message().to_owned())?;
    if let Some(why) = context.as_map().into_iter().flatten().find_map(|(_, value)| value.excess()) {
        return Err(format!("a field of the new context {why}"));
    }
    run.context = if context.is_null() { Map::default().into() } else { context };
    Ok(())
}

/// Gives the context fields that a manifest has gained their first values.
fn add_new_fields(env: &Env<'_>, old: Option<&Agent>, run: &mut Snapshot) -> Result<(), String> {
    let first = env.agent().context.value(&env.scope(&run.context, &run.origin.input, env.now));
    for (field, value) in first.map_err(|failure| failure.message().to_owned())?.as_map().into_iter().flatten() {
        let is_new = old.and_then(|old| old.context.source()).is_none_or(|fields| fields.get(field).is_none());
        if is_new && run.context.get(field).is_none() {
            run.context = std::mem::take(&mut run.context).with(field, value.clone());
        }
    }
    Ok(())
}
