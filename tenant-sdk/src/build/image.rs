//! What JavaScript and Python builds share. Their tools run the project's top level and its warm-up requests inside
//! the interpreter, and save its memory as the component.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;

use super::files::{self, Inputs, Stamp};
use super::{Project, guest_file, tools};

/// What a guest's runtime tells the build, as a line of JSON after `@linguine `.
#[derive(Deserialize)]
#[serde(tag = "kind", content = "text", rename_all = "lowercase")]
enum Report {
    /// Something that the tenant should know.
    Note(String),
    /// This warm-up request is starting.
    Warming(String),
    /// The request needed the server, so what it left behind can't be kept.
    Skip(String),
    Refuse(String),
    Done(#[expect(dead_code, reason = "every report has a text")] String),
}

/// One run of a language's tool.
pub(super) struct Attempt {
    /// Lines that include the runtime's reports.
    pub(super) reports: String,
    /// What the tool said, if it failed.
    pub(super) failure: Option<String>,
}

/// Writes `component`, unless it is already what `inputs` make. Returns whether it did.
///
/// `attempt` runs the tool with the warm-up requests and the output path that it is given.
pub(super) fn build(
    project: &Project,
    inputs: Inputs,
    component: &Path,
    attempt: impl Fn(&[&str], &Path) -> Result<Attempt>,
) -> Result<bool> {
    let mut warmup: Vec<&str> = project.manifest.warmup.iter().map(|path| path.as_str()).collect();
    let inputs = inputs.with(warmup.join(" "));
    let output = project.state().join("output.wasm");
    let make = || loop {
        let attempt = tools::step(&format!("Compiling {}", project.manifest.name), || attempt(&warmup, &output))?;
        let Verdict { skipped, notes } = judge(attempt)?;
        notes.iter().for_each(|note| eprintln!("note: {note}"));
        if skipped.is_empty() {
            files::copy_if_changed(&output, component)?;
            return Ok(std::fs::remove_file(&output)?);
        }
        warmup.retain(|path| !skipped.iter().any(|skipped| skipped == path));
    };
    Stamp(project.state().join("built")).once(|| inputs.clone().with_files(component), make)
}

#[derive(Debug, Default)]
struct Verdict {
    /// The warm-up requests to do without, in another attempt.
    skipped: Vec<String>,
    notes: Vec<String>,
}

fn judge(attempt: Attempt) -> Result<Verdict> {
    let reports =
        attempt.reports.lines().filter_map(|line| serde_json::from_str(line.split_once("@linguine ")?.1).ok());
    let (mut verdict, mut route, mut done) = (Verdict::default(), None, false);
    let failed = |route: Option<String>, why: &str| match route {
        Some(route) => anyhow!("the warm-up request {route} failed: {why}\nFix the route, or take it out of `warmup`"),
        None => anyhow!("{why}"),
    };
    let mut notes = Vec::new();
    for report in reports {
        let skipping = route.as_ref().is_some_and(|route| verdict.skipped.contains(route));
        match report {
            Report::Note(note) => notes.push(note),
            Report::Warming(path) => route = Some(path),
            Report::Skip(_) | Report::Refuse(_) if skipping => {}
            Report::Skip(why) => {
                let Some(route) = &route else { bail!(why) };
                verdict.notes.push(format!("not warming up {route}: {why}, which a build doesn't have"));
                verdict.skipped.push(route.clone());
            }
            Report::Refuse(why) => {
                let printed = attempt.reports.lines().filter(|line| !line.contains("@linguine "));
                let printed: String = printed.filter(|_| route.is_some()).map(|line| format!("\n{line}")).collect();
                return Err(failed(route, &(why + &printed)));
            }
            Report::Done(_) => (done, route) = (true, None),
        }
    }
    match attempt.failure {
        _ if !verdict.skipped.is_empty() => Ok(verdict),
        Some(failure) => Err(failed(route, failure.trim())),
        None if !done => Err(failed(route, "it waits for something that never happens at build time")),
        None => Ok(Verdict { notes, ..verdict }),
    }
}

/// Writes a WIT folder whose world has `items`, and the key-value interfaces if the project has buckets: other hosts
/// refuse a component that imports what they lack.
pub(super) fn write_world(project: &Project, folder: &Path, items: &[&str], packages: &[&str]) -> Result<()> {
    let buckets = if project.manifest.buckets.is_empty() { "" } else { "include wasi:keyvalue/buckets@0.2.0-draft;" };
    let world = format!("package linguine:function;\nworld function {{\n{}\n{buckets}\n}}\n", items.join("\n"));
    files::write_if_changed(&folder.join("world.wit"), world.as_bytes())?;
    for package in packages.iter().chain(&["keyvalue"]) {
        files::write_if_changed(
            &folder.join(format!("deps/{package}.wit")),
            guest_file(&format!("wit/{package}.wit")),
        )?;
    }
    Ok(())
}
