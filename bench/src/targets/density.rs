//! T11 to T13 and T16: many functions on one machine.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Guest, Process, Server, Signal, in_parallel};
use rand::RngExt;

use crate::Bench;
use crate::arrivals::Arrivals;
use crate::functions::{Variants, serving_probe};
use crate::load::Endpoint;
use crate::report::{Goal, Row};
use crate::stats::{median, micros, quantile};

const MIB: f64 = (1 << 20) as f64;
const TENANTS: usize = 10;
const COPIES: &str = "Each tenant's functions were one component under many names (--copies).";

/// An evicted function has its artifact on disk and no noodle, as every function has after a restart.
pub fn after_eviction(bench: &Bench) -> Vec<Row> {
    let functions = [("rust-hello", 1.0), ("js-hello", 10.0), ("py-hello", 10.0)];
    let measure = |(name, goal): (&str, f64)| {
        let mut server = Server::start();
        let (component, names) = (bench.component(name), (0..bench.size(21, 5)).map(|index| format!("f{index}")));
        names.clone().for_each(|copy| _ = server.try_deploy(&component, &copy, &[]).ok());
        server.stop(Signal::TERM);
        server.start_again();

        let endpoint = Endpoint::on(&server, name);
        let mut caller = endpoint.caller();
        let added = median(names.map(|copy| {
            // Each call finds the machine equally idle.
            let mut call = || {
                thread::sleep(Duration::from_millis(20));
                micros(|| caller.get_from(&copy, "/"))
            };
            call() - median([call(), call(), call()])
        }));
        let row = Row::new(format!("{name}, added by eviction, median"), added / 1e3, "ms");
        row.goal(Goal::AtMost(goal)).errors(endpoint.errors(), 0)
    };
    functions.into_iter().filter(|function| bench.wants(function.0)).map(measure).collect()
}

/// A server with many variants of rust-hello, each of which answers with a greeting of its own.
struct Fleet {
    server: Server,
    endpoint: Endpoint,
    /// Each function's host label, and its answer.
    functions: Vec<(String, String)>,
    /// The server's memory before it had any.
    empty: u64,
}

impl Fleet {
    fn deploy(bench: &Bench, count: usize, flags: &[&str]) -> Fleet {
        let server = Server::builder().cold().args(flags).start();
        let empty = server.memory();
        let is_readable = |process: &Process| !process.read("smaps_rollup").is_empty();
        assert!(server.process().children().iter().all(is_readable), "only root can read a noodle's use of memory");
        let variants = Variants::new(bench);
        let functions = in_parallel(TENANTS, |tenant| {
            let token = server.create_tenant(&format!("t{tenant}"), &[]);
            let file = server.folder().join(format!("t{tenant}.wasm"));
            let deploy = |index: usize| {
                let greeting = variants.write(if bench.copies { tenant } else { index }, &file);
                server.cli_as(&token, &["deploy", file.to_str().unwrap(), "--name", &format!("f{index}")]).ok();
                (format!("f{index}--t{tenant}"), greeting)
            };
            (tenant..count).step_by(TENANTS).map(deploy).collect::<Vec<_>>()
        });
        Fleet { endpoint: Endpoint::on(&server, "fleet"), server, functions: functions.concat(), empty }
    }

    fn call_each(&self) {
        let mut caller = self.endpoint.caller();
        for (function, greeting) in &self.functions {
            self.endpoint.expect(caller.get_from(function, "/").text() == *greeting);
        }
    }

    /// 1,000 functions that have each been called, and each still have a noodle.
    fn warm(bench: &Bench) -> Fleet {
        let fleet = Fleet::deploy(bench, bench.size(1000, 50), &[]);
        (0..3).for_each(|_| fleet.call_each());
        fleet
    }

    fn assert_warm(&self) {
        assert!(self.server.noodles().len() >= self.functions.len(), "some functions have been evicted");
    }

    fn row(&self, bench: &Bench, measure: &str, value: f64, unit: &'static str, at_most: f64) -> Row {
        let row = Row::new(format!("{} {measure}", self.functions.len()), value, unit).goal(Goal::AtMost(at_most));
        row.errors(self.endpoint.errors(), 0).note(bench.copies.then_some(COPIES))
    }
}

pub fn warm_memory(bench: &Bench) -> Vec<Row> {
    let fleet = Fleet::warm(bench);
    let each = (fleet.server.memory() - fleet.empty) as f64 / 1024.0 / fleet.functions.len() as f64;
    fleet.assert_warm();
    vec![fleet.row(bench, "warm functions, memory for each", each, "KiB", 400.0)]
}

pub fn idle_cpu(bench: &Bench) -> Vec<Row> {
    let fleet = Fleet::warm(bench);
    // The ledger, the logs and the audit of the last calls catch up first.
    thread::sleep(Duration::from_secs(5));
    let family = fleet.server.process().family();
    let read = || family.iter().copied().map(Process::cpu_time).collect::<Vec<_>>();
    let (before, period) = (read(), Duration::from_secs(bench.size(10, 3)));
    thread::sleep(period);
    let used: Duration = read().into_iter().zip(before).map(|(after, before)| after.saturating_sub(before)).sum();
    fleet.assert_warm();
    vec![fleet.row(bench, "warm functions, idle", 100.0 * used.div_duration_f64(period), "% of a core", 0.5)]
}

pub fn crowds(bench: &Bench) -> Vec<Row> {
    let mut rows = called_at_random(bench);
    rows.push(asleep_at_once(bench));
    rows
}

fn called_at_random(bench: &Bench) -> Vec<Row> {
    // The budget is for noodles. The gateway and the workers have the rest of 1.3 GiB.
    let (count, budget) = bench.size((5000, "1100MiB"), (200, "48MiB"));
    let fleet = Fleet::deploy(bench, count, &["--memory-budget", budget]);
    fleet.call_each();
    let arrivals = Arrivals { connections: 16, calls: bench.size(10_000, 1500), per_second: 500.0 };
    let latencies = arrivals.send(&fleet.endpoint, |caller, random| {
        let (function, greeting) = &fleet.functions[random.random_range(..count)];
        caller.get_from(function, "/").text() == *greeting
    });
    vec![
        fleet.row(bench, "functions at random, 500 calls/s, p99", quantile(latencies, 0.99), "ms", 10.0),
        fleet.row(bench, "functions at random, all memory", fleet.server.memory() as f64 / MIB, "MiB", 1331.0),
    ]
}

/// Each call sends its first event and then sleeps, so when all have sent one, all are asleep.
fn asleep_at_once(bench: &Bench) -> Row {
    let server = serving_probe().start();
    let tenants = ["a", "b", "c", "d"];
    for tenant in tenants {
        server.create_tenant(tenant, &[]);
        server.deploy(Guest::P2, "p2", &["--tenant", tenant]);
    }
    let (count, nap) = bench.size((2000, Duration::from_secs(15)), (200, Duration::from_secs(5)));
    let (start, request) = (Instant::now(), format!("GET /drip?n=1&ms={}", nap.as_millis()));
    let mut calls: Vec<_> = (0..count).map(|_| server.connect()).collect();
    for (call, tenant) in calls.iter_mut().zip(tenants.iter().cycle()) {
        call.request(&format!("p2--{tenant}"), &request, &[]);
    }
    let heads: Vec<_> = calls.iter_mut().map(|call| call.head()).collect();
    let all_asleep = start.elapsed();
    let responses = calls.iter_mut().zip(heads).map(|(call, head)| call.body(head));
    let failures = responses.filter(|response| !response.whole || response.reply.status != 200).count();
    let row = Row::new(format!("{count} calls of 4 tenants, until all are asleep"), all_asleep.as_secs_f64(), "s");
    row.goal(Goal::AtMost(nap.as_secs_f64())).errors(failures as u64, 0)
}
