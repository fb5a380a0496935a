//! Outbound requests: what goes over the wire, and what comes back.

use std::thread;

use harness::{Certificate, Guest, Upstream};

use super::{assert_failed, begin, open_to_loopback, with_upstream};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

#[test]
fn a_get_has_one_host_no_body_and_none_of_the_platforms_headers() {
    with_upstream(&[], |server, function, upstream| {
        let headers = "header=x-a:1&header=x-a:2&header=host:elsewhere&header=linguine-cron:now&header=upgrade:h2c";
        let mut client = begin(server, function, &format!("/fetch?url={}/a//%252F/..?q&{headers}", upstream.url));
        let mut peer = upstream.accept();
        let host = format!("host: 127.0.0.1:{}", upstream.port);
        assert_eq!(peer.head(), ["GET /a//%2F/..?q HTTP/1.1", "x-a: 1", "x-a: 2", &host]);
        peer.send("HTTP/1.1 418 Teapot\r\nx-b: 1\r\nx-b: 2\r\nconnection: close\r\n\r\nuntil the end");
        drop(peer);
        let reply = client.response().reply;
        assert_eq!((reply.status, reply.text()), (418, "until the end".into()));
        assert_eq!(Vec::from_iter(reply.headers.get_all("x-b")), ["1", "2"]);
    });
}

#[test]
fn a_redirect_reaches_the_guest_and_is_not_followed() {
    with_upstream(&[], |server, function, upstream| {
        let (mut client, next) = (begin(server, function, &format!("/fetch?url={}", upstream.url)), Upstream::start());
        let mut peer = upstream.accept();
        peer.head();
        peer.send(format!("HTTP/1.1 302 Found\r\nlocation: {}\r\ncontent-length: 0\r\n\r\n", next.url));
        assert_eq!(client.response().reply.header("location"), Some(next.url.as_str()));
        assert!(!next.was_reached());
    });
}

#[test]
fn each_piece_of_a_body_goes_on_before_the_next_exists() {
    with_upstream(&[], |server, function, upstream| {
        let mut client = server.connect();
        let line = format!("POST /fetch?method=POST&url={}", upstream.url);
        client.request(function, &line, &["transfer-encoding: chunked"]);
        let mut peer = upstream.accept();
        assert!(peer.head().contains(&"transfer-encoding: chunked".into()));
        for piece in ["one", "two", ""] {
            client.send_chunk(piece.as_bytes());
            assert_eq!(peer.chunk(), piece.as_bytes());
        }
        peer.send(CHUNKED);
        for (index, piece) in ["three", "four", ""].into_iter().enumerate() {
            peer.send(format!("{:x}\r\n{piece}\r\n", piece.len()));
            (index == 0).then(|| client.head());
            assert_eq!(client.chunk().unwrap(), piece.as_bytes());
        }
    });
}

#[test]
fn bodies_larger_than_the_functions_memory_pass_unchanged() {
    let body: Vec<u8> = (0..251).cycle().take(24 << 20).collect();
    with_upstream(&["--memory", "16MiB", "--cpu", "30s", "--wall", "90s"], |server, function, upstream| {
        let target = format!("/fetch?method=PUT&header=content-length:{}&url={}", body.len(), upstream.url);
        thread::scope(|scope| {
            let reply = scope.spawn(|| server.post(function, &target, body.clone()));
            let mut peer = upstream.accept();
            assert!(!peer.head().concat().contains("chunked"));
            assert!(peer.bytes(body.len()) == body);
            peer.send(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len())).send(&body);
            assert!(reply.join().unwrap().body == body);
        });
    });
}

#[test]
fn an_upload_shorter_than_its_length_is_broken_off() {
    with_upstream(&[], |server, function, upstream| {
        let target = format!("/fetch?method=POST&header=content-length:10&url={}", upstream.url);
        assert_failed(server.post(function, &target, "short"), "");
        assert!(upstream.accept().rest().split(|byte| *byte == b'\n').next_back().unwrap().len() <= 5);
    });
}

#[test]
fn a_response_that_breaks_off_is_not_taken_for_whole() {
    with_upstream(&[], |server, function, upstream| {
        let mut client = begin(server, function, &format!("/fetch?url={}", upstream.url));
        let mut peer = upstream.accept();
        peer.head();
        peer.send(CHUNKED).send("5\r\nfirst\r\n");
        let head = client.head();
        drop(peer);
        assert!(!client.body(head).whole);
    });
}

#[test]
fn several_requests_are_under_way_at_once() {
    with_upstream(&[], |server, function, upstream| {
        let urls = ["a", "b", "c"].map(|path| format!("url={}/{path}", upstream.url)).join("&");
        let mut client = begin(server, function, &format!("/fetch-all?{urls}"));
        [(); 3].map(|()| upstream.accept()).iter_mut().rev().for_each(|peer| peer.reply_with_path());
        assert_eq!(client.response().reply.ok(), "200 /a\n200 /b\n200 /c");
    });
}

#[test]
fn what_the_gateway_buffers_for_a_call_counts_as_its_memory() {
    with_upstream(&[], |server, function, upstream| {
        let _client = begin(server, function, &format!("/fetch-all?url={0}/first&url={0}&times=20", upstream.url));
        // The call waits for the first response, and so reads none of the others.
        let mut peers = [(); 40].map(|()| upstream.accept());
        for peer in &mut peers {
            if !peer.head()[0].contains("/first") {
                peer.send("HTTP/1.1 200 OK\r\ncontent-length: 1000000\r\n\r\n").send([0; 512 << 10]);
            }
        }
        // 10 MiB are in the noodle, and the gateway may hold as much again.
        harness::wait_until("the charge", || server.metrics().sum("linguine_noodle_memory_bytes", &[]) > 20e6);
    });
}

#[test]
fn a_tenants_connections_leave_descriptors_for_everyone_else() {
    let (server, upstream) = (super::open_to_loopback().args(["--threads", "1"]).start(), harness::Upstream::start());
    server.deploy(harness::Guest::P2, "p2", &["--allow", &upstream.url]);
    server.process().set_limit("nofile", "160");
    let mut client = begin(&server, "p2", &format!("/fetch-all?url={}&times=50", upstream.url));
    let mut peers = [(); 40].map(|()| upstream.accept());
    let refusals = || server.cli(&["logs", "p2"]).ok().matches("its 40 outbound connections").count();
    harness::wait_until("the rest to be refused", || refusals() == 10);
    peers.iter_mut().for_each(|peer| peer.reply_with_path());
    let lines = client.response().reply.ok();
    assert_eq!(lines.lines().filter(|line| line.starts_with("failed")).count(), 10, "{lines}");
}

#[test]
fn a_request_ends_with_its_call() {
    with_upstream(&["--wall", "10m"], |server, function, upstream| {
        for answer in ["", CHUNKED] {
            let client = begin(server, function, &format!("/fetch?url={}", upstream.url));
            let mut peer = upstream.accept();
            peer.head();
            peer.send(answer);
            drop(client);
            assert_eq!(peer.rest(), b"");
        }
    });
}

#[test]
fn timeouts_of_any_size_are_errors_or_no_bound() {
    with_upstream(&[], |server, function, upstream| {
        let fetch = |timeout: u64| begin(server, function, &format!("/fetch?timeout={timeout}&url={}", upstream.url));
        assert_failed(fetch(0).response().reply, "ConnectionTimeout");
        let mut client = fetch(u64::MAX);
        upstream.accept().reply_with_path();
        assert_eq!(client.response().reply.ok(), "/");
        assert_failed(fetch(50_000_000).response().reply, "Timeout");
    });
}

#[test]
fn a_url_that_cannot_be_sent_is_an_error_value() {
    with_upstream(&[], |server, function, upstream| {
        let user = format!("http://user@127.0.0.1:{}", upstream.port);
        for query in [format!("{}/&pad=70000", upstream.url), user, format!("{}&method=CONNECT", upstream.url)] {
            assert_failed(server.get(function, &format!("/fetch?url={query}")), "");
        }
        assert_failed(server.get(function, &format!("/fetch?url=ftp://127.0.0.1:{}", upstream.port)), "");
        assert!(!upstream.was_reached());
    });
}

#[test]
fn a_tenant_reuses_its_own_connections_and_never_anothers() {
    let (server, upstream) = (open_to_loopback().args(["--threads", "1"]).start(), Upstream::start());
    server.create_tenant("acme", &[]);
    for (name, tenant) in [("one", "default"), ("two", "default"), ("one", "acme")] {
        server.deploy(Guest::P2, name, &["--allow", &upstream.url, "--tenant", tenant]);
    }
    let fetch = |function| begin(&server, function, &format!("/fetch?url={}/{function}", upstream.url));
    let (mut client, mut first) = (fetch("one"), upstream.accept());
    first.reply_with_path();
    assert_eq!(client.response().reply.ok(), "/one");

    let mut client = fetch("one--acme");
    upstream.accept().reply_with_path();
    assert_eq!(client.response().reply.ok(), "/one--acme");

    let mut client = fetch("two");
    first.reply_with_path();
    assert_eq!(client.response().reply.ok(), "/two");
}

#[test]
fn only_a_harmless_request_is_sent_again_when_a_reused_connection_closes() {
    with_upstream(&[], |server, function, upstream| {
        let fetch = |method| begin(server, function, &format!("/fetch?method={method}&url={}", upstream.url));
        let (mut client, mut first) = (fetch("GET"), upstream.accept());
        first.reply_with_path();
        client.response().reply.ok();

        let mut client = fetch("GET");
        first.head();
        drop(first);
        let mut second = upstream.accept();
        second.reply_with_path();
        client.response().reply.ok();

        let mut client = fetch("POST");
        second.head();
        drop(second);
        assert_failed(client.response().reply, "ConnectionTerminated");
        assert!(!upstream.was_reached());
    });
}

#[test]
fn https_needs_a_trusted_certificate_for_the_name() {
    let (folder, upstream) = (tempfile::tempdir().unwrap(), Upstream::start());
    let (trusted, stranger) = (Certificate::new(&["localhost"]), Certificate::new(&["localhost"]));
    let server = open_to_loopback().env("SSL_CERT_FILE", &trusted.write(folder.path())[0]).start();
    for guest in [Guest::P2, Guest::P3] {
        server.deploy(guest, "secure", &["--allow", "https://localhost:*", "--allow", "https://127.0.0.1:*"]);
        let fetch = |host| begin(&server, "secure", &format!("/fetch?url=https://{host}:{}/s", upstream.port));
        for (host, certificate) in [("localhost", &stranger), ("127.0.0.1", &trusted)] {
            let mut client = fetch(host);
            assert_eq!(upstream.accept_tls(certificate).rest(), b"");
            assert_failed(client.response().reply, "TlsCertificateError");
        }
        let mut client = fetch("localhost");
        let mut peer = upstream.accept_tls(&trusted);
        peer.reply_with_path();
        assert_eq!(client.response().reply.ok(), "/s");
    }
}
