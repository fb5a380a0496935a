//! T1 to T3: small requests over HTTP.

use crate::Bench;
use crate::load::{Endpoint, Load};
use crate::peers::{Floor, Peer, SLOW_RESET, WASMTIME};
use crate::report::{Goal, Row};

const CONNECTIONS: u32 = 64;

pub fn hello_throughput(bench: &Bench) -> Vec<Row> {
    hello(bench, CONNECTIONS, |load| load.per_second, "throughput", "req/s", Goal::RatioAtLeast(3.0))
}

pub fn hello_latency(bench: &Bench) -> Vec<Row> {
    hello(bench, 1, |load| load.median_us, "median at one connection", "µs", Goal::RatioAtMost(0.5))
}

fn hello(
    bench: &Bench,
    connections: u32,
    figure: fn(Load) -> f64,
    what: &str,
    unit: &'static str,
    goal: Goal,
) -> Vec<Row> {
    let server = bench.serving("rust-hello").start();
    let (peer, floor) = (Peer::wasmtime(&bench.component("rust-hello"), &[]), Floor::start());
    let ours = Endpoint::on(&server, "rust-hello");
    let [value, peers, floors] = bench.wrk([&ours, &peer.endpoint, &floor.endpoint], "/", connections, figure);
    let row = || Row::new(format!("rust-hello, {what}"), value, unit);
    vec![
        row().beside(WASMTIME, peers).errors(ours.errors(), peer.endpoint.errors()).goal(goal),
        row().beside("bare axum", floors).errors(ours.errors(), floor.endpoint.errors()),
    ]
}

pub fn other_throughputs(bench: &Bench) -> Vec<Row> {
    let mut functions = vec![
        ("rust-axum", "/products/3", Some(2.5)),
        ("rust-p3", "/", Some(2.5)),
        ("js-hello", "/", Some(5.0)),
        ("py-hello", "/", Some(20.0)),
    ];
    functions.extend(bench.in_corpus("js-hono").map(|_| ("js-hono", "/users/42", None)));
    let mut rows = Vec::new();
    for (name, target, ratio) in functions.into_iter().filter(|function| bench.wants(function.0)) {
        let server = bench.serving(name).start();
        let compare = |contender, peer: Peer, ratio: Option<f64>| {
            let ours = Endpoint::on(&server, name);
            let [value, peers] = bench.wrk([&ours, &peer.endpoint], target, CONNECTIONS, |load| load.per_second);
            let row = Row::new(format!("{name}, throughput"), value, "req/s").beside(contender, peers);
            row.errors(ours.errors(), peer.endpoint.errors()).goal(ratio.map(Goal::RatioAtLeast))
        };
        let note = (!name.starts_with("rust-")).then_some(SLOW_RESET);
        rows.push(compare(WASMTIME, Peer::wasmtime(&bench.component(name), &[]), ratio).note(note));
        if name == "js-hello" {
            rows.push(compare(
                "workerd",
                Peer::workerd(&bench.source(name).join("index.js"), bench.in_corpus(name).is_none()),
                Some(1.0),
            ));
        }
    }
    rows
}

/// Web frameworks built by `linguine build`, which warms them up, and Hono beside a corpus's plain build of it.
pub fn frameworks(bench: &Bench) -> Vec<Row> {
    let measure = |name: &str| {
        let server = bench.serving(name).start();
        let ours = Endpoint::on(&server, name);
        let row = |value| Row::new(format!("{name}, throughput"), value, "req/s");
        if name == "sdk-hono" && bench.in_corpus("js-hono").is_some() {
            let other = bench.serving("js-hono").start();
            let plain = Endpoint::on(&other, "js-hono");
            let [value, plains] = bench.wrk([&ours, &plain], "/users/42", CONNECTIONS, |load| load.per_second);
            row(value)
                .beside("js-hono on linguine", plains)
                .goal(Goal::RatioAtLeast(3.0))
                .errors(ours.errors(), plain.errors())
        } else {
            let [value] = bench.wrk([&ours], "/users/42", CONNECTIONS, |load| load.per_second);
            row(value).errors(ours.errors(), 0)
        }
    };
    ["sdk-hono", "sdk-flask"].into_iter().filter(|name| bench.wants(name)).map(measure).collect()
}
