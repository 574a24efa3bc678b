//! What goes into a step, and what comes out.

use super::change::Change;
pub use super::message::{AgentRef, BuiltIn, CallResult, Child, Message, Reply, Start, UndoState};
use super::path::Path;
use super::queue::{OnAdmission, Queued};
use super::snapshot::{Id, NodeResult, Origin, Snapshot, Successes};
use crate::machine::data::failure::Failure;
use crate::machine::data::value::{Map, Str, Value};

#[derive(Clone, Debug)]
pub enum Input {
    /// An event from outside, which is refused if nothing takes it.
    Event(Value),
    Message(Message),
    /// Fires the earliest timer.
    Timer,
    /// The next part of work that takes more than one step. See [`crate::machine::step::has_more`].
    Continue,
    /// Fails the run where it stands.
    Fail(Failure),
    /// Goes on from this snapshot, starting again what was in flight in it.
    Restore(Box<Snapshot>, Restore),
    /// A start or an event, whose expressions see this as `caller`.
    From(Value, Box<Input>),
    /// An event that comes while chats are replying, with the id and the text so far of each of those calls.
    DuringReplies(Vec<(Str, Str)>, Box<Input>),
    /// Puts something for which a limit has no room in that limit's queue.
    Queue(Queueing, Box<Queued>),
}

#[derive(Clone, Debug)]
pub enum Queueing {
    Call {
        job: Id,
        turn: u32,
    },
    /// A new run, which starts once it has a slot.
    Start(Origin),
    /// A run that has taken steps.
    Run(OnAdmission),
}

impl Input {
    /// Names the caller of a start or an event. Any other input has none.
    pub fn sent_by(self, caller: Option<Value>) -> Self {
        match (&self, caller) {
            (Self::Event(_) | Self::Message(Message::Start(_)) | Self::Queue(Queueing::Start(_), _), Some(caller)) => {
                Self::From(caller, Box::new(self))
            }
            _ => self,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Restore {
    /// The same run again. Jobs in the phase `New` start again.
    Retry {
        /// The jobs whose input must be worked out again.
        stale: Vec<Id>,
        /// The program that the run has moved to, and that its children are to move to.
        program: Option<Str>,
    },
    /// A new run, with these fields changed.
    Fork { set: Map },
    /// The same run under a new version of its agent.
    Upgrade,
}

/// What a step asks of the world, once it is durable. Timers are not here: see [`Snapshot::next_due`].
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Start this job's call. See [`crate::machine::step::jobs::call::Call::of`].
    Call(Id),
    Abort(Id),
    Send(Path, Message),
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    /// What the run took, for people: an event, or `{type: timer | done | error | start | …}`.
    pub input: Value,
    pub changes: Vec<Change>,
    pub effects: Vec<Effect>,
    /// The agent's own events.
    pub emitted: Vec<Value>,
    /// Built-in events and warnings.
    pub notes: Vec<Value>,
    /// Every state or node entered, however briefly.
    pub entered: Vec<Str>,
    /// For observers, and never stored.
    pub barriers: Vec<Barrier>,
    /// The positions of the checks whose goals it met.
    pub met: Vec<usize>,
    /// The tree's counts, if it changed them.
    pub done: Option<Successes>,
}

/// The nodes of a super-step that has ended, with what they gave.
pub type Barrier = Vec<(Str, NodeResult)>;

/// An input that changed nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NotAccepted(String),
    InvalidEvent(String),
    InvalidInput(String),
    TooLarge(String),
    /// A result or a message that nothing waits for any more.
    Late,
}

pub const CHILD_DONE: &str = "child.done";
pub const CHILD_FAILED: &str = "child.failed";

pub fn event(kind: &str) -> Value {
    Value::object([("type", kind.into())])
}

pub fn type_of(event: &Value) -> &str {
    event.field("type").as_str().unwrap_or_default()
}

/// Only the runtime may say that a child has ended.
pub fn is_reserved(kind: &str) -> bool {
    kind == CHILD_DONE || kind == CHILD_FAILED
}

/// The `callId` that all events of one try of a job share.
pub fn call_id(job: Id, turn: u32) -> Str {
    let mut id = smol_str::SmolStrBuilder::new();
    id.push_str(itoa::Buffer::new().format(job));
    id.push('-');
    id.push_str(itoa::Buffer::new().format(turn));
    id.finish()
}
