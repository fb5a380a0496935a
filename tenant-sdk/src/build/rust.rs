//! Rust builds: cargo makes the component by itself.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{Language, Project, files, tools};

const TARGET: &str = "wasm32-wasip2";

/// cargo's message about one thing that it built.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

pub(super) fn build(project: &Project, cargo_toml: &Path, component: &Path) -> Result<bool> {
    project.install_library(Language::Rust)?;
    let command = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(&project.dir);
        command
    };
    tools::run(command("cargo").arg("--version"))?;
    let libraries = tools::output(command("rustc").args(["--print", "target-libdir", "--target", TARGET]))?;
    if !Path::new(String::from_utf8_lossy(&libraries.stdout).trim()).is_dir() {
        let add = || tools::run(command("rustup").args(["target", "add", TARGET]));
        tools::step(&format!("Installing Rust's {TARGET} target"), add)
            .with_context(|| format!("Rust's {TARGET} target is missing"))?;
    }

    let mut cargo = command("cargo");
    cargo.args(["build", "--release", "--target", TARGET, "--message-format=json-render-diagnostics"]);
    let built = tools::output(cargo.arg("--manifest-path").arg(cargo_toml).stderr(Stdio::inherit()))?;
    ensure!(built.status.success(), "cargo failed; its errors are above");

    let cargo_toml = cargo_toml.canonicalize()?;
    let messages = built.stdout.split(|&byte| byte == b'\n');
    let modules: Vec<PathBuf> = (messages.filter_map(|line| serde_json::from_slice::<Artifact>(line).ok()))
        .filter(|artifact| artifact.manifest_path.canonicalize().is_ok_and(|path| path == cargo_toml))
        .flat_map(|artifact| artifact.filenames)
        .filter(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .collect();
    let changed = match modules.as_slice() {
        [module] => files::copy_if_changed(module, component)?,
        _ => bail!(
            "{} makes {} WebAssembly files: it needs exactly one binary, or one library with crate-type = [\"cdylib\"]",
            cargo_toml.display(),
            modules.len()
        ),
    };
    if changed && !project.manifest.warmup.is_empty() {
        eprintln!("note: `warmup` does nothing for Rust, which has no interpreter to warm up");
    }
    Ok(changed)
}
