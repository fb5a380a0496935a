//! Processes that run beside a test.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::Signal;

use crate::{Process, wait_for};

/// A child process whose output goes to a file. Dropping it kills it and its descendants.
pub struct Running {
    child: Child,
    output: PathBuf,
}

impl Running {
    #[track_caller]
    pub fn spawn(command: &mut Command, output: &Path) -> Running {
        let file = File::create(output).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Running { child: child.unwrap_or_else(|error| panic!("can't run {command:?}: {error}")), output: output.into() }
    }

    pub fn process(&self) -> Process {
        Process::of(&self.child)
    }

    /// Its stdout and stderr so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    /// Waits for a whole line that begins with `start`, and returns the rest of it.
    #[track_caller]
    pub fn wait_for_line(&mut self, start: &str) -> String {
        wait_for(&format!("a line that starts with {start:?}"), || {
            let (exit, output) = (self.child.try_wait().unwrap(), self.output());
            let line = output.split_inclusive('\n').find_map(|line| line.strip_prefix(start)?.strip_suffix('\n'));
            assert!(line.is_some() || exit.is_none(), "it exited without printing {start:?}: {exit:?}");
            line.map(String::from)
        })
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.child.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be someone else's.
        if self.child.try_wait().is_ok_and(|exit| exit.is_none()) {
            self.process().family().into_iter().for_each(|process| process.signal(Signal::KILL));
            _ = self.child.wait();
        }
        if std::thread::panicking() {
            let output = self.output();
            let last: Vec<_> = output.lines().rev().take(40).collect();
            last.iter().rev().for_each(|line| eprintln!("| {line}"));
        }
    }
}
