//! One coordinator's runtime: it opens trees, carries out what they ask for, and stops them.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::Abortable;
use ractor::ActorCell;
use tokio::sync::{Semaphore, oneshot};

use super::background::committer::Committer;
use super::background::hibernation::{self, IdleRuns};
use super::calls::dispatch;
use super::calls::gates::Gates;
use super::error::TreeError;
use super::limits::permit::release_of_run;
use super::run::actor;
use super::shared::Shared;
use super::tree::action::Action;
use super::tree::handle::{Driver, Pin, Tree};
use super::tree::open_trees::{Found, OpenTrees};
use super::tree::opening::{self, Age};
use super::tree::state::{Phase, TreeState};
use crate::error::Error;
use crate::journal::records::Checkpoint;
use crate::journal::shelf;
use crate::machine::state::path::Path;

/// How often the store is read for news of a tree that another coordinator owns.
pub(super) const POLL: Duration = Duration::from_millis(50);
/// How long a shutdown waits for tasks that it has told to stop.
const EXIT_WAIT: Duration = Duration::from_secs(5);

/// How long a reader waits for an awake run before it reads the store instead.
const READ_WAIT: Duration = Duration::from_millis(500);

/// It dereferences to what its trees share.
pub struct Engine {
    pub(super) shared: Arc<Shared>,
    pub(super) trees: Arc<OpenTrees>,
    pub(super) committer: Committer,
    pub(super) idle_runs: IdleRuns,
    pub(super) gates: Arc<Gates>,
    /// Bounds the commands under way.
    pub(super) admission: Semaphore,
    /// A tree was dropped with work unfinished, so the next sweep must look for it.
    pub(super) needs_recovery: AtomicBool,
    supervisor: ActorCell,
}

impl Deref for Engine {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Engine {
    pub(super) fn new(shared: Shared, trees: Arc<OpenTrees>, supervisor: ActorCell) -> Self {
        Self {
            admission: Semaphore::new(shared.settings.max_queued.min(Semaphore::MAX_PERMITS)),
            shared: Arc::new(shared),
            trees,
            committer: Committer::default(),
            idle_runs: IdleRuns::default(),
            gates: Arc::default(),
            needs_recovery: AtomicBool::new(false),
            supervisor,
        }
    }

    /// Takes a tree over unless it is open, and gives it once it takes commands.
    pub(super) async fn open(self: &Arc<Self>, root: &Path) -> Result<Pin, TreeError> {
        self.open_as(root, Age::MaybeStored).await
    }

    pub(super) async fn open_as(self: &Arc<Self>, root: &Path, age: Age) -> Result<Pin, TreeError> {
        let tree = self.begin_opening(root, age, |_| ()).await?;
        tree.wait_for(|state| !state.is_opening()).await?;
        Ok(tree)
    }

    /// Gives a tree that is open or opening. If this call is what takes it over, `first` is done before anything else.
    pub(super) async fn begin_opening(
        self: &Arc<Self>,
        root: &Path,
        age: Age,
        first: impl FnOnce(&mut TreeState),
    ) -> Result<Pin, TreeError> {
        let is_ready = age == Age::New && self.journal.store.peers().is_none();
        let phase = if is_ready { Phase::Open } else { Phase::Loading };
        while !self.stopping.is_cancelled() {
            let make = || Tree::pinned(self.shared.clone(), self.clone(), root.clone(), phase);
            match self.trees.get_or_make(root, make) {
                Found::Made(pin) => {
                    pin.update(first);
                    if !is_ready && let Some(tree) = pin.pin() {
                        // It must finish even if this caller gives up.
                        self.begin(async move { tree.abort_on_failure(opening::take_over(&tree, age)).await });
                    }
                    return Ok(pin);
                }
                Found::Existing(tree) => {
                    let Some(pin) = tree.pin() else {
                        self.stopped.run_until_cancelled(tree.closed()).await;
                        continue;
                    };
                    // Another coordinator may have moved the tree on, and then even a refusal from memory is wrong.
                    if pin.read(TreeState::is_opening) || self.holds_lease(root).await? {
                        return Ok(pin);
                    }
                    pin.abort(TreeError::Stale);
                }
            }
        }
        Err(Error::shut_down().into())
    }

    /// Gives a run's durable state from memory. `None` if the run is not awake here, or is too busy to be asked.
    pub async fn latest(&self, run: &Path) -> Option<Checkpoint> {
        let tree = self.trees.get(run.uid())?;
        let (reader, shown) = oneshot::channel();
        tree.update(|state| state.add_reader(run, reader));
        let state = tokio::time::timeout(READ_WAIT, shown).await.ok()?.ok()?;
        // Another coordinator may have moved the run on.
        self.holds_lease(&tree.root).await.ok()?.then_some(state)
    }

    /// Says how long a follower of a tree may wait for a signal before it must read the store again.
    pub fn poll_interval(&self, uid: &str) -> Duration {
        match self.journal.store.peers() {
            Some(_) if self.trees.contains(uid) => self.settings.sweep_every,
            Some(_) => POLL * 2,
            None => Duration::MAX,
        }
    }

    /// Starts nothing new, gives the calls in flight their grace, and closes the store.
    pub async fn shutdown(&self) {
        self.stopping.cancel();
        self.calls.close();
        let finish = async {
            self.calls.wait().await;
            for tree in self.trees.all() {
                drop(tree.wait_for(TreeState::is_drained).await);
            }
            self.limiter.flushed().await;
        };
        if tokio::time::timeout(self.settings.grace, finish).await.is_err() {
            tracing::info!("calls still in flight are stopped, and start again when their runs resume");
        }
        self.halt();
        self.background.close();
        // A task that blocks its thread cannot be stopped, and must not hold up the exit.
        let stopped = async { tokio::join!(self.calls.wait(), self.background.wait()) };
        drop(tokio::time::timeout(EXIT_WAIT, stopped).await);
        self.host.close().await;
        self.journal.store.close().await;
    }

    /// Stops at once, as a kill would.
    pub fn halt(&self) {
        self.stopping.cancel();
        self.stopped.cancel();
        for tree in self.trees.all() {
            tree.abort(Error::shut_down().into());
        }
        self.supervisor.stop(None);
    }

    fn start_actor(&self, tree: &Arc<Tree>, run: &Path) {
        let actor = if self.stopped.is_cancelled() { None } else { actor::spawn(tree, run, self.supervisor.clone()) };
        match actor {
            Some(actor) => tree.update(|state| state.attach_actor(run, actor)),
            None => tree.abort(Error::shut_down().into()),
        }
    }

    /// Does what a tree that is closing must do while it is still this coordinator's.
    fn release(&self, tree: &Arc<Tree>, has_pauses: bool, is_leased: bool) {
        // Only a coordinator that sweeps the store gains by the shelf.
        let shelves = has_pauses && self.settings.recover;
        // Once the engine has stopped, closing the store gives up every lease.
        if (!shelves && !is_leased) || self.stopped.is_cancelled() {
            return tree.update(TreeState::released);
        }
        let tree = tree.clone();
        self.begin(async move {
            let journal = &tree.shared.journal;
            let release = async {
                if shelves && let Err(error) = Box::pin(shelf::shelve(journal, &tree.root)).await {
                    tracing::warn!(run = %tree.root, %error, "a paused run could not be set aside");
                }
                if is_leased && let Some(peers) = journal.store.peers() {
                    peers.release(tree.root.as_str()).await;
                }
                Ok(())
            };
            tree.abort_on_failure(release).await;
            tree.update(TreeState::released);
        });
    }
}

impl Driver for Engine {
    fn perform(&self, tree: &Arc<Tree>, action: Action) {
        match action {
            Action::StartActor(run) => self.start_actor(tree, &run),
            // If the actor has just died, the supervisor notifies its successor.
            Action::NotifyActor(actor) => drop(actor.cast(())),
            Action::StopActor(actor) => drop(actor.drain()),
            Action::StartCall(call) => dispatch::start(tree, &self.gates, call),
            Action::CancelCall(call) => call.cancel(),
            Action::LookAtQueue(queue) => self.limiter.look_at(&queue),
            Action::ReleaseSlot { queue, run } => self.limiter.tell(&queue, release_of_run(&run)),
            Action::SetAlarm { run, due, withdrawn } => {
                tokio::spawn(Abortable::new(hibernation::alarm(tree.clone(), run, due), withdrawn));
            }
            Action::ListIdle { run, ticket } => self.idle_runs.add(ticket, tree, run),
            Action::UnlistIdle { ticket } => self.idle_runs.remove(ticket),
            Action::Answer(reply_to, answer) => drop(reply_to.send(answer)),
            Action::PassBarrier(passed) => _ = passed.send(()),
            Action::Show(reader, state) => drop(reader.send(*state)),
            Action::TellOutcome(watcher, outcome) => drop(watcher.send(outcome)),
            Action::QueueCommit(priority) => self.committer.queue(tree, priority),
            Action::WakeWaiters => tree.wake_waiters(),
            Action::Aborted { is_leased } => {
                if is_leased || self.journal.store.peers().is_none() {
                    self.needs_recovery.store(true, Ordering::Relaxed);
                    self.signals.committed(tree.root.as_str(), true);
                }
            }
            Action::Blocked => self.signals.committed(tree.root.as_str(), true),
            Action::Release { has_pauses, is_leased } => self.release(tree, has_pauses, is_leased),
            Action::Remove => {
                self.trees.remove(&tree.root);
                tree.update(TreeState::removed);
            }
        }
    }
}
