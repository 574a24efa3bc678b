//! Selecting transitions and taking them.

use smallvec::SmallVec;

use super::configuration::{Configuration, Enabled};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::value::Value;
use crate::machine::definition::acceptable::{self, Acceptable};
use crate::machine::definition::action::Ending;
use crate::machine::definition::chart::{Chart, Kind, ROOT, StateId, Transition};
use crate::machine::definition::state_set::StateSet;
use crate::machine::state::change::Change;
use crate::machine::state::protocol::{CHILD_DONE, CHILD_FAILED, event, type_of};
use crate::machine::state::snapshot::{Owner, Snapshot};
use crate::machine::step::action;
use crate::machine::step::jobs::invocation;
use crate::machine::step::machine::Machine;
use crate::machine::step::transaction::{Fallible, Pending, Settled, StepTransaction, optional};

/// Selects the transitions that take an event. A state is asked only if none of its active descendants takes it.
fn select<'c>(chart: &'c Chart, tx: &StepTransaction<'_>, event: &Value) -> Fallible<Vec<Enabled<'c>>> {
    let configuration = Configuration::new(chart, tx.run());
    let mut enabled = Vec::new();
    select_within(chart, tx, event, ROOT, &configuration.active(), &mut enabled)?;
    Ok(configuration.without_conflicts(enabled))
}

fn select_within<'c>(
    chart: &'c Chart,
    tx: &StepTransaction<'_>,
    event: &Value,
    source: StateId,
    active: &StateSet,
    enabled: &mut Vec<Enabled<'c>>,
) -> Fallible {
    let before = enabled.len();
    for child in active.iter_from(source + 1).take_while(|&state| chart.is_inside(state, source)) {
        if chart.states[child].parent == Some(source) {
            select_within(chart, tx, event, child, active, enabled)?;
        }
    }
    if enabled.len() == before
        && let Some(transition) = first_enabled(tx, event, chart.states[source].handlers(type_of(event)))?
    {
        enabled.push(Enabled { source, transition });
    }
    Ok(())
}

/// Selects, for each active atomic state, the first enabled `always` of the deepest state that has one.
fn select_always<'c>(chart: &'c Chart, tx: &StepTransaction<'_>, event: &Value) -> Fallible<Vec<Enabled<'c>>> {
    let configuration = Configuration::new(chart, tx.run());
    let mut enabled: Vec<Enabled<'c>> = Vec::new();
    for atomic in configuration.atomic() {
        for source in chart.lineage(atomic) {
            if let Some(transition) = first_enabled(tx, event, chart.states[source].always.iter())? {
                if !enabled.iter().any(|known| std::ptr::eq(known.transition, transition)) {
                    enabled.push(Enabled { source, transition });
                }
                break;
            }
        }
    }
    Ok(configuration.without_conflicts(enabled))
}

/// Takes the first enabled one of one state's transitions, and says whether there was one.
fn take_first(
    chart: &Chart,
    tx: &mut StepTransaction<'_>,
    source: StateId,
    among: &[Transition],
    event: &Value,
) -> Fallible<bool> {
    let Some(transition) = first_enabled(tx, event, among.iter())? else { return Ok(false) };
    take(chart, tx, &[Enabled { source, transition }], event)?;
    Ok(true)
}

/// Takes the transitions, and then every `always` that they enable.
fn take(chart: &Chart, tx: &mut StepTransaction<'_>, enabled: &[Enabled<'_>], event: &Value) -> Fallible {
    microstep(chart, tx, enabled, event)?;
    follow_always(chart, tx, event)
}

pub fn follow_always(chart: &Chart, tx: &mut StepTransaction<'_>, event: &Value) -> Fallible {
    while tx.run().end.is_none() {
        let enabled = select_always(chart, tx, event)?;
        let before = tx.out.changes.len();
        if !enabled.is_empty() {
            microstep(chart, tx, &enabled, event)?;
        }
        // An `always` that changes nothing would be enabled for ever.
        if before == tx.out.changes.len() {
            let stuck = Configuration::new(chart, tx.run())
                .atomic()
                .map(|id| &chart.states[id])
                .find(|s| s.kind == Kind::Choice);
            return stuck.map_or(Ok(()), |choice| {
                Err(choice.place.failure(code::NO_ROUTE, format_args!("no choice of `{}` is enabled", choice.path)))
            });
        }
    }
    Ok(())
}

fn microstep(chart: &Chart, tx: &mut StepTransaction<'_>, enabled: &[Enabled<'_>], event: &Value) -> Fallible {
    tx.count_microstep()?;
    let configuration = Configuration::new(chart, tx.run());
    let active = configuration.active();
    let (mut exits, mut targets) = (StateSet::default(), SmallVec::<[StateId; 4]>::new());
    for &one in enabled {
        let leaves = configuration.exits(one, &active);
        // A transition that leaves nothing enters nothing, even if another transition leaves its target.
        if !leaves.is_empty() {
            targets.extend(one.transition.targets.iter().copied());
        }
        exits.extend(leaves.iter());
    }
    for state in exits.iter() {
        remember(chart, tx, state, &active);
    }
    for state in exits.reversed().map(|id| &chart.states[id]) {
        action::act(tx, &state.exit, event)?;
        if !state.invoke.is_empty() || !state.after.is_empty() {
            invocation::leave(tx, &state.path);
        }
    }
    tx.queue.retain(|pending| !matches!(pending, Pending::Entered(state, _) if exits.contains(*state)));
    for Enabled { transition, .. } in enabled {
        action::act(tx, &transition.actions, event)?;
    }
    if targets.is_empty() { Ok(()) } else { enter(chart, tx, &targets, active.without(&exits), event) }
}

fn remember(chart: &Chart, tx: &mut StepTransaction<'_>, parent: StateId, active: &StateSet) {
    for history in chart.states[parent].children.iter().map(|&child| &chart.states[child]) {
        let Kind::History { deep } = history.kind else { continue };
        let kept = active.iter().filter(|&id| match deep {
            true => chart.states[id].children.is_empty() && chart.is_inside(id, parent),
            false => chart.states[id].parent == Some(parent),
        });
        let paths = kept.map(|id| chart.states[id].path.clone()).collect();
        tx.change(Change::History(history.path.clone(), Some(paths)));
    }
}

fn enter(
    chart: &Chart,
    tx: &mut StepTransaction<'_>,
    targets: &[StateId],
    mut active: StateSet,
    event: &Value,
) -> Fallible {
    let entries = Configuration::new(chart, tx.run()).entries(targets, &active);
    let mut all = active.clone();
    all.extend(entries.iter());
    let atomic = || all.iter().filter(|&id| chart.states[id].children.is_empty()).map(|id| &chart.states[id].path);
    if !atomic().eq(tx.run().state.iter()) {
        tx.change(Change::State(atomic().cloned().collect()));
    }
    for id in entries.iter() {
        let state = &chart.states[id];
        active.insert(id);
        if id != ROOT {
            tx.out.entered.push(state.path.clone());
        }
        action::act(tx, &state.entry, event)?;
        tx.set_deadlines(&state.path, state.after.iter().map(|(delay, _)| delay), event)?;
        if !state.invoke.is_empty() {
            tx.queue.push_back(Pending::Entered(id, event.clone()));
        }
        if state.kind == Kind::Final {
            complete(chart, tx, id, &active, event)?;
        }
        if tx.run().end.is_some() {
            break;
        }
    }
    Ok(())
}

/// Reports a final state to its parent, and on up through the parallel states that it completes.
fn complete(chart: &Chart, tx: &mut StepTransaction<'_>, id: StateId, active: &StateSet, cause: &Value) -> Fallible {
    let last = &chart.states[id];
    for (height, parent) in chart.lineage(id).skip(1).enumerate() {
        let is_parallel = chart.states[parent].kind == Kind::Parallel;
        if (height > 0 && !is_parallel) || !chart.is_complete(parent, active) {
            break;
        }
        if parent == ROOT {
            // As in XState, the states that are still active run their exit actions when the machine ends.
            active.reversed().try_for_each(|id| action::act(tx, &chart.states[id].exit, cause))?;
            let ending = if is_parallel { &chart.states[ROOT].ending } else { &last.ending };
            return tx.reach(ending, cause, Value::Null);
        }
        let ending = if is_parallel { &Ending::default() } else { &last.ending };
        let scope = tx.scope(Some(cause));
        if let Some(error) = &ending.error {
            return Err(Failure::from_value(&error.value(&scope)?));
        }
        let done = event("done").with("output", optional(ending.output.as_ref(), &scope)?);
        tx.queue.push_back(Pending::Done(parent, done));
    }
    Ok(())
}

fn first_enabled<'c>(
    tx: &StepTransaction<'_>,
    event: &Value,
    candidates: impl Iterator<Item = &'c Transition>,
) -> Fallible<Option<&'c Transition>> {
    for transition in candidates {
        if tx.passes(transition.guard.as_ref(), event)? {
            return Ok(Some(transition));
        }
    }
    Ok(None)
}

impl Machine for Chart {
    fn start(&self, tx: &mut StepTransaction<'_>) -> Fallible {
        let start = tx.out.input.clone();
        enter(self, tx, &[ROOT], StateSet::default(), &start)?;
        follow_always(self, tx, &start)
    }

    fn offer(&self, tx: &mut StepTransaction<'_>, event: &Value) -> Fallible<bool> {
        let enabled = select(self, tx, event)?;
        if !enabled.is_empty() {
            take(self, tx, &enabled, event)?;
        }
        Ok(!enabled.is_empty())
    }

    fn defers(&self, run: &Snapshot, kind: &str) -> bool {
        let active = Configuration::new(self, run).active();
        active.iter().any(|id| self.states[id].defer.iter().any(|listed| listed == kind || listed == "*"))
    }

    fn accepts(&self, run: &Snapshot) -> Vec<Acceptable> {
        acceptable::in_chart(self, run)
    }

    fn settled(&self, tx: &mut StepTransaction<'_>, settled: Settled) -> Fallible {
        let event = settled.event();
        let taken = match &settled.owner {
            Owner::State(path, position) => {
                let Some(source) = self.find(path) else { return Ok(()) };
                let Some(invoke) = self.states[source].invoke.get(*position) else { return Ok(()) };
                let among = if settled.result.is_ok() { &invoke.on_done } else { &invoke.on_error };
                take_first(self, tx, source, among, &event)?
            }
            owner => {
                let event = match tx.invoke_of(owner).and_then(|spawn| spawn.report.as_ref()) {
                    Some(translate) => translate(&settled.name, &event)?,
                    None => Some(event.with("type", if settled.result.is_ok() { CHILD_DONE } else { CHILD_FAILED })),
                };
                event.map_or(Ok(false), |event| tx.offer_or_defer(&event))?
            }
        };
        if taken { Ok(()) } else { settled.result.map(drop) }
    }

    fn deadline(&self, tx: &mut StepTransaction<'_>, path: &str, position: usize) -> Fallible {
        let Some(source) = self.find(path) else { return Ok(()) };
        let Some((_, among)) = self.states[source].after.get(position) else { return Ok(()) };
        take_first(self, tx, source, among, &tx.out.input.clone()).map(drop)
    }

    fn drain(&self, tx: &mut StepTransaction<'_>) -> Fallible {
        // Invocations start only once the machine is at rest, so a state that is passed through invokes nothing.
        let next = |tx: &mut StepTransaction<'_>| {
            let urgent = tx.queue.iter().position(|pending| !matches!(pending, Pending::Entered(..)));
            tx.queue.remove(urgent.unwrap_or(0))
        };
        while let Some(pending) = next(tx).filter(|_| tx.run().end.is_none()) {
            match pending {
                Pending::Raised(event) => {
                    if !self.offer(tx, &event)? {
                        follow_always(self, tx, &event)?;
                    }
                }
                Pending::Settled(settled) => invocation::dispatch(tx, settled)?,
                Pending::Done(state, event) => {
                    let is_active = Configuration::new(self, tx.run()).active().contains(state);
                    if !(is_active && take_first(self, tx, state, &self.states[state].on_done, &event)?) {
                        follow_always(self, tx, &event)?;
                    }
                }
                Pending::Entered(id, event) => {
                    let state = &self.states[id];
                    for (position, invoke) in state.invoke.iter().enumerate() {
                        invocation::invoke(tx, &state.path, position, invoke.site, &event)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn takes_pick(&self, tx: &StepTransaction<'_>, pick: &Value) -> Fallible<bool> {
        let enabled = select(self, tx, pick)?;
        Ok(!enabled.is_empty() && !enabled.iter().any(|enabled| enabled.transition.is_for_people()))
    }
}
