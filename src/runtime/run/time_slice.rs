//! Makes a run's actor share the processor: with the other runs of its tree, with other trees, and with the server.

use std::time::Duration;

use futures::future::{Either, select};
use tokio::time::Instant;

use super::runner::Runner;
use crate::runtime::fair::Permit;
use crate::runtime::tree::state::TreeState;

/// A slice ends at whichever of these comes first.
const LENGTH: Duration = Duration::from_micros(500);
const INPUTS: u32 = 128;

pub struct TimeSlice {
    began: Instant,
    inputs: u32,
}

impl TimeSlice {
    pub fn begin() -> Self {
        Self { began: Instant::now(), inputs: 0 }
    }

    pub fn end(&mut self) {
        self.inputs = INPUTS;
    }

    /// Counts one input, and says whether the slice is over.
    pub fn spend(&mut self) -> bool {
        self.inputs += 1;
        self.inputs >= INPUTS || self.began.elapsed() >= LENGTH
    }
}

/// Lets the work of others go first. Returns false if another run of the tree has taken this one's turn.
pub async fn wait_for_next_slice(runner: &Runner) -> bool {
    let tree = &runner.tree;
    let permit = tree.shared.pacing.busy_runs.acquire(&tree.root, tree.read(TreeState::priority)).await;
    tokio::task::yield_now().await;
    drop(permit);
    !tree.update(|state| state.give_way(&runner.path))
}

/// Waits until the run may take a step that is expected to be slow. A pause or a cancel for it ends the wait.
pub async fn wait_for_slow_step(runner: &Runner) -> Option<Permit> {
    let tree = &runner.tree;
    let (stop, priority) = tree.update(|state| (state.watch_for_stop(&runner.path), state.priority()));
    let permit = std::pin::pin!(tree.shared.pacing.slow_steps.acquire(&tree.root, priority));
    match select(stop, permit).await {
        Either::Left(_) => None,
        Either::Right((permit, _)) => Some(permit),
    }
}
