//! Sharing something among trees, so that none gets more by asking for more.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::machine::state::path::Path;

/// Of this many turns in a row, one goes to bulk work and one to normal work if any waits. So each still moves beside a
/// flood of more urgent work.
const BULK_EVERY: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    High,
    Normal,
    /// The tree has much to do, so nobody expects it to be quick.
    Bulk,
}

/// Trees take turns, and each tree's items keep their order.
struct RoundRobin<T> {
    turns: VecDeque<Path>,
    items: HashMap<Path, VecDeque<T>>,
}

impl<T> Default for RoundRobin<T> {
    fn default() -> Self {
        Self { turns: VecDeque::new(), items: HashMap::default() }
    }
}

impl<T> RoundRobin<T> {
    fn push(&mut self, tree: &Path, item: T) {
        let items = self.items.entry(tree.clone()).or_default();
        if items.is_empty() {
            self.turns.push_back(tree.clone());
        }
        items.push_back(item);
    }

    fn pop(&mut self) -> Option<T> {
        let tree = self.turns.pop_front()?;
        let items = self.items.get_mut(&tree)?;
        let item = items.pop_front();
        if items.is_empty() {
            self.items.remove(&tree);
        } else {
            self.turns.push_back(tree);
        }
        item
    }
}

/// A queue in which trees of one priority take turns.
pub struct FairQueue<T> {
    high: RoundRobin<T>,
    normal: RoundRobin<T>,
    bulk: RoundRobin<T>,
    turn: u32,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { high: RoundRobin::default(), normal: RoundRobin::default(), bulk: RoundRobin::default(), turn: 0 }
    }
}

impl<T> FairQueue<T> {
    fn level(&mut self, priority: Priority) -> &mut RoundRobin<T> {
        match priority {
            Priority::High => &mut self.high,
            Priority::Normal => &mut self.normal,
            Priority::Bulk => &mut self.bulk,
        }
    }

    pub fn push(&mut self, tree: &Path, priority: Priority, item: T) {
        self.level(priority).push(tree, item);
    }

    pub fn pop(&mut self) -> Option<T> {
        self.turn = (self.turn + 1) % BULK_EVERY;
        let favoured = match self.turn {
            0 => Priority::Bulk,
            turn if turn == BULK_EVERY / 2 => Priority::Normal,
            _ => Priority::High,
        };
        [favoured, Priority::High, Priority::Normal, Priority::Bulk]
            .into_iter()
            .find_map(|level| self.level(level).pop())
    }
}

/// A semaphore whose waiters are a [`FairQueue`].
#[derive(Clone)]
pub struct FairSemaphore(Arc<Mutex<Permits>>);

struct Permits {
    available: usize,
    waiters: FairQueue<oneshot::Sender<Permit>>,
}

/// Dropping it passes it to the next waiter.
pub struct Permit(Option<FairSemaphore>);

impl FairSemaphore {
    pub fn new(permits: usize) -> Self {
        Self(Arc::new(Mutex::new(Permits { available: permits.max(1), waiters: FairQueue::default() })))
    }

    /// Waits for the tree's turn. A caller that gives up loses no permit.
    pub async fn acquire(&self, tree: &Path, priority: Priority) -> Permit {
        let granted = {
            let mut permits = self.0.lock();
            if permits.available > 0 {
                permits.available -= 1;
                return Permit(Some(self.clone()));
            }
            let (grant, granted) = oneshot::channel();
            permits.waiters.push(tree, priority, grant);
            granted
        };
        granted.await.expect("a waiter leaves the queue only with a permit")
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(semaphore) = self.0.take() else { return };
        loop {
            let mut permits = semaphore.0.lock();
            let Some(waiter) = permits.waiters.pop() else {
                permits.available += 1;
                return;
            };
            drop(permits);
            match waiter.send(Self(Some(semaphore.clone()))) {
                Ok(()) => return,
                // That waiter has given up, and this loop still has the permit.
                Err(mut unsent) => unsent.0 = None,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn trees_take_turns_and_bulk_work_still_moves() {
        let mut queue = FairQueue::default();
        for (tree, priority, count) in
            [("x", Priority::Bulk, 3), ("a", Priority::Normal, 8), ("b", Priority::Normal, 2)]
        {
            for number in 0..count {
                queue.push(&Path::new(tree), priority, format!("{tree}{number}"));
            }
        }
        let order = Vec::from_iter(std::iter::from_fn(|| queue.pop()));
        assert_eq!(order.join(" "), "a0 b0 a1 b1 a2 a3 a4 x0 a5 a6 a7 x1 x2");
    }

    #[test]
    fn a_waiter_that_gives_up_loses_no_permit() {
        let (semaphore, tree) = (FairSemaphore::new(1), Path::new("a"));
        let acquire = || Box::pin(semaphore.acquire(&tree, Priority::Normal));
        let held = acquire().now_or_never().unwrap();
        let [mut early, mut late, mut patient] = [acquire(), acquire(), acquire()];
        for waiter in [&mut early, &mut late, &mut patient] {
            assert!(waiter.now_or_never().is_none());
        }
        drop(early);
        drop(held);
        assert!((&mut patient).now_or_never().is_none(), "the permit went to the waiter before it");
        drop(late);
        let held = patient.now_or_never().unwrap();
        assert!(acquire().now_or_never().is_none());
        drop(held);
        assert!(acquire().now_or_never().is_some());
    }
}
