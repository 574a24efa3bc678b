//! Where each state of a run stands in the new version of its agent.

use std::collections::BTreeSet;

use super::past::{Past, is_within, with_ancestors};
use crate::machine::data::value::Str;
use crate::machine::definition::agent::{Agent, Body};
use crate::machine::definition::chart::{Chart, Kind, ROOT};
use crate::machine::definition::migration::{self, Renames};
use crate::machine::definition::outline;
use crate::machine::state::outline::{Name, Outline};
use crate::machine::state::snapshot::{Owner, Snapshot};

/// The two versions that a run moves between.
pub struct Versions<'a> {
    /// `None` for a run that was stored without names.
    pub old: Option<&'a Outline>,
    pub new: &'a Agent,
    pub renames: &'a [&'a Renames],
    pub past: &'a Past,
    pub is_resumed: bool,
    /// The invocations whose call failed and is to be made afresh. The new version may call something else.
    pub failed: &'a [Owner],
}

/// A state or a node that is active in the new version.
pub struct Move {
    /// Its old path. `None` if it is a new ancestor of a state that was renamed.
    pub old: Option<Str>,
    pub new: Str,
}

impl Versions<'_> {
    pub fn rename(&self, path: &str) -> Str {
        migration::rename(self.renames, path, matches!(self.new.body, Body::Chart(_)))
    }

    /// Gives old names as the new version would spell them.
    pub fn renamed<'n>(&self, names: impl IntoIterator<Item = &'n Name>) -> Vec<Name> {
        let renamed =
            |name: &Name| Name { states: name.states.iter().map(|path| self.rename(path)).collect(), ..name.clone() };
        names.into_iter().map(renamed).collect()
    }

    /// Gives the state that now has the timers and invocations of the one at `path`.
    pub fn heir(&self, path: &Str) -> Str {
        let (renamed, named) = (self.rename(path), &outline::of(self.new).states);
        // A state that has gained children is renamed to one of them, and may well keep its own work.
        let keeps_work = is_within(&renamed, path) && named.contains_key(path) && !named.contains_key(&renamed);
        if keeps_work { path.clone() } else { renamed }
    }

    /// Renames the run's active states, its history and its nodes' results, and lists what is then active.
    pub fn move_states(&self, run: &mut Snapshot) -> Result<Vec<Move>, String> {
        let before = std::mem::take(&mut run.state);
        run.state = before.iter().map(|path| self.rename(path)).collect();
        if run.state.iter().collect::<BTreeSet<_>>().len() < before.len() {
            return Err(format!("two of its active states, `{}`, are renamed to one", before.join("`, `")));
        }
        let (before, active): (BTreeSet<Str>, Vec<Str>) = match &self.new.body {
            Body::Chart(chart) => {
                let active = chart.check_configuration(&run.state)?;
                run.state.sort_by_key(|path| chart.find(path));
                self.move_history(chart, run)?;
                (with_ancestors(&before), active.iter().map(|id| chart.states[id].path.clone()).collect())
            }
            Body::Graph(graph) => {
                if let Some(name) = run.state.iter().find(|name| !graph.nodes.contains_key(*name)) {
                    return Err(format!("it has no node `{name}`"));
                }
                run.state.sort_by_key(|name| graph.nodes.get_index_of(name));
                let results = std::mem::take(&mut run.results);
                run.results = results.into_iter().map(|(node, result)| (self.rename(&node), result)).collect();
                (before.into_iter().collect(), run.state.clone())
            }
            Body::ToolLoop | Body::Approval => return Err("it is a built-in agent".to_owned()),
        };
        let moved = |new: Str| Move { old: before.iter().rfind(|old| self.heir(old) == new).cloned(), new };
        Ok(active.into_iter().map(moved).collect())
    }

    fn move_history(&self, chart: &Chart, run: &mut Snapshot) -> Result<(), String> {
        let is_history = |id: usize| matches!(chart.states[id].kind, Kind::History { .. });
        let mut gone = Vec::new();
        for (history, remembered) in std::mem::take(&mut run.history) {
            let renamed = self.rename(&history);
            if chart.find(&renamed).is_some_and(is_history) {
                run.history.insert(renamed, remembered.iter().map(|path| self.rename(path)).collect());
            } else {
                gone.push(renamed);
            }
        }
        for history in gone {
            let parent = history.rsplit_once('.').map_or(Some(ROOT), |(parent, _)| chart.find(parent));
            let mut siblings = parent.into_iter().flat_map(|parent| &chart.states[parent].children);
            if let Some(&other) =
                siblings.find(|&&id| is_history(id) && !run.history.contains_key(&chart.states[id].path))
            {
                let other = &chart.states[other].path;
                return Err(format!(
                    "`{history}` is gone with what it remembered; rename it if it has become `{other}`"
                ));
            }
        }
        Ok(())
    }
}
