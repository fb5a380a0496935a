//! Request and response heads pass through unchanged, but for what neither side may be trusted with.

use harness::{Method, Reply, Server};

use crate::both::{on_both, on_both_deployed};

fn lines_named<'a>(inspection: &'a [u8], name: &str) -> Vec<&'a [u8]> {
    let start = format!("{name}: ");
    inspection.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(start.as_bytes())).collect()
}

fn values<'a>(reply: &'a Reply, name: &str) -> Vec<&'a [u8]> {
    reply.headers.get_all(name).iter().map(|value| value.as_bytes()).collect()
}

#[test]
fn the_function_sees_the_method_scheme_host_and_target_as_sent() {
    on_both(|server, function| {
        let targets =
            ["/inspect/a%2Fb%20c", "/inspect//a//", "/inspect/../../x/./y", "/inspect?a=%2F&a=+&&", "/inspect?"];
        for (method, target) in ["GET", "DELETE", "PURGE", "PATCH", "OPTIONS"].into_iter().zip(targets) {
            let seen = server.connect().request(function, &format!("{method} {target}"), &[]).response().reply.ok();
            assert_eq!(seen.lines().next().unwrap(), format!("{method} http {function}.localhost {target}"));
        }
    });
}

#[test]
fn repeated_request_headers_and_high_bytes_arrive_apart_in_order_and_unchanged() {
    on_both(|server, function| {
        let mut connection = server.connect();
        connection.send(format!("GET /inspect HTTP/1.1\r\nhost: {function}.localhost\r\n"));
        connection.send(b"X-Many: z\r\nx-other: 1\r\nx-many: a, b\r\nx-many: caf\xe9 \xff\r\nx-many: z\r\n\r\n");
        let seen = connection.response().reply.body;
        assert_eq!(lines_named(&seen, "x-many"), [&b"z"[..], b"a, b", b"caf\xe9 \xff", b"z"]);
    });
}

#[test]
fn repeated_response_headers_and_high_bytes_arrive_apart_in_order_and_unchanged() {
    on_both(|server, function| {
        let reply = server.get(function, "/headers?set-cookie=z%3D1&x-raw=caf%E9%FF&set-cookie=a%3D2%2C%203");
        assert_eq!(values(&reply, "set-cookie"), [&b"z=1"[..], b"a=2, 3"]);
        assert_eq!(values(&reply, "x-raw"), [b"caf\xe9\xff"]);
    });
}

#[test]
fn a_cookie_for_other_functions_hosts_is_dropped_and_logged() {
    on_both_deployed("cookies", &[], |server, function| {
        let own = format!("own=1;Domain={function}.localhost");
        let wide = ["Domain=localhost", "domain=.LOCALHOST", "%20DOMAIN%20=%20localhost%20;Path=/"];
        let mut query: String = wide.iter().map(|attribute| format!("set-cookie=wide=1;{attribute}&")).collect();
        // A browser goes by the last Domain.
        query += &format!("set-cookie={own};Domain=localhost&set-cookie={own}&set-cookie=plain=1");
        let reply = server.get(function, &format!("/headers?{query}"));
        assert_eq!(values(&reply, "set-cookie"), [own.as_bytes(), b"plain=1"]);
        server.wait_for_log(function, "Domain");
    });
}

#[test]
fn a_clients_own_platform_and_forwarding_headers_are_not_believed() {
    on_both(|server, function| {
        let names = ["linguine-cron", "Linguine-Invocation", "forwarded", "x-forwarded-for", "x-forwarded-host"];
        let lies = names.map(|name| format!("{name}: for=192.0.2.7"));
        let mut connection = server.connect();
        let seen = connection.request(function, "GET /inspect", &lies.each_ref().map(String::as_str)).response().reply;
        assert!(!seen.ok().contains("192.0.2.7"), "{seen:?}");
        let forwarded = lines_named(&seen.body, "forwarded");
        assert!(forwarded.len() == 1 && str::from_utf8(forwarded[0]).unwrap().contains("127.0.0.1"), "{seen:?}");
    });
}

#[test]
fn a_functions_own_platform_headers_are_not_believed() {
    on_both(|server, function| {
        let reply = server.get(function, "/headers?linguine-error=trap&Linguine-Invocation=forged&linguine-new=1");
        assert_eq!((reply.status, reply.outcome(), reply.header("linguine-new")), (200, None, None));
        assert_eq!(values(&reply, "linguine-invocation").len(), 1);
        assert_ne!(reply.invocation(), "forged");
    });
}

#[test]
fn head_204_and_304_send_no_body_and_keep_the_connection_usable() {
    on_both(|server, function| {
        let mut connection = server.connect();
        let requests = [
            ("HEAD /", 200),
            ("HEAD /bytes?n=3000000", 200),
            ("GET /status?code=204", 204),
            ("GET /status?code=304", 304),
        ];
        for (request, status) in requests {
            assert_eq!(connection.request(function, request, &[]).head().status, status);
            // A stray body would be taken for the next status line.
            assert_eq!(connection.request(function, "GET /", &[]).response().reply.ok(), "hello");
        }
    });
}

#[test]
fn a_request_with_no_host_or_two_is_refused() {
    let server = Server::shared();
    for hosts in ["", "host: p2.localhost\r\nhost: p3.localhost\r\n", "host: p2.localhost\r\nhost: p2.localhost\r\n"] {
        assert_eq!(server.connect().send(format!("GET / HTTP/1.1\r\n{hosts}\r\n")).head().status, 400, "{hosts:?}");
    }
}

#[test]
fn a_length_beside_chunking_never_yields_a_second_request() {
    let server = Server::shared();
    let hidden = "GET /status?code=418 HTTP/1.1\r\nhost: p2.localhost\r\n\r\n";
    let in_a_chunk = format!("{:x}\r\n{hidden}\r\n0\r\n\r\n", hidden.len());
    let after_the_end = format!("0\r\n\r\n{hidden}");
    for (length, body) in [(4, &in_a_chunk), (after_the_end.len(), &after_the_end)] {
        let framing = [format!("content-length: {length}\r\n"), "transfer-encoding: chunked\r\n".into()];
        for [first, second] in [[0, 1], [1, 0]].map(|order| order.map(|index| &framing[index])) {
            let mut connection = server.connect();
            connection.send(format!("POST /length HTTP/1.1\r\nhost: p2.localhost\r\n{first}{second}\r\n{body}"));
            assert!(matches!(connection.response().reply.status, 200 | 400));
            assert_eq!(String::from_utf8_lossy(&connection.rest()), "", "the connection must close");
        }
    }
}

#[test]
fn a_head_at_the_limits_passes_and_one_past_them_is_refused() {
    on_both(|server, function| {
        let url = |length: usize| format!("/inspect/{}", "a".repeat(length - "/inspect/".len()));
        assert!(server.get(function, &url(16 << 10)).ok().contains(&url(16 << 10)));
        server.get(function, &url((16 << 10) + 1)).assert_outcome(414, "too-large");

        let with_header =
            |length| Reply::to(server.request(Method::GET, function, "/inspect").header("x-big", "b".repeat(length)));
        assert!(with_header(63 << 10).ok().contains(&"b".repeat(63 << 10)));
        with_header(64 << 10).assert_outcome(431, "too-large");
    });
}

#[test]
fn a_request_may_have_a_hundred_headers() {
    on_both(|server, function| {
        let status = |beside_host: usize| {
            let head =
                format!("GET / HTTP/1.1\r\nhost: {function}.localhost\r\n{}\r\n", "x-a: b\r\n".repeat(beside_host));
            server.connect().send(head).response().reply.status
        };
        assert_eq!([status(99), status(100)], [200, 431]);
    });
}

#[test]
fn http_1_0_and_http_2_reach_the_same_function() {
    on_both(|server, function| {
        let mut old = server.connect();
        assert_eq!(
            old.send(format!("GET / HTTP/1.0\r\nhost: {function}.localhost\r\n\r\n")).response().reply.ok(),
            "hello"
        );

        let host = format!("{function}.localhost");
        let client = harness::client().http2_prior_knowledge().resolve(&host, server.address()).build().unwrap();
        let url = format!("http://{host}:{}/echo", server.address().port());
        assert_eq!(Reply::to(client.post(url).body("both ways")).ok(), "both ways");
    });
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    on_both(|server, function| {
        let mut connection = server.connect();
        connection.request(function, "GET /sleep?ms=20", &[]).request(function, "GET /", &[]);
        assert_eq!([(); 2].map(|()| connection.response().reply.ok()), ["slept", "hello"]);
    });
}
