//! JavaScript and TypeScript builds: esbuild bundles the project, and ComponentizeJS saves an engine that has run it.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::files::{self, Inputs, Stamp};
use super::image::{self, Attempt};
use super::{Language, Project, guest_file, guest_folder, tools};
use crate::Name;
use crate::manifest::Manifest;

const WORLD: [&str; 3] = [
    "import wasi:cli/environment@0.2.10;",
    "import wasi:cli/exit@0.2.10;",
    "export wasi:http/incoming-handler@0.2.10;",
];
const QUIET: [&str; 3] = ["--no-audit", "--no-fund", "--loglevel=error"];

pub(super) fn build(project: &Project, main: &Path, component: &Path) -> Result<bool> {
    project.install_library(Language::JavaScript)?;
    check_node()?;
    let scripts = guest_folder("js/tools");
    let tools = tools::cached("componentize-js", guest_file("js/tools/package-lock.json"), |folder| {
        files::unpack(scripts, folder)?;
        tools::run(Command::new("npm").args(["ci", "--ignore-scripts"]).args(QUIET).current_dir(folder))
    })?;
    files::unpack(scripts, &tools)?;
    install_packages(project)?;

    // Bundling takes a moment, and its output shows exactly whether anything that the project imports has changed.
    let work = project.state().join("build");
    files::clear(&work)?;
    let mut bundle = Command::new("node");
    bundle.arg(tools.join("bundle.js")).arg(main).arg(project.state().join("js/runtime/index.ts")).arg(&work);
    tools::run(bundle.current_dir(&project.dir))?;
    files::write_if_changed(&work.join("project.js"), project_module(&project.manifest).as_bytes())?;
    image::write_world(project, &work.join("wit"), &WORLD, &[])?;

    let inputs = scripts.files().fold(Inputs::default(), |inputs, file| inputs.with(file.contents()));
    image::build(project, inputs.with_files(&work)?, component, |warmup, output| {
        let imports = "import { serve } from './runtime.js';\nimport * as app from './bundle.js';";
        let main = format!("{imports}\nawait serve(app, {});\n", json!(warmup));
        files::write_if_changed(&work.join("main.js"), main.as_bytes())?;
        let ran =
            tools::output(Command::new("node").arg(tools.join("componentize.js")).arg(output).current_dir(&work))?;
        Ok(Attempt {
            reports: String::from_utf8_lossy(&ran.stdout).into_owned(),
            failure: (!ran.status.success()).then(|| String::from_utf8_lossy(&ran.stderr).into_owned()),
        })
    })
}

fn check_node() -> Result<()> {
    let version = tools::output(Command::new("node").arg("--version"))?.stdout;
    let version = String::from_utf8_lossy(&version);
    let major = version.trim_start_matches('v').split('.').next().and_then(|major| major.parse::<u32>().ok());
    ensure!(major >= Some(20), "Node.js {} is too old: install 20 or later, from https://nodejs.org", version.trim());
    Ok(())
}

/// Runs `npm install` when the project's dependencies have changed, unless another package manager looks after them.
fn install_packages(project: &Project) -> Result<()> {
    #[derive(Deserialize)]
    struct Package {
        #[serde(default)]
        dependencies: BTreeMap<String, String>,
    }

    let file = |name: &str| project.dir.join(name);
    let managed_elsewhere = ["pnpm-lock.yaml", "yarn.lock", "bun.lock"].iter().any(|lock| file(lock).exists());
    if managed_elsewhere || !file("package.json").exists() {
        return Ok(());
    }
    let text = String::from_utf8(files::read(&file("package.json"))?).context("package.json is not UTF-8")?;
    let package: Package = serde_json::from_str(text.trim_start_matches('\u{feff}')).context("in package.json")?;
    if package.dependencies.is_empty() {
        return Ok(());
    }
    let watched = ["package.json", "package-lock.json", "node_modules/.package-lock.json"];
    let inputs = || watched.iter().try_fold(Inputs::default(), |inputs, name| inputs.with_files(&file(name)));
    let install = || tools::run(Command::new("npm").arg("install").args(QUIET).current_dir(&project.dir));
    Stamp(project.state().join("installed")).once(inputs, || tools::step("Installing npm packages", install))?;
    Ok(())
}

/// Each bucket under both of its names in `env`: `user-data` and `USER_DATA`. A variable keeps a name that it has.
fn bucket_keys(manifest: &Manifest) -> BTreeMap<String, &Name> {
    let keys = |name: &Name| [name.to_string(), name.to_uppercase().replace('-', "_")];
    let pairs = manifest.buckets.iter().flat_map(|name| keys(name).map(|key| (key, name)));
    pairs.filter(|(key, _)| !manifest.env.contains_key(key.as_str())).collect()
}

/// The module that the runtime imports as `linguine:project`.
fn project_module(manifest: &Manifest) -> String {
    let interfaces = ["store", "atomics"].map(|name| match manifest.buckets.is_empty() {
        true => format!("export const {name} = undefined;\n"),
        false => format!("export * as {name} from 'wasi:keyvalue/{name}@0.2.0-draft';\n"),
    });
    let buckets = json!(bucket_keys(manifest));
    format!("export * from './lines.js';\nexport const buckets = {buckets};\n{}", interfaces.concat())
}

/// The fields of `env`, for TypeScript.
pub(super) fn env_types(manifest: &Manifest) -> String {
    let variables = manifest.env.keys().map(|name| format!("  {name}: string;\n"));
    let buckets = bucket_keys(manifest).into_keys().map(|key| format!("  \"{key}\": Bucket;\n"));
    let fields: String = variables.chain(buckets).collect();
    format!("// `linguine build` writes this from linguine.toml.\ninterface Env {{\n{fields}}}\n")
}
