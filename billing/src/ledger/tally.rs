//! Adding up the ledger, for the roll-up into the store.
//!
//! The store keeps a cursor for each segment. A [`Tally`] holds the totals of what lies past those cursors, and how far
//! it has read. Whoever stores both in one transaction has counted each record exactly once.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use foldhash::HashMap;

use super::{Ledger, SegmentId};
use crate::Usage;

const MINUTE_NS: u64 = 60_000_000_000;
/// A tally stops reading at this many windows, which bounds its memory, and the size of a transaction.
const MOST_WINDOWS: usize = 20_000;

/// How many bytes of each segment have been rolled up.
pub type Cursors = BTreeMap<SegmentId, u64>;

/// One function's usage by the calls that arrived in one minute, under one set of prices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window<'a> {
    pub tenant: &'a str,
    pub function: &'a str,
    /// The start of the minute, in Unix seconds.
    pub minute: i64,
    /// The tenant's last change of prices before these calls, in Unix nanoseconds; 0 if there was none.
    pub priced_since: u64,
    pub usage: Usage,
}

/// A move of one cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advance {
    pub segment: SegmentId,
    pub from: u64,
    pub to: u64,
}

#[derive(Default)]
pub struct Tally {
    stored: Cursors,
    read: Cursors,
    tenants: HashMap<String, Tenant>,
    windows: usize,
}

#[derive(Default)]
struct Tenant {
    /// In order.
    price_changes: Vec<u64>,
    functions: HashMap<String, Vec<Cell>>,
}

struct Cell {
    times: Range<u64>,
    priced_since: u64,
    usage: Usage,
}

impl Tally {
    /// Starts at the store's cursors. No window will span one of a tenant's `price_changes`, in Unix nanoseconds.
    pub fn new<'a>(stored: Cursors, price_changes: impl IntoIterator<Item = (&'a str, u64)>) -> Self {
        let mut tenants: HashMap<String, Tenant> = HashMap::default();
        for (tenant, time) in price_changes {
            tenants.entry(tenant.into()).or_default().price_changes.push(time);
        }
        tenants.values_mut().for_each(|tenant| tenant.price_changes.sort_unstable());
        Self { stored, tenants, ..Self::default() }
    }

    /// Whether there is nothing to store.
    pub fn is_empty(&self) -> bool {
        self.read.is_empty()
    }

    /// Whether it must be stored before it reads any more.
    pub fn is_full(&self) -> bool {
        self.windows >= MOST_WINDOWS
    }

    pub fn windows(&self) -> impl Iterator<Item = Window<'_>> {
        self.tenants.keys().flat_map(|tenant| self.windows_of(tenant))
    }

    pub fn windows_of<'a>(&'a self, tenant: &'a str) -> impl Iterator<Item = Window<'a>> {
        let functions = self.tenants.get(tenant).into_iter().flat_map(|tenant| &tenant.functions);
        functions.flat_map(move |(function, cells)| {
            cells.iter().map(move |&Cell { ref times, priced_since, usage }| Window {
                tenant,
                function,
                minute: (times.start / MINUTE_NS * 60) as i64,
                priced_since,
                usage,
            })
        })
    }

    pub fn advances(&self) -> impl Iterator<Item = Advance> {
        let from = |segment| self.stored.get(segment).copied().unwrap_or(0);
        self.read.iter().map(move |(segment, &to)| Advance { segment: *segment, from: from(segment), to })
    }

    /// Forgets the windows, now that the store has them.
    pub fn mark_stored(&mut self) {
        self.stored.append(&mut self.read);
        self.tenants.values_mut().for_each(|tenant| tenant.functions.clear());
        self.windows = 0;
    }

    fn position(&self, segment: SegmentId) -> u64 {
        self.read.get(&segment).or(self.stored.get(&segment)).copied().unwrap_or(0)
    }

    #[inline]
    fn update(&mut self, tenant: &str, function: &str, time: u64, change: impl FnOnce(&mut Usage)) {
        let cells = self.tenants.get_mut(tenant).and_then(|tenant| tenant.functions.get_mut(function));
        match cells.and_then(|cells| cells.iter_mut().rfind(|cell| cell.times.contains(&time))) {
            Some(cell) => change(&mut cell.usage),
            None => change(self.open_window(tenant, function, time)),
        }
    }

    #[cold]
    fn open_window(&mut self, tenant: &str, function: &str, time: u64) -> &mut Usage {
        let Tenant { price_changes, functions } = self.tenants.entry(tenant.into()).or_default();
        let (before, after) = price_changes.split_at(price_changes.partition_point(|&change| change <= time));
        let priced_since = before.last().copied().unwrap_or(0);
        let minute = time - time % MINUTE_NS;
        let end = minute.saturating_add(MINUTE_NS).min(after.first().copied().unwrap_or(u64::MAX));
        self.windows += 1;
        let cell = Cell { times: minute.max(priced_since)..end, priced_since, usage: Usage::default() };
        &mut functions.entry(function.into()).or_default().push_mut(cell).usage
    }
}

impl Ledger {
    /// Whether records have been flushed that `tally` hasn't read. This doesn't touch the disk.
    pub fn is_ahead_of(&self, tally: &Tally) -> bool {
        self.shared.segments.lock().values().any(|segment| segment.length() > tally.position(segment.id))
    }

    /// Adds the records flushed since `tally` last read, until it is full. A segment that fails holds up no other.
    pub fn tally(&self, tally: &mut Tally) -> io::Result<()> {
        let _reading = self.shared.reading.read();
        let mut result = Ok(());
        for segment in self.shared.segments() {
            let unread = tally.position(segment.id)..segment.length();
            if unread.is_empty() || tally.is_full() {
                continue;
            }
            let scanned = segment.scan(unread.clone(), |_, frequency, entry| {
                let record = &entry.record;
                tally.update(record.tenant, record.function, record.time, |usage| {
                    usage.count(record, frequency, 1);
                    if let Some(amendment) = &entry.amends {
                        usage.count(&amendment.earlier, frequency, -1);
                    }
                });
            });
            match scanned {
                Ok(()) => drop(tally.read.insert(segment.id, unread.end)),
                Err(error) => result = Err(error),
            }
        }
        result
    }
}
