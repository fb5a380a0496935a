//! Functions' logs. A few times a second, each function's new entries become one row of the store.

mod buffer;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use tenant_sdk::Name;
use tenant_sdk::api::{LogEntry, LogQuery, Logs};
use tokio::time::{Instant, sleep, timeout};
use utoipa_axum::routes;

use self::buffer::Batch;
pub use self::buffer::Buffer;
use crate::api::{App, Routes, Scope, TenantQuery, Turn};
use crate::error::{Result, refusal};
use crate::{Control, functions, store};

const INTERVAL: Duration = Duration::from_millis(250);
/// How long a reader waits for an entry before it has to ask again, and show its token again.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// Rows in one transaction, so that other writers get their turns.
const ROWS_AT_ONCE: usize = 32;

pub async fn run(control: Arc<Control>) {
    loop {
        control.logs.filling.notified().await;
        sleep(INTERVAL).await;
        if let Err(error) = flush(&control).await {
            tracing::debug!("cannot store logs: {error:#}");
        }
    }
}

/// Moves the buffered entries to the store. While it is unavailable they stay in the buffer, as far as they fit.
pub async fn flush(control: &Arc<Control>) -> Result<()> {
    let control = control.clone();
    // In a task of its own, so that no entry is lost with a caller that leaves.
    let flush = tokio::spawn(async move {
        let _writing = control.logs.writing.lock().await;
        control.store.reader().acquire().await.inspect_err(|_| control.logs.filling.notify_one())?;
        let mut result = Ok(());
        for batches in control.logs.take().chunks(ROWS_AT_ONCE) {
            if result.is_ok() {
                result = write(&control, batches).await;
            }
            if result.is_err() {
                batches.iter().for_each(|(tenant, function, batch)| control.logs.lose(tenant, function, batch));
            }
            control.logs.written.send_replace(());
        }
        result
    });
    flush.await?
}

async fn write(control: &Control, batches: &[(String, String, Batch)]) -> Result<()> {
    let rows = batches.iter().map(|(.., batch)| serde_json::to_string(&batch.entries()));
    let rows = rows.collect::<Result<Vec<_>, _>>()?;
    let mut db = control.store.write().await?;
    for ((tenant, function, _), entries) in batches.iter().zip(rows) {
        // This locks the function's row, so its log's rows commit in the order of their positions on any node.
        let advance = sqlx::query_scalar::<_, i64>(
            "UPDATE functions SET logged = logged + $3 WHERE tenant = $1 AND name = $2 RETURNING logged",
        );
        let advance = advance.bind(tenant).bind(function).bind(entries.len() as i64);
        let Some(position) = advance.fetch_optional(&mut *db).await? else { continue };
        let trim = sqlx::query("DELETE FROM logs WHERE tenant = $1 AND function = $2 AND position <= $3");
        trim.bind(tenant).bind(function).bind(position - control.config.log_size as i64).execute(&mut *db).await?;
        let insert = sqlx::query("INSERT INTO logs VALUES ($1, $2, $3, $4, $5)").bind(tenant).bind(function);
        insert.bind(position).bind(store::now()).bind(entries).execute(&mut *db).await?;
    }
    Ok(db.commit().await?)
}

/// Deletes the entries that are too old to keep.
pub async fn expire(control: &Control) -> Result<()> {
    let mut db = control.store.write().await?;
    sqlx::query("DELETE FROM logs WHERE written < $1")
        .bind(store::ago(control.config.log_age))
        .execute(&mut *db)
        .await?;
    Ok(db.commit().await?)
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(read_logs))
}

/// Reads a function's output, and why its calls failed.
#[utoipa::path(get, path = "/functions/{name}/logs", params(TenantQuery, LogQuery), responses((status = OK, body = Logs)))]
async fn read_logs(
    control: App,
    Scope { tenant, .. }: Scope,
    Path(name): Path<Name>,
    Query(query): Query<LogQuery>,
    Extension(turn): Extension<Turn>,
) -> Result<Json<Logs>> {
    let invocation = query.invocation.as_deref().map(str::parse::<billing::InvocationId>).transpose();
    let invocation = invocation.map_err(|error| refusal!(BAD_REQUEST, "{error}"))?.map(|id| id.to_string());
    let waits = query.after.is_some() && query.wait == Some(true);
    if !waits {
        // The log of a call that has just ended is what a reader most wants.
        flush(&control).await?;
    }
    // Other nodes' writes are not announced.
    let poll = if control.store.cluster_url().is_some() { 2 * INTERVAL } else { LONGEST_WAIT };
    let (mut written, start) = (control.logs.written.subscribe(), Instant::now());
    loop {
        let mut logs = read(&control, &tenant, &name, query.after, invocation.as_deref()).await?;
        if query.after.is_none() {
            logs.items.drain(..logs.items.len().saturating_sub(query.limit.unwrap_or(1000).min(10_000) as usize));
        }
        if !waits || !logs.items.is_empty() || start.elapsed() >= LONGEST_WAIT || control.stopping.is_cancelled() {
            return Ok(Json(logs));
        }
        turn.aside(control.stopping.run_until_cancelled(timeout(poll, written.changed()))).await;
    }
}

async fn read(
    control: &Control,
    tenant: &str,
    name: &str,
    after: Option<u64>,
    invocation: Option<&str>,
) -> Result<Logs> {
    let mut db = control.store.snapshot().await?;
    functions::require(&mut db, tenant, name).await?;
    let end = sqlx::query_scalar::<_, i64>("SELECT logged FROM functions WHERE tenant = $1 AND name = $2");
    let next = end.bind(tenant).bind(name).fetch_one(&mut *db).await? as u64;
    // A position past the end is from a function of the same name that has since been deleted.
    let after = after.filter(|&after| after <= next).unwrap_or_default();
    let rows = sqlx::query_scalar::<_, String>(
        "SELECT entries FROM logs WHERE tenant = $1 AND function = $2 AND position > $3 AND entries LIKE $4
         ORDER BY position",
    );
    let rows = rows.bind(tenant).bind(name).bind(after as i64).bind(format!("%{}%", invocation.unwrap_or_default()));
    let rows = rows.fetch_all(&mut *db).await?;
    drop(db);
    let mut items = Vec::new();
    for row in rows {
        let entries = serde_json::from_str::<Vec<LogEntry>>(&row)?.into_iter();
        items.extend(entries.filter(|entry| invocation.is_none() || entry.invocation.as_deref() == invocation));
    }
    Ok(Logs { items, next })
}
