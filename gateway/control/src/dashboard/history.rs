//! The history behind the charts. Each [`Range`] has a series of its own, so none is ever summed from a finer one.
//!
//! A step's sample grows in memory and is written over its row, which no other run of any node shares.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gateway::{Activity, Reading};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::Result;
use crate::{Control, random_hex, store};

const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
/// Stands for all tenants together.
pub const EVERYONE: &str = "";
/// The tenants that a sample of everyone names.
const BUSIEST: usize = 32;
/// Rows in one transaction, so that other writers get their turns.
const ROWS_AT_ONCE: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, ToSchema)]
pub enum Range {
    #[default]
    #[serde(rename = "5m")]
    FiveMinutes,
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "24h")]
    Day,
    #[serde(rename = "7d")]
    Week,
    #[serde(rename = "30d")]
    Month,
}

impl Range {
    const ALL: [Self; 5] = [Self::FiveMinutes, Self::Hour, Self::Day, Self::Week, Self::Month];

    /// In microseconds.
    pub fn length(self) -> i64 {
        [5 * MINUTE, HOUR, 24 * HOUR, 7 * 24 * HOUR, 30 * 24 * HOUR][self as usize]
    }

    /// The microseconds that one point covers.
    pub fn step(self) -> i64 {
        [5 * SECOND, MINUTE, 15 * MINUTE, 2 * HOUR, 8 * HOUR][self as usize]
    }

    pub fn floor(self, time: i64) -> i64 {
        time - time % self.step()
    }
}

/// One step of one tenant, or of everyone. The order of the fields is the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    pub activity: Activity,
    pub cpu_ns: u64,
    pub cpu_ns_by_tenant: BTreeMap<String, u64>,
    /// The most that was seen at once.
    pub memory_bytes: u64,
    pub noodles: u64,
}

impl Sample {
    /// Adds `other`, and joins what the two held with `join`: a sum if they were side by side, else the larger.
    pub fn add(&mut self, other: &Sample, join: fn(u64, u64) -> u64) {
        self.activity.add(&other.activity);
        self.cpu_ns += other.cpu_ns;
        for (tenant, cpu_ns) in &other.cpu_ns_by_tenant {
            *self.cpu_ns_by_tenant.entry(tenant.clone()).or_default() += cpu_ns;
        }
        (self.memory_bytes, self.noodles) =
            (join(self.memory_bytes, other.memory_bytes), join(self.noodles, other.noodles));
    }

    fn keep_busiest(&mut self) {
        let mut tenants = Vec::from_iter(std::mem::take(&mut self.cpu_ns_by_tenant));
        tenants.sort_by_key(|(_, cpu_ns)| std::cmp::Reverse(*cpu_ns));
        self.cpu_ns_by_tenant.extend(tenants.into_iter().take(BUSIEST));
    }
}

/// A tenant, a range, and the start of a step.
type Key = (String, Range, i64);

pub struct History {
    run: String,
    recent: Mutex<Recent>,
    /// Keeps an older sample from being written over a newer.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Recent {
    /// When the gateway was last read, and when tenants that only hold memory were last noted.
    read: i64,
    noted_idle: i64,
    /// Each sample, and when it last changed.
    samples: BTreeMap<Key, (Sample, i64)>,
    /// The samples that have not changed since this time are in the store.
    stored: i64,
}

impl History {
    pub fn new() -> Self {
        Self { run: random_hex(4), recent: Mutex::default(), writing: Default::default() }
    }
}

/// Adds what the gateway has seen since it was last read. An idle tenant is noted once a minute, or if `watched`.
fn observe(control: &Control, watched: &str) {
    let mut recent = control.history.recent.lock();
    // Never backwards, since a step that has left memory must not begin again.
    let now = store::now().max(recent.read + 1);
    // `run` reads just after a step ends, and what it finds belongs to that step.
    let when = if now - recent.read < 2 * Range::FiveMinutes.step() { recent.read } else { now };
    let notes_idle = Range::Hour.floor(when) != recent.noted_idle;
    (recent.read, recent.noted_idle) = (now, Range::Hour.floor(when));
    let mut note = |tenant: &str, sample: &Sample| {
        for range in Range::ALL {
            let (sum, changed) = recent.samples.entry((tenant.to_owned(), range, range.floor(when))).or_default();
            sum.add(sample, u64::max);
            sum.keep_busiest();
            *changed = now;
        }
    };
    let mut everyone = Sample::default();
    for Reading { tenant, activity, memory_bytes, noodles } in control.gateway.take_readings() {
        let is_news = activity != Activity::default() || noodles > 0 && (notes_idle || tenant == watched);
        let cpu_ns = control.ledger.frequency().nanos(activity.cycles);
        let cpu_ns_by_tenant = (cpu_ns > 0).then(|| (tenant.clone(), cpu_ns)).into_iter().collect();
        let sample = Sample { activity, cpu_ns, cpu_ns_by_tenant, memory_bytes, noodles };
        everyone.add(&sample, u64::saturating_add);
        if is_news {
            note(&tenant, &sample);
        }
    }
    if everyone.noodles > 0 || everyone.activity != Activity::default() {
        note(EVERYONE, &everyone);
    }
}

pub async fn run(control: Arc<Control>) {
    let step = Range::FiveMinutes.step();
    // Other nodes see only what is stored.
    let steps_a_flush = if control.store.cluster_url().is_some() { 1 } else { 6 };
    for steps in 0u64.. {
        observe(&control, EVERYONE);
        if steps % steps_a_flush == 0
            && let Err(error) = store_changes(&control).await
        {
            tracing::debug!("cannot store the dashboard's history: {error:#}");
        }
        tokio::time::sleep(Duration::from_micros((step - store::now() % step) as u64)).await;
    }
}

/// Stores all that there is, once the last call has ended.
pub async fn flush(control: &Control) -> Result<()> {
    observe(control, EVERYONE);
    store_changes(control).await
}

async fn store_changes(control: &Control) -> Result<()> {
    let History { run, recent, writing } = &control.history;
    let _writing = writing.lock().await;
    let (read, changed) = {
        let Recent { read, samples, stored, .. } = &mut *recent.lock();
        // A step stays for one flush after it is stored, for a reader that has already asked the store.
        samples.retain(|(_, range, start), (_, changed)| {
            (*changed > *stored || start + range.step() > *stored) && *start >= *read - range.length()
        });
        let changed = samples.iter().filter(|(_, (_, changed))| *changed > *stored);
        let rows = changed.map(|(key, (sample, _))| Ok((key.clone(), postcard::to_stdvec(sample)?)));
        (*read, rows.collect::<anyhow::Result<Vec<_>>>()?)
    };
    for (index, rows) in changed.chunks(ROWS_AT_ONCE).enumerate() {
        let mut db = control.store.write().await?;
        for ((tenant, range, start), sample) in rows {
            let write = sqlx::query(
                "INSERT INTO history VALUES ($1, $2, $3, $4, $5, $6)
                 ON CONFLICT (tenant, step, start, node, run) DO UPDATE SET sample = excluded.sample",
            );
            let write = write.bind(tenant).bind(range.step()).bind(start).bind(&control.node.id).bind(run);
            write.bind(sample).execute(&mut *db).await?;
        }
        for range in Range::ALL.into_iter().filter(|_| index == 0) {
            let expire = sqlx::query("DELETE FROM history WHERE step = $1 AND start < $2").bind(range.step());
            expire.bind(read - range.length() - range.step()).execute(&mut *db).await?;
        }
        db.commit().await?;
    }
    recent.lock().stored = read;
    Ok(())
}

/// A tenant's samples from `since` up to this moment, summed over the nodes, by their starts.
pub async fn read(control: &Control, tenant: &str, range: Range, since: i64) -> Result<BTreeMap<i64, Sample>> {
    let rows = sqlx::query_as::<_, (i64, String, String, Vec<u8>)>(
        "SELECT start, node, run, sample FROM history WHERE tenant = $1 AND step = $2 AND start >= $3",
    );
    let mut runs = BTreeMap::new();
    for (start, node, run, sample) in
        rows.bind(tenant).bind(range.step()).bind(since).fetch_all(control.store.reader()).await?
    {
        // A sample in another release's format is left out.
        runs.extend(postcard::from_bytes::<Sample>(&sample).ok().map(|sample| ((start, node, run), sample)));
    }
    observe(control, tenant);
    let keys = (tenant.to_owned(), range, since)..(tenant.to_owned(), range, i64::MAX);
    for ((.., start), (sample, _)) in control.history.recent.lock().samples.range(keys) {
        runs.insert((*start, control.node.id.clone(), control.history.run.clone()), sample.clone());
    }
    let mut nodes: BTreeMap<_, Sample> = BTreeMap::new();
    for ((start, node, _), sample) in runs {
        nodes.entry((start, node)).or_default().add(&sample, u64::max);
    }
    let mut steps: BTreeMap<_, Sample> = BTreeMap::new();
    for ((start, _), sample) in nodes {
        steps.entry(start).or_default().add(&sample, u64::saturating_add);
    }
    Ok(steps)
}
