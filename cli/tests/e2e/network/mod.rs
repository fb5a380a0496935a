//! What functions reach, and how clients reach them. Every server here is one that the test started on loopback.

mod buckets;
mod internal;
mod listener;
mod outbound;
mod outbound_rules;
mod telemetry;

use harness::{Builder, Connection, Guest, Server, Upstream};

/// A server whose functions may be allowed to reach 127.0.0.1.
fn open_to_loopback() -> Builder {
    Server::builder().args(["--allow-private", "127.0.0.1/32"])
}

/// Runs a check on each WASI version, with a function that may reach an upstream of its own.
fn with_upstream(flags: &[&str], check: impl Fn(&Server, &str, &Upstream)) {
    let server = open_to_loopback().args(["--threads", "1"]).start();
    for guest in [Guest::P2, Guest::P3] {
        println!("on {}", guest.name());
        let upstream = Upstream::start();
        server.deploy(guest, guest.name(), &[&["--allow", &upstream.url], flags].concat());
        check(&server, guest.name(), &upstream);
    }
}

/// Starts a call, so that the test can play the upstream before it reads the response.
fn begin(server: &Server, function: &str, target: &str) -> Connection {
    let mut client = server.connect();
    client.request(function, &format!("GET {target}"), &[]);
    client
}

#[track_caller]
fn assert_failed(reply: harness::Reply, code: &str) {
    assert!(reply.text().starts_with("failed: ") && reply.text().contains(code), "expected {code}: {reply:?}");
}
