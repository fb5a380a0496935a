//! Running the binary's commands.

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use serde_json::Value;

/// The `linguine` that cargo built beside the running test or benchmark.
pub fn binary() -> PathBuf {
    let this = env::current_exe().unwrap();
    this.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).unwrap().join("linguine")
}

/// The binary, without any `LINGUINE_*` variable of whoever runs the tests.
pub fn linguine() -> Command {
    let mut command = Command::new(binary());
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LINGUINE_")) {
        command.env_remove(name);
    }
    command
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Output {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    let line = words.join(" ".as_ref()).display().to_string();
    let output = command.output().unwrap_or_else(|error| panic!("can't run `{line}`: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { command: line, status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

impl Output {
    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "`{}` failed ({}):\n{}{}", self.command, self.status, self.stdout, self.stderr);
        self.stdout
    }

    /// The same, as JSON.
    #[track_caller]
    pub fn json(self) -> Value {
        let stdout = self.ok();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {stdout}"))
    }

    /// Checks that the command failed, without a panic, and that its stderr has `cause` in it.
    #[track_caller]
    pub fn fails_with(self, cause: &str) -> String {
        let refused = !self.status.success() && !self.stderr.contains("panicked at");
        assert!(refused && self.stderr.contains(cause), "expected a failure that mentions {cause:?}: {self:#?}");
        self.stderr
    }
}
