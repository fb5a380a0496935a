//! Builds and deploys the project each time that it changes.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use notify::{Event, RecursiveMode, Watcher};
use tenant_sdk::Name;
use tenant_sdk::api::Settings;
use tenant_sdk::build::{build, is_source};
use tenant_sdk::client::Client;
use tenant_sdk::manifest::EnvName;

use crate::output;

/// Editors save in several steps.
const QUIET: Duration = Duration::from_millis(80);

/// What was last deployed: the component's time, and its settings.
type Live = (SystemTime, Settings);

pub fn run(client: &Client, name: &Name, dir: &Path, url: &str) -> Result<()> {
    let (changed, changes) = mpsc::channel();
    let root = dir.to_owned();
    // Output that is kept in the project would otherwise start a build with each line that the last one printed.
    let outputs = ["/proc/self/fd/1", "/proc/self/fd/2"].map(|link| std::fs::read_link(link).unwrap_or_default());
    let is_output =
        move |path: &Path| outputs.iter().any(|file| file == path) || path.extension() == Some("log".as_ref());
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
        let ours = |path: &Path| is_source(&root, path) && !is_output(path) || path == root.join(".env");
        let relevant = |event: Event| !event.kind.is_access() && event.paths.iter().any(|path| ours(path));
        if event.map_or(true, |event| event.need_rescan() || relevant(event)) {
            _ = changed.send(());
        }
    })?;
    let mut live = None;
    loop {
        // One folder at a time, so that no watch is spent on packages or on build products.
        let walk = walkdir::WalkDir::new(dir).into_iter().filter_entry(|entry| is_source(dir, entry.path()));
        for folder in walk.flatten().filter(|entry| entry.file_type().is_dir()) {
            if let Err(error) = watcher.watch(folder.path(), RecursiveMode::NonRecursive) {
                output::note(format_args!("warning: cannot watch {}: {error}", folder.path().display()))?;
            }
        }
        match deploy(client, name, dir, live.as_ref()) {
            Ok(deployed) => {
                live = Some(deployed);
                output::line(format_args!("Ready at {url}"))?;
            }
            Err(error) => {
                let serving = if live.is_some() { "The last good build is still being served. " } else { "" };
                output::note(format_args!("error: {error:#}\n{serving}Waiting for a change."))?;
            }
        }
        changes.recv()?;
        while changes.recv_timeout(QUIET).is_ok() {}
    }
}

fn deploy(client: &Client, name: &Name, dir: &Path, live: Option<&Live>) -> Result<Live> {
    let built = build(dir)?;
    let mut settings = Settings::from(&built.manifest);
    settings.env.extend(secrets(&dir.join(".env")).context("cannot read .env, which should have NAME=VALUE lines")?);
    let next = (built.component.metadata()?.modified()?, settings);
    if live != Some(&next) {
        let _progress = output::progress(format!("Deploying {name}"));
        let deployed = client.deploy(name, &built.component, &next.1)?;
        output::warn(&deployed.warnings)?;
    }
    Ok(next)
}

fn secrets(path: &Path) -> Result<BTreeMap<EnvName, String>> {
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        result => result?,
    };
    let pairs = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
    pairs.map(|pair| pair.map_err(Into::into).and_then(|(name, value)| Ok((name.parse()?, value)))).collect()
}
