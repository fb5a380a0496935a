//! Where outbound requests may go, and how many. The rule for addresses has its own tests, which send nothing.

use harness::{Guest, Server, Upstream};

use super::{assert_failed, begin, open_to_loopback, with_upstream};

#[test]
fn an_origin_that_is_not_allowed_is_denied_and_the_log_names_the_line() {
    with_upstream(&[], |server, function, upstream| {
        let other = Upstream::start();
        let port = upstream.port;
        for origin in [&other.url, &format!("https://127.0.0.1:{port}"), &format!("http://localhost:{port}")] {
            assert_failed(server.get(function, &format!("/fetch?url={origin}/?key=hunter2")), "HttpRequestDenied");
            assert!(!server.wait_for_log(function, &format!("Add \"{origin}\" to `allow`")).contains("hunter2"));
        }
        assert!(!other.was_reached() && !upstream.was_reached());
    });
}

#[test]
fn loopback_is_closed_by_default_in_every_spelling() {
    let (server, upstream) = (Server::start(), Upstream::start());
    server.deploy(Guest::P2, "anywhere", &["--allow", "http://*:*"]);
    for host in ["127.0.0.1", "localhost", "127.1", "0x7f000001", "2130706433", "0177.0.0.1", "[::ffff:127.0.0.1]"] {
        let reply = server.get("anywhere", &format!("/fetch?url=http://{host}:{}", upstream.port));
        assert_failed(reply, "DestinationIpProhibited");
    }
    server.wait_for_log("anywhere", "--allow-private");
    assert!(!upstream.was_reached());
}

#[test]
fn the_platforms_own_listeners_stay_closed_when_loopback_is_open() {
    let (server, upstream) = (open_to_loopback().start(), Upstream::start());
    server.deploy(Guest::P2, "anywhere", &["--allow", "http://*:*"]);
    for url in [&server.url, &server.admin_url, &server.admin_url.replace("127.0.0.1", "[::ffff:127.0.0.1]")] {
        assert_failed(server.get("anywhere", &format!("/fetch?url={url}/healthz")), "DestinationIpProhibited");
    }
    let mut client = begin(&server, "anywhere", &format!("/fetch?url=http://0x7f.1:{}/other", upstream.port));
    upstream.accept().reply_with_path();
    assert_eq!(client.response().reply.ok(), "/other");
}

#[test]
fn each_call_makes_fifty_requests_and_no_more() {
    with_upstream(&[], |server, function, upstream| {
        for _ in 0..2 {
            let mut client = begin(server, function, &format!("/fetch-all?times=53&url={}", upstream.url));
            Vec::from_iter((0..50).map(|_| upstream.accept())).into_iter().for_each(|mut peer| peer.reply_with_path());
            let lines = client.response().reply.ok();
            let count = |text| lines.lines().filter(|line| line.contains(text)).count();
            assert_eq!([count("200 /"), count("ConnectionLimitReached")], [50, 3], "{lines}");
        }
        server.wait_for_log(function, "its 50 outbound requests");
        assert!(!upstream.was_reached());
    });
}
