use std::process::ExitCode;
use std::time::Duration;

use console::style;
use dormouse::{Coordinator, Run, StepView};
use serde_json::Value;

use crate::globals::Globals;
use crate::problem::{Outcome, Problem};
use crate::signals::Stop;
use crate::{calls, describe, output, text};

const PAGE: usize = 500;
const POLL: Duration = Duration::from_millis(100);

/// Show each step of a run
#[derive(clap::Args)]
pub struct Args {
    /// The run
    id: String,
    /// Go on showing steps until the run ends
    #[arg(long, short)]
    follow: bool,
    /// Show the model and tool calls of the run and its descendants instead, with their prompts and results
    #[arg(long, conflicts_with = "follow")]
    calls: bool,
}

pub async fn execute(args: Args, globals: &Globals) -> Outcome {
    let read = async |coordinator: &Coordinator| {
        let run = coordinator.run(&args.id).await?;
        if args.follow {
            return follow(&run, globals.json).await;
        }
        if args.calls {
            calls::print(&run, globals.json).await?;
            return Ok(ExitCode::SUCCESS);
        }
        let steps = steps_after(&run, None).await?;
        output::either(globals.json, &steps, |steps| steps.iter().map(describe_step).collect())?;
        Ok(ExitCode::SUCCESS)
    };
    globals.with_runs(Coordinator::builder(), read).await
}

async fn steps_after(run: &Run, after: Option<u64>) -> Result<Vec<StepView>, Problem> {
    let mut steps: Vec<StepView> = Vec::new();
    loop {
        let page = run.history(steps.last().map(|last| last.step).or(after), PAGE).await?;
        if page.is_empty() {
            return Ok(steps);
        }
        steps.extend(page);
    }
}

/// Under `--json` the list is printed as it grows, a step a line, and closed however the command ends.
async fn follow(run: &Run, json: bool) -> Outcome {
    let mut stop = Stop::listen()?;
    let mut last = None;
    let print_all = async {
        loop {
            let ended = run.view().await?.status.is_ended();
            for step in steps_after(run, last).await? {
                let opening = if last.is_none() { '[' } else { ',' };
                output::print(&if json { format!("{opening}{}", text::json(&step)) } else { describe_step(&step) })?;
                last = Some(step.step);
            }
            if ended || output::is_closed() {
                return Outcome::Ok(ExitCode::SUCCESS);
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let outcome = tokio::select! {
        outcome = print_all => outcome,
        exit = stop.requested() => Ok(exit.into()),
    };
    match (json, last, outcome) {
        (true, Some(_), outcome) => {
            output::print("]").map(|()| outcome.unwrap_or_else(|problem| problem.report(false)))
        }
        (true, None, Ok(exit)) => output::print("[]").map(|()| exit),
        (.., outcome) => outcome,
    }
}

fn describe_step(step: &StepView) -> String {
    let mut details = Vec::new();
    if let Some(name) = &step.by {
        details.push(("by", text::line(name)));
    }
    if !step.entered.is_empty() {
        details.push(("enter", describe::states(&step.entered)));
    }
    details.extend(step.changes.iter().map(|change| (change["op"].as_str().unwrap_or_default(), changed(change))));
    details.extend(step.emitted.iter().map(|event| ("emit", text::event(event))));
    details.extend(step.notes.iter().map(|note| ("note", text::event(note))));
    details.extend(step.status.map(|status| ("end", describe::status(status).to_string())));
    let heading = format!("{:>4}  {}  {}\n", style(step.step).bold(), style(&step.at).dim(), text::event(&step.input));
    details
        .into_iter()
        .fold(heading, |lines, (label, detail)| format!("{lines}      {:<6} {detail}\n", style(label).dim()))
}

fn changed(change: &Value) -> String {
    let field = text::short(change["field"].as_str().unwrap_or_default(), 80);
    match change.get("value") {
        Some(value) => format!("{field} {}", text::short(&value.to_string(), 120)),
        None => field,
    }
}
