//! The `dormouse` command line. It uses only what the library offers to any program.

mod agent_tools;
mod arguments;
mod calls;
mod commands;
mod describe;
mod drive;
mod evaluation;
mod globals;
mod hints;
mod output;
mod passwords;
mod private;
mod problem;
mod progress;
mod select;
mod signals;
mod stderr;
mod suite;
mod text;
mod traces;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use globals::Globals;
use problem::{Outcome, Problem};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs AI agents as durable state machines: kill the process, and a run carries on where it stopped.
#[derive(Parser)]
#[command(name = "dormouse", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    globals: Globals,
}

const AFTER_HELP: &str = "\
Exit status: 0 done, waiting or paused; 1 failed, cancelled, refused or not found; 2 wrong usage, manifest, script \
or input.
DORMOUSE_LOG filters the log, as in DORMOUSE_LOG=dormouse=debug.";

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return explain_usage(&error),
    };
    let json = cli.globals.json;
    execute(cli).unwrap_or_else(|problem| problem.report(json))
}

fn execute(Cli { command, globals }: Cli) -> Outcome {
    let exporter = traces::Exporter::from_env();
    stderr::start_logging(globals.log_format, exporter.as_ref().ok().and_then(Option::as_ref))?;
    // The variables may be meant for another program, so a fault in them stops no command.
    if let Err(why) = &exporter {
        tracing::warn!("no traces are exported: {why}");
    }
    allow_more_open_files();
    let runtime = tokio::runtime::Runtime::new().map_err(Problem::system("cannot start"))?;
    let outcome = runtime.block_on(async {
        signals::survive_file_size_limit()?;
        command.execute(&globals).await
    });
    // Dropping the tasks ends the processes of tools. A thread that waits for stdin must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}

/// Raises the soft limit towards the hard one. The usual 1,024 would hold back connections and calls.
fn allow_more_open_files() {
    const WANTED: u64 = 65_536;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = maximum.map_or(WANTED, |maximum| maximum.min(WANTED));
    if current.is_some_and(|current| current < raised)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum })
    {
        tracing::debug!("the limit on open files stays as it is: {error}");
    }
}

/// The arguments were not understood, so `--json` is looked for among the raw ones.
fn explain_usage(error: &clap::Error) -> ExitCode {
    let (json, message) = (std::env::args_os().any(|argument| argument == "--json"), error.to_string());
    if error.use_stderr() && (json || passwords::hide(&message) != message) {
        return Problem::usage(message.trim_start_matches("error: ").trim_end()).report(json);
    }
    error.exit()
}
