//! T6 to T8, and the thesis's mixed workload: what long calls cost short ones, and themselves.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Guest, in_parallel};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::Bench;
use crate::functions::{serving_probe, spin_for};
use crate::in_process::{IN_PROCESS, InProcess};
use crate::load::Endpoint;
use crate::peers::{Peer, WASMTIME};
use crate::report::{Goal, Row};
use crate::stats::{median, micros, quantile};

/// Runs `measure` while `count` clients each keep one call to `target` in flight.
pub fn while_calling<T>(endpoint: &Endpoint, target: &str, count: usize, measure: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for _ in 0..count {
            scope.spawn(|| {
                while !stopped.load(Ordering::Relaxed) {
                    endpoint.attempt(target);
                }
            });
        }
        // Long enough for all of them to be under way.
        thread::sleep(Duration::from_millis(300));
        measure()
    })
}

pub fn beside_runaways(bench: &Bench) -> Vec<Row> {
    let server = serving_probe().start();
    server.create_tenant("other", &[]);
    server.deploy(Guest::P2, "p2", &["--tenant", "other"]);
    let (ours, other) = (Endpoint::on(&server, "p2"), Endpoint::on(&server, "p2--other"));
    let peer = Peer::wasmtime(&Guest::P2.path(), &["-W", "timeout=1s"]);

    let period = Duration::from_secs(bench.size(3, 1));
    let contenders = [(&ours, &other), (&ours, &ours), (&peer.endpoint, &peer.endpoint)];
    let [apart, together, peers] = bench.alternately(contenders, |(short, runaway)| {
        let mut caller = short.caller();
        caller.get("/");
        quantile(
            while_calling(runaway, "/forever", 16, || caller.latencies("/", period, Duration::from_millis(1))),
            0.99,
        )
    });
    let row = |whose: &str, value| {
        let row = Row::new(format!("p99 beside 16 runaways of {whose}"), value, "µs").beside(WASMTIME, peers);
        // The peer's limit is on wall time, so it fails short calls that wait too long. Their delay is its figure.
        row.goal(Goal::AtMost(1000.0)).errors(ours.errors(), 0)
    };
    vec![row("another tenant", apart), row("its own function", together)]
}

pub fn past_the_limit(bench: &Bench) -> Vec<Row> {
    const LIMIT_US: f64 = 5000.0;
    let server = serving_probe().args(["--cpu", "5ms"]).start();
    let (ours, peer) = (Endpoint::on(&server, "p2"), Peer::wasmtime(&Guest::P2.path(), &["-W", "timeout=5ms"]));
    let (calls, mut made) = (bench.size(200, 50), 0);
    let [seen, peers] = bench.alternately([&ours, &peer.endpoint], |endpoint| {
        made += calls;
        let stopped = || endpoint.expect(endpoint.attempt("/forever").is_none_or(|reply| reply.status >= 500));
        quantile((0..calls).map(|_| micros(stopped) - LIMIT_US), 0.99)
    });

    let records = server.wait_for_records("p2", made / 2);
    records.iter().for_each(|record| ours.expect(record["outcome"] == "cpu-limit"));
    let billed = quantile(records.iter().map(|record| record["cpu_ns"].as_f64().unwrap() / 1e3 - LIMIT_US), 0.99);
    vec![
        Row::new("CPU past a 5 ms limit, p99, by the ledger", billed, "µs")
            .goal(Goal::AtMost(100.0))
            .errors(ours.errors(), 0),
        Row::new("Time past it, p99, as a new connection sees", seen, "µs")
            .beside(WASMTIME, peers)
            .errors(0, peer.endpoint.errors()),
    ]
}

pub fn undisturbed_long_call(bench: &Bench) -> Vec<Row> {
    let server = serving_probe().args(["--cpu", "30s"]).start();
    let baseline = InProcess::load(&Guest::P2.path()).unwrap();
    let target = spin_for(&server, bench.size(500e3, 200e3));
    let ours = Endpoint::on(&server, "p2");
    let contenders: [&dyn Fn(); 2] = [&|| _ = ours.caller().get(&target), &|| _ = baseline.get(&target).unwrap()];
    let [value, baseline] = bench.alternately(contenders, |call| median((0..3).map(|_| micros(call) / 1e3)));
    let row = Row::new("A long call with a core to itself", value, "ms").beside(IN_PROCESS, baseline);
    vec![row.goal(Goal::RatioAtMost(1.02)).errors(ours.errors(), 0)]
}

/// Calls of 500 µs, with a share of 50 ms ones among them. As in the thesis, the clients are a closed loop, with
/// about two connections for each core.
pub fn mixed_lengths(bench: &Bench) -> Vec<Row> {
    let server = serving_probe().start();
    let (ours, peer) = (Endpoint::on(&server, "p2"), Peer::wasmtime(&Guest::P2.path(), &["-W", "timeout=30s"]));
    let (short, long) = (spin_for(&server, 500.0), spin_for(&server, 50e3));
    let clients = 2 * thread::available_parallelism().unwrap().get();

    let mut rows = Vec::new();
    for percent in bench.size(&[0.0, 0.5, 1.0, 2.0][..], &[0.0, 2.0]) {
        let mut latencies = [Vec::new(), Vec::new()];
        for round in 0..bench.size(3, 1) {
            for (endpoint, latencies) in [&ours, &peer.endpoint].into_iter().zip(&mut latencies) {
                let end = Instant::now() + Duration::from_secs(1);
                latencies.extend(in_parallel(clients, |client| {
                    let mut random = StdRng::seed_from_u64((round * clients + client) as u64);
                    let (mut caller, mut samples) = (endpoint.caller(), Vec::new());
                    while Instant::now() < end {
                        if random.random_bool(percent / 100.0) {
                            caller.get(&long);
                        } else {
                            samples.push(micros(|| caller.get(&short)));
                        }
                    }
                    samples
                }));
            }
        }
        for (name, fraction) in [("median", 0.5), ("p99", 0.99)] {
            let [value, peers] = latencies.each_ref().map(|samples| quantile(samples.concat(), fraction));
            let row = Row::new(format!("500 µs calls among {percent}% of 50 ms, {name}"), value, "µs");
            rows.push(row.beside(WASMTIME, peers).errors(ours.errors(), peer.endpoint.errors()));
        }
    }
    rows
}
