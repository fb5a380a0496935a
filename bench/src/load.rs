//! Sending requests, and counting those that fail.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use harness::{Connection, Reply, Server};
use serde::Deserialize;

use crate::{Bench, stats};

/// A function on some contender's server.
pub struct Endpoint {
    pub address: SocketAddr,
    pub function: String,
    errors: AtomicU64,
}

/// What `wrk.lua` prints.
#[derive(Deserialize)]
pub struct Load {
    pub per_second: f64,
    pub median_us: f64,
    errors: u64,
}

impl Endpoint {
    pub fn new(address: SocketAddr, function: &str) -> Endpoint {
        Endpoint { address, function: function.into(), errors: AtomicU64::new(0) }
    }

    pub fn on(server: &Server, function: &str) -> Endpoint {
        Endpoint::new(server.address(), function)
    }

    /// The requests so far that didn't get a whole, successful response.
    pub fn errors(&self) -> u64 {
        self.errors.load(Ordering::Relaxed)
    }

    /// The same, after which the count starts again.
    pub fn take_errors(&self) -> u64 {
        self.errors.swap(0, Ordering::Relaxed)
    }

    pub fn add_errors(&self, count: u64) {
        self.errors.fetch_add(count, Ordering::Relaxed);
    }

    /// Counts an error unless `right`.
    pub fn expect(&self, right: bool) {
        self.add_errors(u64::from(!right));
    }

    /// Keeps `connections` busy with GETs, from one thread.
    pub fn wrk(&self, target: &str, connections: u32, seconds: u32) -> Load {
        let mut wrk = Command::new("wrk");
        wrk.args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}s"), "--timeout", "30s"]);
        wrk.args(["-H", &format!("Host: {}.localhost", self.function)]);
        wrk.arg("-s").arg(harness::repository().join("bench/wrk.lua")).arg(format!("http://{}{target}", self.address));
        let load: Load = serde_json::from_str(harness::run(&mut wrk).ok().lines().last().unwrap()).unwrap();
        self.add_errors(load.errors);
        load
    }

    /// A GET on a connection of its own, whatever comes of it.
    pub fn attempt(&self, target: &str) -> Option<Reply> {
        Connection::open(self.address).request(&self.function, &format!("GET {target}"), &[]).try_head()
    }

    pub fn caller(&self) -> Caller<'_> {
        Caller { endpoint: self, connection: Connection::open(self.address) }
    }
}

/// One connection that makes one call at a time.
pub struct Caller<'a> {
    endpoint: &'a Endpoint,
    connection: Connection,
}

impl Caller<'_> {
    pub fn get(&mut self, target: &str) -> Reply {
        self.get_from(&self.endpoint.function, target)
    }

    /// Calls another function of the same server.
    pub fn get_from(&mut self, function: &str, target: &str) -> Reply {
        self.connection.request(function, &format!("GET {target}"), &[]);
        self.reply()
    }

    pub fn post_to(&mut self, function: &str, target: &str, content_type: &str, body: &[u8]) -> Reply {
        let (content_type, length) =
            (format!("content-type: {content_type}"), format!("content-length: {}", body.len()));
        self.connection.request(function, &format!("POST {target}"), &[&content_type, &length]).send(body);
        self.reply()
    }

    fn reply(&mut self) -> Reply {
        let response = self.connection.response();
        self.endpoint.expect(response.whole && response.reply.status == 200);
        response.reply
    }

    /// The microseconds that each call takes, for calls made `pause` apart throughout `period`.
    pub fn latencies(&mut self, target: &str, period: Duration, pause: Duration) -> Vec<f64> {
        let (start, mut samples) = (Instant::now(), Vec::new());
        while start.elapsed() < period {
            samples.push(stats::micros(|| self.get(target)));
            std::thread::sleep(pause);
        }
        samples
    }
}

impl Bench {
    /// Warms each contender up with wrk, then returns its median of some figure.
    pub fn wrk<const N: usize>(
        &self,
        contenders: [&Endpoint; N],
        target: &str,
        connections: u32,
        figure: fn(Load) -> f64,
    ) -> [f64; N] {
        contenders.iter().for_each(|endpoint| _ = endpoint.wrk(target, connections, 1));
        self.alternately(contenders, |endpoint| figure(endpoint.wrk(target, connections, self.size(2, 1))))
    }
}
