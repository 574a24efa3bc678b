//! All that a run is between two steps. These types are part of the stored format.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::chat::{ChatProgress, Compaction};
use super::jobs::Jobs;
use super::message::{Message, UndoState};
use super::outline::Outline;
pub use super::owner::Owner;
use super::path::Path;
use super::queue::{Admission, ChildActivity, OnAdmission, Queued, WHOLE_RUN};
pub use super::run::{ForkSource, Id, Origin, Outcome, Parent, ReplyPositions, is_default};
use super::undo::{StoppedWork, Undo, Unwinding};
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::Failure;
use crate::machine::data::value::{Str, Value};

/// How many calls have succeeded in a tree, for each name that a check reads under `done`.
pub type Successes = BTreeMap<Str, u64>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub origin: Origin,
    pub context: Value,
    /// The active atomic states, or the active nodes.
    pub state: Vec<Str>,
    pub history: BTreeMap<Str, Vec<Str>>,
    pub deferred: VecDeque<Value>,
    /// What the nodes of this super-step have given so far.
    pub results: BTreeMap<Str, NodeResult>,
    pub invocations: BTreeMap<Id, Invocation>,
    /// The finished items of each `forEach`, by invocation and index.
    pub items: BTreeMap<(Id, usize), Value>,
    pub jobs: Jobs,
    /// The jobs that are children, by name.
    pub names: BTreeSet<(Str, Id)>,
    /// The jobs that a state or a node invoked, by its path.
    pub invoked: BTreeSet<(Str, Id)>,
    /// The jobs that are calls.
    pub calls: BTreeSet<Id>,
    /// By due time, then in the order in which they were set.
    pub timers: BTreeMap<(Millis, Id), Timer>,
    /// The timers that a state, a node or a delayed send's id can withdraw.
    pub timer_tags: BTreeSet<(Str, Millis, Id)>,
    /// How many jobs wait to be tried again.
    pub backoffs: usize,
    /// Calls made under each of the script's keys.
    pub scripted: BTreeMap<Str, usize>,
    pub counters: Counters,
    pub end: Option<End>,
    /// Inputs whose step failed. A retry takes them again before any other.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replay: Vec<Message>,
    /// How to undo each finished invocation, in the order in which they finished.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub undos: BTreeMap<Id, Undo>,
    /// Cancelled children that may have something to undo, until they report their end.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stopping: BTreeMap<Path, StoppedWork>,
    /// Set once the run has begun to unwind. It stays after the end, for a retry to read.
    #[serde(skip_serializing_if = "is_default")]
    pub unwinding: Option<Unwinding>,
    #[serde(skip_serializing_if = "is_default")]
    pub forked_from: Option<ForkSource>,
    /// For a Rust agent, the names behind the positions in `timers` and `jobs`.
    #[serde(skip_serializing_if = "is_default")]
    pub outline: Option<Box<Outline>>,
    /// Those of the calls that wait in a queue.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub queued: BTreeSet<Id>,
    /// Set while the run waits for a slot of its agent.
    #[serde(skip_serializing_if = "is_default")]
    pub admission: Option<Box<Admission>>,
    /// For a root, its tree's counts as of its latest step.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub done: Successes,
}

impl Snapshot {
    pub fn next_due(&self) -> Option<Millis> {
        if self.end.is_some() {
            return None;
        }
        self.timers.keys().next().map(|&(due, _)| due)
    }

    /// Gives the place in a queue at which a job's call waits, or the [`WHOLE_RUN`].
    pub fn queued_as(&self, job: Id) -> Option<&Queued> {
        if job == WHOLE_RUN {
            // Only a run that has ended waits to be retried, and only one that has not waits to start.
            let admission = self.admission.as_deref()?;
            return (self.end.is_some() == matches!(admission.then, OnAdmission::Retry(_)))
                .then_some(&admission.queued);
        }
        if self.end.is_some() || !self.queued.contains(&job) {
            return None;
        }
        self.jobs.get(&job)?.progress.queued.as_deref()
    }

    /// Tests whether the run has work that waits for a timer or for its turn, and needs no memory meanwhile.
    pub fn is_parked(&self) -> bool {
        (self.end.is_none() && (self.backoffs > 0 || !self.queued.is_empty())) || self.queued_as(WHOLE_RUN).is_some()
    }

    /// Tests whether the run has failed or been cancelled, and is still undoing its work.
    pub fn is_unwinding(&self) -> bool {
        self.unwinding.is_some() && self.end.is_none()
    }

    /// Says what has become of the undos of a run that has ended, if it had any.
    pub fn undo_state(&self) -> Option<UndoState> {
        let is_finished = self.undos.is_empty() && self.stopping.is_empty() && self.jobs.is_empty();
        match (self.end.as_ref().map(|end| &end.outcome), &self.unwinding) {
            (Some(Outcome::Done(_)), _) if !self.undos.is_empty() => Some(UndoState::Pending),
            (Some(Outcome::Failed(_)), Some(_)) if !is_finished => Some(UndoState::Failed),
            (_, Some(unwinding)) if unwinding.has_undone => Some(UndoState::Undone),
            _ => None,
        }
    }

    /// Lists the references to invocations that the undos hold, for a change of version to move.
    pub fn undo_sites_mut(&mut self) -> impl Iterator<Item = &mut Option<Owner>> {
        let stopping = self.stopping.values_mut().map(|child| &mut child.site);
        self.undos.values_mut().map(|undo| &mut undo.site).chain(stopping)
    }

    /// The latest child of this name that has not ended.
    pub fn child_named(&self, name: &Str) -> Option<Id> {
        self.names.range((name.clone(), 0)..=(name.clone(), Id::MAX)).next_back().map(|&(_, job)| job)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    /// The last [`Id`] given out.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Id,
    /// Children started so far.
    #[serde(skip_serializing_if = "is_default")]
    pub children: u64,
    /// Steps since the last outside event or timer.
    #[serde(skip_serializing_if = "is_default")]
    pub steps: u64,
    /// Model calls since the last outside event or timer.
    #[serde(rename = "asks", skip_serializing_if = "is_default")]
    pub model_calls: u64,
    /// A step left deferred events that the machine may take now to the next step.
    #[serde(skip_serializing_if = "is_default")]
    pub has_backlog: bool,
    /// What the parent was last told.
    #[serde(skip_serializing_if = "is_default")]
    pub reported: ChildActivity,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub outcome: Outcome,
    /// The job whose result ended the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: Option<Id>,
    /// Whether the machine reached a final state, rather than being stopped where it stood.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reached: bool,
    /// While children are still to be cancelled: the job at which to go on.
    #[serde(rename = "sweep", default, skip_serializing_if = "is_default")]
    pub cancel_from: Option<Id>,
    /// It was cancelled by force, so neither it nor its children undo anything.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced: bool,
}

/// An `invoke` with `forEach` that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    pub owner: Owner,
    pub name: Str,
    pub list: Value,
    /// The event that entered the state, if the items' input reads it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub event: Value,
    pub started: usize,
    pub finished: usize,
    pub running: BTreeSet<Id>,
}

/// One piece of work: a call or a child, with its retries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub owner: Owner,
    pub src: Str,
    pub name: Str,
    pub input: Value,
    /// The context fields that its request or its tools read, as they were when it began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scope: Value,
    pub at: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<Millis>,
    pub progress: Progress,
    /// The event that started it, if its input reads that. A fork or a retry may work the input out again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub event: Value,
}

/// The part of a job that changes from try to try.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub phase: Phase,
    /// Counts every start, so that a late result is known by its number.
    pub turn: u32,
    /// Tries that failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u32,
    /// The script's key and the position of the reply.
    #[serde(skip_serializing_if = "is_default")]
    pub cue: Option<(Str, usize)>,
    /// The child's timeout, or the end of the wait.
    #[serde(skip_serializing_if = "is_default")]
    pub timer: Option<(Millis, Id)>,
    #[serde(rename = "talk", skip_serializing_if = "is_default")]
    pub conversation: Conversation,
    /// Set for a request with a `history`.
    #[serde(skip_serializing_if = "is_default")]
    pub chat: Option<Box<ChatProgress>>,
    /// Set while its call waits in a queue.
    #[serde(skip_serializing_if = "is_default")]
    pub queued: Option<Box<Queued>>,
    /// What its child last reported.
    #[serde(skip_serializing_if = "is_default")]
    pub activity: ChildActivity,
    /// What is left of the child's timeout, while that does not run.
    #[serde(skip_serializing_if = "is_default")]
    pub time_left: Option<Millis>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// Not started, or stopped.
    #[default]
    New,
    Call,
    /// With the child's ordinal.
    Child(u64),
    Backoff,
}

/// Where a job's conversation with a model stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    /// The turns after the prompt: bad replies, and the feedback on them.
    pub turns: Vec<Value>,
    pub rejections: u32,
    /// The provider's transient faults since the last answer or change of model.
    pub faults: u32,
    /// How many models have been given up for their fallback.
    pub fallbacks: usize,
    /// Model calls that this job has made.
    #[serde(rename = "asks")]
    pub model_calls: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub compaction: Compaction,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Timer {
    /// A state or a node, a position in its `after`, and whether any time had to pass.
    After(Str, usize, bool),
    Send {
        to: Str,
        event: Value,
        id: Option<Str>,
        /// No time had to pass, so it does not start the count toward the limits again.
        #[serde(default, skip_serializing_if = "is_default")]
        immediate: bool,
    },
    /// A child's timeout, or the end of a retry's wait.
    Job(Id),
}

impl Timer {
    pub fn tag(&self) -> Option<Str> {
        match self {
            Self::After(state, ..) => Some(state.clone()),
            Self::Send { id, .. } => id.as_deref().map(Self::send_tag),
            Self::Job(_) => None,
        }
    }

    /// No state's path starts with a dot.
    pub fn send_tag(id: &str) -> Str {
        format!(".{id}").into()
    }
}

/// What a node gave, kept until the barrier.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeResult {
    pub signal: Str,
    /// Set when a deadline passed: its position in the node's `after`.
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub assign: Vec<(Str, Value)>,
    #[serde(skip_serializing_if = "is_default")]
    pub unset: Vec<Str>,
    #[serde(skip_serializing_if = "is_default")]
    pub patch: Vec<(Str, Value)>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
}
