//! What all the trees of one coordinator use.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::catalog::Catalog;
use super::counters::Counters;
use super::host::Host;
use super::limits::limiter::Limiter;
use super::limits::permit::Applicant;
use super::pace::Pacing;
use super::pool::Workers;
use super::settings::Settings;
use super::signals::Signals;
use crate::error::Error;
use crate::journal::reader::JournalReader;
use crate::machine::data::duration::Millis;
use crate::machine::data::quota::Priority;
use crate::machine::definition::registry::Registry;
use crate::machine::state::path::Path;

pub struct Shared {
    pub journal: JournalReader,
    pub catalog: Catalog,
    pub settings: Settings,
    pub signals: Signals,
    pub counters: Counters,
    pub workers: Workers,
    /// The tasks that make calls.
    pub calls: TaskTracker,
    /// Once this is cancelled, nothing new starts.
    pub stopping: CancellationToken,
    /// Once this is cancelled, what is still under way is dropped.
    pub(super) stopped: CancellationToken,
    pub(super) host: Arc<dyn Host>,
    pub(super) background: TaskTracker,
    pub(super) pacing: Pacing,
    pub(super) limiter: Limiter,
    runtime: Handle,
}

impl Shared {
    pub(super) fn new(journal: JournalReader, host: Arc<dyn Host>, registry: Registry, settings: Settings) -> Self {
        Self {
            catalog: Catalog::new(registry, journal.clone(), host.clone()),
            journal,
            settings,
            host,
            signals: Signals::default(),
            counters: Counters::default(),
            workers: Workers::default(),
            calls: TaskTracker::new(),
            background: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            pacing: Pacing::new(&Handle::current()),
            limiter: Limiter::default(),
            runtime: Handle::current(),
        }
    }

    pub fn now(&self) -> Millis {
        (self.settings.clock)()
    }

    /// Gives the time that many sweeps from now. A timer due by then needs an alarm, since a sweep might come too late.
    pub(super) fn after_sweeps(&self, sweeps: u32) -> Millis {
        self.now() + (self.settings.sweep_every * sweeps).as_millis() as Millis
    }

    /// Gives what a run needs to ask for a share of a limit.
    pub(super) fn applicant<'a>(&'a self, run: &'a Path, priority: Priority) -> Applicant<'a> {
        Applicant { limiter: &self.limiter, stopped: &self.stopped, run, priority, now: self.now() }
    }

    /// Runs a background task until it ends or the coordinator has stopped.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.background.spawn_on(self.stopped.clone().run_until_cancelled_owned(task), &self.runtime);
    }

    /// As [`Self::spawn`], for work that often has nothing to wait for. It becomes a task only once it has.
    pub(super) fn begin(&self, work: impl Future<Output = ()> + Send + 'static) {
        let (mut work, _runtime) = (Box::pin(work), self.runtime.enter());
        if (&mut work).now_or_never().is_none() {
            self.spawn(work);
        }
    }

    /// Asks the store whether an open tree is still this coordinator's.
    pub(super) async fn holds_lease(&self, root: &Path) -> Result<bool, Error> {
        let Some(peers) = self.journal.store.peers() else { return Ok(true) };
        Ok(peers.holds(root.as_str()).await?)
    }

    /// Waits for a signal, at most for `longest`. Fails if the coordinator stops meanwhile.
    pub async fn wait_for_signal(&self, signal: &mut watch::Receiver<()>, longest: Duration) -> Result<(), Error> {
        match self.stopped.run_until_cancelled(tokio::time::timeout(longest, signal.changed())).await {
            Some(_) => Ok(()),
            None => Err(Error::shut_down()),
        }
    }

    /// Sleeps, and fails if the coordinator stops meanwhile.
    pub async fn sleep(&self, duration: Duration) -> Result<(), Error> {
        self.stopped.run_until_cancelled(tokio::time::sleep(duration)).await.ok_or_else(Error::shut_down)
    }
}

/// Turns milliseconds into a duration. A time that has passed takes none.
pub fn duration_of(millis: Millis) -> Duration {
    Duration::from_millis(millis.max(0).unsigned_abs())
}
