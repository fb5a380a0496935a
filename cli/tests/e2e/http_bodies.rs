//! Bodies stream both ways, exactly, and a broken one never passes for whole.

use std::io::Write;
use std::thread;

use harness::{Connection, Guest, Server};

use crate::both::{on_both, on_both_deployed};

const CHUNKED: &[&str] = &["transfer-encoding: chunked"];
const MIB: usize = 1 << 20;

/// What the guest's `/bytes` sends.
fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(length.div_ceil(251));
    bytes.truncate(length);
    bytes
}

/// Whether the client could take what arrives for a whole response of the function's.
fn looks_whole(connection: &mut Connection) -> bool {
    connection.try_head().is_some_and(|head| head.outcome().is_none() && connection.body(head).whole)
}

#[test]
fn bodies_around_every_buffer_size_are_exact() {
    on_both(|server, function| {
        for size in (0..=21).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]) {
            let bytes = pattern(size);
            assert!(server.get(function, &format!("/bytes?n={size}")).body == bytes, "download of {size}");
            for route in ["/echo", "/splice"] {
                assert!(server.post(function, route, bytes.clone()).body == bytes, "{route} of {size}");
            }
        }
    });
}

#[test]
fn a_gibibyte_streams_both_ways_at_once_in_constant_memory() {
    const SIZE: usize = 1 << 30;
    let builder = Server::builder().guest(Guest::P2).guest(Guest::P3).config("[limits]\nrequest_body = '1GiB'");
    let server = builder.args(["--cpu", "30s", "--wall", "5min", "--memory", "16MiB"]).start();
    let block = pattern(251 * 4096);
    let expected = block.repeat(3);
    for function in ["p2", "p3"] {
        server.get(function, "/").ok();
        let before = server.memory();
        let mut connection = server.connect();
        connection.request(function, "POST /echo", &[&format!("content-length: {SIZE}")]);
        let mut upload = connection.stream().try_clone().unwrap();
        thread::scope(|scope| {
            let lengths = (0..SIZE).step_by(block.len()).map(|sent| block.len().min(SIZE - sent));
            scope.spawn(|| lengths.for_each(|length| upload.write_all(&block[..length]).unwrap()));
            assert_eq!(connection.head().status, 200);
            let (mut received, mut next_look) = (0, 0);
            while received < SIZE {
                let chunk = connection.chunk().expect("the body was broken off");
                assert!(!chunk.is_empty() && expected[received % 251..].starts_with(&chunk), "wrong at {received}");
                received += chunk.len();
                if received > next_look {
                    assert!(server.memory() < before + 48 * MIB as u64, "{function} buffers");
                    next_look += 128 * MIB;
                }
            }
            assert_eq!(connection.chunk(), Some(Vec::new()));
        });
    }
}

#[test]
fn a_body_over_the_limit_is_refused_whether_declared_or_not() {
    on_both_deployed("upload", &["--cpu", "30s"], |server, function| {
        let declared = format!("content-length: {}", 100 * MIB + 1);
        server
            .connect()
            .request(function, "POST /length", &[&declared])
            .response()
            .reply
            .assert_outcome(413, "too-large");

        let upload = |extra: &[u8]| {
            let mut connection = server.connect();
            connection.request(function, "POST /length", CHUNKED);
            (0..100).for_each(|_| _ = connection.send_chunk(&vec![0; MIB]));
            connection.send(extra).response().reply
        };
        assert_eq!(upload(b"0\r\n\r\n").ok(), (100 * MIB).to_string());
        upload(b"1\r\nx\r\n0\r\n\r\n").assert_outcome(413, "too-large");
    });
}

#[test]
fn an_unfinished_body_is_broken_off() {
    // With the wall limit beyond the client's patience, a hang fails the test.
    on_both_deployed("unfinished", &["--wall", "10min"], |server, function| {
        for route in ["GET /unfinished", "GET /trap-in-body"] {
            assert!(!looks_whole(server.connect().request(function, route, &[])), "{route}");
        }
    });
}

#[test]
fn a_body_that_differs_from_its_declared_length_fails_for_guest_and_client() {
    for (name, length, send) in [("short", 5, 3), ("long", 2, 3), ("much-longer", 100_000, 300_000)] {
        on_both_deployed(name, &["--wall", "10min"], |server, function| {
            let mut connection = server.connect();
            assert!(!looks_whole(connection.request(
                function,
                &format!("GET /declare?length={length}&send={send}"),
                &[]
            )));
            server.wait_for_log(function, "body refused");
        });
    }
}

#[test]
fn a_body_of_its_declared_length_is_sent_with_that_length() {
    on_both_deployed("declared", &[], |server, function| {
        // An empty one may come chunked, so that its head doesn't pass for a whole response before the guest has finished.
        assert_eq!(server.get(function, "/declare?length=0&send=0").ok(), "");
        for length in [1, 3, 300_000] {
            let reply = server.get(function, &format!("/declare?length={length}&send={length}"));
            assert_eq!((reply.header("content-length"), reply.body.len()), (Some(&*length.to_string()), length));
        }
        assert!(!server.wait_for_log(function, "body accepted").contains("refused"));
    });
}

#[test]
fn a_broken_upload_is_never_taken_for_whole() {
    on_both(|server, function| {
        let mut connection = server.connect();
        connection.request(function, "POST /length", CHUNKED).send_chunk(b"abc").send("not a size\r\n");
        if let Some(head) = connection.try_head() {
            let reply = connection.body(head).reply;
            assert!(reply.status != 200 || reply.text().starts_with("broken"), "{reply:?}");
        }
    });
}

#[test]
fn an_answer_to_an_unread_upload_reaches_the_client() {
    on_both(|server, function| {
        // The simplest clients send everything before they read anything.
        let mut connection = server.connect();
        connection.request(function, "POST /status?code=403", &[&format!("content-length: {}", 32 * MIB)]);
        let response = connection.send(vec![0; 32 * MIB]).response();
        assert_eq!((response.reply.status, response.reply.text().as_str(), response.whole), (403, "body", true));
    });
}

#[test]
fn a_client_that_expects_100_continue_gets_it() {
    on_both(|server, function| {
        for (route, answer) in [("POST /length", "3"), ("POST /echo", "abc")] {
            let mut connection = server.connect();
            connection.request(function, route, &["expect: 100-continue", "content-length: 3"]);
            assert_eq!(connection.head().status, 100, "{route}");
            assert_eq!(connection.send("abc").response().reply.ok(), answer);
        }
    });
}

#[test]
fn each_chunk_arrives_when_it_is_flushed() {
    on_both_deployed("events", &["--wall", "10min"], |server, function| {
        let mut events = server.connect();
        assert_eq!(events.request(function, "GET /drip?n=2&ms=500000", &[]).head().status, 200);
        assert_eq!(events.chunk().unwrap(), b"data: 0\n\n");

        let mut echo = server.connect();
        assert_eq!(echo.request(function, "POST /echo", CHUNKED).head().status, 200);
        for word in ["one", "two", "three", ""] {
            assert_eq!(echo.send_chunk(word.as_bytes()).chunk().unwrap(), word.as_bytes());
        }
    });
}

#[test]
fn a_chunk_arrives_while_the_guest_goes_on_computing() {
    on_both_deployed("busy-events", &["--cpu", "30s", "--wall", "10min"], |server, function| {
        let mut events = server.connect();
        assert_eq!(events.request(function, "GET /begin-forever", &[]).head().status, 200);
        assert_eq!(events.chunk().unwrap(), b"begun\n");
        drop(events);
        assert_eq!(server.wait_for_records(function, 1)[0]["outcome"], "client-gone");
    });
}

#[test]
fn the_guest_sees_trailers_only_when_there_are_some() {
    on_both(|server, function| {
        assert_eq!(server.get(function, "/request-trailers").ok(), "none");
        assert_eq!(server.post(function, "/request-trailers", "abc").ok(), "none");
        for (trailers, seen) in [("", "none"), ("x-sum: 7\r\n", "x-sum: 7")] {
            let mut connection = server.connect();
            connection
                .request(function, "POST /request-trailers", CHUNKED)
                .send(format!("3\r\nabc\r\n0\r\n{trailers}\r\n"));
            assert_eq!(connection.response().reply.ok(), seen);
        }
    });
}

#[test]
fn a_responses_trailers_reach_the_client() {
    on_both(|server, function| {
        let response = server.connect().request(function, "GET /response-trailers", &["te: trailers"]).response();
        assert_eq!(response.reply.ok(), "body");
        assert_eq!(response.trailers["x-sum"], "42");
    });
}
