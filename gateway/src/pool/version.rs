//! What all of a version's lanes share: its spec, its log, its counters and its quarantine.

use crate::buckets::Bucket;
use crate::ingress::Runs;
use crate::metrics::Series;
use crate::tenant::Tenant;
use crate::{Core, LogEntry, LogSource, VersionSpec};
use billing::InvocationId;
use bytes::Bytes;
use isolation::clock;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// This many crashes, each within [`FORGIVEN_AFTER`] of the last, quarantine a version.
const STRIKES: u32 = 5;
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);
/// A quarantine doubles each time, up to the longest.
const FIRST_QUARANTINE: Duration = Duration::from_secs(1);
const LONGEST_QUARANTINE: Duration = Duration::from_secs(600);

pub struct Version {
    pub core: &'static Core,
    pub tenant: Arc<Tenant>,
    pub function: String,
    pub spec: VersionSpec,
    /// One for each of the spec's grants.
    pub buckets: Vec<Arc<Bucket>>,
    pub runs: Runs,
    series: OnceLock<Series>,
    quarantined_until: AtomicU64,
    conduct: Mutex<Conduct>,
}

#[derive(Default)]
struct Conduct {
    strikes: u32,
    forgiven_at: u64,
    reason: String,
}

/// A version whose calls are refused for now.
#[derive(Clone, Debug)]
pub struct Quarantine {
    pub tenant: String,
    pub function: String,
    pub version: u32,
    pub reason: String,
    pub remaining: Duration,
}

impl Version {
    pub fn new(core: &'static Core, tenant: Arc<Tenant>, function: String, spec: VersionSpec) -> Version {
        let (runs, series, quarantined_until, conduct) = Default::default();
        let buckets = spec.buckets.iter().map(|grant| core.buckets.open(&grant.id)).collect();
        Version { core, tenant, function, spec, buckets, runs, series, quarantined_until, conduct }
    }

    pub fn series(&self) -> &Series {
        self.series.get_or_init(|| self.core.metrics.series(&self.tenant.name, &self.function))
    }

    pub fn log(&self, invocation: InvocationId, source: LogSource, text: Bytes) {
        let (tenant, function, version) = (&self.tenant.name, &self.function, self.spec.number);
        self.core.backend.log(LogEntry { tenant, function, version, invocation, source, text });
    }

    /// Tells the tenant something about a call.
    pub fn explain(&self, invocation: InvocationId, text: impl Into<String>) {
        self.log(invocation, LogSource::Platform, text.into().into());
    }

    pub fn is_quarantined(&self, now: u64) -> bool {
        now < self.quarantined_until.load(Relaxed)
    }

    /// Counts a crash against the version. Breaking the sandbox's rules counts as enough of them.
    pub fn strike(&self, reason: &str, broke_rules: bool) {
        let (mut conduct, now) = (self.conduct.lock(), clock::now());
        if self.is_quarantined(now) {
            return;
        }
        let earlier = if now < conduct.forgiven_at { conduct.strikes } else { 0 };
        conduct.strikes = (earlier + 1).max(if broke_rules { STRIKES } else { 0 });
        let mut until = now;
        if let Some(repeats) = conduct.strikes.checked_sub(STRIKES) {
            let length = FIRST_QUARANTINE.saturating_mul(2u32.saturating_pow(repeats)).min(LONGEST_QUARANTINE);
            until = clock::after(now, length);
            self.quarantined_until.store(until, Relaxed);
            self.core.metrics.quarantines.inc();
            let (tenant, function, version) = (&self.tenant.name, &self.function, self.spec.number);
            tracing::warn!(tenant, function, version, reason, "quarantined for {length:?}");
        }
        (conduct.forgiven_at, conduct.reason) = (clock::after(until, FORGIVEN_AFTER), reason.into());
    }

    pub fn quarantine(&self) -> Option<Quarantine> {
        let remaining = Duration::from_nanos(self.quarantined_until.load(Relaxed).checked_sub(clock::now())?);
        let (tenant, function, reason) =
            (self.tenant.name.clone(), self.function.clone(), self.conduct.lock().reason.clone());
        Some(Quarantine { tenant, function, version: self.spec.number, reason, remaining })
    }

    pub fn lift_quarantine(&self) {
        *self.conduct.lock() = Conduct::default();
        self.quarantined_until.store(0, Relaxed);
    }
}
