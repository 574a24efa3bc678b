//! Checks a tree's own bookkeeping, in unit tests.

use super::{Phase, TreeState};
use crate::machine::state::path::Path;
use crate::runtime::settings::MESSAGES_IN_ORDER;
use crate::runtime::tree::awake::{Activity, AwakeRun};

impl TreeState {
    /// Names the invariants that do not hold. There must be none after any update.
    pub fn broken_invariants(&self) -> Vec<&'static str> {
        let count = |which: fn(&AwakeRun) -> bool| self.runs.values().filter(|run| which(run)).count();
        let calls: usize = self.runs.values().map(|run| run.calls.len()).sum();
        let is_idle = |run: &AwakeRun| matches!(run.activity, Activity::Idle(_));
        let is_running = |run: &AwakeRun| matches!(run.activity, Activity::Ready | Activity::Running);
        let is_served = |(path, run): (&Path, &AwakeRun)| {
            run.activity != Activity::Ready || (self.turns.is_listed(path) && self.turns.taken() > 0)
        };
        let all = |holds: &dyn Fn(&AwakeRun) -> bool| self.runs.values().all(holds);
        let invariants = [
            ("the count of running runs is right", self.running == count(is_running)),
            ("the count of turns is right", self.turns.taken() == count(|run| run.activity == Activity::Running)),
            ("a run waits only for a turn that another has", self.runs.iter().all(is_served)),
            ("the count of calls is right", self.in_flight == calls),
            ("a run with input is running", all(&|run| is_running(run) || run.inbox.is_drained())),
            (MESSAGES_IN_ORDER, all(&|run| run.inbox.message_numbers().is_sorted_by(|a, b| a < b))),
            (
                "an idle run has no call, and nothing that is not durable",
                all(&|run| !is_idle(run) || (run.calls.is_empty() && self.batches.is_durable(run.last_batch))),
            ),
            (
                "a resting run of an open tree has an alarm for its timer",
                self.phase != Phase::Open
                    || all(&|run| is_running(run) || run.rest.due == run.alarm.as_ref().map(|(due, _)| *due)),
            ),
            ("no call starts while the tree opens", calls == 0 || !self.is_opening()),
            ("an aborted tree has no runs", self.abort_reason.is_none() || self.runs.is_empty()),
            (
                "a tree closes only when it has no runs and no commit under way",
                !matches!(self.phase, Phase::Closing | Phase::Closed)
                    || (self.runs.is_empty() && self.batches.are_all_durable()),
            ),
        ];
        invariants.into_iter().filter(|(_, holds)| !holds).map(|(name, _)| name).collect()
    }
}
