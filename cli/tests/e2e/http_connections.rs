//! Clients that are slow, silent or gone cost a bounded amount, and hold up nobody else.

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use harness::{Guest, Server, wait_for, wait_until};

use crate::both::{on_both_alone, on_both_deployed};

#[test]
fn a_client_that_never_reads_is_backpressure_until_the_wall_limit() {
    on_both_alone(&["--wall", "2s", "--cpu", "30s"], |server, function| {
        let mut stalled = server.connect();
        let head = stalled.request(function, "GET /bytes?n=100000000000", &[]).head();
        assert_eq!(server.get(function, "/").ok(), "hello");

        let records = server.wait_for_records(function, 2);
        let record = records.iter().find(|record| record["id"] == head.invocation()).unwrap();
        let figure = |name: &str| record[name].as_u64().unwrap();
        assert_eq!(record["outcome"], "wall-limit");
        assert!(figure("bytes_out") < 64 << 20, "only the buffers were filled: {record}");
        assert!(figure("cpu_ns") < figure("wall_ns") / 4, "waiting isn't billed: {record}");
        assert!(!stalled.body(head).whole);
    });
}

#[test]
fn a_client_that_never_finishes_its_upload_meets_the_wall_limit() {
    on_both_deployed("stalled", &["--wall", "300ms"], |server, function| {
        let mut stalled = server.connect();
        stalled.request(function, "POST /length", &["content-length: 10"]).send("abc");
        stalled.response().reply.assert_outcome(504, "wall-limit");
    });
}

#[test]
fn a_call_whose_client_leaves_ends_and_is_billed_once() {
    // Nothing but the client's leaving can end these calls within the test's patience.
    let calls = [("asleep", "GET /work?ms=500000"), ("busy", "GET /work?iters=999999999999999")];
    for (name, request) in calls {
        on_both_deployed(&format!("left-{name}"), &["--cpu", "30s", "--wall", "10min"], |server, function| {
            let mut connection = server.connect();
            connection.request(function, request, &[]);
            server.wait_for_log(function, "started");
            drop(connection);
            let record = server.wait_for_records(function, 1).remove(0);
            assert_eq!(record["outcome"], "client-gone");
            assert!(record["cycles"].as_u64().unwrap() > 0);

            assert_eq!(server.get(function, "/count").ok(), "1");
            assert_eq!(server.wait_for_records(function, 2).len(), 2);
        });
    }
}

#[test]
fn a_call_whose_client_leaves_in_the_middle_of_a_body_ends() {
    on_both_deployed("left-body", &["--cpu", "30s", "--wall", "10min"], |server, function| {
        for request in ["GET /drip?n=2&ms=500000", "GET /bytes?n=100000000000"] {
            let mut connection = server.connect();
            connection.request(function, request, &[]).head();
            connection.chunk().unwrap();
        }
        server.connect().request(function, "POST /echo", &["content-length: 9"]).send("abc").head();
        for record in server.wait_for_records(function, 3) {
            assert_eq!(record["outcome"], "client-gone", "{record}");
        }
    });
}

#[test]
fn work_after_the_response_keeps_no_client_waiting_and_is_billed() {
    on_both_deployed("after", &["--cpu", "30s", "--wall", "10min"], |server, function| {
        let mut connection = server.connect();
        assert_eq!(connection.request(function, "GET /after?ms=500000", &[]).response().reply.ok(), "answered");
        // The connection is free for another call, and closing it cancels nothing.
        let reply = connection.request(function, "GET /after?ms=200&iters=50000000", &[]).response().reply;
        drop(connection);
        server.wait_for_log(function, "after the response");
        wait_until("the later work to be billed to the same call", || {
            let records = server.wait_for_records(function, 2);
            assert_eq!(records.len(), 2);
            let record = records.iter().find(|record| record["id"] == reply.invocation()).unwrap();
            record["cycles"].as_u64().unwrap() > 50_000_000
        });
    });
}

#[test]
fn work_after_the_response_stops_at_the_limits() {
    for (name, query, reason) in
        [("after-cpu", "ms=1&iters=999999999999999", "CPU limit"), ("after-wall", "ms=500000", "wall limit")]
    {
        on_both_deployed(name, &["--cpu", "20ms", "--wall", "1s"], |server, function| {
            assert_eq!(server.get(function, &format!("/after?{query}")).ok(), "answered");
            assert!(!server.wait_for_log(function, reason).contains("after the response:"));
        });
    }
}

#[test]
fn idle_and_trickling_connections_are_closed_while_others_are_served() {
    let server = Server::builder().guest(Guest::P2).args(["--header-timeout", "500ms"]).start();
    let mut silent = server.connect();
    let mut used = server.connect();
    used.request("p2", "GET /", &[]).response().reply.ok();
    let mut half_a_preface = server.connect();
    half_a_preface.send(&PREFACE[..10]);
    let mut idle_http2 = server.connect();
    idle_http2.send(PREFACE).send(frame(SETTINGS, 0, 0, &[]));

    let mut trickling = server.connect();
    trickling.send("GET / HTTP/1.1\r\nx-slow: ");
    wait_until("the trickle to be cut off", || {
        assert_eq!(server.get("p2", "/").ok(), "hello");
        trickling.stream().write_all(b"a").is_err()
    });
    for connection in [&mut silent, &mut used, &mut half_a_preface, &mut idle_http2] {
        connection.rest();
    }
}

#[test]
fn a_slow_call_outlasts_the_header_timeout() {
    let server = Server::builder().guest(Guest::P2).args(["--header-timeout", "300ms"]).start();
    assert_eq!(server.get("p2", "/sleep?ms=900").ok(), "slept");
    let client = harness::client().http2_prior_knowledge().resolve("p2.localhost", server.address()).build().unwrap();
    let request = client.get(format!("http://p2.localhost:{}/drip?n=1&ms=900", server.address().port()));
    assert_eq!(harness::Reply::to(request).ok(), "data: 0");
}

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;

/// A request's head in HPACK: GET, http, then a literal :path and a literal :authority.
fn get(target: &str) -> Vec<u8> {
    [&[0x82, 0x86, 0x04, target.len() as u8][..], target.as_bytes(), &[0x01, 12], b"p2.localhost"].concat()
}

/// An HTTP/2 frame, as in RFC 9113, section 4.1.
fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

#[test]
fn a_storm_of_http_2_resets_leaves_no_call_running() {
    let server = Server::builder().guest(Guest::P2).args(["--wall", "10min"]).start();
    server.cli(&["tenant", "set", "default", "--concurrency", "8"]).ok();
    let head = get("/sleep?ms=500000");
    let mut storm = server.connect();
    storm.send(PREFACE).send(frame(SETTINGS, 0, 0, &[]));
    for stream in (1..2000).step_by(2) {
        let (end_of_stream_and_headers, cancel) = (5, 8u32.to_be_bytes());
        let opened = storm.stream().write_all(&frame(HEADERS, end_of_stream_and_headers, stream, &head));
        // Some resets come at once, and some when the call is under way.
        thread::sleep(Duration::from_millis(if stream < 100 { 5 } else { 0 }));
        if opened.and_then(|()| storm.stream().write_all(&frame(RESET, 0, stream, &cancel))).is_err() {
            break;
        }
    }
    assert_eq!(server.wait_for_records("p2", 1)[0]["outcome"], "client-gone");
    // All eight of the tenant's slots are free again.
    wait_for("eight calls at once", || {
        let mut calls = [(); 8].map(|()| server.connect());
        calls
            .iter_mut()
            .all(|call| call.request("p2", "GET /drip?n=1&ms=500000", &[]).head().status == 200)
            .then_some(())
    });
    assert!(server.noodles().len() < 40);
}

#[test]
fn an_http_2_stream_is_reset_once_it_is_no_longer_read_though_its_connection_stays_busy() {
    let server = Server::builder().guest(Guest::P2).args(["--header-timeout", "1s"]).start();
    let mut connection = server.connect();
    let (no_window, end_of_stream_and_headers) = ([0, 4, 0, 0, 0, 0], 5);
    connection.send(PREFACE).send(frame(SETTINGS, 0, 0, &no_window));
    connection.send(frame(HEADERS, end_of_stream_and_headers, 1, &get("/bytes?n=300000")));
    // Sends a frame, and says what kind comes next.
    let mut exchange = |frame| {
        let (mut stream, mut head) = (connection.send(frame).stream(), [0; 9]);
        stream.read_exact(&mut head).unwrap();
        stream.read_exact(&mut vec![0; head[2].into()]).unwrap();
        head[3]
    };
    for _ in 0..50 {
        assert_ne!(exchange(frame(WINDOW_UPDATE, 0, 1, &1u32.to_be_bytes())), RESET, "a byte at a time is reading");
        thread::sleep(Duration::from_millis(50));
    }
    wait_until("the stream to be reset", || exchange(frame(PING, 0, 0, &[0; 8])) == RESET);
}

#[test]
fn an_admin_request_whose_body_stalls_is_answered() {
    let server = Server::builder().args(["--header-timeout", "500ms"]).start();
    let authorization = format!("authorization: Bearer {}", server.token());
    for (request, status) in [("POST /sign-in", 400), ("POST /api/v1/restore", 408)] {
        let mut stalled = harness::Connection::open(server.admin_url.trim_start_matches("http://").parse().unwrap());
        stalled.request("admin", request, &[&authorization, "content-type: application/json", "content-length: 9"]);
        assert_eq!(stalled.send("{").head().status, status);
    }
}
