//! Usage and invoices, from the store's totals, and so for a whole cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::IntoResponse;
use billing::{Invoice, Month, Usage, UsageReport, UsageRow};
use jiff::Timestamp;
use serde::Deserialize;
use sqlx::{AssertSqlSafe, Row};
use tenant_sdk::Name;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::totals::{self, Grain};
use super::{settle, terms};
use crate::Control;
use crate::api::{App, Routes, Scope, TenantQuery};
use crate::error::{Result, refuse};
use crate::node::cluster;
use crate::store::{self, Connection};

const MOST_ROWS: usize = 100_000;
/// The year 2600, which is past any time that a ledger can hold.
const FOREVER: i64 = 19_880_899_200_000_000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(usage)).routes(routes!(usage_csv)).routes(routes!(invoice))
}

/// Refuses a name that no tenant has, or had, so that a typo doesn't read as a tenant that used nothing.
pub async fn check_known(db: &mut Connection, tenant: &str) -> Result<()> {
    let known =
        sqlx::query("SELECT name FROM tenants WHERE name = $1 UNION SELECT name FROM used_names WHERE name = $1");
    if known.bind(tenant).fetch_optional(db).await?.is_none() {
        refuse!(NOT_FOUND, "there is no tenant {tenant}: `linguine tenant list` shows those there are");
    }
    Ok(())
}

/// Rolls up this node's ledger, and says whose usage the store may still lack.
async fn catch_up(control: &Arc<Control>) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if !settle(control).await {
        warnings
            .push("recent usage is left out, since it is not stored yet: try again, or see the server's log".into());
    }
    for (node, _) in cluster::peers(control).await?.into_iter().filter(|(node, _)| !node.live) {
        warnings.push(format!("node {} does not answer, so its last usage may be left out until it is back", node.id));
    }
    Ok(warnings)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct UsageQuery {
    function: Option<Name>,
    /// Rounded down to a minute, or to an hour if it is over two days ago.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Rounded up in the same way.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// Gives a row for each minute, hour or month.
    #[param(inline)]
    by: Option<Grain>,
}

/// Totals by tenant and function. The operator sees every tenant's unless one is named.
#[utoipa::path(get, path = "/usage", params(TenantQuery, UsageQuery), responses((status = OK, body = UsageReport)))]
async fn usage(control: App, scope: Scope, Query(query): Query<UsageQuery>) -> Result<Json<UsageReport>> {
    let bounded = |time: Timestamp| time.as_microsecond().clamp(0, FOREVER);
    let times = query.since.map_or(0, bounded)..query.until.map_or(FOREVER, bounded);
    if times.start > times.end {
        refuse!(BAD_REQUEST, "--since is later than --until: swap them");
    }
    let tiles = match query.by {
        None => totals::cover(times),
        Some(grain) if query.since.is_some() && grain < Grain::finest_at(times.start) => {
            refuse!(BAD_REQUEST, "totals by minute are kept for two days: give a later --since, or use --by hour")
        }
        Some(grain) => vec![(grain, grain.around(times.start).start..times.end)],
    };
    let tenant = if scope.everyone { "" } else { &scope.tenant };
    let start = if query.by.is_some() { "start" } else { "grain" };
    let statement = format!(
        "SELECT MIN(start), tenant, function, {} FROM usage WHERE grain = $1 AND start >= $2 AND start < $3 \
         AND $4 IN ('', tenant) AND $5 IN ('', function) GROUP BY {start}, tenant, function LIMIT {}",
        totals::sums(),
        MOST_ROWS + 1,
    );

    let warnings = catch_up(&control).await?;
    let mut db = control.store.snapshot().await?;
    check_known(&mut db, &scope.tenant).await?;
    let mut rows: BTreeMap<(Option<i64>, String, String), Usage> = BTreeMap::new();
    for (grain, times) in tiles {
        let sums =
            sqlx::query(AssertSqlSafe(statement.as_str())).bind(grain.as_str()).bind(times.start).bind(times.end);
        for row in sums.bind(tenant).bind(query.function.as_deref().unwrap_or_default()).fetch_all(&mut *db).await? {
            let key = (query.by.and(Some(row.try_get(0)?)), row.try_get(1)?, row.try_get(2)?);
            *rows.entry(key).or_default() += totals::usage_in(&row)?;
        }
        if rows.len() > MOST_ROWS {
            refuse!(BAD_REQUEST, "that is over {MOST_ROWS} rows: narrow it with --since, --until or --tenant");
        }
    }
    let row = |((start, tenant, function), usage): ((Option<i64>, _, _), _)| {
        UsageRow::new(start.map(store::time), tenant, function, &usage)
    };
    Ok(Json(UsageReport { items: rows.into_iter().map(row).collect(), warnings }))
}

/// The same totals, for a spreadsheet.
#[utoipa::path(
    get,
    path = "/usage.csv",
    params(TenantQuery, UsageQuery),
    responses((status = OK, body = String, content_type = "text/csv"))
)]
async fn usage_csv(control: App, scope: Scope, query: Query<UsageQuery>) -> Result<impl IntoResponse> {
    let columns = UsageRow::csv_columns(query.by.is_some());
    let rows = usage(control, scope, query).await?.0.items.into_iter().map(|row| serde_json::json!(row));
    let csv = billing::export::csv(&Vec::from_iter(columns.split_whitespace()), rows);
    Ok(([(http::header::CONTENT_TYPE, "text/csv; charset=utf-8")], csv))
}

/// Prices a tenant's usage in a month, such as `2027-01`. The current month's is the usage so far.
#[utoipa::path(
    get,
    path = "/invoices/{month}",
    params(("month" = String, Path), TenantQuery),
    responses((status = OK, body = Invoice))
)]
async fn invoice(control: App, Scope { tenant, .. }: Scope, Path(month): Path<Month>) -> Result<Json<Invoice>> {
    let warnings = catch_up(&control).await?;
    let mut db = control.store.snapshot().await?;
    check_known(&mut db, &tenant).await?;
    let usage = totals::of_month(&mut db, month, Some(&tenant)).await?.into_values().flatten();
    Ok(Json(Invoice { warnings, ..Invoice::new(&tenant, month, &terms::of(&mut db, &tenant).await?, usage) }))
}
