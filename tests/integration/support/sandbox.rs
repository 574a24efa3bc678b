//! A temporary folder in which the binary runs.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use super::{Finished, Process};

/// The binary that was built with the tests, unless `DORMOUSE_TEST_BINARY` gives the absolute path of another.
static BINARY: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("DORMOUSE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_dormouse").into()).into());

/// The folder is removed when this is dropped.
pub struct Sandbox {
    folder: TempDir,
    store: Option<String>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    /// With the default store, `.dormouse` in the folder.
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), store: None }
    }

    /// With any value of `--store`. A relative path is inside the folder.
    pub fn with_store(store: &str) -> Self {
        Self { store: Some(store.to_owned()), ..Self::new() }
    }

    /// A path inside the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and the folders that lead to it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// The lines of a file, or none if it does not exist yet.
    pub fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path(name)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// Any program, in the folder. Its environment holds only the store, and a `PATH` that finds the binary.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let binaries = BINARY.parent().unwrap().display();
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_clear();
        command.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
        command.envs(self.store.iter().map(|store| ("DORMOUSE_STORE", store)));
        command
    }

    /// The binary with these arguments, for a test that needs to change more.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(&*BINARY);
        command.args(args);
        command
    }

    /// Starts the binary.
    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(args))
    }

    /// Runs the binary to its end.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        self.spawn(args).wait()
    }

    /// Runs with `--json`, checks the exit status, and gives the value.
    #[track_caller]
    pub fn json_exiting(&self, code: i32, args: &[&str]) -> Value {
        self.run(&[&["--json"], args].concat()).exits(code).json()
    }

    /// The message of a command that must be refused with this exit status and this code.
    #[track_caller]
    pub fn refusal(&self, exit: i32, code: &str, args: &[&str]) -> String {
        let answer = self.json_exiting(exit, args);
        assert!(answer["error"]["code"] == code && answer.get("status").is_none(), "expected `{code}`: {answer}");
        answer["error"]["message"].as_str().unwrap().to_owned()
    }

    /// The value of a command that must succeed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.json_exiting(0, args)
    }
}
