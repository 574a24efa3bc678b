//! What a tree's state asks of the world around it.

use futures::future::AbortRegistration;
use ractor::ActorRef;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::inbox::ReplyTo;
use crate::error::Error;
use crate::journal::records::Checkpoint;
use crate::machine::data::duration::Millis;
use crate::machine::data::value::Str;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::CallResult;
use crate::machine::state::snapshot::{Id, Outcome};
use crate::runtime::command::Answer;
use crate::runtime::fair::Priority;
use crate::runtime::host::CallRequest;

/// Something to do once the tree's lock is released.
///
/// The actions of one update are done in order. Those of two updates may be done by two threads at once, so no action
/// depends on one that another update asked for.
pub enum Action {
    /// Spawn an actor for the run, and attach it.
    StartActor(Path),
    /// Tell an actor that it has input.
    NotifyActor(ActorRef<()>),
    StopActor(ActorRef<()>),
    StartCall(Box<PendingCall>),
    CancelCall(CancellationToken),
    /// Something has joined this queue, and room may have come since it was refused.
    LookAtQueue(Str),
    /// Give back the slot of a run that has ended.
    ReleaseSlot {
        queue: Str,
        run: Path,
    },
    /// Wake the run at this time, unless the alarm has been withdrawn.
    SetAlarm {
        run: Path,
        due: Millis,
        withdrawn: AbortRegistration,
    },
    /// The run may hibernate. The ticket names this spell of idleness.
    ListIdle {
        run: Path,
        ticket: u64,
    },
    UnlistIdle {
        ticket: u64,
    },
    Answer(ReplyTo, Result<Answer, Error>),
    /// All that was written before a barrier is durable.
    PassBarrier(oneshot::Sender<()>),
    /// Give a run's durable state to one who asked for it.
    Show(oneshot::Sender<Checkpoint>, Box<Checkpoint>),
    /// Give a run's durable outcome to one who waits for it.
    TellOutcome(oneshot::Sender<Outcome>, Outcome),
    /// Have the committer come for the next batch.
    QueueCommit(Priority),
    /// Have those who wait for some state of the tree look again.
    WakeWaiters,
    /// The tree has dropped what it held in memory, perhaps with work unfinished.
    Aborted {
        is_leased: bool,
    },
    /// Those who wait for a run's end must learn that one cannot go on.
    Blocked,
    /// Put the paused runs on the shelf if there are any, release the lease if there is one, and tell the tree.
    Release {
        has_pauses: bool,
        is_leased: bool,
    },
    /// Take the tree off the list of open trees, and tell it so.
    Remove,
}

/// A call that starts once the step which asked for it is durable.
pub struct PendingCall {
    pub run: Path,
    pub job: Id,
    pub turn: u32,
    pub cancel: CancellationToken,
    pub work: CallWork,
}

pub enum CallWork {
    /// The result is known without asking the world: an echo, or a call that cannot be made.
    Ready(CallResult),
    Request(Box<CallRequest>, Span),
}
