//! `linguine serve`: routing, health, metrics, the life of noodles, and shutdown.

use std::collections::HashSet;
use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use harness::{Guest, Method, Reply, Server, Signal, wait_until, wat_guest};

fn at_host(server: &Server, host: &str) -> Reply {
    Reply::to(server.request_to_host(Method::GET, host, "/"))
}

#[test]
fn a_host_name_picks_the_function_in_any_letter_case() {
    let server = Server::shared();
    for host in ["p2.localhost", "P2.LocalHost:8080", "p3--default.localhost", "p3.localhost."] {
        assert_eq!(at_host(&server, host).ok(), "hello", "{host}");
    }
    for host in
        ["absent.localhost", "p2--absent.localhost", "x.p2.localhost", "p2.example.com", "p2localhost", "localhost"]
    {
        at_host(&server, host).assert_outcome(404, "no-such-function");
    }
}

#[test]
fn a_lone_file_answers_at_the_plain_address_but_never_for_another_function() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("my_function.wasm");
    fs::copy(Guest::P2.path(), &file).unwrap();
    let server = Server::builder().args([file]).args(["--domain", "fn.test"]).start();
    for host in [&server.address().to_string(), "localhost:8080", "[::1]:8080", "my-function.fn.test"] {
        assert_eq!(at_host(&server, host).ok(), "hello", "{host}");
    }
    for host in ["other.fn.test", "my-function--other.fn.test"] {
        at_host(&server, host).assert_outcome(404, "no-such-function");
    }
}

#[test]
fn every_response_has_an_invocation_id_of_its_own() {
    let server = Server::shared();
    let replies = ["/", "/", "/status?code=500", "/bytes?n=1000000", "/trap"].map(|route| server.get("p2", route));
    assert_eq!(replies.iter().map(Reply::invocation).collect::<HashSet<_>>().len(), replies.len());
    assert_eq!((replies[2].status, replies[2].outcome()), (500, None), "a function's own 500 isn't the platform's");
}

#[test]
fn health_is_public_and_metrics_need_the_operators_token() {
    let server = Server::shared();
    let status = |path, token: &str| Reply::to(server.admin(Method::GET, path).bearer_auth(token)).status;
    assert_eq!([status("/healthz", ""), status("/readyz", "")], [200, 200]);
    assert_eq!(
        [status("/metrics", ""), status("/metrics", "guess"), status("/metrics", &server.token())],
        [401, 401, 200]
    );
    assert_eq!(server.data().join("operator.token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn metrics_show_calls_and_cycles_by_function() {
    let server = Server::builder().guest(Guest::P2).guest(Guest::P3).start();
    server.get("p2", "/spin?iters=50000000").ok();
    ["/", "/", "/trap"].iter().for_each(|route| _ = server.get("p3", route));
    let calls = |function, outcome| {
        server.metrics().sum("linguine_invocations_total", &[("function", function), ("outcome", outcome)])
    };
    wait_until("the calls to be counted", || {
        [calls("p2", "ok"), calls("p3", "ok"), calls("p3", "trap")] == [1.0, 2.0, 1.0]
    });
    let cycles =
        |function| server.metrics().sum("linguine_cycles_total", &[("tenant", "default"), ("function", function)]);
    assert!(cycles("p2") > 50e6 && cycles("p3") > 0.0 && cycles("p3") < cycles("p2") / 2.0);
}

#[test]
fn a_component_is_compiled_once_and_kept_in_the_data_folder() {
    let mut server = Server::builder().cold().args([wat_guest("constant")]).start();
    let artifacts = |server: &Server| {
        let found =
            harness::run(std::process::Command::new("find").arg(server.data().join("artifacts")).args(["-type", "f"]));
        found.ok().lines().map(|file| fs::metadata(file).unwrap().ino()).collect::<Vec<_>>()
    };
    let first = artifacts(&server);
    server.stop(Signal::TERM);
    server.start_again();
    assert_eq!(server.get("constant", "/3").number(), 3);
    assert_eq!((first.len(), artifacts(&server)), (1, first));
}

#[test]
fn noodles_are_made_while_calls_block_and_reaped_when_idle() {
    let server = Server::builder().guest(Guest::P2).args(["--idle-timeout", "200ms", "--workers", "3"]).start();
    assert_eq!(server.process().children().len(), 3);
    let mut calls = [(); 20].map(|()| server.connect());
    for call in &mut calls {
        assert_eq!(call.request("p2", "POST /echo", &["content-length: 2"]).head().status, 200);
    }
    assert!(server.noodles().len() >= calls.len());
    for call in &mut calls {
        assert_eq!(call.send("hi").chunk().unwrap(), b"hi");
    }
    // Each worker keeps three spares, and the function one noodle.
    wait_until("idle noodles to be reaped, leaving no zombies", || server.process().descendants().len() <= 3 * 4 + 1);
    assert_eq!(server.get("p2", "/count").ok(), "1");
}

#[test]
fn every_noodle_is_under_seccomp() {
    let server = Server::builder().guest(Guest::P2).start();
    server.get("p2", "/").ok();
    assert!(!server.noodles().is_empty());
    wait_until("every noodle to be confined", || {
        server.noodles().iter().all(|noodle| noodle.field("status", "Seccomp").as_deref() == Some("2"))
    });
}

#[test]
fn a_stopping_server_finishes_its_calls_bills_them_and_leaves_no_process() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::builder().guest(Guest::P2).start();
        let mut idle = server.connect();
        idle.request("p2", "GET /", &[]).response().reply.ok();
        let mut running = server.connect();
        let head = running.request("p2", "POST /echo", &["content-length: 4"]).head();
        let processes = server.process().descendants();

        // Ctrl-C reaches every process of the terminal's foreground group.
        let group = server.process().group();
        let reached = processes.iter().filter(|process| signal == Signal::INT && process.group() == group);
        reached.for_each(|process| process.signal(signal));
        server.process().signal(signal);
        wait_until("the port to close", || TcpStream::connect(server.address()).is_err());
        let response = running.send("late").body(head);
        assert_eq!((response.reply.ok().as_str(), response.whole), ("late", true));

        assert_eq!(server.wait_for_exit().code(), Some(0));
        assert!(processes.iter().all(|process| !process.is_alive()));
        server.start_again();
        assert_eq!(server.wait_for_records("p2", 2).len(), 2);
    }
}

#[test]
fn a_stopping_server_waits_for_work_after_a_response() {
    let mut server = Server::builder().guest(Guest::P2).start();
    server.get("p2", "/after?ms=300").ok();
    assert!(server.stop(Signal::TERM).success());
    server.start_again();
    server.wait_for_log("p2", "after the response:");
}
