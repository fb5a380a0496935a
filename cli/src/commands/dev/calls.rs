//! Prints the function's output, and what each call cost.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use billing::{Findings, Invocation, InvocationId};
use jiff::Timestamp;
use tenant_sdk::Name;
use tenant_sdk::api::LogQuery;
use tenant_sdk::client::{Client, Method};

use crate::commands::logs;
use crate::output;

const POLL: Duration = Duration::from_millis(200);
/// The most calls to show in one go. Under a load test, the rest scroll by unseen anyway.
const PAGE: usize = 200;

pub fn print_in_background(client: &Client, name: &Name) {
    let (client, name) = (client.clone(), name.clone());
    let mut printer = Printer { client, name, since: Timestamp::now(), after: None, shown: BTreeSet::new() };
    thread::spawn(move || {
        loop {
            // This fails until the first deploy and while the server stops, and neither needs telling.
            _ = printer.print_news();
            thread::sleep(POLL);
        }
    });
}

struct Printer {
    client: Client,
    name: Name,
    /// Earlier runs left their logs and records too.
    since: Timestamp,
    after: Option<u64>,
    /// Calls are listed by their start, so a slow one turns up among those already shown.
    shown: BTreeSet<InvocationId>,
}

impl Printer {
    fn print_news(&mut self) -> Result<()> {
        // Asking for the calls first puts each one's output above its line.
        let query =
            [("function", self.name.to_string()), ("since", self.since.to_string()), ("limit", PAGE.to_string())];
        let calls: Findings = self.client.json(self.client.request(Method::GET, "/invocations").query(&query))?;
        let query = LogQuery { after: self.after, limit: None, invocation: None, wait: None };
        let log = self.client.logs(&self.name, &query)?;
        self.after = Some(log.next);
        for entry in log.items.iter().filter(|entry| entry.time >= self.since) {
            output::line(logs::lines(entry))?;
        }
        for call in calls.items.iter().rev().filter(|call| !self.shown.contains(&call.id)) {
            output::line(describe(call))?;
        }
        self.shown = calls.items.iter().map(|call| call.id).collect();
        Ok(())
    }
}

fn describe(call: &Invocation) -> String {
    let Invocation { time, id, status, outcome, cycles, .. } = call;
    let (cpu, wall) = (Duration::from_nanos(call.cpu_ns), Duration::from_nanos(call.wall_ns));
    let memory = output::size(call.memory_bytes);
    format!("{time:.3} {id} {status} {outcome}: {cycles} cycles, {cpu:.1?} of CPU in {wall:.1?}, {memory}")
}
