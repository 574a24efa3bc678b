use std::process::ExitCode;
use std::time::Duration;

use dormouse::{BulkAction, Coordinator};

use crate::drive::Driver;
use crate::globals::Globals;
use crate::problem::{Outcome, REFUSED};
use crate::select::Runs;
use crate::{describe, hints};

/// Cancel a run and its descendants, and undo their finished work
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    runs: Runs,
    /// Stop at once, and undo nothing
    #[arg(long)]
    force: bool,
}

pub async fn execute(args: Args, globals: &Globals) -> Outcome {
    let Some(id) = &args.runs.id else {
        return args
            .runs
            .apply(if args.force { BulkAction::ForceCancel } else { BulkAction::Cancel }, Some(Duration::ZERO), globals)
            .await;
    };
    let cancel = async |coordinator: &Coordinator| {
        let mut driver = Driver::new(coordinator, globals)?;
        let run = coordinator.run(id).await?;
        driver.watch(&run).await;
        if args.force {
            run.force_cancel().await?
        } else {
            run.cancel().await?
        }
        if run.root().await?.id() == run.id() {
            return driver.drive_one(&run, Duration::ZERO).await;
        }
        driver.see_through(&run).await
    };
    let (view, stopped) = globals.with_runs(Coordinator::builder(), cancel).await?;
    describe::print_run(&view, globals)?;
    Ok(stopped.unwrap_or(if hints::is_half_undone(&view) { REFUSED.into() } else { ExitCode::SUCCESS }))
}
