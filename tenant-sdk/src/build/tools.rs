//! Runs other programs, and keeps the pinned build tools in a cache.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::files::{self, Inputs, Stamp};

/// Runs a program to its end. If it is missing, the error says how to get it.
pub(super) fn output(command: &mut Command) -> Result<Output> {
    command.stdin(Stdio::null()).env("RUST_BACKTRACE", "0").output().map_err(|error| {
        let program = command.get_program().to_string_lossy();
        let advice = match &*program {
            "cargo" | "rustc" | "rustup" => "Rust functions need Rust; install it from https://rustup.rs",
            "node" | "npm" => "JavaScript functions need Node.js 20 or later, with npm; see https://nodejs.org",
            "python3" => "Python functions need Python 3.10 or later; see https://www.python.org/downloads",
            _ => "delete its folder, and it will be installed again",
        };
        match error.kind() {
            ErrorKind::NotFound => anyhow!("{program} was not found: {advice}"),
            _ => anyhow!("cannot run {program}: {error}"),
        }
    })
}

/// Runs a program. The error is what it printed.
pub(super) fn run(command: &mut Command) -> Result<()> {
    let Output { status, stdout, stderr } = output(command)?;
    let printed = String::from_utf8_lossy(&[stdout, stderr].concat()).trim().to_owned();
    ensure!(status.success(), "{} failed:\n{printed}", command.get_program().display());
    Ok(())
}

/// Shows `message` while `work` runs: with a spinner on a terminal, as a plain line elsewhere.
pub(super) fn step<T>(message: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})")?;
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(message.to_owned());
    if spinner.is_hidden() {
        eprintln!("{message}");
    }
    spinner.enable_steady_tick(Duration::from_millis(100));
    let result = work();
    spinner.finish_and_clear();
    result
}

/// The cached folder of the tools that `pins` describes. `install` fills it on first use.
pub(super) fn cached(name: &str, pins: &[u8], install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = std::env::var_os("LINGUINE_CACHE").map(PathBuf::from);
    let cache = cache.or_else(|| Some(dirs::cache_dir()?.join("linguine")));
    let cache = std::path::absolute(cache.context("there is no cache folder: set LINGUINE_CACHE to one")?)?;
    let inputs = Inputs::default().with(pins);
    let folder = cache.join("tools").join(format!("{name}-{:.12}", inputs.clone().hex()));
    let _lock = files::lock(&folder.with_extension("lock"))?;
    Stamp(folder.join("installed")).once(
        || Ok(inputs.clone()),
        || {
            files::clear(&folder)?;
            step(&format!("Installing {name} into {} (first use only)", folder.display()), || install(&folder))
        },
    )?;
    Ok(folder)
}
