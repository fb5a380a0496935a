//! Rolling this node's ledger up into the store, exactly once.
//!
//! Totals and the cursors that cover them are written in one transaction, and a cursor moves only from where the
//! tally began. So after a crash, a commit whose answer was lost, or a restore, a tally that no longer fits the store is
//! thrown away and read again from the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use billing::{Advance, Cursors, SegmentId, Tally, Terms};
use sqlx::AssertSqlSafe;
use tokio::time::{Instant, timeout};

use super::caps::Caps;
use super::{on_ledger, terms, totals};
use crate::Control;
use crate::error::{Result, refusal};
use crate::store::Connection;

/// How often new records are added up and held against the caps.
const TICK: Duration = Duration::from_millis(200);
const STORE_EVERY: Duration = Duration::from_millis(900);
/// How often everything is read from the store afresh, in case it was restored or failed over.
const RELOAD_EVERY: Duration = Duration::from_secs(60);
/// How long a request, or the server's start, waits for the roll-up.
const PATIENCE: Duration = Duration::from_secs(10);
const STORE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Rollup {
    /// `None` until the store has been read, and when what was read is known to be out of date.
    books: Option<Books>,
    capped: BTreeSet<String>,
}

struct Books {
    loaded: Instant,
    revision: i64,
    terms: BTreeMap<String, Vec<Terms>>,
    tally: Tally,
    caps: Caps,
}

pub async fn run(control: Arc<Control>) {
    let mut due = Instant::now();
    loop {
        tokio::time::sleep(TICK).await;
        control.accounts.ledger_full.set((!control.ledger.has_room()).into());
        let mut rollup = control.accounts.rollup.lock().await;
        let changed = rollup.read_ledger(&control).await;
        if !matches!(changed, Ok(false)) {
            rollup.enforce_caps(&control);
        }
        // Alone and idle, a node leaves the store be. In a cluster it must hear what the others have spent.
        let quiet = changed.is_ok() && control.store.cluster_url().is_none() && rollup.is_settled();
        if Instant::now() >= due && !quiet {
            let started = Instant::now();
            due = if rollup.settle(&control).await { started } else { Instant::now() } + STORE_EVERY;
        }
    }
}

/// Brings the store up to date with all that this node has flushed, and the caps with the store. Returns whether that
/// worked; if not, the cause is logged, and the records wait in the ledger.
pub async fn settle_fully(control: Arc<Control>) -> bool {
    control.accounts.rollup.lock().await.settle(&control).await
}

/// Like [`settle_fully`], but a long backlog is left to be worked off in the background, which counts as failure.
pub async fn settle(control: &Arc<Control>) -> bool {
    let settling = tokio::spawn(control.stopped.clone().run_until_cancelled_owned(settle_fully(control.clone())));
    matches!(timeout(PATIENCE, settling).await, Ok(Ok(Some(true))))
}

/// The store's cursors for `segments`.
pub async fn cursors(db: &mut Connection, segments: &[SegmentId]) -> Result<Cursors> {
    let mut cursors = Cursors::new();
    for segments in segments.chunks(500) {
        let list = segments.iter().map(|segment| format!("'{segment}'")).collect::<Vec<_>>().join(", ");
        let query = format!("SELECT segment, position FROM cursors WHERE segment IN ({list})");
        let rows = sqlx::query_as::<_, (String, i64)>(AssertSqlSafe(query)).persistent(false);
        for (segment, position) in rows.fetch_all(&mut *db).await? {
            cursors.insert(segment.parse().map_err(anyhow::Error::new)?, position as u64);
        }
    }
    Ok(cursors)
}

impl Rollup {
    fn is_settled(&self) -> bool {
        self.books.as_ref().is_some_and(|books| {
            books.tally.is_empty() && books.loaded.elapsed() < RELOAD_EVERY && !books.caps.have_lapsed()
        })
    }

    async fn settle(&mut self, control: &Control) -> bool {
        let settled = self.catch_up(control).await;
        self.enforce_caps(control);
        let failing = &control.accounts.rollup_failing;
        match (&settled, failing.get()) {
            (Err(error), 0) => tracing::warn!("usage waits in the ledger, since it cannot be rolled up: {error:#}"),
            (Ok(()), 1) => tracing::info!("the roll-up of usage has caught up"),
            _ => {}
        }
        failing.set(settled.is_err().into());
        settled.is_ok()
    }

    async fn catch_up(&mut self, control: &Control) -> Result<()> {
        loop {
            if self.books.as_ref().is_none_or(|books| books.loaded.elapsed() >= RELOAD_EVERY) {
                self.books = Some(in_time(Books::load(control)).await?);
            }
            // What could be read is stored even if some segment could not.
            let read = self.read_ledger(control).await;
            self.enforce_caps(control);
            let Some(books) = &mut self.books else { return read.map(drop) };
            let has_more = books.tally.is_full();
            if !in_time(books.store(control)).await? {
                self.books = None;
            } else if !has_more {
                return read.map(drop);
            }
        }
    }

    /// Returns whether there was anything new.
    async fn read_ledger(&mut self, control: &Control) -> Result<bool> {
        let is_behind = |books: &mut Books| !books.tally.is_full() && control.ledger.is_ahead_of(&books.tally);
        let Some(mut books) = self.books.take_if(is_behind) else { return Ok(false) };
        let (read, books) = on_ledger(control, move |ledger| (ledger.tally(&mut books.tally), books)).await?;
        self.books = Some(books);
        Ok(read.map(|()| true)?)
    }

    fn enforce_caps(&mut self, control: &Control) {
        let Some(Books { caps, terms, tally, .. }) = &self.books else { return };
        let capped = caps.reached(terms, tally);
        for tenant in capped.symmetric_difference(&self.capped) {
            control.set_capped(tenant, capped.contains(tenant));
        }
        self.capped = capped;
    }
}

impl Books {
    async fn load(control: &Control) -> Result<Self> {
        let mut db = control.store.snapshot().await?;
        let (revision, terms) = (terms::revision(&mut db).await?, terms::of_everyone(&mut db).await?);
        let (cursors, caps) = (cursors(&mut db, &control.ledger.segments()).await?, Caps::read(&mut db).await?);
        let changes = terms.iter().flat_map(|(tenant, history)| {
            history.iter().map(move |terms| (tenant.as_str(), terms.since.as_nanosecond() as u64))
        });
        Ok(Self { loaded: Instant::now(), revision, tally: Tally::new(cursors, changes), terms, caps })
    }

    /// Stores the tally and reads the caps again. Returns false, with nothing stored, if these books are out of date.
    async fn store(&mut self, control: &Control) -> Result<bool> {
        let store = &control.store;
        let mut db = if self.tally.is_empty() { store.snapshot().await? } else { store.write().await? };
        if terms::revision(&mut db).await? != self.revision {
            return Ok(false);
        }
        for advance in self.tally.advances().collect::<Vec<_>>() {
            if !move_cursor(&mut db, advance).await? {
                return Ok(false);
            }
        }
        totals::add(&mut db, self.tally.windows().collect(), control.config.export.is_some()).await?;
        let caps = Caps::read(&mut db).await?;
        db.commit().await?;
        self.tally.mark_stored();
        self.caps = caps;
        Ok(true)
    }
}

/// Returns false if the cursor isn't where the tally began.
async fn move_cursor(db: &mut Connection, Advance { segment, from, to }: Advance) -> Result<bool> {
    let statement = match from {
        0 => {
            "INSERT INTO cursors VALUES ($1, $2) ON CONFLICT (segment) DO UPDATE SET position = $2 \
              WHERE cursors.position = $3"
        }
        _ => "UPDATE cursors SET position = $2 WHERE segment = $1 AND position = $3",
    };
    let moved = sqlx::query(statement).bind(segment.to_string()).bind(to as i64).bind(from as i64).execute(db).await?;
    Ok(moved.rows_affected() == 1)
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(STORE_TIMEOUT, work).await.map_err(|_| refusal!(SERVICE_UNAVAILABLE, "the store does not answer"))?
}
