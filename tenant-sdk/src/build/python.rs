//! Python builds: pip installs the packages, and componentize-py saves an interpreter that has imported the project.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use walkdir::WalkDir;

use super::files::{self, Inputs, Stamp};
use super::image::{self, Attempt};
use super::{Language, Project, tools};
use crate::toml_file;
use crate::units::Size;

const TOOL: &str = "componentize-py==0.25.1";
const WORLD: [&str; 3] = [
    "import wasi:http/outgoing-handler@0.2.0;",
    "export wasi:http/incoming-handler@0.2.0;",
    "export linguine:guest/lifecycle@0.1.0;",
];
/// The interpreter and a framework take most of the rest of a component's 64 MiB.
const MAX_FILES: Size = Size(16 << 20);

pub(super) fn build(project: &Project, main: &str, component: &Path) -> Result<bool> {
    project.install_library(Language::Python)?;
    let venv = tools::cached("componentize-py", TOOL.as_bytes(), |folder| {
        tools::run(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
        tools::run(pip_install(folder).arg(TOOL))
    })?;
    let (library, packages) = (project.state().join("python"), project.state().join("packages"));
    let requirements = install_packages(project, &venv, &packages)?;

    let work = project.state().join("build");
    files::clear(&work)?;
    copy_sources(project, &work.join("app"))?;
    image::write_world(project, &work.join("wit"), &WORLD, &["http", "io", "lifecycle"])?;

    let env = &project.manifest.env;
    let inputs = requirements.with(TOOL).with(json!([main, env]).to_string()).with_files(&library)?;
    image::build(project, inputs.with_files(&work)?, component, |warmup, output| {
        let exchange = work.join("exchange");
        files::clear(&exchange)?;
        let settings = json!({ "main": main, "warmup": warmup, "env": env });
        files::write_if_changed(&exchange.join("settings.json"), settings.to_string().as_bytes())?;

        let mut command = Command::new(venv.join("bin/componentize-py"));
        command.env("VIRTUAL_ENV", &venv).current_dir(&work).args([
            "-q",
            "-d",
            "wit",
            "-w",
            "function",
            "componentize",
        ]);
        // The runtime's `files` module knows these by their order.
        for folder in [&library, &work.join("app"), &packages, &exchange] {
            command.arg("-p").arg(folder);
        }
        let ran = tools::output(command.args(["linguine_runtime.exports", "-o"]).arg(output))?;
        Ok(Attempt {
            reports: std::fs::read_to_string(exchange.join("report")).unwrap_or_default(),
            failure: (!ran.status.success()).then(|| String::from_utf8_lossy(&ran.stderr).into_owned()),
        })
    })
}

fn pip_install(venv: &Path) -> Command {
    let mut pip = Command::new(venv.join("bin/python"));
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile", "--prefer-binary"]);
    pip
}

/// Installs the project's requirements into `packages` when they have changed, and returns their digest.
fn install_packages(project: &Project, venv: &Path, packages: &Path) -> Result<Inputs> {
    let requirements_txt = project.dir.join("requirements.txt");
    let arguments = match requirements_txt.exists() {
        true => vec!["--requirement".to_owned(), "requirements.txt".to_owned()],
        false => pyproject_dependencies(&project.dir.join("pyproject.toml"))?,
    };
    let mut inputs = Inputs::default().with(arguments.join("\n"));
    // One list may include another.
    for path in sources(project)? {
        let inside = path.strip_prefix(&project.dir)?.to_string_lossy();
        if inside.ends_with(".txt") && (inside.contains("requirements") || inside.contains("constraints")) {
            inputs = inputs.with_files(&path)?;
        }
    }
    let install = || {
        files::clear(packages)?;
        if arguments.is_empty() {
            return Ok(());
        }
        let mut pip = pip_install(venv);
        pip.arg("--target").arg(packages).args(&arguments).current_dir(&project.dir);
        tools::step("Installing Python packages", || tools::run(&mut pip))
    };
    Stamp(packages.join(".installed")).once(|| Ok(inputs.clone()), install)?;
    Ok(inputs)
}

fn pyproject_dependencies(path: &Path) -> Result<Vec<String>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct PyProject {
        project: Option<Metadata>,
        tool: toml::Table,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Metadata {
        dependencies: Vec<String>,
    }

    let file: PyProject = if path.exists() { toml_file::read(path)? } else { PyProject::default() };
    ensure!(
        file.project.is_some() || !file.tool.contains_key("poetry"),
        "pyproject.toml lists its packages only for Poetry: move them to [project] dependencies, or export them to \
         requirements.txt"
    );
    Ok(file.project.unwrap_or_default().dependencies)
}

fn sources(project: &Project) -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(&project.dir).follow_links(true).sort_by_file_name().into_iter();
    let mut paths = Vec::new();
    for entry in walk.filter_entry(|entry| files::is_source(&project.dir, entry.path())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => paths.push(entry.into_path()),
            // Such as the dangling link that an editor leaves as a lock.
            Err(error) if error.path().is_some_and(|path| !files::is_source(&project.dir, path)) => {}
            other => _ = other.context("cannot list the project's files")?,
        }
    }
    Ok(paths)
}

/// Copies the files that go into the component. The manifest doesn't, so that changing a limit builds nothing.
fn copy_sources(project: &Project, target: &Path) -> Result<()> {
    let mut paths = sources(project)?;
    paths.retain(|path| *path != project.dir.join(crate::manifest::Manifest::FILE));
    let sizes = paths.iter().map(|path| Ok((path.metadata()?.len(), path))).collect::<Result<Vec<_>>>()?;
    if let Some((_, largest)) = sizes.iter().max() {
        ensure!(
            sizes.iter().map(|(size, _)| size).sum::<u64>() <= MAX_FILES.0,
            "the project's files go into the component, and exceed {MAX_FILES}; the largest is {}. Move what the \
             function doesn't read out of the project, or under a name that starts with a dot",
            largest.display()
        );
    }
    for path in &paths {
        files::copy_if_changed(path, &target.join(path.strip_prefix(&project.dir)?))?;
    }
    Ok(())
}
