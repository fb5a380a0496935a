//! T15: buckets, calls between functions, and outbound requests.

use std::fs;

use harness::{Guest, Server};

use crate::Bench;
use crate::functions::serving_probe;
use crate::load::Endpoint;
use crate::peers::{Floor, Peer, WASMTIME};
use crate::report::{Goal, Row};

pub fn buckets_and_calls(bench: &Bench) -> Vec<Row> {
    let server = serving_probe().args(["--allow-private", "127.0.0.1/32"]).start();
    let (origin, peer) = (Floor::start(), Peer::wasmtime(&Guest::P2.path(), &[]));
    let url = format!("http://{}", origin.endpoint.address);
    server.deploy(Guest::P2, "caller", &["--allow", &url]);
    fs::copy(Guest::Storage.path(), server.folder().join("storage.wasm")).unwrap();
    let manifest = "name = 'storage'\nmain = 'storage.wasm'\nbuckets = ['cache']";
    fs::write(server.folder().join("linguine.toml"), manifest).unwrap();
    server.cli(&["deploy", "."]).ok();

    let [read, empty] = warm_read_and_empty_call(bench, &server);

    let ours = Endpoint::on(&server, "caller");
    let outbound = format!("/fetch?url={url}/");
    let calls =
        [(&ours, "/"), (&ours, "/fetch?url=http://p2.internal/"), (&ours, &outbound), (&peer.endpoint, &outbound)];
    let [direct, internal, outbound, peers] =
        bench.alternately(calls, |(endpoint, target)| endpoint.wrk(target, 1, 1).median_us);
    vec![
        Row::new("Reading a warm key", read, "µs").beside("an empty host call", empty),
        Row::new("Reading a warm key, over an empty host call", read - empty, "µs").goal(Goal::AtMost(1.0)),
        Row::new("Added by calling another function", internal - direct, "µs")
            .beside("that call over HTTP", direct)
            .goal(Goal::RatioAtMost(1.0))
            .errors(ours.errors(), 0),
        Row::new("A call that makes an outbound request", outbound, "µs")
            .beside(WASMTIME, peers)
            .errors(ours.errors(), peer.endpoint.errors()),
    ]
}

/// The microseconds of each. The empty call reads a response's status: like a read, it is a method of a handle, and
/// it makes no system call.
fn warm_read_and_empty_call(bench: &Bench, server: &Server) -> [f64; 2] {
    const TIMES: f64 = 100_000.0;
    const VALUE: &str = "0123456789abcdef";
    server.get("storage", &format!("/set?bucket=cache&key=warm&value={VALUE}")).ok();
    assert_eq!(server.get("storage", "/get?bucket=cache&key=warm").ok(), VALUE);
    let trips = || server.metrics().sum("linguine_bucket_requests_total", &[]);
    let before = trips();
    let micros = bench.alternately([0, 1], |&line| {
        let nanos = server.get("storage", &format!("/time-get?bucket=cache&key=warm&times={TIMES}")).ok();
        nanos.lines().nth(line).unwrap().parse::<f64>().unwrap() / TIMES / 1e3
    });
    assert_eq!(trips(), before, "the key was not warm");
    micros
}
