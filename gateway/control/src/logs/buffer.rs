//! Log entries on their way to the store. The buffer is bounded for each function, each tenant and the node, so a
//! flood costs its own function some entries and costs nobody else anything.

use std::collections::BTreeMap;

use billing::InvocationId;
use jiff::Timestamp;
use parking_lot::Mutex;
use tenant_sdk::api::{LogEntry, LogSource};
use tokio::sync::{Notify, watch};

/// Bytes held between two writes to the store.
const FUNCTION_BYTES: usize = 1 << 20;
const TENANT_BYTES: usize = 4 << 20;
const NODE_BYTES: usize = 32 << 20;
/// What an entry takes besides its text.
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
pub struct Buffer {
    held: Mutex<Group<Group<Batch>>>,
    /// Rung by the first entry after a write.
    pub(super) filling: Notify,
    /// Held during a write, so that batches reach the store in order.
    pub(super) writing: tokio::sync::Mutex<()>,
    /// Changes after each write.
    pub(super) written: watch::Sender<()>,
}

#[derive(Default)]
struct Group<T> {
    bytes: usize,
    members: BTreeMap<String, T>,
}

impl<T: Default> Group<T> {
    /// This group's byte count and its member `name`, without allocating if that exists.
    fn member(&mut self, name: &str) -> (&mut usize, &mut T) {
        if !self.members.contains_key(name) {
            self.members.insert(name.to_owned(), T::default());
        }
        (&mut self.bytes, self.members.get_mut(name).expect("it was just made"))
    }
}

/// One function's entries.
#[derive(Default)]
pub struct Batch {
    bytes: usize,
    entries: Vec<Held>,
    pub dropped: u64,
}

struct Held {
    time: Timestamp,
    call: Option<(InvocationId, u32)>,
    source: LogSource,
    text: Vec<u8>,
}

impl Buffer {
    pub fn push(&self, entry: &gateway::LogEntry<'_>) {
        let source = match entry.source {
            gateway::LogSource::Stdout => LogSource::Stdout,
            gateway::LogSource::Stderr => LogSource::Stderr,
            gateway::LogSource::Platform => LogSource::Platform,
        };
        self.hold(entry.tenant, entry.function, Some((entry.invocation, entry.version)), source, &entry.text);
    }

    /// Tells a tenant something about a function, rather than about one call.
    pub fn note(&self, tenant: &str, function: &str, text: String) {
        self.hold(tenant, function, None, LogSource::Platform, text.as_bytes());
    }

    fn hold(&self, tenant: &str, function: &str, call: Option<(InvocationId, u32)>, source: LogSource, text: &[u8]) {
        let mut node = self.held.lock();
        if node.members.is_empty() {
            self.filling.notify_one();
        }
        let (node_bytes, tenant) = node.member(tenant);
        let (tenant_bytes, batch) = tenant.member(function);
        // Output stops short of the bounds, so that it never crowds out why a call failed.
        let quarters = if source == LogSource::Platform { 4 } else { 3 };
        let levels = [(&mut batch.bytes, FUNCTION_BYTES), (tenant_bytes, TENANT_BYTES), (node_bytes, NODE_BYTES)];
        if levels.iter().any(|(bytes, bound)| **bytes >= bound / 4 * quarters) {
            batch.dropped += 1;
            return;
        }
        for (bytes, _) in levels {
            *bytes += ENTRY_BYTES + text.len();
        }
        batch.entries.push(Held { time: Timestamp::now(), call, source, text: text.to_vec() });
    }

    /// Empties the buffer. The batches are in order of tenant and function.
    pub(super) fn take(&self) -> Vec<(String, String, Batch)> {
        let node = std::mem::take(&mut *self.held.lock());
        let batches = node.members.into_iter().flat_map(|(tenant, functions)| {
            functions.members.into_iter().map(move |(function, batch)| (tenant.clone(), function, batch))
        });
        batches.collect()
    }

    /// Counts a batch that the store did not take among the function's dropped entries.
    pub(super) fn lose(&self, tenant: &str, function: &str, batch: &Batch) {
        self.held.lock().member(tenant).1.member(function).1.dropped += batch.dropped + batch.entries.len() as u64;
        self.filling.notify_one();
    }
}

impl Batch {
    /// The entries, and a last one that says how many were dropped.
    pub fn entries(&self) -> Vec<LogEntry> {
        let kept = self.entries.iter().map(|held| LogEntry {
            time: held.time,
            invocation: held.call.map(|(invocation, _)| invocation.to_string()),
            version: held.call.map(|(_, version)| version),
            source: held.source,
            text: String::from_utf8_lossy(&held.text).into_owned(),
        });
        let dropped = (self.dropped > 0).then(|| LogEntry {
            time: Timestamp::now(),
            invocation: None,
            version: None,
            source: LogSource::Platform,
            text: format!("{} log entries were dropped: they came faster than they could be stored", self.dropped),
        });
        kept.chain(dropped).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_loses_only_its_own_output_and_says_how_much() {
        let buffer = Buffer::default();
        for _ in 0..100_000 {
            buffer.hold("acme", "loud", None, LogSource::Stdout, b"line");
        }
        buffer.note("acme", "loud", "why it failed".into());
        buffer.hold("acme", "quiet", None, LogSource::Stdout, b"\xff");

        let [(_, _, loud), (_, _, quiet)] = &buffer.take()[..] else { panic!("two functions logged") };
        let [output @ .., reason, dropped] = &loud.entries()[..] else { panic!("entries were kept") };
        assert!(loud.bytes <= FUNCTION_BYTES);
        assert_eq!(reason.text, "why it failed");
        assert!(dropped.text.starts_with(&format!("{} log entries were dropped", 100_000 - output.len())));
        assert_eq!(quiet.entries().iter().map(|entry| &entry.text).collect::<Vec<_>>(), ["\u{fffd}"]);
    }
}
