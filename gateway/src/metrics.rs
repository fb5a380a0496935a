//! What the gateway counts for `/metrics`.

use crate::Core;
use crate::directory::Directory;
use billing::{Frequency, Outcome, Record};
use foldhash::HashSet;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::local::LocalHistogram;
use prometheus::proto::MetricFamily;
use prometheus::{Counter, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, Result};
use std::sync::Arc;

/// The functions that get series of their own, in the order of their first calls. The rest share one.
const MAX_FUNCTIONS: usize = 1_000;
const OTHERS: &str = "(other)";

/// A tenant's name and its function's, shared by the versions that count under them.
type Labels = Arc<[String; 2]>;

pub struct Metrics {
    registry: Registry,
    named: Mutex<HashSet<Labels>>,
    invocations: IntCounterVec,
    cycles: IntCounterVec,
    refusals: IntCounterVec,
    duration: Histogram,
    queue_wait: Histogram,
    in_flight: IntGauge,
    long_calls: IntGauge,
    memory: IntGauge,
    memory_budget: IntGauge,
    pub noodles: IntGauge,
    pub cold_starts: IntCounter,
    pub evictions: IntCounter,
    pub crashes: IntCounter,
    pub preemptions: IntCounter,
    pub quarantines: IntCounter,
    pub outbound_requests: IntCounter,
    pub bucket_requests: IntCounter,
    pub dropped_telemetry: IntCounter,
    pub kernel_cpu: Counter,
    pub unbilled_cpu: Counter,
    pub audit_failures: IntCounter,
    pub rollback_audits: IntCounter,
    pub rollback_audit_failures: IntCounter,
}

impl Metrics {
    pub fn new(frequency: Frequency) -> Result<Metrics> {
        let registry = Registry::new_custom(Some("linguine".into()), None)?;
        let counters =
            |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?);
        let counter = |name, help| register(&registry, IntCounter::new(name, help)?);
        let seconds = |name, help| register(&registry, Counter::new(name, help)?);
        let gauge = |name, help| register(&registry, IntGauge::new(name, help)?);
        let histogram = |name, help| {
            let buckets =
                (-6..=1).flat_map(|power| [1.0, 2.5, 5.0].map(|step| format!("{step}e{power}").parse())).flatten();
            register(&registry, Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets.collect()))?)
        };
        gauge("cycle_frequency_hertz", "Cycles in a second of CPU time.")?.set(frequency.0 as i64);
        Ok(Metrics {
            named: Mutex::default(),
            invocations: counters("invocations_total", "Calls that ended.", &["tenant", "function", "outcome"])?,
            cycles: counters("cycles_total", "Cycles billed.", &["tenant", "function"])?,
            refusals: counters("refusals_total", "Requests answered without running a function.", &["outcome"])?,
            duration: histogram("invocation_duration_seconds", "From a request's arrival to the end of its call.")?,
            queue_wait: histogram("queue_wait_seconds", "From a request's arrival to the start of its call.")?,
            in_flight: gauge("calls_in_flight", "Calls admitted and not yet ended.")?,
            long_calls: gauge("long_calls", "Calls that are taking turns.")?,
            memory: gauge("noodle_memory_bytes", "Memory that noodles hold.")?,
            memory_budget: gauge("memory_budget_bytes", "Memory that noodles may hold.")?,
            noodles: gauge("noodles", "Noodles that have a function.")?,
            cold_starts: counter("cold_starts_total", "Noodles that were given a function.")?,
            evictions: counter("evictions_total", "Idle noodles ended to make room for others.")?,
            crashes: counter("noodle_crashes_total", "Noodles that died, or were killed for breaking the rules.")?,
            preemptions: counter("preemptions_total", "Times that a long call was queued for a turn.")?,
            quarantines: counter("quarantines_total", "Times that a version was quarantined.")?,
            outbound_requests: counter("outbound_requests_total", "Allowed requests of functions to other servers.")?,
            bucket_requests: counter("bucket_requests_total", "Operations on buckets that no shelf could answer.")?,
            dropped_telemetry: counter("telemetry_dropped_total", "Spans and access log lines that were lost.")?,
            kernel_cpu: seconds("audit_kernel_cpu_seconds_total", "CPU time that the kernel counted for noodles.")?,
            unbilled_cpu: seconds("audit_difference_seconds_total", "The part of that which noodles didn't report.")?,
            audit_failures: counter("audit_failures_total", "Noodles killed for reporting too little CPU time.")?,
            rollback_audits: counter("rollback_audits_total", "Rollbacks that were compared with their snapshot.")?,
            rollback_audit_failures: counter(
                "rollback_audit_failures_total",
                "Noodles retired for differing from it.",
            )?,
            registry,
        })
    }

    pub fn refused(&self, outcome: Outcome) {
        self.refusals.with_label_values(&[outcome.as_str()]).inc();
    }

    /// One function's counters.
    pub fn series(&self, tenant: &str, function: &str) -> Series {
        let (mut named, labels) = (self.named.lock(), [tenant, function].map(String::from));
        let labels = match named.get(&labels) {
            Some(known) => known.clone(),
            None if named.len() == MAX_FUNCTIONS => Arc::new([OTHERS; 2].map(String::from)),
            None => {
                let labels = Arc::new(labels);
                named.insert(labels.clone());
                labels
            }
        };
        let ok = self.invocations.with_label_values(&[&labels[0], &labels[1], Outcome::Ok.as_str()]);
        Series { ok, cycles: self.cycles.with_label_values(&*labels), invocations: self.invocations.clone(), labels }
    }

    /// Drops the series of functions that are gone and whose last calls have ended, which leaves room for others.
    fn forget_deleted(&self, directory: &Directory) {
        let is_gone =
            |labels: &Labels| Arc::strong_count(labels) == 1 && directory.function(&labels[0], &labels[1]).is_none();
        for labels in self.named.lock().extract_if(is_gone) {
            // Most outcomes have no series to remove.
            let _ = self.cycles.remove_label_values(&*labels);
            for outcome in Outcome::ALL {
                let _ = self.invocations.remove_label_values(&[&labels[0], &labels[1], outcome.as_str()]);
            }
        }
    }

    pub fn histograms(&self) -> Histograms {
        Histograms { duration: self.duration.local(), queue_wait: self.queue_wait.local() }
    }

    pub fn gather(&self, core: &Core) -> Vec<MetricFamily> {
        self.in_flight.set(core.directory.tenants().iter().map(|tenant| i64::from(tenant.in_flight())).sum());
        self.long_calls.set(core.turns.long_calls() as i64);
        self.memory.set(core.budget.used() as i64);
        self.memory_budget.set(core.budget.limit() as i64);
        self.forget_deleted(&core.directory);
        self.registry.gather()
    }
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> Result<M> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

pub struct Series {
    labels: Labels,
    invocations: IntCounterVec,
    ok: IntCounter,
    pub cycles: IntCounter,
}

impl Series {
    pub fn count(&self, outcome: Outcome) {
        match outcome {
            Outcome::Ok => self.ok.inc(),
            _ => self.invocations.with_label_values(&[&self.labels[0], &self.labels[1], outcome.as_str()]).inc(),
        }
    }
}

/// One shard's observations since the last scrape.
pub struct Histograms {
    duration: LocalHistogram,
    queue_wait: LocalHistogram,
}

impl Histograms {
    pub fn observe(&mut self, record: &Record<'_>) {
        self.duration.observe(record.wall_ns as f64 * 1e-9);
        self.queue_wait.observe(record.queued_ns as f64 * 1e-9);
    }

    pub fn publish(&mut self) {
        self.duration.flush();
        self.queue_wait.flush();
    }
}
