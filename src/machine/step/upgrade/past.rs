//! What a run's journal knows about its pending work, and its snapshot does not.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::machine::data::duration::Millis;
use crate::machine::data::names::{is_under, without_index};
use crate::machine::data::value::{Str, Value};
use crate::machine::state::change::Change;
use crate::machine::state::protocol::type_of;
use crate::machine::state::snapshot::{Id, Owner, Timer};

/// Gathered from a run's steps, oldest first. An empty one is valid, and knows nothing.
///
/// A trimmed run keeps one for its lost steps, so these types are part of the stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Past {
    /// By the path of each active state.
    pub(super) entries: BTreeMap<Str, Entry>,
    /// What each spawned job that has not ended was started by.
    pub(super) causes: BTreeMap<Id, Cause>,
    /// The names of the invocations that have succeeded.
    pub(super) finished: BTreeSet<Str>,
    active: Vec<Str>,
}

/// The latest entry into a state.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub at: Millis,
    /// The delays of the timers that it set, by position. `None` if the agent may have changed since.
    pub delays: Option<Vec<Millis>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Cause {
    /// The type of the step's input.
    pub kind: Str,
    /// The atomic states that took it.
    pub states: Vec<Str>,
}

impl Past {
    /// Takes in the next step.
    pub fn add(&mut self, at: Millis, input: &Value, entered: &[Str], changes: &[Change], active: &[Str]) {
        if self.entries.is_empty() {
            self.entries.insert(Str::default(), Entry { at, delays: Some(Vec::new()) });
        }
        for state in entered {
            self.entries.insert(state.clone(), Entry { at, delays: Some(Vec::new()) });
        }
        if let ("done" | "answer", Some(name)) = (type_of(input), input.field("from").as_str()) {
            self.finished.insert(without_index(name).into());
        }
        let mut spawned = Vec::new();
        for change in changes {
            match change {
                Change::Timer(due, _, Some(Timer::After(state, position, _))) => {
                    let entry = self.entries.entry(state.clone()).or_insert(Entry { at, delays: None });
                    entry.at = at;
                    let delays = entry.delays.get_or_insert_default();
                    delays.truncate(*position);
                    delays.push(due - at);
                }
                Change::Job(id, Some(job)) => {
                    if let Owner::Spawn(site) = job.owner {
                        spawned.push((*id, site));
                    }
                }
                Change::Job(id, None) => drop(self.causes.remove(id)),
                Change::Restore(snapshot) => self.restore(at, type_of(input) == "retry", &snapshot.state),
                _ => {}
            }
        }
        // With spawns from several sites, the step's input cannot be the cause of them all.
        if spawned.iter().map(|(_, site)| site).collect::<BTreeSet<_>>().len() == 1 {
            let cause = Cause { kind: type_of(input).into(), states: self.active.clone() };
            self.causes.extend(spawned.iter().map(|(id, _)| (*id, cause.clone())));
        }
        self.entries.retain(|state, _| active.iter().any(|atomic| is_within(atomic, state)));
        self.active = active.to_vec();
    }

    fn restore(&mut self, at: Millis, is_same_agent: bool, active: &[Str]) {
        if !is_same_agent {
            self.causes.clear();
            for entry in self.entries.values_mut() {
                entry.delays = None;
            }
        }
        for state in with_ancestors(active) {
            self.entries.entry(state).or_insert(Entry { at, delays: None });
        }
    }
}

/// Tests whether `path` is the state `outer`, or lies inside it.
pub(super) fn is_within(path: &str, outer: &str) -> bool {
    outer.is_empty() || is_under(path, outer)
}

/// Lists the paths and each dotted prefix of them, the root's included.
pub(super) fn with_ancestors(paths: &[Str]) -> BTreeSet<Str> {
    let mut all = BTreeSet::from([Str::default()]);
    for path in paths {
        all.extend(path.match_indices('.').map(|(dot, _)| Str::from(&path[..dot])));
        all.insert(path.clone());
    }
    all
}
