//! Gathers the commits of all trees, so that a whole group shares one sync.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::taken_batch::TakenBatch;
use crate::runtime::error::TreeError;
use crate::runtime::fair::Priority;
use crate::runtime::shared::Shared;
use crate::runtime::tree::handle::Tree;
use crate::store::{Commit, StoreError, Verdict};

/// Small enough that the next group's steps are taken while this one is written.
const GROUP_TREES: usize = 512;
const GROUP_BYTES: usize = 8 << 20;
/// A group takes no more bulk work once it has this much, because whoever comes next must wait for all of it.
const BULK_WRITES: usize = 1024;
const BULK_BYTES: usize = 1 << 20;
/// How many refusals one group may meet while its refused commits are told from the others.
const MAX_REFUSALS: u32 = 64;

#[derive(Default)]
pub struct Committer {
    /// The trees that have a batch to take, by priority. Each is listed once, so they take turns.
    queues: Mutex<[VecDeque<Weak<Tree>>; 3]>,
    queued: Notify,
}

impl Committer {
    pub fn queue(&self, tree: &Arc<Tree>, priority: Priority) {
        self.queues.lock()[priority as usize].push_back(Arc::downgrade(tree));
        self.queued.notify_one();
    }

    /// Commits until the coordinator has stopped. Durable batches go back to their trees through `observers`, if any.
    pub async fn run(&self, shared: &Shared, observers: Option<&mpsc::Sender<TakenBatch>>) {
        loop {
            let mut group = self.gather();
            if group.is_empty() {
                if shared.stopped.run_until_cancelled(self.queued.notified()).await.is_none() {
                    return;
                }
                continue;
            }
            let outcomes = commit(shared, &mut group).await;
            for (mut taken, outcome) in group.into_iter().zip(outcomes) {
                match observers {
                    // The send fails only once the coordinator has stopped.
                    Some(observers) if outcome.is_ok() => drop(observers.send(taken).await),
                    _ => taken.finish(outcome),
                }
            }
        }
    }

    fn gather(&self) -> Vec<TakenBatch> {
        let shares: [(&[Priority], _, _); 2] = [
            (&[Priority::High, Priority::Normal], usize::MAX, GROUP_BYTES),
            (&[Priority::Bulk], BULK_WRITES, BULK_BYTES),
        ];
        let mut group = Vec::new();
        for (priorities, max_writes, max_bytes) in shares {
            let (mut trees, mut writes, mut bytes) = (0, 0, 0);
            while trees < GROUP_TREES && writes < max_writes && bytes < max_bytes {
                let Some(tree) = self.next(priorities) else { break };
                let Some(taken) = tree.upgrade().and_then(TakenBatch::from_tree) else { continue };
                trees += 1;
                writes += taken.batch.writes.len();
                bytes += taken.batch.bytes;
                group.push(taken);
            }
        }
        group
    }

    fn next(&self, priorities: &[Priority]) -> Option<Weak<Tree>> {
        let mut queues = self.queues.lock();
        priorities.iter().find_map(|priority| queues[*priority as usize].pop_front())
    }
}

/// Writes a group with one sync, and says what became of each batch.
///
/// If the store refuses the group and is sure that it applied nothing, each half is tried again. So a write that the
/// store will not take fails only its own tree.
async fn commit(shared: &Shared, group: &mut [TakenBatch]) -> Vec<Result<(), TreeError>> {
    let mut outcomes = vec![Ok(()); group.len()];
    let writing: Vec<_> = (0..group.len()).filter(|position| !group[*position].batch.writes.is_empty()).collect();
    if writing.is_empty() {
        return outcomes;
    }
    shared.counters.commits.add(writing.len() as u64);
    let (mut parts, mut refusals) = (vec![writing.as_slice()], 0);
    while let Some(part) = parts.pop() {
        let can_split = part.len() > 1;
        let commit_of = |position: &usize| {
            let TakenBatch { tree, batch, .. } = &mut group[*position];
            let writes = if can_split { batch.writes.clone() } else { std::mem::take(&mut batch.writes) };
            Commit::new(tree.root.as_str(), writes)
        };
        let commits = part.iter().map(commit_of).collect();
        shared.counters.syncs.add(1);
        match shared.journal.store.commit(commits).await {
            Ok(verdicts) => {
                for (index, position) in part.iter().enumerate() {
                    if verdicts.get(index) != Some(&Verdict::Committed) {
                        outcomes[*position] = Err(TreeError::Stale);
                    }
                }
            }
            Err(error) if can_split && is_refusal(&error) && refusals < MAX_REFUSALS => {
                refusals += 1;
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
            Err(error) => {
                tracing::error!(%error, "a commit failed; its runs go on from their last durable step");
                for position in part {
                    outcomes[*position] = Err(error.clone().into());
                }
            }
        }
    }
    outcomes
}

/// Says whether the error may be due to some of the commits only. A full store still takes those that delete.
fn is_refusal(error: &StoreError) -> bool {
    error.is_permanent() || error.is_full()
}
