//! The lock around a tree's state, and waiting for that state to change.

use std::collections::BTreeSet;
use std::future::ready;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::action::Action;
use super::budget::Budget;
use super::state::{Phase, TreeState};
use crate::error::Error;
use crate::journal::records::RunMetadata;
use crate::journal::scans;
use crate::machine::data::duration::Millis;
use crate::machine::data::limits::Limits;
use crate::machine::data::quota::Priority;
use crate::machine::data::value::Value;
use crate::machine::definition::script::Script;
use crate::machine::state::path::Path;
use crate::runtime::error::{TreeError, panic_message};
use crate::runtime::shared::Shared;

/// Carries out what trees ask for. It is called with no lock held.
pub trait Driver: Send + Sync {
    fn perform(&self, tree: &Arc<Tree>, action: Action);
}

/// What holds for every run of a tree.
pub struct Rules {
    pub limits: Limits,
    pub priority: Priority,
    /// What expressions know of the tree.
    pub tree: Value,
    pub script: Option<Arc<Script>>,
    /// Set if the true rules, or what the tree has spent, cannot be read. Its runs can then only be cancelled.
    pub damage: Option<Error>,
    /// The rules that have taken the place of these. Steps under way may still be borrowing these.
    successor: OnceLock<Box<Rules>>,
}

pub struct Tree {
    pub root: Path,
    pub shared: Arc<Shared>,
    pub budget: Budget,
    driver: Arc<dyn Driver>,
    rules: OnceLock<Rules>,
    state: Mutex<TreeState>,
    changed: Notify,
}

impl Tree {
    pub fn pinned(shared: Arc<Shared>, driver: Arc<dyn Driver>, root: Path, phase: Phase) -> Pin {
        let state = Mutex::new(TreeState::new(&root, phase, shared.stopping.clone()));
        let (budget, changed) = (Budget::default(), Notify::new());
        Pin(Arc::new(Self { root, shared, budget, driver, rules: OnceLock::new(), state, changed }))
    }

    /// Keeps the tree open. `None` if it is on its way out.
    pub fn pin(self: &Arc<Self>) -> Option<Pin> {
        self.update(TreeState::pin).then(|| Pin(self.clone()))
    }

    pub fn read<T>(&self, read: impl FnOnce(&TreeState) -> T) -> T {
        read(&self.state.lock())
    }

    /// Changes the state under the lock, releases the lock, and then does what the change asked for.
    pub fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut TreeState) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.load();
        let result = change(&mut state);
        let actions = state.end_update();
        let after = state.load();
        self.shared.counters.awake.shift(before.awake, after.awake);
        self.shared.counters.trees_at_work.shift(before.is_at_work.into(), after.is_at_work.into());
        #[cfg(test)]
        if let Some(report) = &self.shared.settings.on_broken_invariant {
            for invariant in state.broken_invariants() {
                report(&self.root, invariant);
            }
        }
        drop(state);
        for action in actions {
            self.driver.perform(self, action);
        }
        result
    }

    pub fn abort(self: &Arc<Self>, reason: TreeError) {
        self.update(|state| state.abort(reason));
    }

    /// Does work that the tree cannot go on without, and aborts the tree if it fails or panics.
    pub async fn abort_on_failure(self: &Arc<Self>, work: impl Future<Output = Result<(), TreeError>>) {
        match AssertUnwindSafe(work).catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(reason)) => self.abort(reason),
            Err(panic) => {
                let why = format!("the work on a tree panicked: {}", panic_message(&*panic));
                tracing::error!(run = %self.root, "{why}");
                self.abort(Error::Unavailable(why).into());
            }
        }
    }

    pub fn rules(&self) -> Result<&Rules, Error> {
        let mut rules = self.rules.get().ok_or_else(Error::pruned)?;
        while let Some(successor) = rules.successor.get() {
            rules = successor;
        }
        Ok(rules)
    }

    /// Puts the tree under other limits. Only the root's actor calls this, and its next step stores them in its head.
    pub fn set_limits(self: &Arc<Self>, limits: Limits) -> Result<(), Error> {
        let Rules { priority, tree, script, damage, successor, .. } = self.rules()?;
        let (priority, tree, script, damage) = (*priority, tree.clone(), script.clone(), damage.clone());
        successor
            .get_or_init(|| Box::new(Rules { limits, priority, tree, script, damage, successor: OnceLock::new() }));
        // A tree that had no limit on its runs has not counted them, and begins now.
        if limits.runs.is_some() {
            self.update(|state| state.count_runs(1));
        }
        Ok(())
    }

    /// Sets the rules from the root's head, unless they are set.
    pub async fn configure(self: &Arc<Self>, root: &RunMetadata) -> Result<(), Error> {
        let config = &root.terms;
        let script = self.shared.catalog.script(config.script.as_ref()).await?;
        if self.rules.get().is_none() {
            let checks = Box::pin(super::checks::load(&self.shared, &self.root, root)).await?;
            self.update(|state| state.load_checks(checks));
        }
        if config.limits.runs.is_some() {
            let stored = scans::run_count(&self.shared.journal, &self.root).await?;
            self.update(|state| state.count_runs(stored));
        }
        if config.priority != Priority::Normal {
            self.update(|state| state.set_priority(config.priority));
        }
        self.rules.get_or_init(|| Rules {
            limits: config.limits,
            priority: config.priority,
            tree: root.tree_value(),
            script,
            damage: None,
            successor: OnceLock::new(),
        });
        Ok(())
    }

    /// Sets rules under which no run goes on, unless rules are set.
    pub fn configure_as_damaged(&self, damage: Error) {
        self.rules.get_or_init(|| Rules {
            limits: Limits::default(),
            priority: Priority::Normal,
            tree: Value::Null,
            script: None,
            damage: Some(damage),
            successor: OnceLock::new(),
        });
    }

    /// Reads the stored timers of the tree's runs that are due by `until`.
    pub async fn timers_until(&self, until: Millis) -> Result<BTreeSet<(Millis, Path)>, Error> {
        let timers = self.shared.journal.timers(self.root.as_str());
        timers.try_take_while(|(due, _)| ready(Ok(*due <= until))).try_collect().await
    }

    /// Waits until `holds`, or fails if the tree aborts. It looks only when no actor runs or the phase has changed.
    pub async fn wait_for(&self, holds: impl Fn(&TreeState) -> bool) -> Result<(), TreeError> {
        let outcome = |state: &TreeState| match state.abort_reason() {
            Some(reason) => Some(Err(reason.clone())),
            None => holds(state).then_some(Ok(())),
        };
        self.watch(outcome).await
    }

    pub async fn closed(&self) {
        self.watch(|state| (state.phase() == Phase::Closed).then_some(())).await;
    }

    async fn watch<T>(&self, find: impl Fn(&TreeState) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            {
                let mut state = self.state.lock();
                if let Some(found) = find(&state) {
                    return found;
                }
                state.add_waiter();
            }
            changed.await;
        }
    }

    pub fn wake_waiters(&self) {
        self.changed.notify_waiters();
    }

    /// Waits until all that has been written so far is durable.
    pub async fn barrier(self: &Arc<Self>) -> Result<(), TreeError> {
        let (passed, receiver) = oneshot::channel();
        self.update(|state| state.add_barrier(passed));
        self.receive(receiver).await
    }

    /// As [`Self::barrier`], for a run that is about to read its own steps from the store.
    pub async fn flush_steps(self: &Arc<Self>) -> Result<(), Error> {
        self.barrier().await.map_err(|_| Error::Unavailable("the store did not take the last step".to_owned()))
    }

    /// Waits for something that the tree sends, or for the reason why it never will.
    pub async fn receive<T>(&self, receiver: oneshot::Receiver<T>) -> Result<T, TreeError> {
        let reason = |state: &TreeState| state.abort_reason().cloned().unwrap_or_else(|| Error::shut_down().into());
        receiver.await.map_err(|_| self.read(reason))
    }
}

/// Keeps a tree open.
pub struct Pin(Arc<Tree>);

impl Deref for Pin {
    type Target = Arc<Tree>;

    fn deref(&self) -> &Arc<Tree> {
        &self.0
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.update(TreeState::unpin);
    }
}
