//! `linguine logs`.

use std::time::Duration;

use anyhow::Result;
use tenant_sdk::Name;
use tenant_sdk::api::{LogEntry, LogQuery, LogSource, Problem};

use crate::context::Context;
use crate::output;

#[derive(clap::Args)]
pub struct Logs {
    name: Name,
    /// Keep printing entries as they come; with --json, one object a line
    #[arg(long, short)]
    follow: bool,
    /// Only the entries of the call with this linguine-invocation header
    #[arg(long, value_name = "ID")]
    invocation: Option<String>,
    /// How many of the newest entries to start with [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=10_000))]
    limit: Option<u32>,
}

impl Logs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let mut query = LogQuery { after: None, limit: self.limit, invocation: self.invocation, wait: Some(true) };
        let mut logs = client.logs(&self.name, &query)?;
        match (self.follow, context.json) {
            (false, true) => return output::json(&logs.items),
            (false, false) if logs.items.is_empty() => return output::note("The log has no such entries."),
            _ => {}
        }
        loop {
            logs.items.iter().try_for_each(|entry| context.print(entry, lines(entry)))?;
            if !self.follow {
                return Ok(());
            }
            query.after = Some(logs.next);
            logs = persist(|| client.logs(&self.name, &query))?;
        }
    }
}

/// Repeats a request through a restart of the server, an outage of its store, or a busy spell.
fn persist<T>(request: impl Fn() -> Result<T>) -> Result<T> {
    let mut told = false;
    loop {
        match request() {
            Err(error)
                if error.downcast_ref::<Problem>().is_none_or(|problem| matches!(problem.status, 429 | 500..)) =>
            {
                if !std::mem::replace(&mut told, true) {
                    output::note(format_args!("Waiting for the server: {error:#}"))?;
                }
                std::thread::sleep(Duration::from_millis(500));
            }
            result => return result,
        }
    }
}

/// An entry as text. Every line starts with its time, call and source, so that none can pass for another entry.
pub fn lines(entry: &LogEntry) -> String {
    let source = match entry.source {
        LogSource::Stdout => "stdout",
        LogSource::Stderr => "stderr",
        LogSource::Platform => "linguine",
    };
    let start = format!("{:.3} {} {source}", entry.time, entry.invocation.as_deref().unwrap_or("-"));
    entry.text.lines().map(|line| format!("{start} {line}")).collect::<Vec<_>>().join("\n")
}
