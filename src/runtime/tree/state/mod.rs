//! The state of an open tree.

mod actor;
mod calls;
mod commits;
mod input;
#[cfg(test)]
mod invariants;
mod life;
mod resting;

use std::collections::BTreeMap;

use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::journal::reader::Pauses;
use crate::journal::writes::{EncodedMessage, EncodedStep};
use crate::machine::data::duration::Millis;
use crate::machine::data::quota;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::Str;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::{Input, Reply};
use crate::machine::state::snapshot::{Id, Outcome};
use crate::runtime::command::Breakpoint;
use crate::runtime::error::TreeError;
use crate::runtime::tree::action::{Action, PendingCall};
use crate::runtime::tree::awake::AwakeRun;
use crate::runtime::tree::batch::{Batches, ObservedStep};
use crate::runtime::tree::checks::TreeChecks;
use crate::runtime::tree::inbox::{Envelope, Payload};
use crate::runtime::tree::turns::Turns;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Taking the lease and reading the store. No run is awake yet.
    Loading,
    /// Taking stored messages and overdue timers. Only timers due by then fire, and no call starts.
    Opening(Millis),
    Open,
    Pruning,
    Closing,
    Closed,
}

/// How a run stands, as only its actor knows.
pub struct RunFacts<'a> {
    pub condition: Condition<'a>,
    pub has_more: bool,
    pub due: Option<Millis>,
    pub stays_awake: bool,
}

#[derive(Clone, Copy)]
pub enum Condition<'a> {
    Going,
    /// This process can only cancel or upgrade it, for this reason.
    Blocked(&'a Error),
    /// It has ended, or does not exist.
    Over,
    /// It could not be loaded.
    Broken,
}

/// What a run's actor is to do next.
pub enum Next {
    Step(Input),
    Take(Payload),
    /// Show its state to those who have asked.
    Show,
    /// Keep a call's result as a message, since the run is held.
    StoreResult(Box<Reply>, Usage),
    StartCalls,
    /// The tree is too far ahead of the disk.
    WaitForCommit,
    Rest,
}

/// A step that a run has taken, ready for its tree's next commit.
pub struct TakenStep {
    pub number: u64,
    pub at: Millis,
    pub was_slow: bool,
    pub encoded: EncodedStep,
    pub effects: Vec<StepEffect>,
    pub ends_run: bool,
    /// How the run has ended, by this step or an earlier one.
    pub outcome: Option<Outcome>,
    pub observed: Option<ObservedStep>,
}

pub enum StepEffect {
    Call(Box<PendingCall>),
    Abort(Id),
    Send(Path, EncodedMessage),
    /// With the name of the limit's queue.
    ReleaseSlot(Str),
}

/// A tree's share of the coordinator's gauges.
#[derive(Clone, Copy)]
pub struct Load {
    pub awake: usize,
    pub is_at_work: bool,
}

/// All that an open tree holds in memory, but for the runs' snapshots, which their actors own.
///
/// No method does I/O, waits, or runs a user's code. Each changes the state and may put [`Action`]s in the outbox;
/// [`Self::end_update`] hands these over, to be done once the lock is released. The methods come in families, a file each:
///
/// 1. the tree's life: opening, pinning, aborting and closing;
/// 2. input for runs, and waking them;
/// 3. what a run's actor calls: `next_input`, then `record_step` or `finish_input`;
/// 4. calls, pauses and cancels;
/// 5. what the committer calls: `take_batch`, then `finish_batch`;
/// 6. turns, resting and hibernation.
pub struct TreeState {
    phase: Phase,
    is_leased: bool,
    /// How many handles keep the tree open.
    pins: usize,
    /// Set once all that was not durable has been discarded.
    abort_reason: Option<TreeError>,
    /// The runs that cannot go on here, and why.
    blocked: BTreeMap<Path, Error>,
    /// Commands that came while the tree was loading.
    early: Vec<(Path, Envelope)>,
    /// The coordinator's: once it is cancelled, nothing new starts.
    stopping: CancellationToken,

    runs: HashMap<Path, AwakeRun>,
    /// How many of the runs are running or wait for their turn.
    running: usize,
    turns: Turns,
    /// How many calls they have in flight.
    in_flight: usize,
    was_last_step_slow: bool,
    /// As the root was started with.
    given_priority: quota::Priority,

    batches: Batches,
    pauses: Pauses,
    /// Runs cancelled from outside, whose descendants may not have heard yet.
    cancelled: Vec<Path>,
    breakpoints: HashMap<Path, Breakpoint>,
    /// What the whole tree has used, with results that no step has taken yet.
    spent: Usage,
    /// How many runs the tree has started, if it has a limit on that.
    run_count: Option<u64>,
    checks: TreeChecks,

    has_waiters: bool,
    outbox: Vec<Action>,
}
