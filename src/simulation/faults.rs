//! What fails on purpose between a process and its data: a store of its own, or the network to a database.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::world::{World, step_in};
use crate::store::simulated::Network;
use crate::store::{Commit, Scan, Store, StoreError, Verdict, Write};

/// The faults of one process.
pub struct Faults {
    world: Arc<World>,
    /// Once this is cancelled, nothing more leaves the process or reaches it.
    pub killed: CancellationToken,
    /// Until then, the network holds back all that the process sends and is sent.
    cut_off_until: Mutex<Instant>,
    /// Commits that were applied, and may arrive again.
    applied: Mutex<Vec<Commit>>,
}

impl Faults {
    pub fn new(world: Arc<World>) -> Arc<Self> {
        let (killed, cut_off_until) = (CancellationToken::new(), Mutex::new(Instant::now()));
        Arc::new(Self { world, killed, cut_off_until, applied: Mutex::default() })
    }

    pub fn kill(&self) {
        self.world.note("a process is killed");
        self.killed.cancel();
    }

    /// Cuts the process off for less than its lease, for more, or for longer than it goes on trying.
    fn cut_off(&self) {
        self.world.note("a node is cut off");
        let length = Duration::from_millis(self.world.pick(&[700, 2600, 7000]));
        *self.cut_off_until.lock() = Instant::now() + length;
        let cuts_end = &mut *self.world.cuts_end.lock();
        *cuts_end = (*cuts_end).max(self.world.elapsed() + length);
    }

    async fn stop_if_killed(&self) {
        if self.killed.is_cancelled() {
            std::future::pending().await
        }
    }

    async fn read_fault(&self) -> Result<(), StoreError> {
        self.world.delay(2).await;
        self.stop_if_killed().await;
        if self.world.is_unlucky(30) { Err(StoreError::new("a read failed")) } else { Ok(()) }
    }

    fn apply(&self, commit: Commit) -> Verdict {
        let verdict = self.world.write(commit.writes.clone(), &|_| true);
        let applied = &mut *self.applied.lock();
        if verdict == Verdict::Committed && commit.writes.iter().any(|write| step_in(write).is_some()) {
            applied.push(commit);
        } else {
            // It may be a prune, after which an old step would find its key free.
            applied.retain(|earlier| earlier.tree != commit.tree);
        }
        verdict
    }
}

#[async_trait]
impl Store for Faults {
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.read_fault().await?;
        self.world.disk.get(key).await
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.read_fault().await?;
        self.world.disk.scan(scan).await
    }

    async fn commit(&self, commits: Vec<Commit>) -> Result<Vec<Verdict>, StoreError> {
        let world = &self.world;
        world.delay(4).await;
        self.stop_if_killed().await;
        if world.is_unlucky(1) {
            let repeated = world.rng.lock().choice(self.applied.lock().iter()).cloned();
            if let Some(commit) = repeated {
                world.write(commit.writes, &|_| true);
            }
        }
        // A fault strikes before the group, after it, or anywhere between two of its commits.
        let cut = world.is_unlucky(1).then(|| world.roll(commits.len() as u64 + 1) as usize);
        world.trace(format_args!("{} commits, cut at {cut:?}", commits.len()));
        let verdicts = commits.into_iter().take(cut.unwrap_or(usize::MAX)).map(|commit| self.apply(commit)).collect();
        if cut.is_some() {
            if world.roll(3) == 0 {
                return Err(StoreError::new("a write failed, or its reply was lost"));
            }
            self.kill();
        }
        world.delay(2).await;
        self.stop_if_killed().await;
        Ok(verdicts)
    }
}

#[async_trait]
impl Network for Faults {
    async fn transmit(&self) -> bool {
        let world = &self.world;
        self.stop_if_killed().await;
        if world.is_unlucky(400) {
            self.kill();
        } else if world.is_unlucky(150) {
            self.cut_off();
        }
        let until = *self.cut_off_until.lock();
        if until > Instant::now() {
            tokio::time::sleep_until(until).await;
        }
        world.delay(2).await;
        !world.is_unlucky(8)
    }

    fn now(&self) -> Duration {
        self.world.elapsed()
    }

    fn write(&self, writes: Vec<Write>, has_lease: &dyn Fn(&str) -> bool) {
        self.world.trace(format_args!("{} writes", writes.len()));
        self.world.write(writes, has_lease);
        // The moments just after a commit are those that are hardest to get right.
        if self.world.is_unlucky(6) {
            self.kill();
        } else if self.world.is_unlucky(6) {
            self.cut_off();
        }
    }
}
