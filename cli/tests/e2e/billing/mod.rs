//! Billing, from a call's cycles to the invoice and the export.

mod cluster;
mod export;
mod ledger;
mod meter;
mod prices;
mod reports;

use std::collections::BTreeSet;

use billing::{Cycles, Ids, Ledger, Record};
use harness::{Server, Signal, wait_for};
use jiff::Timestamp;
use serde_json::Value;

fn rows(server: &Server, args: &[&str]) -> Vec<Value> {
    serde_json::from_value(server.cli(&[args, &["--json"]].concat()).json()).unwrap()
}

fn number(value: &Value, field: &str) -> u64 {
    value[field].as_u64().unwrap_or_else(|| panic!("no number {field} in {value}"))
}

fn sum(rows: &[Value], field: &str) -> u64 {
    rows.iter().map(|row| number(row, field)).sum()
}

fn all_records(server: &Server) -> Vec<Value> {
    rows(server, &["invocations", "--limit", "10000000"])
}

/// The record of the call with this id, once it satisfies `settled`.
fn record_when(server: &Server, id: &str, settled: impl Fn(&Value) -> bool) -> Value {
    wait_for("the call's record", || {
        let mut found = rows(server, &["invocations", "--id", id]);
        assert!(found.len() <= 1, "{found:?}");
        found.pop().filter(&settled)
    })
}

/// A call's final record. One that was written because the response ended first has no peak memory yet.
fn record(server: &Server, id: &str) -> Value {
    record_when(server, id, |record| number(record, "memory_bytes") > 0)
}

/// Checks that each of `received` has exactly one record, and that the totals are the sum of the records.
fn assert_billed_once(server: &Server, received: &[String]) {
    let (records, usage) = wait_for("the last amendment", || {
        let (records, usage) = (all_records(server), rows(server, &["usage"]));
        (records == all_records(server)).then_some((records, usage))
    });
    let ids: BTreeSet<_> = records.iter().map(|record| record["id"].as_str().unwrap()).collect();
    assert_eq!(ids.len(), records.len());
    assert_eq!(received.iter().filter(|id| !ids.contains(id.as_str())).count(), 0, "responses without a record");
    assert_eq!(sum(&usage, "invocations"), records.len() as u64);
    for field in ["cycles", "cpu_ns", "bytes_out"] {
        assert_eq!(sum(&usage, field), sum(&records, field), "{field}");
    }
}

/// Restarts the server with more in its ledger: a call of `default`'s `old`, of a million cycles, at each of `times`.
fn add_past_calls(server: &mut Server, times: &[Timestamp]) {
    assert!(server.stop(Signal::TERM).success());
    let ledger = Ledger::open(server.data().join("ledger")).unwrap();
    let (mut writer, mut ids) = (ledger.writer(), Ids::new());
    for time in times.iter().map(|time| time.as_nanosecond() as u64) {
        let call = Record { id: ids.next(time), time, tenant: "default", function: "old", ..Record::default() };
        writer.push(&Record { status: 200, guest_cycles: Cycles(1_000_000), ..call });
        writer.flush().unwrap();
    }
    drop((writer, ledger));
    server.start_again();
}
