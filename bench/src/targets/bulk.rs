//! T4: calls that compute or wait, and large bodies, beside a peer that also enforces a time limit.

use std::io;

use bytes::Bytes;
use harness::{Guest, Method};

use crate::functions::{serving_probe, spin_for};
use crate::h2load::{Posts, Protocol};
use crate::load::Endpoint;
use crate::peers::{Peer, WASMTIME};
use crate::report::{Goal, Row};
use crate::{Bench, stats};

const MIB: u64 = 1 << 20;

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
    // h2load can't post an empty body, so a download has one byte.
    let upload = vec![7; MIB as usize];
    for (verb, target, body) in [("download", format!("/bytes?n={MIB}"), &[0][..]), ("echo", "/echo".into(), &upload)] {
        let (content_type, protocol) = ("application/octet-stream", Protocol::PLAIN);
        let speeds = bench.alternately(contenders, |endpoint| {
            Posts { endpoint, target: &target, content_type, body, protocol, connections: 32 }
                .per_second(bench.size(1600, 320))
        });
        rows.push(row(format!("1 MiB {verb}, 32 connections"), speeds, "MiB/s"));
    }
    for (mib, times) in [(1, 100), (100, 1)] {
        let size = mib * MIB;
        let upload = Bytes::from(vec![7; size as usize]);
        for (verb, target, body) in
            [("download", format!("/bytes?n={size}"), Bytes::new()), ("echo", "/echo".into(), upload)]
        {
            let transfer = |endpoint: &Endpoint| {
                let request = server.client.request(Method::POST, format!("http://{}{target}", endpoint.address));
                let mut response = request.header("host", "p2.localhost").body(body.clone()).send().unwrap();
                // A large buffer, so that the client isn't what is measured.
                let received = io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut response), &mut io::sink());
                endpoint.expect(received.is_ok_and(|received| received == size));
            };
            contenders.into_iter().for_each(transfer);
            let speeds = bench.alternately(contenders, |endpoint| {
                (mib * times) as f64 * 1e6 / stats::micros(|| (0..times).for_each(|_| transfer(endpoint)))
            });
            rows.push(row(format!("{mib} MiB {verb}"), speeds, "MiB/s"));
        }
    }
    rows
}
