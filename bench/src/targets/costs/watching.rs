//! What the dashboard, the access log and traces take from rust-hello's throughput.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use bytes::Bytes;
use harness::{Server, wait_until};

use super::{CONNECTIONS, HELLO};
use crate::load::Endpoint;
use crate::peers::Floor;
use crate::report::{Goal, Row};
use crate::stats::cpu_micros;
use crate::{Bench, dashboard};

const TWO_PAGES: &str = "The overview and the function's page were both open. Runs often differ by more than 2%, so \
    the CPU that the pages take, measured just after the load, is the finer figure.";

pub fn dashboard_open(bench: &Bench) -> Vec<Row> {
    let server = bench.serving(HELLO).start();
    let pages: Vec<_> = dashboard::overview("5m").into_iter().chain(dashboard::function(HELLO)).collect();
    // In five seconds, every part loads at least once.
    let seconds = bench.size(5, 2);
    let period = Duration::from_secs(seconds.into());
    let [watched, unwatched] = [(); 2].map(|()| Endpoint::on(&server, HELLO));
    unwatched.wrk("/", CONNECTIONS, 1);
    let [open, closed] = bench.alternately([(&watched, &pages[..]), (&unwatched, &[])], |(endpoint, parts)| {
        thread::scope(|scope| {
            scope.spawn(|| dashboard::keep_open(&server, parts, period));
            endpoint.wrk("/", CONNECTIONS, seconds).per_second
        })
    });

    wait_for_quiet(&server);
    let before = gateway_cpu(&server);
    dashboard::keep_open(&server, &pages, period);
    let machine = period.as_micros() as f64 * thread::available_parallelism().unwrap().get() as f64;
    vec![
        Row::new("rust-hello with the dashboard open", open, "req/s")
            .beside("closed", closed)
            .goal(Goal::RatioAtLeast(0.98))
            .errors(watched.errors(), unwatched.errors())
            .note(TWO_PAGES),
        Row::new("The open dashboard's CPU", 100.0 * (gateway_cpu(&server) - before) / machine, "% of all cores")
            .goal(Goal::AtMost(2.0))
            .note(TWO_PAGES),
    ]
}

pub fn telemetry_on(bench: &Bench) -> Vec<Row> {
    let has_spans = Arc::new(AtomicBool::new(false));
    let seen = has_spans.clone();
    let collect = async move |batch: Bytes| _ = seen.fetch_or(!batch.is_empty(), Ordering::Relaxed);
    let collector = Floor::serving(axum::Router::new().fallback(collect).layer(DefaultBodyLimit::disable()));
    let (url, log) = (format!("http://{}", collector.endpoint.address), tempfile::NamedTempFile::new().unwrap());
    let settings: [(&str, &[&str]); 4] = [
        ("neither", &[]),
        ("the access log", &["--access-log", log.path().to_str().unwrap()]),
        ("1% of calls traced", &["--otlp-endpoint", &url, "--trace-ratio", "0.01"]),
        ("every call traced", &["--otlp-endpoint", &url]),
    ];
    let servers = settings.map(|(what, flags)| {
        let server = bench.serving(HELLO).args(flags).start();
        assert_eq!(server.get(HELLO, "/").ok(), "hello");
        (what, Endpoint::on(&server, HELLO), server)
    });
    let speeds = bench.alternately(servers.each_ref(), |(_, endpoint, server)| {
        let speed = endpoint.wrk("/", CONNECTIONS, 1).per_second;
        wait_for_quiet(server);
        speed
    });
    assert!(log.path().metadata().unwrap().len() > 0 && has_spans.load(Ordering::Relaxed), "no telemetry arrived");

    let rows = servers.iter().zip(speeds).skip(1).map(|((what, endpoint, server), speed)| {
        let metrics = server.metrics();
        let lost =
            metrics.sum("linguine_telemetry_dropped_total", &[]) / metrics.sum("linguine_invocations_total", &[]);
        Row::new(format!("rust-hello with {what}, {:.1}% of calls' entries dropped", 100.0 * lost), speed, "req/s")
            .beside("no telemetry", speeds[0])
            .errors(endpoint.errors(), servers[0].1.errors())
    });
    rows.collect()
}

fn gateway_cpu(server: &Server) -> f64 {
    cpu_micros(vec![server.process()])
}

/// Waits until a server has worked off what a load left queued, so that the next figure doesn't pay for it.
fn wait_for_quiet(server: &Server) {
    const PERIOD: Duration = Duration::from_millis(120);
    wait_until("the server to go quiet", || {
        let before = gateway_cpu(server);
        thread::sleep(PERIOD);
        gateway_cpu(server) - before < PERIOD.as_micros() as f64 / 10.0
    });
}
