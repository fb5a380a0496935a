//! Calls that arrive on a schedule, and the skew that spreads them over functions.

use std::thread;
use std::time::{Duration, Instant};

use harness::in_parallel;
use rand::SeedableRng;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::StdRng;

use crate::load::{Caller, Endpoint};
use crate::stats::micros_since;

/// An open loop: latency counts from when a call was due, so a stall is charged to every call that it delays.
pub struct Arrivals {
    pub connections: usize,
    pub calls: usize,
    /// If it is infinite, all are due at once, and the longest latency is the time that they took together.
    pub per_second: f64,
}

impl Arrivals {
    /// Returns each call's latency in milliseconds. `call` makes one, and says whether its answer was right.
    pub fn send(&self, endpoint: &Endpoint, call: impl Fn(&mut Caller, &mut StdRng) -> bool + Sync) -> Vec<f64> {
        // Long enough for every client to connect.
        let start = Instant::now() + Duration::from_millis(50);
        let latencies = in_parallel(self.connections, |client| {
            let (mut caller, mut random) = (endpoint.caller(), StdRng::seed_from_u64(client as u64));
            let call_when_due = |turn: usize| {
                let due = start + Duration::from_secs_f64(turn as f64 / self.per_second);
                thread::sleep(due.saturating_duration_since(Instant::now()));
                endpoint.expect(call(&mut caller, &mut random));
                micros_since(due) / 1e3
            };
            (client..self.calls).step_by(self.connections).map(call_when_due).collect::<Vec<_>>()
        });
        latencies.concat()
    }
}

/// Zipf's law over `0..count`: the second is drawn half as often as the first, the third a third as often, and so on.
pub fn zipf(count: usize) -> WeightedIndex<f64> {
    WeightedIndex::new((1..=count).map(|rank| 1.0 / rank as f64)).unwrap()
}
