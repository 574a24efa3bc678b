//! Ctrl-C and SIGTERM.

use rustix::process::Signal as Number;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::problem::Problem;

/// A shell knows a signal by 128 plus its number.
const INTERRUPTED: u8 = 130;
const TERMINATED: u8 = 143;

/// From the moment it is made, Ctrl-C and SIGTERM ask the process to stop instead of ending it.
pub struct Stop {
    interrupt: Signal,
    terminate: Signal,
}

impl Stop {
    pub fn listen() -> Result<Self, Problem> {
        Ok(Self { interrupt: listen(Number::INT)?, terminate: listen(Number::TERM)? })
    }

    /// Waits for the next request, and gives the exit status for its signal.
    pub async fn requested(&mut self) -> u8 {
        tokio::select! {
            _ = self.interrupt.recv() => INTERRUPTED,
            _ = self.terminate.recv() => TERMINATED,
        }
    }
}

/// Makes a write past `ulimit -f` an error to report, where it would end the process without a word.
pub fn survive_file_size_limit() -> Result<(), Problem> {
    listen(Number::XFSZ).map(drop)
}

fn listen(number: Number) -> Result<Signal, Problem> {
    signal(SignalKind::from_raw(number.as_raw())).map_err(Problem::system("cannot listen for signals"))
}
