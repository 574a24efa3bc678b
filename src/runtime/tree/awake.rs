//! What a tree keeps for each run that is in memory.

use foldhash::{HashMap, HashSet};
use futures::future::AbortHandle;
use ractor::ActorRef;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::action::Action;
use super::inbox::RunInbox;
use crate::journal::records::Checkpoint;
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::{Failure, code};
use crate::machine::state::path::Path;
use crate::machine::state::snapshot::{Id, Outcome};

/// How many panics one input may cause before the run fails.
const MAX_CRASHES: u32 = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Activity {
    /// It has input to take, and waits for its turn.
    Ready,
    /// Its actor is taking input.
    Running,
    /// Its actor has nothing to do, but the run must stay in memory: for a call, a commit or a timer.
    #[default]
    Resting,
    /// It may hibernate, and is listed under this ticket.
    Idle(u64),
}

/// How the run stood when its actor last had nothing to do.
#[derive(Clone, Copy, Default)]
pub struct Rest {
    /// It has ended, or could not be loaded.
    pub is_over: bool,
    /// Nothing would wake it if it hibernated.
    pub stays_awake: bool,
    pub due: Option<Millis>,
}

pub struct InFlightCall {
    pub turn: u32,
    pub cancel: CancellationToken,
}

/// The panics since the run's last step.
#[derive(Default)]
pub struct Crashes {
    pub count: u32,
    pub last_message: String,
}

#[derive(Default)]
pub struct AwakeRun {
    /// `None` until its first turn, and while it is being spawned.
    pub actor: Option<ActorRef<()>>,
    pub activity: Activity,
    pub inbox: RunInbox,
    /// A pause, a cancel or a reader has come since it last rested, so it goes before the tree's other runs.
    pub is_urgent: bool,
    /// The latest stop in its inbox has been moved as far forward as it may go.
    pub has_promoted_stop: bool,
    /// Dropped when a pause or a cancel arrives.
    pub stop_watcher: Option<oneshot::Sender<()>>,
    /// Those who wait to be shown its state.
    pub readers: Vec<oneshot::Sender<Checkpoint>>,
    /// It has taken a step since it woke, and its latest step did not leave it ended.
    pub is_going: bool,
    /// Those who wait for its outcome.
    pub end_watchers: Vec<oneshot::Sender<Outcome>>,
    pub calls: HashMap<Id, InFlightCall>,
    /// The run was made just now, so there is nothing to load.
    pub is_new: bool,
    /// Some of its calls may be neither in flight nor answered, and some of its held messages may be free.
    pub needs_recheck: bool,
    pub has_calls_to_start: bool,
    /// Dedup keys whose commit may still be on its way.
    pub recent_keys: HashSet<String>,
    pub crashes: Crashes,
    /// The last batch that concerns this run.
    pub last_batch: u64,
    pub rest: Rest,
    pub alarm: Option<(Millis, AbortHandle)>,
}

impl AwakeRun {
    /// Gives the failure that the run must end with, if its current input has caused too many panics.
    pub fn poison(&self) -> Option<Failure> {
        let why = format_args!("one input crashed the run {MAX_CRASHES} times: {}", self.crashes.last_message);
        if self.crashes.count >= MAX_CRASHES { Some(Failure::new(code::CRASHED, why)) } else { None }
    }

    /// Moves or withdraws the alarm that wakes the run.
    pub fn set_alarm(&mut self, path: &Path, due: Option<Millis>, outbox: &mut Vec<Action>) {
        if self.alarm.as_ref().map(|(due, _)| *due) == due {
            return;
        }
        if let Some((_, alarm)) = self.alarm.take() {
            alarm.abort();
        }
        if let Some(due) = due {
            let (alarm, withdrawn) = AbortHandle::new_pair();
            self.alarm = Some((due, alarm));
            outbox.push(Action::SetAlarm { run: path.clone(), due, withdrawn });
        }
    }

    /// Ends all that the run holds outside the tree.
    pub fn close(self, outbox: &mut Vec<Action>) {
        outbox.extend(self.calls.into_values().map(|call| Action::CancelCall(call.cancel)));
        if let Some((_, alarm)) = self.alarm {
            alarm.abort();
        }
        if let Activity::Idle(ticket) = self.activity {
            outbox.push(Action::UnlistIdle { ticket });
        }
        outbox.extend(self.actor.map(Action::StopActor));
    }
}
