//! A resumable call that runs out of CPU is paused, and a retry carries on from there.

use harness::{Method, Reply, Server, in_parallel};
use reqwest::blocking::RequestBuilder;

use crate::both::on_both_deployed;

const FLAGS: &[&str] = &["--resumable", "--cpu", "10ms"];
/// Logs `started`, and needs many times the CPU limit.
const WORK: &str = "/work?iters=100000000";

fn keyed(server: &Server, function: &str, target: &str, key: &str) -> RequestBuilder {
    server.request(Method::POST, function, target).header("idempotency-key", key)
}

/// Retries until the call is done. Returns its response, and how often it was paused.
fn finish(request: impl Fn() -> RequestBuilder) -> (Reply, usize) {
    for pauses in 0..2000 {
        let reply = Reply::to(request());
        if reply.outcome().is_none() {
            return (reply, pauses);
        }
        reply.assert_outcome(503, "paused");
        assert!(reply.header("retry-after").is_some());
    }
    panic!("the call makes no progress");
}

/// How often the guest began its work. A marker call shows that the log is complete.
fn starts(server: &Server, function: &str) -> usize {
    let marker = server.get(function, "/log?out=marker");
    server.wait_for_log(function, marker.invocation()).matches("started").count()
}

#[test]
fn retries_carry_on_and_no_work_is_redone_or_billed_twice() {
    on_both_deployed("resumed", FLAGS, |server, function| {
        let expected = server.get("p2", WORK).ok();
        let (reply, pauses) = finish(|| keyed(server, function, WORK, "one"));
        assert_eq!(reply.ok(), expected);
        assert!(pauses >= 2);

        // Each attempt that was paused used one CPU limit, and the last used no more.
        let limits = |record: &serde_json::Value| record["cpu_ns"].as_f64().unwrap() / 10e6;
        let mut billed = 0.0;
        harness::wait_until("the whole call to be billed", || {
            billed = server.wait_for_records(function, 1).iter().map(limits).sum();
            billed >= pauses as f64 * 0.95
        });
        assert!(billed <= (pauses + 1) as f64 * 1.5, "{billed} limits were billed for {pauses} pauses");
        assert_eq!(starts(server, function), 1);
    });
}

#[test]
fn a_finished_calls_response_is_remembered() {
    on_both_deployed("remembered", FLAGS, |server, function| {
        let random = |key| finish(|| keyed(server, function, "/random", key)).0;
        let (first, again) = (random("one"), random("one"));
        assert_eq!((again.ok(), again.header("content-type")), (first.ok(), Some("text/plain")));
        assert_ne!(random("two").ok(), first.ok());
    });
}

#[test]
fn concurrent_retries_share_one_run() {
    on_both_deployed("shared-run", FLAGS, |server, function| {
        let answers = in_parallel(4, |_| finish(|| keyed(server, function, WORK, "one")).0.ok());
        assert_eq!(answers, vec![server.get("p2", WORK).ok(); 4]);
        assert_eq!(starts(server, function), 1);
    });
}

#[test]
fn one_caller_never_gets_anothers_result() {
    on_both_deployed("scoped", FLAGS, |server, function| {
        let request = || keyed(server, function, "/random", "same");
        let variants: [&dyn Fn() -> RequestBuilder; 9] = [
            &request,
            &|| request().header("authorization", "a"),
            &|| request().header("authorization", "b"),
            &|| request().header("cookie", "a"),
            &|| request().header("cookie", "a").header("cookie", "b"),
            &|| request().body("a"),
            &|| request().body("b"),
            &|| keyed(server, function, "/random?again", "same"),
            &|| server.request(Method::PUT, function, "/random").header("idempotency-key", "same"),
        ];
        let mut answers = Vec::from(variants.map(|variant| finish(variant).0.ok()));
        server.deploy(harness::Guest::P2, function, &[FLAGS, &["--env", "NEW=version"]].concat());
        answers.push(finish(request).0.ok());
        assert_eq!(std::collections::HashSet::<_>::from_iter(&answers).len(), answers.len());
    });
}

#[test]
fn a_call_without_a_key_or_of_an_ordinary_function_is_stopped_as_usual() {
    on_both_deployed("keyless", FLAGS, |server, function| server.get(function, WORK).assert_outcome(504, "cpu-limit"));
    on_both_deployed("ordinary", &["--cpu", "10ms"], |server, function| {
        Reply::to(keyed(server, function, WORK, "one")).assert_outcome(504, "cpu-limit");
        let random = || Reply::to(keyed(server, function, "/random", "one")).ok();
        assert_ne!(random(), random());
    });
}

#[test]
fn work_after_the_response_is_stopped_at_the_limit_and_not_left_paused() {
    on_both_deployed("responded", FLAGS, |server, function| {
        assert_eq!(finish(|| keyed(server, function, "/after?ms=1&iters=999999999999999", "one")).0.ok(), "answered");
        harness::wait_until("the call to end", || server.wait_for_records(function, 1)[0]["outcome"] == "cpu-limit");
    });
}

#[test]
fn paused_calls_are_bounded_and_hold_up_nothing() {
    let server = Server::start();
    server.deploy(harness::Guest::P2, "pausing", &["--resumable", "--cpu", "1ms"]);
    for key in 0..400 {
        let reply = Reply::to(keyed(&server, "pausing", "/forever", &key.to_string()));
        assert!(matches!(reply.outcome(), Some("paused" | "over-quota" | "cpu-limit")), "{reply:?}");
    }
    harness::wait_until("the noodles of paused calls to be few", || server.noodles().len() < 200);
    assert_eq!(finish(|| server.request(Method::GET, "pausing", "/count")).0.ok(), "1");
}

#[test]
fn requests_that_are_still_arriving_are_bounded() {
    let server = Server::start();
    server.deploy(harness::Guest::P2, "pausing", &["--resumable", "--wall", "10min"]);
    let stalled = [(); 17].map(|()| {
        let mut client = server.connect();
        client.request("pausing", "POST /length", &["idempotency-key: k", "content-length: 8388608"]);
        client.send(vec![0; (8 << 20) - 1]);
        client
    });
    let refusals = || server.metrics().sum("linguine_refusals_total", &[("outcome", "over-quota")]);
    harness::wait_until("one to be refused", || refusals() > 0.0);
    drop(stalled);
    let whole = || Reply::to(keyed(&server, "pausing", "/length", "k").body(vec![0; 8 << 20]));
    harness::wait_until("room for another", || whole().status == 200);
}

#[test]
fn paused_calls_and_remembered_responses_expire() {
    let server = Server::builder().args(["--resumable-timeout", "300ms"]).start();
    server.deploy(harness::Guest::P2, "expiring", FLAGS);
    Reply::to(keyed(&server, "expiring", "/forever", "one")).assert_outcome(503, "paused");
    server.wait_for_log("expiring", "no retry came");
    harness::wait_until("the call to end", || server.metrics().values("linguine_calls_in_flight", &[]) == [0.0]);

    let random = || finish(|| keyed(&server, "expiring", "/random", "one")).0.ok();
    let first = random();
    harness::wait_until("the response to be forgotten", || random() != first);
}
