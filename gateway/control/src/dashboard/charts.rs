//! The history, as the points of the overview's charts.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Query;
use billing::Outcome;
use gateway::Durations;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::history::{self, EVERYONE, MINUTE, Range, Sample};
use crate::api::{App, Routes, Scope, TenantQuery};
use crate::error::Result;
use crate::store;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(read_history))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
struct HistoryQuery {
    #[param(inline)]
    range: Range,
}

#[derive(Serialize, ToSchema)]
struct Chart {
    step_seconds: i64,
    /// Oldest first. The last is still growing.
    points: Vec<Point>,
    /// The whole range.
    total: Point,
}

#[derive(Serialize, ToSchema)]
struct Point {
    #[schema(value_type = String, format = DateTime)]
    start: Timestamp,
    /// How much of the step has passed.
    seconds: f64,
    /// Calls that ended, and requests that were refused.
    outcomes: BTreeMap<String, u64>,
    /// The 50th, 90th and 99th percentiles, if any call ended.
    latency_ns: Vec<u64>,
    queue_wait_ns: Vec<u64>,
    cpu_ns: u64,
    /// Of the busiest tenants.
    cpu_ns_by_tenant: BTreeMap<String, u64>,
    cold_starts: u64,
    preemptions: u64,
    /// The peak.
    memory_bytes: u64,
    /// The peak.
    noodles: u64,
}

impl Point {
    fn new(times: std::ops::Range<i64>, sample: Sample) -> Self {
        let Sample { activity, cpu_ns, cpu_ns_by_tenant, memory_bytes, noodles } = sample;
        let percentiles =
            |of: &Durations| [0.5, 0.9, 0.99].into_iter().filter_map(|share| of.quantile(share)).collect();
        let outcomes = Outcome::ALL.into_iter().zip(activity.outcomes).filter(|(_, count)| *count > 0);
        Self {
            start: store::time(times.start),
            seconds: (times.end - times.start) as f64 / 1e6,
            outcomes: outcomes.map(|(outcome, count)| (outcome.to_string(), count)).collect(),
            latency_ns: percentiles(&activity.latency),
            queue_wait_ns: percentiles(&activity.queue_wait),
            cpu_ns,
            cpu_ns_by_tenant,
            cold_starts: activity.cold_starts,
            preemptions: activity.preemptions,
            memory_bytes,
            noodles,
        }
    }
}

/// Requests, latency, CPU and memory over time, on all nodes. The operator sees every tenant's unless one is named.
#[utoipa::path(get, path = "/history", params(TenantQuery, HistoryQuery), responses((status = OK, body = Chart)))]
async fn read_history(
    control: App,
    scope: Scope,
    Query(HistoryQuery { range }): Query<HistoryQuery>,
) -> Result<Json<Chart>> {
    let (now, step) = (store::now(), range.step());
    let since = range.floor(now) + step - range.length();
    let tenant = if scope.everyone { EVERYONE } else { &scope.tenant };
    let mut samples = history::read(&control, tenant, range, since).await?;
    let (mut points, mut total, mut held) = (Vec::new(), Sample::default(), (i64::MIN, 0, 0));
    for start in (since..=now).step_by(step as usize) {
        let sample = match (samples.remove(&start), held) {
            (Some(sample), _) => {
                held = (start, sample.memory_bytes, sample.noodles);
                sample
            }
            // An idle tenant is noted only once a minute.
            (None, (noted, memory_bytes, noodles)) if start <= noted + MINUTE => {
                Sample { memory_bytes, noodles, ..Sample::default() }
            }
            (None, _) => Sample::default(),
        };
        total.add(&sample, u64::max);
        points.push(Point::new(start..now.min(start + step), sample));
    }
    Ok(Json(Chart { step_seconds: step / 1_000_000, points, total: Point::new(since..now, total) }))
}
