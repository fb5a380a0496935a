//! Traces and the access log.

use std::fs;
use std::path::Path;

use harness::{Guest, Method, Reply, Server, Signal, Upstream, wait_for, wait_until};
use serde_json::{Value, json};

use super::{begin, open_to_loopback};

const TRACE: &str = "000000000000000000000000000abcde";
const PARENT: &str = "0000000000012345";

/// Plays a collector until it has `count` spans.
fn collect(collector: &Upstream, count: usize) -> Vec<Value> {
    let mut spans = Vec::new();
    while spans.len() < count {
        let mut peer = collector.accept();
        let head = peer.head();
        assert_eq!(head[0], "POST /v1/traces HTTP/1.1");
        assert!(head.contains(&"content-type: application/json".into()) && head.contains(&"x-key: a=b".into()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        let body: Value = serde_json::from_slice(&peer.bytes(length)).unwrap();
        spans.extend(body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone());
        peer.send("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}");
    }
    spans
}

fn traced(collector: &Upstream, flags: &[&str]) -> Server {
    let server =
        open_to_loopback().guest(Guest::P2).args(["--otlp-endpoint", &collector.url, "--otlp-header", "x-key=a=b"]);
    server.args(flags).start()
}

fn attribute<'a>(span: &'a Value, key: &str) -> &'a str {
    let pair = span["attributes"].as_array().unwrap().iter().find(|pair| pair["key"] == key).unwrap();
    pair["value"].as_object().unwrap().values().next().unwrap().as_str().unwrap()
}

fn inspect(server: &Server, traceparent: &str) -> String {
    Reply::to(server.request(Method::GET, "p2", "/inspect").header("traceparent", traceparent)).ok()
}

#[test]
fn one_trace_runs_from_a_client_through_two_functions_to_another_server() {
    let (collector, upstream) = (Upstream::start(), Upstream::start());
    let server = traced(&collector, &[]);
    server.deploy(Guest::P3, "p3", &["--allow", &upstream.url]);
    let mut client = server.connect();
    let line = format!("GET /fetch?url=http://p3.internal/fetch?url={}/hunter2", upstream.url);
    client.request("p2", &line, &[&format!("traceparent: 00-{TRACE}-{PARENT}-01")]);
    let mut peer = upstream.accept();
    let head = peer.head();
    peer.reply("done");
    let reply = client.response().reply;

    let (spans, mut parent) = (collect(&collector, 4), PARENT);
    for (name, kind) in [("default/p2", 2), ("GET", 3), ("default/p3", 2), ("GET", 3)] {
        let span = spans.iter().find(|span| span["parentSpanId"] == parent).unwrap();
        assert_eq!(json!([span["traceId"], span["name"], span["kind"]]), json!([TRACE, name, kind]));
        assert_eq!((attribute(span, "http.response.status_code"), &span["status"]["code"]), ("200", &json!(0)));
        assert!(parent != PARENT || attribute(span, "faas.invocation_id") == reply.invocation());
        parent = span["spanId"].as_str().unwrap();
    }
    assert!(head.contains(&format!("traceparent: 00-{TRACE}-{parent}-01")), "{head:?}");
    assert!(!json!(spans).to_string().contains("hunter2"));
}

#[test]
fn only_sampled_calls_are_sent_and_a_failure_is_marked() {
    let collector = Upstream::start();
    let server = traced(&collector, &["--trace-ratio", "0"]);
    let seen = inspect(&server, "nonsense");
    assert!(seen.lines().any(|line| line.starts_with("traceparent: 00-") && line.ends_with("-00")), "{seen}");
    Reply::to(server.request(Method::GET, "p2", "/trap").header("traceparent", format!("00-{TRACE}-{PARENT}-01")));
    let spans = collect(&collector, 1);
    assert_eq!(Vec::from_iter(spans.iter().map(|span| &span["status"])), [&json!({ "code": 2, "message": "trap" })]);
}

#[test]
fn a_collector_that_fails_costs_spans_and_no_calls() {
    let collector = Upstream::start();
    let server = traced(&collector, &[]);
    server.get("p2", "/").ok();
    let stuck = collector.accept();
    assert_eq!(server.get("p2", "/").ok(), "hello");
    drop(stuck);
    wait_until("a span to be dropped", || server.metrics().sum("linguine_telemetry_dropped_total", &[]) > 0.0);
    wait_until("a warning", || server.output().contains("traces: dropping"));
}

#[test]
fn without_traces_the_header_passes_as_it_came() {
    let server = Server::shared();
    assert!(inspect(&server, "anything").contains("traceparent: anything"));
    assert!(!server.get("p2", "/inspect").ok().contains("traceparent"));
}

fn lines(path: &Path, count: usize) -> Vec<Value> {
    wait_for("the access log", || {
        let text = fs::read_to_string(path).ok().filter(|text| text.matches('\n').count() == count)?;
        Some(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    })
}

#[test]
fn the_access_log_has_every_request_across_a_rotation_and_a_stop() {
    let mut server = Server::builder().guest(Guest::P2).config("access_log = 'access.log'").start();
    let path = server.folder().join("access.log");
    let reply = server.post("p2", "/length?key=hunter2", "12345");
    let line = lines(&path, 1).remove(0);
    let expected = json!({
        "client": "127.0.0.1", "method": "POST", "host": "p2.localhost", "path": "/length", "status": 200,
        "outcome": "ok", "tenant": "default", "function": "p2", "version": 1, "invocation": reply.invocation(),
        "bytes_in": 5, "bytes_out": 2, "cpu_ns": server.wait_for_records("p2", 1)[0]["cpu_ns"],
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(line[key], *value, "{key} in {line}"));

    fs::rename(&path, path.with_extension("old")).unwrap();
    begin(&server, "nobody", "/\"quoted\"").response();
    assert!(server.stop(Signal::TERM).success());
    let line: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert_eq!(json!([line["path"], line["status"], line["outcome"]]), json!(["/\"quoted\"", 404, "no-such-function"]));
}

#[test]
fn a_mistake_in_these_settings_stops_the_server_and_names_the_flag() {
    let folder = tempfile::tempdir().unwrap();
    let collector = format!("--otlp-endpoint={}", Upstream::start().url);
    for flags in [
        &["--otlp-endpoint", "localhost:4318"][..],
        &["--trace-ratio", "10", &collector],
        &["--otlp-header", "key", &collector],
        &["--access-log", "missing/access.log"],
    ] {
        let mut serve = harness::linguine();
        serve.args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--data", "data"]);
        harness::run(serve.args(flags).current_dir(folder.path())).fails_with(flags[0]);
    }
}
