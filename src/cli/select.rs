//! The options that select runs, and the commands that take them in place of an id.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use console::style;
use dormouse::{Builder, Bulk, BulkAction, BulkOutcome, BulkResult, Coordinator, Error, Failure, Selector, Status};
use futures::TryStreamExt;
use serde::Serialize;

use crate::globals::Globals;
use crate::problem::{Outcome, Problem, REFUSED};
use crate::signals::Stop;
use crate::{describe, output, stderr, text};

/// How many trees are driven at once.
const DRIVEN: usize = 256;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Selection {
    /// Only runs that are running, waiting, paused, done, failed or cancelled
    #[arg(long)]
    status: Option<Status>,
    /// Only runs of this agent
    #[arg(long)]
    agent: Option<String>,
    /// Only runs with this label; may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("write a name and a value, as in `customer=c7`"),
    }
}

impl Selection {
    pub fn selector(&self) -> Selector {
        let mut selector = Selector::default();
        if let Some(status) = self.status {
            selector = selector.status(status);
        }
        if let Some(agent) = &self.agent {
            selector = selector.agent(agent);
        }
        for (name, value) in &self.labels {
            selector = selector.label(name, value);
        }
        selector
    }

    pub fn is_empty(&self) -> bool {
        self.selector() == Selector::default()
    }

    pub fn bulk(&self, action: BulkAction, is_dry_run: bool) -> Result<Bulk, Problem> {
        if self.is_empty() {
            return Err(Problem::usage("name a run, or select runs with --status, --agent or --label"));
        }
        let bulk = Bulk::new(action, self.selector());
        Ok(if is_dry_run { bulk.dry_run() } else { bulk })
    }
}

/// One run by its id, or the root runs that options select.
#[derive(clap::Args)]
pub struct Runs {
    /// The run. In its place, --status, --agent and --label select root runs
    #[arg(conflicts_with_all = ["status", "agent", "labels", "dry_run"])]
    pub id: Option<String>,
    #[command(flatten)]
    pub selection: Selection,
    /// Only list the runs that are selected, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Runs {
    /// Acts on the selected runs. With `wait`, it also drives each as `run` would.
    pub async fn apply(&self, action: BulkAction, wait: Option<Duration>, globals: &Globals) -> Outcome {
        let bulk = self.selection.bulk(action, self.dry_run)?;
        apply(Coordinator::builder(), bulk, wait, globals).await
    }
}

/// A run's outcome, and where it stood after it was driven.
#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    outcome: BulkOutcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
}

impl Line {
    fn is_bad(&self) -> bool {
        self.outcome.error.is_some()
    }

    fn describe(&self) -> String {
        let BulkOutcome { id, result, error, .. } = &self.outcome;
        let detail = match (error, self.status) {
            (Some(error), _) => format!(": {}", text::line(&error.to_string())),
            (None, Some(status)) => format!("; its status is {}", describe::status(status)),
            (None, None) => String::new(),
        };
        format!("{}  {}{detail}", text::line(id), style(name(*result)).bold())
    }
}

fn name(result: BulkResult) -> &'static str {
    match result {
        BulkResult::Done => "done",
        BulkResult::Selected => "selected",
        BulkResult::Skipped => "skipped",
        _ => "refused",
    }
}

fn totals(lines: &[Line]) -> String {
    let results = [BulkResult::Done, BulkResult::Selected, BulkResult::Skipped, BulkResult::Refused];
    let counts =
        results.map(|result| (lines.iter().filter(|line| line.outcome.result == result).count(), name(result)));
    let parts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, name)| format!("{count} {name}")).collect();
    if parts.is_empty() { "No run is selected".to_owned() } else { parts.join(", ") }
}

/// Prints each outcome as it comes, or under `--json` all of them at the end, however the command ends.
pub async fn apply(builder: Builder, bulk: Bulk, wait: Option<Duration>, globals: &Globals) -> Outcome {
    let work = async |coordinator: &Coordinator| {
        let (mut stop, mut lines, mut shown_at) = (Stop::listen()?, Vec::new(), Instant::now());
        let outcomes = coordinator.bulk(bulk).map_ok(|outcome| drive(coordinator, outcome, wait));
        let mut outcomes = std::pin::pin!(outcomes.try_buffer_unordered(DRIVEN));
        let cut_short = loop {
            let line = tokio::select! {
                next = outcomes.try_next() => match next {
                    Ok(Some(line)) => line,
                    Ok(None) => break None,
                    Err(error) if lines.is_empty() => return Err(Problem::from(error)),
                    Err(error) => break Some(Problem::from(error).report(false)),
                },
                exit = stop.requested() => break Some(exit.into()),
            };
            if !globals.json {
                output::print(&line.describe())?;
            }
            lines.push(line);
            if !globals.quiet && shown_at.elapsed() >= PROGRESS_EVERY {
                stderr::note(&format!("So far: {}.", totals(&lines)));
                shown_at = Instant::now();
            }
        };
        output::either(globals.json, &lines, |lines| format!("{}.", totals(lines)))?;
        Ok(cut_short.unwrap_or(if lines.iter().any(Line::is_bad) { REFUSED.into() } else { ExitCode::SUCCESS }))
    };
    globals.with_runs(builder, work).await
}

/// Drives a run that was acted on, since to exit now would cut short the work that the action set going.
async fn drive(coordinator: &Coordinator, mut outcome: BulkOutcome, wait: Option<Duration>) -> Result<Line, Error> {
    let (Some(wait), BulkResult::Done) = (wait, outcome.result) else { return Ok(Line { outcome, status: None }) };
    let driven = async {
        let run = coordinator.run(&outcome.id).await?;
        run.settle(wait).await?;
        run.summary().await
    };
    let status = match driven.await {
        Ok(summary) => {
            outcome.error = summary.error;
            Some(summary.status)
        }
        Err(error) => {
            outcome.error = Some(Failure::new(error.code(), &error));
            None
        }
    };
    Ok(Line { outcome, status })
}
