//! Many functions under a skewed load. The peer serves only one, so they are set beside one on linguine.

use harness::Server;
use rand::RngExt;

use super::CONNECTIONS;
use super::jobs::Job;
use crate::Bench;
use crate::arrivals::{Arrivals, zipf};
use crate::functions::deploy_copies;
use crate::load::Endpoint;
use crate::report::Row;
use crate::stats::quantile;

const COPIES: &str = "One component under many names: each function had its own noodles, but they shared their code. \
    The clients were threads of the benchmark, which cost more than h2load.";

/// `speed` is about as many calls as one function can take in a second.
pub fn beside_one_function(bench: &Bench, server: &Server, name: &str, job: &Job, speed: f64) -> [Row; 2] {
    let count = bench.size(1000, 100);
    deploy_copies(server, "default", &bench.component(name), count);
    let functions: Vec<_> = (0..count).map(|index| format!("f{index}")).collect();
    let contenders = [count, 1].map(|count| (Endpoint::on(server, name), zipf(count)));
    let mut caller = contenders[0].0.caller();
    functions.iter().for_each(|function| job.check(&job.send(&mut caller, function)));
    let answer = job.send(&mut caller, name).body;

    let latencies = |calls: f64, per_second: f64, fraction: f64| {
        let arrivals = Arrivals { connections: CONNECTIONS, calls: calls as usize, per_second };
        bench.alternately(contenders.each_ref(), |(endpoint, skew)| {
            let latencies = arrivals
                .send(endpoint, |caller, random| job.send(caller, &functions[random.sample(skew)]).body == answer);
            quantile(latencies, fraction)
        })
    };
    let row = |how: &str, [many, one]: [f64; 2], unit| {
        let row = Row::new(format!("{name}, {}, {count} functions by Zipf's law, {how}", job.name), many, unit);
        row.beside("one function", one)
            .errors(contenders[0].0.take_errors(), contenders[1].0.take_errors())
            .note(COPIES)
    };
    let (calls, half) = ((speed * bench.size(2.0, 0.5)).ceil(), speed / 2.0);
    [
        row("flat out", latencies(calls, f64::INFINITY, 1.0).map(|millis| calls * 1e3 / millis), "req/s"),
        row(&format!("p99 at {half:.0} calls/s"), latencies(calls / 4.0, half, 0.99), "ms"),
    ]
}
