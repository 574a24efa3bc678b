use std::process::ExitCode;
use std::time::Duration;

use dormouse::{BulkAction, Coordinator};

use crate::describe;
use crate::drive::Driver;
use crate::globals::Globals;
use crate::problem::Outcome;
use crate::select::Runs;

/// Pause a run and its descendants: results are stored, and events and timers are held
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    runs: Runs,
}

pub async fn execute(args: Args, globals: &Globals) -> Outcome {
    let Some(id) = &args.runs.id else {
        return args.runs.apply(BulkAction::Pause, Some(Duration::ZERO), globals).await;
    };
    let pause = async |coordinator: &Coordinator| {
        let driver = Driver::new(coordinator, globals)?;
        let run = coordinator.run(id).await?;
        run.pause().await?;
        driver.see_through(&run).await
    };
    let (view, stopped) = globals.with_runs(Coordinator::builder(), pause).await?;
    describe::print_run(&view, globals)?;
    Ok(stopped.unwrap_or(ExitCode::SUCCESS))
}
