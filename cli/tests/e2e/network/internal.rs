//! Calls between a tenant's functions.

use std::fs;

use harness::{Guest, Server};

use super::begin;

fn serving_both() -> Server {
    Server::builder().guest(Guest::P2).guest(Guest::P3).start()
}

/// The target of a call that makes `depth` calls to `function`, each from the one before.
fn chain(function: &str, depth: usize) -> String {
    format!("/fetch?url=http://{function}.internal").repeat(depth) + "/"
}

#[test]
fn a_callee_is_billed_by_itself_and_linked_to_its_caller() {
    let server = serving_both();
    let reply = server.get("p2", "/fetch?url=http://p3.internal/spin?iters=30000000");
    reply.ok();
    let [caller, callee] = ["p2", "p3"].map(|function| server.wait_for_records(function, 1).remove(0));
    assert_eq!([&caller["id"], &callee["parent"]], [reply.invocation(); 2]);
    assert!(caller["parent"].is_null() && caller["cycles"].as_u64() < callee["cycles"].as_u64(), "{caller} {callee}");
}

#[test]
fn a_private_function_answers_its_own_tenant_and_no_other() {
    let server = serving_both();
    fs::copy(Guest::P2.path(), server.folder().join("built.wasm")).unwrap();
    fs::write(server.folder().join("linguine.toml"), "name = 'inner'\nmain = 'built.wasm'\npublic = false").unwrap();
    server.cli(&["deploy", "."]).ok();
    server.create_tenant("acme", &[]);
    server.deploy(Guest::P2, "outer", &["--tenant", "acme"]);

    server.get("inner", "/").assert_outcome(401, "unauthorized");
    let seen = server.get("p3", "/fetch?url=http://INNER.internal/inspect&header=x-a:1&header=linguine-cron:now");
    assert_eq!(seen.ok(), "GET http INNER.internal /inspect\nx-a: 1");
    for (caller, callee) in [("outer--acme", "inner"), ("outer--acme", "inner--default"), ("p2", "outer--acme")] {
        let reply = server.get(caller, &chain(callee, 1));
        assert_eq!(reply.json()["outcome"], "no-such-function", "{reply:?}");
    }
}

#[test]
fn large_bodies_stream_through_a_callee() {
    let (server, body) = (serving_both(), vec![7; 5 << 20]);
    for (caller, callee) in [("p2", "p3"), ("p3", "p2")] {
        let length =
            server.post(caller, &format!("/fetch?method=POST&url=http://{callee}.internal/length"), body.clone());
        assert_eq!(length.ok(), body.len().to_string());
        let bytes = server.get(caller, &format!("/fetch?url=http://{callee}.internal/bytes?n={}", body.len())).body;
        assert!(bytes.into_iter().eq((0..251).cycle().take(body.len())));
    }
}

#[test]
fn a_function_can_call_itself_eight_deep_and_no_deeper() {
    let server = serving_both();
    for function in ["p2", "p3"] {
        assert_eq!(server.get(function, &chain(function, 8)).ok(), "hello");
        super::assert_failed(server.get(function, &chain(function, 9)), "LoopDetected");
    }
}

#[test]
fn a_chain_over_its_tenants_quota_is_refused_rather_than_stuck() {
    let server = Server::start();
    server.create_tenant("acme", &["--concurrency", "3"]);
    server.deploy(Guest::P2, "link", &["--tenant", "acme", "--wall", "10m"]);
    assert_eq!(server.get("link--acme", &chain("link", 3)).json()["outcome"], "over-quota");
    server.wait_for_records("link--acme", 3);
    harness::wait_until("the chain's calls to end", || server.get("link--acme", &chain("link", 2)).status == 200);
}

#[test]
fn a_callee_ends_with_its_caller() {
    let server = serving_both();
    let client = begin(&server, "p2", "/fetch?url=http://p3.internal/work?ms=600000");
    server.wait_for_log("p3", "started");
    drop(client);
    for function in ["p2", "p3"] {
        assert_eq!(server.wait_for_records(function, 1)[0]["outcome"], "client-gone");
    }
}

#[test]
fn a_callee_that_fails_is_a_response_to_its_caller() {
    let server = serving_both();
    let lines = server.get("p2", "/fetch-all?url=http://p3.internal/trap&url=http://p3.internal/").ok();
    assert!(lines.starts_with("500 {") && lines.ends_with("\n200 hello"), "{lines}");
}
