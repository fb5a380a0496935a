//! The store: starting with many functions, and what a node and PostgreSQL cost each other.

use std::time::{Duration, Instant};

use harness::{Guest, Postgres, Process, Server, Signal, wat_guest};

use crate::Bench;
use crate::functions::deploy_copies;
use crate::load::Endpoint;
use crate::report::{Goal, Row};

const CONNECTIONS: u32 = 64;
const NO_SYNC: &str = "PostgreSQL ran on the same machine with fsync off, whereas SQLite synced each commit.";

pub fn start_with_many_functions(bench: &Bench) -> Vec<Row> {
    let count = bench.size(10_000, 1000);
    let mut server = Server::builder().cold().config("[limits]\nfunctions = 10000").start();
    deploy_copies(&server, "default", &wat_guest("constant"), count);
    let [seconds] = bench.alternately([()], |()| {
        server.stop(Signal::TERM);
        let start = Instant::now();
        server.start_again();
        assert_eq!(server.get(&format!("f{}", count - 1), "/7").number(), 7);
        start.elapsed().as_secs_f64()
    });
    vec![Row::new(format!("From start to first answer, with {count} functions"), seconds, "s").goal(Goal::AtMost(2.0))]
}

pub fn on_postgres(bench: &Bench) -> Vec<Row> {
    let postgres = Postgres::new();
    let [node, single] = [postgres.cluster(), Server::builder()].map(|server| {
        let server = server.cold().args([bench.component("rust-hello")]).start();
        server.deploy(Guest::Storage, "storage", &["--bucket", "counts"]);
        server
    });
    let compare = |function: &str, target: &str, what: &str| {
        let (ours, other) = (Endpoint::on(&node, function), Endpoint::on(&single, function));
        let [value, others] = bench.wrk([&ours, &other], target, CONNECTIONS, |load| load.per_second);
        Row::new(what, value, "req/s").beside("SQLite", others).errors(ours.errors(), other.errors())
    };
    let database_cpu = |what: &str, work: &dyn Fn()| {
        let used = || postgres.processes().into_iter().map(Process::cpu_time).sum::<Duration>();
        let (before, start) = (used(), Instant::now());
        work();
        let share = used().saturating_sub(before).div_duration_f64(start.elapsed());
        Row::new(format!("PostgreSQL's CPU for one node, {what}"), share * 100.0, "% of a core")
    };
    let seconds = bench.size(10, 5);
    let hello = Endpoint::on(&node, "rust-hello");
    vec![
        database_cpu("idle", &|| std::thread::sleep(Duration::from_secs(seconds.into()))),
        compare("rust-hello", "/", "rust-hello on PostgreSQL, throughput").goal(Goal::RatioAtLeast(0.95)),
        database_cpu("at full load", &|| _ = hello.wrk("/", CONNECTIONS, seconds)).errors(hello.errors(), 0),
        compare("storage", "/increment?bucket=counts&key=n", "Increments of one key on PostgreSQL").note(NO_SYNC),
    ]
}
