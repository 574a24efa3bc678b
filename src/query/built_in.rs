//! The events of one step: the built-in ones, which are worked out from its record, around the agent's own.

use serde_json::{Value as Json, json};

use crate::journal::records::Record;
use crate::machine::data::value::{Str, Value};
use crate::machine::state::protocol::type_of;
use crate::machine::state::snapshot::Outcome;

/// Notes that tell how earlier work came out, and notes that tell of new work.
const RESULTS: [&str; 3] = ["tool.ended", "decision.rejected", "model.aborted"];
const BEGINNINGS: [&str; 7] =
    ["log", "tool.started", "approval.requested", "run.queued", "chat.answered", "chat.failed", "history.compacted"];

/// One event of a step. It is written out only if someone wants it.
pub enum Event<'r> {
    Emitted(&'r Value),
    Note(&'r Value),
    RunStarted,
    StepStarted(&'r str),
    /// With the signal that ended it.
    StepEnded(&'r str, &'r Value),
    RunWaiting(&'r [Str]),
    RunEnded(&'r Outcome),
}

impl Event<'_> {
    pub fn is_built_in(&self) -> bool {
        !matches!(self, Self::Emitted(_))
    }

    /// Says whether it only marks that work went as usual.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::StepEnded(..) => true,
            Self::Note(note) => matches!(type_of(note), "tool.started" | "tool.ended") && note.field("error").is_null(),
            _ => false,
        }
    }

    pub fn to_json(&self, step: u64) -> Json {
        match self {
            Self::Emitted(event) | Self::Note(event) => event.to_json(),
            Self::RunStarted => json!({"type": "run.started"}),
            Self::StepStarted(state) => json!({"type": "step.started", "state": state, "step": step}),
            Self::StepEnded(state, signal) => {
                json!({"type": "step.ended", "state": state, "step": step, "signal": signal})
            }
            Self::RunWaiting(state) => json!({"type": "run.waiting", "state": state}),
            Self::RunEnded(Outcome::Done(output)) => json!({"type": "run.completed", "output": output}),
            Self::RunEnded(Outcome::Failed(failure)) => {
                json!({"type": "run.failed", "error": failure.to_value()})
            }
            Self::RunEnded(Outcome::Cancelled) => json!({"type": "run.cancelled"}),
        }
    }
}

/// Lists the events of a step. `before` are the states that were active before it.
///
/// The id of a frame holds its position in this list, and clients keep ids, so the order must not change.
pub fn events_of<'r>(step: u64, record: &'r Record, before: &'r [Str]) -> Vec<Event<'r>> {
    let notes = |kinds: &'static [&'static str]| record.notes.iter().filter(move |note| kinds.contains(&type_of(note)));
    let (cause, barriers) = (record.input.field("type"), notes(&["barrier"]).collect::<Vec<_>>());

    let mut events = Vec::new();
    if step == 0 {
        events.push(Event::RunStarted);
    }
    events.extend(notes(&RESULTS).map(Event::Note));
    if barriers.is_empty() {
        let is_left =
            |state: &&str| !is_active(state, &record.state) || record.entered.iter().any(|again| &**again == *state);
        let mut left: Vec<_> = before.iter().flat_map(|atomic| lineage(atomic)).filter(is_left).collect();
        left.sort_unstable_by(|a, b| b.cmp(a));
        left.dedup();
        events.extend(left.into_iter().map(|state| Event::StepEnded(state, cause)));
    }
    for &barrier in &barriers {
        for (node, signal) in barrier.field("signals").as_map().into_iter().flatten() {
            events.push(Event::StepEnded(node, signal));
        }
    }
    events.extend(record.emitted.iter().map(Event::Emitted));
    for state in record.entered.iter().filter(|state| !state.is_empty()) {
        events.push(Event::StepStarted(state));
        if barriers.is_empty() && !is_active(state, &record.state) {
            events.push(Event::StepEnded(state, cause));
        }
    }
    events.extend(notes(&BEGINNINGS).map(Event::Note));
    if record.waits {
        events.push(Event::RunWaiting(&record.state));
    }
    events.extend(record.end().map(|end| Event::RunEnded(&end.outcome)));
    events
}

/// Gives a state's path, and those of its ancestors.
fn lineage(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('.')?.0))
}

fn is_active(state: &str, atomic: &[Str]) -> bool {
    atomic.iter().any(|atomic| lineage(atomic).any(|active| active == state))
}
