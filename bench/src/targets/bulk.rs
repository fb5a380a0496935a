//! T4: calls that compute or wait, and large bodies, beside a peer that also enforces a time limit.

use harness::{Guest, Method, Reply};

use crate::Bench;
use crate::functions::{serving_probe, spin_for};
use crate::h2load::{Posts, Protocol};
use crate::load::Endpoint;
use crate::peers::{Peer, WASMTIME};
use crate::report::{Goal, Row};

pub fn computing_and_bodies(bench: &Bench) -> Vec<Row> {
    let server = serving_probe().args(["--cpu", "30s"]).start();
    let (ours, peer) = (Endpoint::on(&server, "p2"), Peer::wasmtime(&Guest::P2.path(), &["-W", "timeout=30s"]));
    let contenders = [&ours, &peer.endpoint];
    let row = |measure: String, [value, peers]: [f64; 2], unit| {
        let row = Row::new(measure, value, unit).beside(WASMTIME, peers).goal(Goal::RatioAtLeast(1.0));
        row.errors(ours.errors(), peer.endpoint.errors())
    };

    let computing = [(5.0, 8), (0.2, 4), (0.2, 64)].map(|(millis, connections)| {
        let speeds = bench.wrk(contenders, &spin_for(&server, millis * 1e3), connections, |load| load.per_second);
        row(format!("{millis} ms of computing, {connections} connections"), speeds, "req/s")
    });
    let mut rows = Vec::from(computing);
    let waiting = bench.wrk(contenders, "/sleep?ms=1", 64, |load| load.per_second);
    rows.push(row("1 ms of waiting, 64 connections".into(), waiting, "req/s"));
    for (mib, connections, calls) in [(1, 32, bench.size(1600, 320)), (1, 1, 500), (100, 1, 5)] {
        let upload = vec![7; mib << 20];
        let download = format!("/bytes?n={}", upload.len());
        // h2load can't post an empty body, so a download has one byte.
        for (verb, target, body) in [("download", &*download, &[0][..]), ("echo", "/echo", &upload)] {
            // h2load doesn't check a body's length.
            for endpoint in contenders {
                let request = server.client.request(Method::POST, format!("http://{}{target}", endpoint.address));
                let reply = Reply::to(request.header("host", "p2.localhost").body(body.to_vec()));
                endpoint.expect(reply.body.len() == upload.len());
            }
            let (content_type, protocol) = ("application/octet-stream", Protocol::PLAIN);
            let speeds = bench.alternately(contenders, |endpoint| {
                mib as f64 * Posts { endpoint, target, content_type, body, protocol, connections }.per_second(calls)
            });
            rows.push(row(format!("{mib} MiB {verb}, {connections} at a time"), speeds, "MiB/s"));
        }
    }
    rows
}
