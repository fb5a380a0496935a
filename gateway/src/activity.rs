//! What each tenant did over a stretch of time, for the dashboard. Unlike `/metrics`, it tells every tenant apart.

use crate::Core;
use billing::{Cycles, Outcome, Record};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;

/// Counts of durations, in four buckets for each doubling from a microsecond up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Durations(Vec<u64>);

impl Durations {
    #[inline]
    fn observe(&mut self, nanoseconds: u64) {
        let value = nanoseconds.max(1 << 10);
        let bucket = (value.ilog2() as usize - 10) * 4 + (value >> (value.ilog2() - 2) & 3) as usize;
        self.reach(bucket + 1);
        self.0[bucket] += 1;
    }

    fn reach(&mut self, buckets: usize) {
        self.0.resize(self.0.len().max(buckets), 0);
    }

    fn add(&mut self, other: &Durations) {
        self.reach(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(sum, count)| *sum += count);
    }

    /// The nanoseconds that `share` of the durations are under, if there are any.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let mut rank = self.0.iter().sum::<u64>() as f64 * share;
        for (bucket, count) in self.0.iter().map(|count| *count as f64).enumerate().filter(|(_, count)| *count > 0.0) {
            if rank <= count {
                return Some((((4 + bucket % 4) as f64 + rank / count) * 2f64.powi(8 + bucket as i32 / 4)) as u64);
            }
            rank -= count;
        }
        None
    }
}

/// Sums, which add up over time and over tenants. The order of the fields is the format of the stored history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// Calls that ended and requests that were refused, in the order of [`Outcome::ALL`].
    pub outcomes: [u64; Outcome::ALL.len()],
    pub cycles: Cycles,
    pub latency: Durations,
    pub queue_wait: Durations,
    pub cold_starts: u64,
    pub preemptions: u64,
}

impl Activity {
    pub fn add(&mut self, other: &Activity) {
        self.outcomes.iter_mut().zip(other.outcomes).for_each(|(sum, count)| *sum += count);
        self.cycles += other.cycles;
        self.latency.add(&other.latency);
        self.queue_wait.add(&other.queue_wait);
        self.cold_starts += other.cold_starts;
        self.preemptions += other.preemptions;
    }

    #[inline]
    fn observe(&mut self, record: &Record<'_>) {
        self.outcomes[record.outcome as usize] += 1;
        self.cycles += record.cycles();
        self.latency.observe(record.wall_ns);
        self.queue_wait.observe(record.queued_ns);
    }
}

/// The calls that one shard has ended since it was last asked, by tenant.
#[derive(Default)]
pub struct Calls(HashMap<String, Activity>);

impl Calls {
    #[inline]
    pub fn observe(&mut self, record: &Record<'_>) {
        match self.0.get_mut(record.tenant) {
            Some(activity) => activity.observe(record),
            None => self.0.entry(record.tenant.into()).or_default().observe(record),
        }
    }
}

/// What a tenant has done since the last reading, and what it holds now.
pub struct Reading {
    pub tenant: String,
    pub activity: Activity,
    pub memory_bytes: u64,
    pub noodles: u64,
}

pub fn take(core: &Core) -> Vec<Reading> {
    let shards: Vec<Calls> = core.shards.iter().map(|shard| shard.take_calls()).collect();
    let readings = core.directory.tenants().into_iter().map(|tenant| {
        let mut activity = std::mem::take(&mut *tenant.activity.lock());
        shards.iter().filter_map(|calls| calls.0.get(&tenant.name)).for_each(|calls| activity.add(calls));
        let (memory_bytes, noodles) = (tenant.memory.load(Relaxed), tenant.noodles.load(Relaxed));
        Reading { tenant: tenant.name.clone(), activity, memory_bytes, noodles }
    });
    readings.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_within_a_quarter_of_the_truth_at_any_scale() {
        assert_eq!(Durations::default().quantile(0.5), None);
        for unit in [100, 1_000, 1_000_000, 900_000_000] {
            let (mut odd, mut even) = (Durations::default(), Durations::default());
            (1..=1000).for_each(|step| if step % 2 == 1 { &mut odd } else { &mut even }.observe(step * unit));
            odd.add(&even);
            for share in [0.5, 0.9, 0.99] {
                let ratio = odd.quantile(share).unwrap() as f64 / (share * 1000.0 * unit as f64);
                assert!((0.8..1.25).contains(&ratio), "{share} of {unit}: {ratio}");
            }
        }
    }
}
