//! One function on linguine and on the peer, and the ways to time a job on both.

use std::time::{Duration, Instant};

use bytes::Bytes;
use harness::Server;

use super::CONNECTIONS;
use super::jobs::Job;
use crate::Bench;
use crate::arrivals::Arrivals;
use crate::h2load::{Posts, Protocol};
use crate::load::Endpoint;
use crate::peers::{Peer, SLOW_RESET, WASMTIME};
use crate::report::{Goal, Row};
use crate::stats::{median, micros_since, quantile};

/// What 10 MB of JSON needs in an interpreter.
const LIMITS: [&str; 4] = ["--cpu", "10s", "--memory", "512MiB"];
/// The peer's pool holds 1,000 of each by default, and one call takes several.
const PEERS_ROOM: [&str; 4] = ["-O", "pooling-total-core-instances=100000", "-O", "pooling-total-tables=4000"];

pub struct Contest<'a> {
    bench: &'a Bench,
    pub server: Server,
    pub ours: Endpoint,
    peer: Peer,
}

impl<'a> Contest<'a> {
    pub fn start(bench: &'a Bench, name: &str) -> Contest<'a> {
        let server = bench.serving(name).args(LIMITS).config("[limits]\nfunctions = 2000").start();
        let peer = Peer::wasmtime(&bench.component(name), &PEERS_ROOM);
        Contest { bench, ours: Endpoint::on(&server, name), server, peer }
    }

    /// Also returns the slower contender's calls in a second.
    pub fn flat_out(&self, job: &Job, connections: usize) -> (Row, f64) {
        let loads = self.checked(job).map(|(endpoint, _)| posts(job, endpoint, Protocol::PLAIN, connections));
        // A turn includes opening its connections.
        let seconds = if connections > CONNECTIONS { 2.0 } else { 0.6 };
        let speeds = throughputs(self.bench, loads, seconds);
        let row = self.row(job, &format!("{connections} connections"), speeds, "req/s");
        (row.goal(Goal::RatioAtLeast(1.0)), speeds[0].min(speeds[1]))
    }

    pub fn one_at_a_time(&self, job: &Job) -> Row {
        let period = Duration::from_millis(self.bench.size(200, 100));
        let times = self.bench.alternately(self.checked(job), |(endpoint, answer)| {
            let (mut caller, end, mut samples) = (endpoint.caller(), Instant::now() + period, Vec::new());
            while Instant::now() < end {
                let start = Instant::now();
                let reply = job.send(&mut caller, &endpoint.function);
                samples.push(micros_since(start) / 1e3);
                endpoint.expect(reply.body == answer);
            }
            median(samples)
        });
        self.row(job, "median at one connection", times, "ms").goal(Goal::RatioAtMost(1.0))
    }

    pub fn at_a_fixed_rate(&self, job: &Job, per_second: f64) -> Row {
        let calls = (per_second * self.bench.size(1.0, 0.5)) as usize;
        let arrivals = Arrivals { connections: CONNECTIONS, calls: calls.max(self.bench.size(100, 20)), per_second };
        let times = self.bench.alternately(self.checked(job), |(endpoint, answer)| {
            quantile(arrivals.send(endpoint, |caller, _| job.send(caller, &endpoint.function).body == answer), 0.99)
        });
        self.row(job, &format!("p99 at {per_second:.0} calls/s"), times, "ms").goal(Goal::RatioAtMost(1.0))
    }

    /// Each contender with its answer, which is right.
    fn checked(&self, job: &Job) -> [(&Endpoint, Bytes); 2] {
        [&self.ours, &self.peer.endpoint].map(|endpoint| {
            let reply = job.send(&mut endpoint.caller(), &endpoint.function);
            job.check(&reply);
            (endpoint, reply.body)
        })
    }

    fn row(&self, job: &Job, how: &str, [value, peers]: [f64; 2], unit: &'static str) -> Row {
        let name = &self.ours.function;
        let row = Row::new(format!("{name}, {}, {how}", job.name), value, unit).beside(WASMTIME, peers);
        let note = (name != "wide-rust").then_some(SLOW_RESET);
        row.errors(self.ours.take_errors(), self.peer.endpoint.take_errors()).note(note)
    }
}

pub fn posts<'a>(job: &'a Job, endpoint: &'a Endpoint, protocol: Protocol, connections: usize) -> Posts<'a> {
    Posts { endpoint, target: job.target, content_type: job.content_type, body: &job.body, protocol, connections }
}

/// Each load's calls in a second. A turn has as many calls as would take `seconds` at the speed of the one before,
/// starting from a warm-up.
pub fn throughputs<const N: usize>(bench: &Bench, loads: [Posts; N], seconds: f64) -> [f64; N] {
    let seconds = bench.size(seconds, seconds / 2.0);
    let warm_up = |load: Posts| {
        let cold = load.per_second(load.connections);
        load.per_second((cold * seconds / 2.0) as usize)
    };
    let mut speeds = loads.map(warm_up);
    bench.alternately(std::array::from_fn(|index| index), |&index| {
        speeds[index] = loads[index].per_second((speeds[index] * seconds) as usize);
        speeds[index]
    })
}
