//! Calls functions on their schedules.
//!
//! The store holds each schedule's next due time. A node claims that time by moving it on, and only then calls, so
//! no time fires twice, whatever restarts and however many nodes there are.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use tenant_sdk::manifest::Schedule;
use tokio::time::{sleep, timeout};

use crate::Control;
use crate::error::Result;
use crate::store::{self, Change, Store};

/// Each time missed within this period is made up for. Those missed before it fire once between them.
const CATCH_UP: Duration = Duration::from_secs(3600);
/// The longest sleep, in case the clock is set meanwhile.
const LOOK_AGAIN: Duration = Duration::from_secs(60);
/// Spaces out the calls of a schedule that is catching up.
const PACE: Duration = Duration::from_millis(20);
/// Due times that one transaction claims.
const BATCH: i64 = 256;

fn due_after(schedule: &Schedule, time: i64) -> i64 {
    schedule.next_after(store::time(time)).unwrap_or(Timestamp::MAX).as_microsecond()
}

/// Gives a function these schedules. One that it has already keeps its due time.
pub async fn schedule(change: &mut Change, tenant: &str, function: &str, schedules: &[Schedule]) -> Result<()> {
    let old = sqlx::query_as("DELETE FROM schedules WHERE tenant = $1 AND function = $2 RETURNING expression, due");
    let old: Vec<(String, i64)> = old.bind(tenant).bind(function).fetch_all(change.db()).await?;
    for schedule in schedules {
        let kept = old.iter().find(|(expression, _)| expression == schedule.as_str());
        let due = kept.map_or_else(|| due_after(schedule, store::now()), |&(_, due)| due);
        let insert = sqlx::query("INSERT INTO schedules VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        insert.bind(tenant).bind(function).bind(schedule.as_str()).bind(due).execute(change.db()).await?;
    }
    Ok(())
}

/// Fires due times until the server is told to stop.
pub async fn run(control: Arc<Control>) {
    let mut changes = control.node.progress.subscribe();
    while !control.stopping.is_cancelled() {
        let pause = fire_due(&control).await.unwrap_or_else(|error| {
            tracing::debug!("cannot read the schedules: {error:#}");
            Duration::from_secs(1)
        });
        control.stopping.run_until_cancelled(timeout(pause, changes.changed())).await;
        sleep(PACE).await;
    }
}

/// A batch of the schedules that are due: tenant, function, expression and time. Tenants take turns, so that one with
/// more due than a node can fire delays only its own.
async fn overdue(store: &Store, now: i64) -> Result<Vec<(String, String, String, i64)>> {
    let batch = sqlx::query_as(
        "SELECT tenant, function, expression, due FROM schedules WHERE due <= $1
         ORDER BY ROW_NUMBER() OVER (PARTITION BY tenant ORDER BY due), due LIMIT $2",
    );
    let mut batch = batch.bind(now).bind(BATCH).fetch_all(store.reader()).await?;
    // Every node claims rows in one order, so none waits for another in a circle.
    batch.sort();
    Ok(batch)
}

/// Returns how long it is until the next due time.
async fn fire_due(control: &Arc<Control>) -> Result<Duration> {
    let now = store::now();
    let first = sqlx::query_scalar::<_, i64>("SELECT due FROM schedules ORDER BY due LIMIT 1");
    let first = first.fetch_optional(control.store.reader()).await?;
    let wait = first.map_or(LOOK_AGAIN, |due| Duration::from_micros((due - now).max(0) as u64));
    if !wait.is_zero() {
        return Ok(wait.min(LOOK_AGAIN));
    }
    let mut next = overdue(&control.store, now).await?;
    // A function that this node is still compiling is left for now, or for another node.
    next.retain(|(tenant, function, ..)| !control.node.is_behind(tenant, function));
    if next.is_empty() {
        return Ok(Duration::from_secs(1));
    }
    let mut claimed = Vec::new();
    let mut db = control.store.write().await?;
    for (tenant, function, expression, due) in next {
        let following = due_after(&expression.parse()?, due.max(store::ago(CATCH_UP)));
        let claim = sqlx::query(
            "UPDATE schedules SET due = $5 WHERE tenant = $1 AND function = $2 AND expression = $3 AND due = $4",
        );
        let claim = claim.bind(&tenant).bind(&function).bind(&expression).bind(due).bind(following);
        if claim.execute(&mut *db).await?.rows_affected() == 1 {
            claimed.push((tenant, function, expression, due));
        }
    }
    db.commit().await?;
    for (tenant, function, expression, due) in claimed {
        control.work.spawn(call(control.clone(), tenant, function, expression, store::time(due)));
    }
    Ok(Duration::ZERO)
}

async fn call(control: Arc<Control>, tenant: String, function: String, expression: String, due: Timestamp) {
    let url = control.function_url(&tenant, &function);
    let host = url.rsplit('/').next().unwrap_or_default();
    let request = http::Request::post("/").header(http::header::HOST, host).header("linguine-cron", &expression);
    let outcome = match request.header("linguine-cron-time", due.to_string()).body(Bytes::new()) {
        Ok(request) => match control.gateway.call(&tenant, &function, request).await {
            status if status.is_success() => return,
            status => format!("was answered {status}"),
        },
        Err(error) => format!("could not be sent: {error}"),
    };
    control.logs.note(&tenant, &function, format!("the call for {expression:?} at {due} {outcome}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_tenants_backlog_does_not_hold_up_anothers_schedule() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::embedded(&folder.path().join("store.db")).await.unwrap();
        let mut db = store.write().await.unwrap();
        let rows = sqlx::raw_sql(
            "INSERT INTO tenants (name, created) VALUES ('busy', 0), ('calm', 0);
             INSERT INTO functions (tenant, name, newest, updated) VALUES ('busy', 'f', 1, 0), ('calm', 'f', 1, 0);
             WITH RECURSIVE times(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM times WHERE n < 1000)
             INSERT INTO schedules SELECT 'busy', 'f', CAST(n AS TEXT), n FROM times;
             INSERT INTO schedules VALUES ('calm', 'f', 'due', 2000), ('calm', 'f', 'later', 2001)",
        );
        rows.execute(&mut *db).await.unwrap();
        db.commit().await.unwrap();

        let batch = overdue(&store, 2000).await.unwrap();
        let times = |tenant: &str| batch.iter().filter(|row| row.0 == tenant).map(|row| row.3).collect::<Vec<_>>();
        assert_eq!(times("calm"), [2000]);
        assert_eq!(times("busy").into_iter().max(), Some(BATCH - 1));
    }
}
