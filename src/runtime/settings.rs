//! How a coordinator is set up.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::journal::records::Record;
use crate::machine::data::duration::Millis;
use crate::machine::data::value::Str;
#[cfg(test)]
use crate::machine::{definition::agent::Agent, state::path::Path, state::snapshot::Snapshot};

/// Takes the run's id, the step and its record, once that is durable.
pub type Watcher = Arc<dyn Fn(&Str, u64, &Record) + Send + Sync>;

/// The one invariant that holds only at a tree's owner. A node that has lost its lease reads what another writes, and
/// commits nothing.
#[cfg(test)]
pub const MESSAGES_IN_ORDER: &str = "messages wait in order, each once";

/// Takes the tree's root and the invariant.
#[cfg(test)]
pub type InvariantHook = Arc<dyn Fn(&Path, &str) + Send + Sync>;

#[cfg(test)]
pub type StepHook = Arc<dyn Fn(&Path, &Agent, &Snapshot) + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    /// Whether to drive every tree in the store, and not only those that are asked about.
    pub recover: bool,
    /// The agents whose calls are made here, if not all.
    pub only: Option<Vec<Str>>,
    pub hibernate_after: Duration,
    pub max_awake: usize,
    pub max_queued: usize,
    pub retention: Option<Duration>,
    /// How long a live run keeps its steps, if not for ever.
    pub trim_after: Option<Duration>,
    pub grace: Duration,
    /// How long a worker may be silent about a call that it has.
    pub worker_timeout: Duration,
    /// A call fails once this many workers have fallen silent with it.
    pub max_lost_workers: u32,
    /// How often stored timers are looked at.
    pub sweep_every: Duration,
    pub clock: Arc<dyn Fn() -> Millis + Send + Sync>,
    pub watcher: Option<Watcher>,
    /// If set, each change to a tree is followed by a check of its invariants, and this hears of those that fail.
    #[cfg(test)]
    pub on_broken_invariant: Option<InvariantHook>,
    /// If set, a run's actor calls this after each step, before the step is recorded.
    #[cfg(test)]
    pub on_step: Option<StepHook>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            recover: true,
            only: None,
            hibernate_after: Duration::from_secs(30),
            max_awake: 4096,
            max_queued: 16_384,
            retention: None,
            trim_after: None,
            grace: Duration::from_secs(3),
            worker_timeout: Duration::from_secs(10),
            max_lost_workers: 5,
            sweep_every: Duration::from_secs(1),
            clock: Arc::new(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as Millis)),
            watcher: None,
            #[cfg(test)]
            on_broken_invariant: None,
            #[cfg(test)]
            on_step: None,
        }
    }
}
