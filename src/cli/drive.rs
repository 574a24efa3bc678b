//! Driving trees of runs until they rest, or until the process is told to stop.

use std::process::ExitCode;
use std::time::Duration;

use dormouse::{Coordinator, Error, Run, RunView};
use futures::future::join_all;

use crate::globals::Globals;
use crate::problem::{Outcome, Problem, exit_for};
use crate::progress::Progress;
use crate::signals::Stop;
use crate::{describe, stderr};

/// Made before the work begins, so that it misses no signal and no progress.
pub struct Driver<'a> {
    coordinator: &'a Coordinator,
    globals: &'a Globals,
    stop: Stop,
    progress: Progress,
}

pub struct Driven {
    /// One for each run.
    pub views: Vec<Result<RunView, Error>>,
    /// The exit status, if a signal stopped the work.
    pub stopped: Option<ExitCode>,
}

impl<'a> Driver<'a> {
    pub fn new(coordinator: &'a Coordinator, globals: &'a Globals) -> Result<Self, Problem> {
        Ok(Self { coordinator, globals, stop: Stop::listen()?, progress: Progress::new(coordinator, globals) })
    }

    /// Shows what happens in the tree of `run` from now on.
    pub async fn watch(&mut self, run: &Run) {
        self.progress.watch(run, false).await;
    }

    /// Shows all that happens in the tree of a run that was started just now.
    pub async fn watch_new(&mut self, run: &Run) {
        self.progress.watch(run, true).await;
    }

    /// Drives one run's tree, and prints the run.
    pub async fn finish(self, run: Run, wait: Duration) -> Outcome {
        let globals = self.globals;
        let (view, stopped) = self.drive_one(&run, wait).await?;
        describe::print_run(&view, globals)?;
        Ok(stopped.unwrap_or_else(|| exit_for([view.status])))
    }

    /// Drives a tree only if this process has set work going in it, such as that of an overdue timer. To exit now
    /// would cut that work short. Gives what [`drive_one`](Self::drive_one) does.
    pub async fn see_through(self, run: &Run) -> Result<(RunView, Option<ExitCode>), Problem> {
        let stats = self.coordinator.stats();
        if stats.steps > 0 || stats.calls_in_flight > 0 {
            return self.drive_one(run, Duration::ZERO).await;
        }
        Ok((run.view().await?, None))
    }

    /// Drives one run's tree. Gives the run, and the exit status if a signal stopped the work.
    ///
    /// After a signal the store is closed, so the run cannot be read again.
    pub async fn drive_one(self, run: &Run, wait: Duration) -> Result<(RunView, Option<ExitCode>), Problem> {
        let Driven { mut views, stopped } = self.drive(std::slice::from_ref(run), wait).await;
        Ok((views.remove(0)?, stopped))
    }

    /// A run that cannot be driven does not stop the others.
    pub async fn drive(mut self, runs: &[Run], wait: Duration) -> Driven {
        let settled = join_all(runs.iter().map(|run| run.settle(wait)));
        let (results, stopped) = tokio::select! {
            results = settled => (results, None),
            exit = self.stop.requested() => (vec![Ok(()); runs.len()], Some(exit.into())),
            never = self.progress.show() => match never {},
        };
        // After a signal, nothing may delay the stop.
        if stopped.is_none() {
            self.progress.catch_up().await;
        }
        stderr::keep_live();
        let view = async |(run, result): (&Run, Result<(), Error>)| result.map(|()| run.view())?.await;
        let views = join_all(runs.iter().zip(results).map(view)).await;
        if stopped.is_some() {
            self.wind_down().await;
        }
        Driven { views, stopped }
    }

    async fn wind_down(&mut self) {
        let impatience = async {
            stderr::note("Stopping: calls in flight get a few seconds. Press Ctrl-C again to end them now.");
            self.stop.requested().await
        };
        tokio::select! {
            biased;
            () = self.coordinator.shutdown() => {}
            exit = impatience => std::process::exit(exit.into()),
        }
    }
}
