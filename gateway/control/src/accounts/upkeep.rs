//! Slow chores: expiring old records and minutes, and checking the ledger for damage.

use std::sync::Arc;
use std::time::Duration;

use super::totals::{Grain, MINUTES_KEPT};
use super::{on_ledger, rollup};
use crate::Control;
use crate::error::Result;
use crate::store;

pub async fn expire(control: Arc<Control>) {
    // A busy node writes a few megabytes a second, so the size limit must not wait long.
    let period = control.config.retention.age.clamp(Duration::from_secs(1), Duration::from_secs(20));
    loop {
        if let Err(error) = expire_once(&control).await {
            tracing::warn!("cannot expire old usage records: {error:#}");
        }
        tokio::time::sleep(period).await;
    }
}

async fn expire_once(control: &Control) -> Result<()> {
    let retention = control.config.retention;
    let cursors = rollup::cursors(&mut *control.store.snapshot().await?, &control.ledger.segments()).await?;
    let removed = on_ledger(control, move |ledger| ledger.prune(retention, &cursors)).await??;
    let mut db = control.store.write().await?;
    for segment in removed {
        sqlx::query("DELETE FROM cursors WHERE segment = $1").bind(segment.to_string()).execute(&mut *db).await?;
    }
    // The hour's grace is for queries under way, and for nodes whose clocks differ.
    let expired = Grain::Minute.around(store::ago(MINUTES_KEPT + Duration::from_hours(1))).start;
    sqlx::query("DELETE FROM usage WHERE grain = 'minute' AND start < $1").bind(expired).execute(&mut *db).await?;
    let abandoned = store::ago(Duration::from_mins(1));
    sqlx::query("DELETE FROM findings WHERE written < $1").bind(abandoned).execute(&mut *db).await?;
    Ok(db.commit().await?)
}

/// Reads the whole ledger once, newest first, and slowly enough to leave the CPU and the disk to the calls.
pub async fn verify(control: Arc<Control>) {
    for segment in control.ledger.segments().into_iter().rev() {
        let verified = on_ledger(&control, move |ledger| ledger.verify(segment)).await;
        if let Err(error) = verified.and_then(|read| Ok(read?)) {
            tracing::error!("cannot read segment {segment} of the ledger: {error:#}");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
