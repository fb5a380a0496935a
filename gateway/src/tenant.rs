//! A tenant's quotas, and what it is using now.

use crate::egress::Connections;
use crate::{Activity, TenantSpec};
use arc_swap::ArcSwap;
use billing::Outcome;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use tokio::sync::Semaphore;

const SECOND: u64 = 1_000_000_000;
/// Fewer than the store has connections, so that no other tenant queues behind all of one's reads.
const BUCKET_READS: usize = 3;

pub struct Tenant {
    pub name: String,
    pub spec: ArcSwap<TenantSpec>,
    in_flight: AtomicU32,
    /// When its calls so far would have ended, had they come evenly at its rate.
    paid_until: AtomicU64,
    /// The bytes that its noodles hold.
    pub memory: AtomicU64,
    pub noodles: AtomicU64,
    /// Its refusals, cold starts and preemptions. Its calls are counted by their shards.
    pub activity: Mutex<Activity>,
    /// Its resumable calls that haven't finished, and the bytes of their arriving requests and remembered responses.
    pub unfinished_runs: AtomicU64,
    pub arriving_bytes: AtomicU64,
    pub remembered_bytes: AtomicU64,
    /// The bytes of its buckets' shelves.
    pub shelved_bytes: AtomicU64,
    pub bucket_reads: Arc<Semaphore>,
    pub connections: Connections,
}

impl Tenant {
    /// A tenant without quotas, until its spec comes.
    pub fn new(name: &str) -> Arc<Tenant> {
        let spec = TenantSpec {
            name: name.into(),
            suspended: false,
            capped: false,
            concurrency: u32::MAX,
            rate: None,
            memory: None,
            weight: 1,
            request_body_bytes: u64::MAX,
        };
        let (in_flight, paid_until, memory, unfinished_runs, remembered_bytes, connections) = Default::default();
        let spec = ArcSwap::from_pointee(spec);
        Arc::new(Tenant {
            name: name.into(),
            spec,
            in_flight,
            paid_until,
            memory,
            noodles: AtomicU64::new(0),
            activity: Mutex::default(),
            unfinished_runs,
            remembered_bytes,
            connections,
            arriving_bytes: AtomicU64::new(0),
            shelved_bytes: AtomicU64::new(0),
            bucket_reads: Arc::new(Semaphore::new(BUCKET_READS)),
        })
    }

    /// Counts a call in, or says why not. Returns the most bytes in its body.
    pub fn admit(&self, now: u64) -> Result<u64, Outcome> {
        let spec = self.spec.load();
        if spec.suspended {
            return Err(Outcome::Suspended);
        }
        if spec.capped {
            return Err(Outcome::OverQuota);
        }
        if self.in_flight.fetch_add(1, Relaxed) >= spec.concurrency
            || spec.rate.is_some_and(|rate| !self.pay(rate, now))
        {
            self.release();
            return Err(Outcome::OverQuota);
        }
        Ok(spec.request_body_bytes)
    }

    pub fn count_refusal(&self, outcome: Outcome) {
        self.activity.lock().outcomes[outcome as usize] += 1;
    }

    /// Counts an admitted call out.
    pub fn release(&self) {
        self.in_flight.fetch_sub(1, Relaxed);
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    /// The generic cell rate algorithm, with a burst of one second's calls.
    fn pay(&self, rate: u32, now: u64) -> bool {
        let Some(price) = SECOND.checked_div(rate.into()) else { return false };
        let pay = |paid: u64| Some(paid.max(now) + price).filter(|paid| *paid <= now + SECOND);
        self.paid_until.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_allows_a_seconds_burst_and_then_refills_evenly() {
        let tenant = Tenant::new("acme");
        tenant.spec.rcu(|spec| TenantSpec { rate: Some(10), ..TenantSpec::clone(spec) });
        let admitted = |now| (0..100).filter(|_| tenant.admit(now).is_ok()).count();
        assert_eq!([admitted(5 * SECOND), admitted(5 * SECOND + SECOND / 2), admitted(60 * SECOND)], [10, 5, 10]);
        assert_eq!(tenant.in_flight(), 25);
    }
}
