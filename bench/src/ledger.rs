//! Writing records of calls that were never made, and reading a server's totals.

use std::time::{Duration, SystemTime};

use billing::{Cycles, Ids, InvocationId, Ledger, Record};
use harness::{Server, Signal};

use crate::stats;

/// Writes a record for each tenant and function in `calls`, `batch` to a flush, over the last `span` of time. Returns
/// the first's id.
pub fn fill<'a>(
    ledger: &Ledger,
    calls: impl ExactSizeIterator<Item = (&'a str, &'a str)>,
    batch: usize,
    span: Duration,
) -> InvocationId {
    let start = (SystemTime::UNIX_EPOCH.elapsed().unwrap() - span).as_nanos() as u64;
    let step = span.as_nanos() as u64 / calls.len() as u64;
    let (mut writer, mut ids, mut first) = (ledger.writer(), Ids::new(), None);
    let typical = Record {
        version: 1,
        status: 200,
        guest_cycles: Cycles(900),
        host_cycles: Cycles(14_000),
        wall_ns: 400_000,
        queued_ns: 300_000,
        memory_bytes: 1 << 20,
        bytes_out: 13,
        ..Record::default()
    };
    for (index, (tenant, function)) in calls.enumerate() {
        let time = start + index as u64 * step;
        let id = ids.next(time);
        first.get_or_insert(id);
        writer.push(&Record { id, time, tenant, function, ..typical });
        if index % batch == 0 {
            writer.flush().unwrap();
        }
    }
    first.unwrap()
}

/// Restarts a server with a day of `calls` added to its ledger. Returns the oldest's id, and the microseconds that
/// the server took to start and roll them up.
pub fn backfill<'a>(
    server: &mut Server,
    calls: impl ExactSizeIterator<Item = (&'a str, &'a str)>,
) -> (InvocationId, f64) {
    let expected = total(server, "invocations") + calls.len() as f64;
    server.stop(Signal::TERM);
    let oldest = fill(&Ledger::open(server.data().join("ledger")).unwrap(), calls, 16, Duration::from_hours(24));
    let catching_up = stats::micros(|| {
        server.start_again();
        let mut counted = 0.0;
        while counted < expected {
            let before = counted;
            counted =
                harness::wait_for("the roll-up", || Some(total(server, "invocations")).filter(|now| *now > before));
        }
        assert_eq!(counted, expected);
    });
    (oldest, catching_up)
}

/// The sum of a column of `linguine usage`.
pub fn total(server: &Server, field: &str) -> f64 {
    server.cli(&["usage", "--json"]).json().as_array().unwrap().iter().map(|row| row[field].as_f64().unwrap()).sum()
}
