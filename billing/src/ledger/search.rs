//! Finding the newest records that match, while reading as little as the indexes allow.

use std::collections::BTreeMap;
use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Ledger;
use super::index::{self, Summary};
use super::segment::Segment;
use crate::{Frequency, InvocationId, Outcome, Record};

/// Which records to find. Times are of arrival, in Unix nanoseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    pub tenant: Option<String>,
    pub function: Option<String>,
    pub id: Option<InvocationId>,
    /// Only calls that count as errors.
    pub failed: bool,
    pub since: Option<u64>,
    /// Only records older than this one: the last of the page before.
    pub before: Option<InvocationId>,
    pub limit: usize,
}

impl Search {
    fn wants_function(&self, tenant: &str, function: &str) -> bool {
        self.tenant.as_ref().is_none_or(|it| it == tenant) && self.function.as_ref().is_none_or(|it| it == function)
    }

    fn wants(&self, record: &Record<'_>) -> bool {
        self.id.is_none_or(|id| id == record.id)
            && (!self.failed || record.outcome.is_error())
            && self.since.is_none_or(|since| since <= record.time)
            && self.before.is_none_or(|before| record.id < before)
            && self.wants_function(record.tenant, record.function)
    }

    fn may_want(&self, stretch: &Summary) -> bool {
        self.id.is_none_or(|id| (stretch.oldest..=stretch.newest).contains(&id.time()))
            && self.since.is_none_or(|since| since <= stretch.newest)
            && self.before.is_none_or(|before| stretch.oldest <= before.time())
    }
}

/// A call's record as users see it: with its amendments applied, and its cycles converted to time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Invocation {
    #[schema(value_type = String)]
    pub id: InvocationId,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub tenant: String,
    pub function: String,
    pub version: u32,
    pub status: u16,
    pub outcome: Outcome,
    pub cycles: u64,
    pub guest_cycles: u64,
    pub host_cycles: u64,
    pub cycles_per_second: u64,
    pub cpu_ns: u64,
    pub wall_ns: u64,
    pub queued_ns: u64,
    pub waiting_ns: u64,
    pub paused_ns: u64,
    pub memory_bytes: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    #[schema(value_type = Option<String>)]
    pub parent: Option<InvocationId>,
}

impl Invocation {
    fn new(record: &Record<'_>, frequency: Frequency) -> Self {
        Self {
            id: record.id,
            time: Timestamp::from_nanosecond(record.time.into()).expect("64 bits of nanoseconds end in the year 2554"),
            tenant: record.tenant.into(),
            function: record.function.into(),
            version: record.version,
            status: record.status,
            outcome: record.outcome,
            cycles: record.cycles().0,
            guest_cycles: record.guest_cycles.0,
            host_cycles: record.host_cycles.0,
            cycles_per_second: frequency.0,
            cpu_ns: frequency.nanos(record.cycles()),
            wall_ns: record.wall_ns,
            queued_ns: record.queued_ns,
            waiting_ns: record.waiting_ns,
            paused_ns: record.paused_ns,
            memory_bytes: record.memory_bytes,
            bytes_in: record.bytes_in,
            bytes_out: record.bytes_out,
            parent: record.parent,
        }
    }
}

/// A page of records.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Findings {
    pub items: Vec<Invocation>,
    /// Pass this as `after` for the following page. It is null on the last.
    #[schema(value_type = Option<String>)]
    pub next: Option<InvocationId>,
    /// Why records may be missing.
    pub warnings: Vec<String>,
}

impl Findings {
    /// The most records in a page.
    pub const MOST: usize = 20_000;
}

/// The newest matches so far, each at the highest revision seen.
struct Matches<'a> {
    search: &'a Search,
    found: BTreeMap<InvocationId, (u64, Invocation)>,
}

impl Matches<'_> {
    /// The id that a record must reach to make the list, once the list is full.
    fn threshold(&self) -> Option<InvocationId> {
        self.found.first_key_value().filter(|_| self.found.len() >= self.search.limit).map(|(id, _)| *id)
    }

    fn could_gain_from(&self, stretch: &Summary) -> bool {
        self.search.may_want(stretch) && self.threshold().is_none_or(|id| id.time() <= stretch.newest)
    }

    fn read(&mut self, segment: &Segment, stretch: Summary) -> io::Result<()> {
        segment.scan(stretch.bytes, |_, frequency, entry| {
            let (record, revision) = (&entry.record, entry.amends.as_ref().map_or(0, |it| it.revision));
            if self.search.wants(record)
                && self.threshold().is_none_or(|threshold| threshold <= record.id)
                && self.found.get(&record.id).is_none_or(|(known, _)| *known < revision)
            {
                self.found.insert(record.id, (revision, Invocation::new(record, frequency)));
                if self.found.len() > self.search.limit {
                    self.found.pop_first();
                }
            }
        })
    }
}

impl Ledger {
    /// The newest records that match, newest first.
    pub fn search(&self, search: &Search) -> io::Result<Vec<Invocation>> {
        let _reading = self.shared.reading.read();
        let mut matches = Matches { search, found: BTreeMap::new() };
        for segment in self.shared.segments().iter().rev() {
            let whole = Summary { bytes: 0..segment.length(), oldest: 0, newest: u64::MAX };
            let chunks = match segment.summary.get() {
                Some(summary) if !matches.could_gain_from(summary) => continue,
                Some(_) => index::chunks(segment, |tenant, function| search.wants_function(tenant, function)),
                None => None,
            };
            for chunk in chunks.unwrap_or(vec![whole]).into_iter().rev() {
                if matches.could_gain_from(&chunk) {
                    matches.read(segment, chunk)?;
                }
            }
        }
        Ok(matches.found.into_values().rev().map(|(_, invocation)| invocation).collect())
    }
}
