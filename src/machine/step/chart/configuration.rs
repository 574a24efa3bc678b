//! Which states a set of transitions leaves and enters.

use crate::machine::definition::chart::{Chart, Kind, ROOT, StateId, Transition};
use crate::machine::definition::state_set::StateSet;
use crate::machine::state::snapshot::Snapshot;

/// A transition with the state that it leaves from.
#[derive(Clone, Copy)]
pub struct Enabled<'a> {
    pub source: StateId,
    pub transition: &'a Transition,
}

/// A chart with a run's active states and history.
pub struct Configuration<'a> {
    pub chart: &'a Chart,
    pub run: &'a Snapshot,
}

impl<'a> Configuration<'a> {
    pub fn new(chart: &'a Chart, run: &'a Snapshot) -> Self {
        Self { chart, run }
    }

    pub fn atomic(&self) -> impl Iterator<Item = StateId> {
        self.run.state.iter().filter_map(|path| self.chart.find(path))
    }

    pub fn active(&self) -> StateSet {
        let mut active = StateSet::default();
        for state in self.atomic() {
            active.extend(self.chart.lineage(state));
        }
        active
    }

    /// Where a history state leads: to what it remembers, else to its default, else to its parent's.
    fn recall(&self, history: StateId) -> Vec<StateId> {
        let state = &self.chart.states[history];
        let remembered = self.run.history.get(&state.path).into_iter().flatten();
        let remembered: Vec<_> = remembered.filter_map(|path| self.chart.find(path)).collect();
        let parent = state.parent.unwrap_or(ROOT);
        match self.chart.states[parent].initial.as_slice() {
            _ if !remembered.is_empty() => remembered,
            _ if !state.initial.is_empty() => state.initial.clone(),
            _ if self.chart.states[parent].kind == Kind::Parallel => vec![parent],
            [initial] if *initial != history => vec![*initial],
            _ => self.chart.regions(parent).take(1).collect(),
        }
    }

    /// The targets with each history state replaced by where it leads.
    fn effective(&self, targets: impl IntoIterator<Item = StateId>) -> StateSet {
        let (mut recalled, mut seen, mut found) = (Vec::new(), StateSet::default(), StateSet::default());
        let mut targets = targets.into_iter();
        while let Some(target) = recalled.pop().or_else(|| targets.next()) {
            match self.chart.states[target].kind {
                Kind::History { .. } if seen.insert(target) => recalled.extend(self.recall(target)),
                Kind::History { .. } => {
                    found.extend(self.chart.regions(self.chart.states[target].parent.unwrap_or(ROOT)).take(1))
                }
                _ => _ = found.insert(target),
            }
        }
        found
    }

    /// The state inside which a transition happens. `None` is outside the root, which is then entered again.
    fn domain(&self, Enabled { source, transition }: Enabled<'_>) -> Option<StateId> {
        let (chart, targets) = (self.chart, self.effective(transition.targets.iter().copied()));
        if !transition.reenter && targets.iter().all(|target| target == source || chart.is_inside(target, source)) {
            return Some(source);
        }
        let holds_all = |&ancestor: &StateId| targets.iter().all(|target| chart.is_inside(target, ancestor));
        chart.lineage(source).skip(1).find(holds_all).or((!transition.reenter).then_some(ROOT))
    }

    pub fn exits(&self, enabled: Enabled<'_>, active: &StateSet) -> StateSet {
        if enabled.transition.targets.is_empty() {
            return StateSet::default();
        }
        match self.domain(enabled) {
            Some(domain) => active.iter_from(domain + 1).filter(|&state| self.chart.is_inside(state, domain)).collect(),
            None => active.clone(),
        }
    }

    /// Of two transitions that leave the same state, the one from a descendant wins, and otherwise the earlier.
    pub fn without_conflicts<'t>(&self, enabled: Vec<Enabled<'t>>) -> Vec<Enabled<'t>> {
        if enabled.len() < 2 {
            return enabled;
        }
        let active = self.active();
        let mut kept: Vec<(Enabled<'t>, StateSet)> = Vec::new();
        for candidate in enabled {
            let exits = self.exits(candidate, &active);
            let mut rivals = kept.iter().filter(|(_, theirs)| !theirs.is_disjoint(&exits));
            if rivals.all(|(rival, _)| self.chart.is_inside(candidate.source, rival.source)) {
                kept.retain(|(_, theirs)| theirs.is_disjoint(&exits));
                kept.push((candidate, exits));
            }
        }
        kept.into_iter().map(|(enabled, _)| enabled).collect()
    }

    /// The states that must become active, given those that `stay`, for the targets to be reached.
    pub fn entries(&self, targets: &[StateId], stay: &StateSet) -> StateSet {
        let mut wanted = stay.clone();
        wanted.insert(ROOT);
        for target in self.effective(targets.iter().copied()).iter() {
            wanted.extend(self.chart.lineage(target));
        }
        // Children come after their parents, so one pass in document order completes every state.
        let mut from = ROOT;
        while let Some(id) = wanted.first_from(from) {
            from = id + 1;
            let state = &self.chart.states[id];
            match state.kind {
                Kind::Parallel => wanted.extend(self.chart.regions(id)),
                Kind::Compound if !state.children.iter().any(|&child| wanted.contains(child)) => {
                    let initial = self.effective(state.initial.iter().copied());
                    for target in initial.iter().filter(|&target| self.chart.is_inside(target, id)) {
                        wanted.extend(self.chart.lineage(target));
                    }
                }
                _ => {}
            }
        }
        wanted.without(stay)
    }
}
