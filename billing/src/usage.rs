//! Totals over invocations.

use std::ops::AddAssign;

use jiff::Timestamp;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Frequency, Record};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// Exact sums. They are signed because an amendment takes back the record that it replaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub invocations: i64,
    /// Invocations whose outcome was neither `ok` nor `paused`.
    pub errors: i64,
    pub guest_cycles: i64,
    pub host_cycles: i64,
    pub cpu_ns: i64,
    pub wall_ns: i64,
    pub bytes_in: i64,
    pub bytes_out: i64,
    /// Each call's peak memory times its time spent running or waiting on I/O.
    pub memory_byte_ns: i128,
}

impl Usage {
    /// The names of [`Self::to_columns`]. Memory takes two, since a few calls' byte-nanoseconds outgrow 64 bits.
    pub const COLUMNS: [&str; 10] = [
        "invocations",
        "errors",
        "guest_cycles",
        "host_cycles",
        "cpu_ns",
        "wall_ns",
        "bytes_in",
        "bytes_out",
        "memory_byte_seconds",
        "memory_byte_ns",
    ];

    /// Adds a record `sign` times: 1 to count it, -1 to take it back.
    #[inline]
    pub(crate) fn count(&mut self, record: &Record<'_>, frequency: Frequency, sign: i64) {
        // No real call comes near 2⁴⁸ of anything, and one absurd reading must not overflow everyone's totals.
        let bounded = |value: u64| value.min(1 << 48) as i64;
        let cpu_ns = bounded(frequency.nanos(record.cycles()));
        let held_ns = sign * (cpu_ns + bounded(record.waiting_ns));
        *self += Self {
            invocations: sign,
            errors: sign * i64::from(record.outcome.is_error()),
            guest_cycles: sign * bounded(record.guest_cycles.0),
            host_cycles: sign * bounded(record.host_cycles.0),
            cpu_ns: sign * cpu_ns,
            wall_ns: sign * bounded(record.wall_ns),
            bytes_in: sign * bounded(record.bytes_in),
            bytes_out: sign * bounded(record.bytes_out),
            memory_byte_ns: i128::from(record.memory_bytes.min(1 << 36)) * i128::from(held_ns),
        };
    }

    pub fn cycles(&self) -> i64 {
        self.guest_cycles.saturating_add(self.host_cycles)
    }

    /// Memory over time in GB-seconds, rounded down to a whole byte-second.
    pub fn memory_gb_seconds(&self) -> Decimal {
        Decimal::new(self.to_columns()[8], 9).normalize()
    }

    /// As 64-bit integers that a database can add up, column by column, with nothing lost.
    pub fn to_columns(&self) -> [i64; 10] {
        let Self { invocations, errors, guest_cycles, host_cycles, cpu_ns, wall_ns, bytes_in, bytes_out, .. } = *self;
        let seconds = (self.memory_byte_ns / NANOS_PER_SECOND).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let nanos = (self.memory_byte_ns % NANOS_PER_SECOND) as i64;
        [invocations, errors, guest_cycles, host_cycles, cpu_ns, wall_ns, bytes_in, bytes_out, seconds, nanos]
    }

    pub fn from_columns(columns: [i64; 10]) -> Self {
        let [invocations, errors, guest_cycles, host_cycles, cpu_ns, wall_ns, bytes_in, bytes_out, seconds, nanos] =
            columns;
        let memory_byte_ns = i128::from(seconds) * NANOS_PER_SECOND + i128::from(nanos);
        Self { invocations, errors, guest_cycles, host_cycles, cpu_ns, wall_ns, bytes_in, bytes_out, memory_byte_ns }
    }
}

impl AddAssign for Usage {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.invocations = self.invocations.saturating_add(other.invocations);
        self.errors = self.errors.saturating_add(other.errors);
        self.guest_cycles = self.guest_cycles.saturating_add(other.guest_cycles);
        self.host_cycles = self.host_cycles.saturating_add(other.host_cycles);
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
        self.wall_ns = self.wall_ns.saturating_add(other.wall_ns);
        self.bytes_in = self.bytes_in.saturating_add(other.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(other.bytes_out);
        self.memory_byte_ns = self.memory_byte_ns.saturating_add(other.memory_byte_ns);
    }
}

/// One function's totals, as users see them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    /// The start of the row's minute, hour or month, if the totals are split by time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub start: Option<Timestamp>,
    pub tenant: String,
    pub function: String,
    pub invocations: i64,
    /// Invocations whose outcome was neither `ok` nor `paused`.
    pub errors: i64,
    pub cycles: i64,
    pub guest_cycles: i64,
    pub host_cycles: i64,
    pub cpu_ns: i64,
    pub wall_ns: i64,
    #[schema(value_type = String)]
    pub memory_gb_seconds: Decimal,
    pub bytes_in: i64,
    pub bytes_out: i64,
}

/// The answer to a query for totals.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    pub items: Vec<UsageRow>,
    /// Why usage may be missing.
    pub warnings: Vec<String>,
}

impl UsageRow {
    /// Its fields in a CSV file, with spaces between.
    pub fn csv_columns(has_start: bool) -> String {
        let columns = "tenant function invocations errors cycles guest_cycles host_cycles cpu_ns wall_ns \
                       memory_gb_seconds bytes_in bytes_out";
        format!("{} {columns}", if has_start { "start" } else { "" })
    }

    pub fn new(start: Option<Timestamp>, tenant: String, function: String, usage: &Usage) -> Self {
        let Usage { invocations, errors, guest_cycles, host_cycles, cpu_ns, wall_ns, bytes_in, bytes_out, .. } = *usage;
        Self {
            start,
            tenant,
            function,
            invocations,
            errors,
            cycles: usage.cycles(),
            guest_cycles,
            host_cycles,
            cpu_ns,
            wall_ns,
            memory_gb_seconds: usage.memory_gb_seconds(),
            bytes_in,
            bytes_out,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cycles;

    #[test]
    fn memory_is_billed_while_running_or_waiting_but_not_while_queued_or_paused() {
        let record = Record {
            guest_cycles: Cycles(4_000_000_000),
            host_cycles: Cycles(2_000_000_000),
            waiting_ns: 27_000_000_001,
            queued_ns: 5_000_000_000,
            paused_ns: 7_000_000_000,
            memory_bytes: 1_000_000_001,
            ..Record::default()
        };
        let mut usage = Usage::default();
        usage.count(&record, Frequency(2_000_000_000), 1);
        assert_eq!(usage.memory_byte_ns, 1_000_000_001 * 30_000_000_001);
        assert_eq!(usage.memory_gb_seconds().to_string(), "30.000000031");
        assert_eq!(Usage::from_columns(usage.to_columns()), usage);
    }
}
