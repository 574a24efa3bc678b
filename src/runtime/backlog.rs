//! What one listener has yet to take. It needs room only for that, since thousands of chats may each have a listener.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// How many items a listener may fall behind before the oldest are dropped.
const LIMIT: usize = 1024;

pub struct Backlog<T> {
    waiting: Mutex<Taken<T>>,
    added: Notify,
}

pub struct Taken<T> {
    /// Some items before these were dropped.
    pub has_gap: bool,
    pub items: VecDeque<T>,
}

impl<T> Default for Taken<T> {
    fn default() -> Self {
        Self { has_gap: false, items: VecDeque::new() }
    }
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self { waiting: Mutex::default(), added: Notify::new() }
    }
}

impl<T> Backlog<T> {
    pub fn add(&self, item: T) {
        let mut waiting = self.waiting.lock();
        if waiting.items.len() == LIMIT {
            waiting.items.pop_front();
            waiting.has_gap = true;
        }
        waiting.items.push_back(item);
        drop(waiting);
        self.added.notify_one();
    }

    /// Takes all that waits, which may be nothing.
    pub fn take(&self) -> Taken<T> {
        std::mem::take(&mut self.waiting.lock())
    }

    /// Waits until there is something to take. A caller that gives up loses nothing.
    pub async fn next(&self) -> Taken<T> {
        loop {
            let taken = self.take();
            if !taken.items.is_empty() {
                return taken;
            }
            self.added.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_that_falls_behind_gets_the_newest_items_and_hears_of_the_gap_once() {
        let backlog = Backlog::default();
        for number in 0..=LIMIT {
            backlog.add(number);
        }
        let taken = backlog.take();
        assert!(taken.has_gap && taken.items.into_iter().eq(1..=LIMIT));
        backlog.add(0);
        assert!(!backlog.take().has_gap);
    }
}
