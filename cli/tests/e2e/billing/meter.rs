//! What a call is billed for, and what it isn't.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use harness::{Guest, Method, Reply, Server, Signal, wait_for};
use serde_json::Value;

use super::{all_records, assert_billed_once, number, record, record_when, rows};

const MILLISECOND: u64 = 1_000_000;

#[test]
fn a_record_has_the_calls_facts_and_converts_cycles_to_time() {
    let server = Server::shared();
    let reply = server.post("p2", "/echo", vec![7; 3000]);
    let record = record(&server, reply.invocation());
    for (field, expected) in [("tenant", "default"), ("function", "p2"), ("outcome", "ok")] {
        assert_eq!(record[field], expected);
    }
    assert_eq!(["version", "status", "bytes_in"].map(|field| number(&record, field)), [1, 200, 3000]);
    assert!(number(&record, "memory_bytes") >= 65_536, "{record}");
    let (cycles, hertz) = (number(&record, "cycles"), number(&record, "cycles_per_second"));
    assert_eq!(cycles, number(&record, "guest_cycles") + number(&record, "host_cycles"));
    assert_eq!(number(&record, "cpu_ns"), cycles * 1_000_000_000 / hertz);
    assert!(cycles > 0 && number(&record, "cpu_ns") <= number(&record, "wall_ns"), "{record}");
}

#[test]
fn guest_and_host_cycles_are_told_apart() {
    let server = Server::builder().guest(Guest::P2).args(["--cpu", "30ms"]).start();
    let host_share = |target| {
        let record = record(&server, server.get("p2", target).invocation());
        number(&record, "host_cycles") as f64 / number(&record, "cycles") as f64
    };
    let (computing, calling) = (host_share("/forever"), host_share("/host-calls"));
    assert!(computing < 0.1 && calling > 0.25, "{computing} of computing, and {calling} of host calls");
}

/// The cheapest of a few calls. A neighbour on the same physical core makes the same work take more cycles.
fn cheapest(server: &Server, target: &str) -> f64 {
    let replies: Vec<_> = (0..7).map(|_| server.get("p2", target)).collect();
    replies.iter().for_each(|reply| drop(reply.ok()));
    replies.iter().map(|reply| number(&record(server, reply.invocation()), "cycles")).min().unwrap() as f64
}

/// Half of the load is other calls, and half is other processes' threads, which only the kernel schedules.
fn at_four_times_overload(server: &Server, measure: impl FnOnce() -> f64 + Send) -> f64 {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..2 * std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    assert_eq!(server.get("p3", "/forever").status, 504)
                }
            });
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let measured = scope.spawn(measure).join();
        done.store(true, Ordering::Relaxed);
        measured.unwrap()
    })
}

#[test]
fn the_same_work_costs_the_same_cycles_at_four_times_overload() {
    let server = Server::builder().guest(Guest::P2).guest(Guest::P3).args(["--cpu", "100ms"]).start();
    let cost = || cheapest(&server, "/spin?iters=10000000");
    // A virtual machine's own speed drifts from second to second, so both minimums get several rounds to settle.
    let (mut alone, mut crowded) = (f64::INFINITY, f64::INFINITY);
    let agree = (0..8).any(|_| {
        alone = alone.min(cost());
        crowded = crowded.min(at_four_times_overload(&server, cost));
        (0.9..1.1).contains(&(crowded / alone))
    });
    assert!(agree, "{alone} cycles alone, {crowded} under load");
}

#[test]
fn sleeping_costs_no_cycles() {
    let server = Server::shared();
    for function in ["p2", "p3"] {
        let record = record(&server, server.get(function, "/sleep?ms=400").invocation());
        assert!(number(&record, "waiting_ns") >= 390 * MILLISECOND, "{record}");
        assert!(number(&record, "cpu_ns") < 10 * MILLISECOND, "{record}");
    }
}

#[test]
fn waiting_for_a_slow_client_costs_no_cycles() {
    let server = Server::shared();
    let slowly = |pause| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        std::thread::spawn(move || {
            for _ in 0..4 {
                std::thread::sleep(pause);
                std::io::Write::write_all(&mut writer, b"drip").unwrap();
            }
        });
        server.post("p2", "/length", reqwest::blocking::Body::new(reader))
    };
    let record = record(&server, slowly(Duration::from_millis(150)).invocation());
    assert_eq!(number(&record, "bytes_in"), 16);
    assert!(number(&record, "cpu_ns") < 10 * MILLISECOND, "{record}");
}

#[test]
fn a_cold_start_costs_no_cycles() {
    let mut server = Server::builder().guest(Guest::P2).start();
    server.stop(Signal::TERM);
    server.start_again();
    let record = record(&server, server.get("p2", "/").invocation());
    // The kernel's figure includes loading and instantiating, which dwarf the call.
    let counted = server.noodles().into_iter().map(|noodle| noodle.cpu_time()).max().unwrap();
    assert!(Duration::from_nanos(number(&record, "cpu_ns")) < counted / 2, "{record} of {counted:?}");
}

#[test]
fn failed_calls_are_billed_for_what_they_used_once() {
    let server = Server::builder().guest(Guest::P2).args(["--cpu", "20ms", "--wall", "2s"]).start();
    let mut received = Vec::new();
    for (target, status, outcome, least) in [
        ("/trap", 500, "trap", 1),
        ("/no-response", 500, "no-response", 1),
        ("/forever", 504, "cpu-limit", 19 * MILLISECOND),
        ("/sleep?ms=60000", 504, "wall-limit", 1),
    ] {
        let reply = server.get("p2", target);
        let record = record(&server, reply.invocation());
        assert_eq!((number(&record, "status"), &record["outcome"]), (status, &outcome.into()));
        assert!((least..30 * MILLISECOND).contains(&number(&record, "cpu_ns")), "{record}");
        received.push(reply.invocation().to_owned());
    }
    server.get("nothing", "/").assert_outcome(404, "no-such-function");
    assert_billed_once(&server, &received);
    assert_eq!(["invocations", "errors"].map(|field| number(&rows(&server, &["usage"])[0], field)), [4, 4]);
}

fn the_only_record(server: &Server) -> Value {
    let mut records = wait_for("a record", || Some(all_records(server)).filter(|records| !records.is_empty()));
    assert_eq!(records.len(), 1, "{records:?}");
    assert_billed_once(server, &[]);
    records.remove(0)
}

fn wait_for_noodles_to_burn(server: &Server, time: Duration) {
    let burnt = || server.noodles().into_iter().map(|noodle| noodle.cpu_time()).max().unwrap_or_default();
    harness::wait_until("the call to use some CPU", || burnt() >= time);
}

#[test]
fn a_call_whose_client_leaves_is_billed_once() {
    let server = Server::builder().guest(Guest::P2).args(["--cpu", "30s"]).start();
    let mut connection = server.connect();
    connection.send("GET /forever HTTP/1.1\r\nhost: p2.localhost\r\n\r\n");
    wait_for_noodles_to_burn(&server, Duration::from_millis(150));
    drop(connection);
    let record = the_only_record(&server);
    assert_eq!(record["outcome"], "client-gone");
    assert!(number(&record, "cpu_ns") >= 100 * MILLISECOND, "{record}");
}

#[test]
fn a_call_whose_noodle_dies_is_billed_what_the_kernel_counted() {
    let server = Server::builder().guest(Guest::P2).args(["--cpu", "30s"]).start();
    std::thread::scope(|scope| {
        let call = scope.spawn(|| Reply::to(server.request(Method::GET, "p2", "/forever")));
        wait_for_noodles_to_burn(&server, Duration::from_millis(150));
        server.noodles().into_iter().for_each(|noodle| noodle.signal(Signal::KILL));
        call.join().unwrap().assert_outcome(502, "crashed");
    });
    let id = the_only_record(&server)["id"].as_str().unwrap().to_owned();
    let record = record_when(&server, &id, |record| number(record, "cpu_ns") >= 100 * MILLISECOND);
    assert_eq!(record["outcome"], "crashed");
}

#[test]
fn work_after_the_response_is_billed_under_the_same_record() {
    let server = Server::builder().guest(Guest::P2).start();
    let reply = server.get("p2", "/after?ms=300&iters=20000000");
    let record = record(&server, reply.invocation());
    assert!(number(&record, "cpu_ns") > 3 * MILLISECOND, "{record}");
    assert_eq!(the_only_record(&server), record);
}
