//! No call, however long, holds up another, and a cancelled call releases all that it held.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use harness::{Connection, Guest, Process, Server, in_parallel, wait_until};

/// Sleeps while the others start, then computes until it is stopped.
const RUNAWAY: &str = "GET /work?ms=1000&iters=999999999999999";

fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}

/// A server whose limits stop nothing, with a `p2` for each of these tenants and weights.
fn server_with(tenants: &[(&str, &str)], flags: &[&str]) -> Server {
    let server = Server::builder().guest(Guest::P2).args(["--cpu", "30s", "--wall", "10min"]).args(flags).start();
    for (tenant, weight) in tenants {
        server.create_tenant(tenant, &["--weight", weight]);
        server.deploy(Guest::P2, "p2", &["--tenant", tenant]);
    }
    server
}

fn start(server: &Server, function: &str, request: &str, count: usize) -> Vec<Connection> {
    let mut calls: Vec<_> = (0..count).map(|_| server.connect()).collect();
    calls.iter_mut().for_each(|call| _ = call.request(function, request, &[]));
    calls
}

/// The kernel's count for the living noodles.
fn cpu_time(server: &Server) -> Duration {
    server.noodles().into_iter().map(Process::cpu_time).sum()
}

fn wait_for_computing(server: &Server, time: Duration) {
    let before = cpu_time(server);
    wait_until("the noodles to compute", || cpu_time(server) > before + time);
}

fn billed(server: &Server, function: &str, calls: usize) -> Duration {
    let records = server.wait_for_records(function, calls);
    records.iter().map(|record| Duration::from_nanos(record["cpu_ns"].as_u64().unwrap())).sum()
}

/// The CPU that tenant `a` gets for each unit that `b` gets, with these numbers of busy calls.
fn share(server: &Server, of_a: usize, of_b: usize) -> f64 {
    let calls = [start(server, "p2--a", RUNAWAY, of_a), start(server, "p2--b", RUNAWAY, of_b)];
    wait_for_computing(server, Duration::from_secs(2) * cores() as u32);
    drop(calls);
    billed(server, "p2--a", of_a).div_duration_f64(billed(server, "p2--b", of_b))
}

#[test]
fn a_tenant_gains_no_cpu_by_sending_more_calls() {
    let server = server_with(&[("a", "1"), ("b", "1")], &[]);
    let share = share(&server, 64.max(4 * cores()), 2 * cores());
    assert!((0.9..1.1).contains(&share), "{share}");
}

#[test]
fn tenants_share_the_cpu_by_their_weights() {
    let server = server_with(&[("a", "3"), ("b", "1")], &[]);
    let share = share(&server, 2 * cores(), 4 * cores());
    assert!((2.7..3.3).contains(&share), "{share}");
}

#[test]
fn short_calls_overtake_long_ones_at_any_quantum() {
    for quantum in ["50us", "200us", "5ms"] {
        let server = server_with(&[("a", "1")], &["--quantum", quantum]);
        let runaways = start(&server, "p2", "GET /forever", 8 * cores());
        wait_for_computing(&server, Duration::from_millis(200));
        for function in ["p2", "p2--a"].repeat(50) {
            assert_eq!(server.get(function, "/count").ok(), "1");
        }
        drop(runaways);
        let records = server.wait_for_records("p2", 8 * cores() + 50);
        assert_eq!(records.iter().filter(|record| record["outcome"] == "client-gone").count(), 8 * cores());
    }
}

#[test]
fn a_flood_of_short_calls_starves_neither_another_tenant_nor_a_long_call() {
    let server = server_with(&[("a", "1"), ("b", "1")], &[]);
    let long = "/spin?iters=100000000";
    let expected = server.get("p2", long).ok();
    let flooding = AtomicBool::new(true);
    thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| {
                let mut connection = server.connect();
                while flooding.load(Ordering::Relaxed) {
                    connection.request("p2--a", "GET /spin?iters=20000", &[]).response().reply.ok();
                }
            });
        }
        let others = scope.spawn(|| {
            wait_for_computing(&server, Duration::from_millis(100));
            (0..100).for_each(|_| assert_eq!(server.get("p2--b", "/").ok(), "hello"));
            assert_eq!([server.get("p2--b", long).ok(), server.get("p2--a", long).ok()], [expected.as_str(); 2]);
        });
        let result = others.join();
        flooding.store(false, Ordering::Relaxed);
        result.unwrap();
    });
}

#[test]
fn waiting_for_a_turn_is_not_billed_and_changes_no_answer() {
    let server = server_with(&[], &["--idle-timeout", "10min"]);
    let calls = 8 * cores();
    let answers = in_parallel(calls, |_| server.get("p2", "/spin?iters=30000000").ok());
    let (billed, counted) = (billed(&server, "p2", calls), cpu_time(&server));
    assert!(billed <= counted.mul_f64(1.02) && billed > counted / 2, "{billed:?} was billed for {counted:?}");
    assert_eq!(answers, vec![server.get("p2", "/spin?iters=30000000").ok(); calls]);
}

/// What a server holds: processes, descriptors, and mappings of shared memory.
fn holdings(server: &Server) -> [usize; 3] {
    let family = server.process().family();
    let shared_mappings = server.process().read("maps").matches("memfd:").count();
    [family.len(), family.into_iter().map(Process::descriptors).sum(), shared_mappings]
}

#[test]
fn a_call_cancelled_in_any_state_releases_all_that_it_held() {
    const IN_EACH_STATE: usize = 4;
    let server = Server::builder().guest(Guest::P2).guest(Guest::P3).args(["--idle-timeout", "100ms"]).start();
    server.deploy(Guest::P2, "short-wall", &["--wall", "500ms", "--cpu", "30s"]);
    server.deploy(Guest::P3, "short-cpu", &["--cpu", "10ms"]);
    let functions = ["p2", "p3", "short-wall", "short-cpu"];
    let states = ["GET /forever", "GET /sleep?ms=500000", "GET /bytes?n=100000000000", "GET /fill?mib=8"];
    // With exactly enough slots for one round, a slot that leaks shows as a refusal in the next.
    let slots = (states.len() + 1) * IN_EACH_STATE;
    server.cli(&["tenant", "set", "default", "--concurrency", &slots.to_string()]).ok();
    functions.iter().for_each(|function| _ = server.get(function, "/").ok());
    server.metrics();
    let (held, memory) = (holdings(&server), server.memory());

    for _ in 0..2 {
        for function in functions {
            let mut calls: Vec<_> =
                states.iter().flat_map(|state| start(&server, function, state, IN_EACH_STATE)).collect();
            for _ in 0..IN_EACH_STATE {
                let mut reading = server.connect();
                let head = reading.request(function, "POST /echo", &["content-length: 9"]).head();
                assert!(head.outcome() != Some("over-quota"), "{head:?}");
                calls.push(reading);
            }
            if function.starts_with("short") {
                calls[0].response().reply.assert_outcome(504, &format!("{}-limit", &function["short-".len()..]));
            }
            drop(calls);
            wait_until("the calls to end", || server.metrics().values("linguine_calls_in_flight", &[]) == [0.0]);
        }
        wait_until(&format!("the server to hold no more than {held:?}"), || {
            holdings(&server).iter().zip(held).all(|(now, before)| *now <= before)
                && server.memory() < memory + (48 << 20)
        });
    }
}

#[test]
fn calls_that_are_known_to_be_long_share_a_few_noodles() {
    let server = server_with(&[], &["--threads", "1", "--quantum", "50us"]);
    let (target, calls) = ("/spin?iters=2000000", 16 * cores());
    let expected = server.get("p2", target).ok();
    (0..20).for_each(|_| _ = server.get("p2", target).ok());
    assert_eq!(in_parallel(calls, |_| server.get("p2", target).ok()), vec![expected; calls]);
    let started = server.metrics().sum("linguine_cold_starts_total", &[]);
    assert!(started < calls as f64 / 2.0, "{started} noodles were started for {calls} calls");
}

#[test]
fn a_call_that_is_known_to_be_long_waits_behind_no_sleeper_and_no_runaway() {
    let server = server_with(&[], &["--threads", "1"]);
    // These are all of one kind, and only the body says how long each takes.
    let call = |query: &str| {
        let mut call = server.connect();
        call.request("p2", "POST /as-told", &["content-length: 60"]).send(format!("{query:&<60}"));
        call
    };
    let finish = || call("iters=2000000").response().reply.ok();
    let expected = finish();
    for query in ["ms=500000", "iters=999999999999999"] {
        let _stuck: Vec<_> = (0..4 * cores()).map(|_| call(query)).collect();
        assert_eq!(finish(), expected);
    }
}
