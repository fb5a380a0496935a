//! Functions or tenants beside their recent usage, searched, sorted and paged in the store.

use axum::Json;
use axum::extract::Query;
use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::history::Range;
use crate::api::{App, Routes, Scope, TenantQuery};
use crate::error::Result;
use crate::{accounts, store};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(rank))
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Subjects {
    #[default]
    Functions,
    Tenants,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Order {
    Name,
    Calls,
    Errors,
    #[default]
    Cpu,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
struct RankingQuery {
    #[param(inline)]
    of: Subjects,
    #[param(inline)]
    range: Range,
    /// Part of `TENANT/FUNCTION`.
    search: String,
    /// Names go up, and numbers down.
    #[param(inline)]
    sort: Order,
    offset: u32,
    /// Items in the page: 25 unless given, 1,000 at most.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Ranking {
    items: Vec<Ranked>,
    /// How many match the search, or 0 past the last page.
    total: i64,
}

#[derive(Serialize, ToSchema)]
struct Ranked {
    tenant: String,
    /// Empty for a tenant.
    function: String,
    suspended: bool,
    invocations: i64,
    errors: i64,
    cpu_ns: i64,
}

/// Ranks functions or tenants by recent usage. The operator sees every tenant's unless one is named.
#[utoipa::path(get, path = "/rankings", params(TenantQuery, RankingQuery), responses((status = OK, body = Ranking)))]
async fn rank(control: App, scope: Scope, Query(query): Query<RankingQuery>) -> Result<Json<Ranking>> {
    let (subjects, function) = match query.of {
        Subjects::Functions => ("SELECT tenant, name AS function FROM functions", "function"),
        Subjects::Tenants => ("SELECT name AS tenant, '' AS function FROM tenants", "''"),
    };
    let order = match query.sort {
        Order::Name => "function",
        Order::Calls => "calls DESC",
        Order::Errors => "failures DESC",
        Order::Cpu => "cpu DESC",
    };
    let now = store::now();
    let usage = accounts::cover(now - query.range.length()..now).into_iter().map(|(grain, times)| {
        format!(
            "UNION ALL SELECT tenant, {function}, 0, invocations, errors, cpu_ns FROM usage \
             WHERE grain = '{}' AND start >= {} AND start < {} ",
            grain.as_str(),
            times.start,
            times.end
        )
    });
    // Usage outlives its function, so a row counts only if one that is `present` falls into its group.
    let statement = format!(
        "SELECT tenant, function, suspended, calls, failures, cpu, COUNT(*) OVER () FROM (
             SELECT tenant, function, CAST(SUM(calls) AS BIGINT) AS calls, CAST(SUM(failures) AS BIGINT) AS failures,
                 CAST(SUM(cpu) AS BIGINT) AS cpu
             FROM (SELECT tenant, function, 1 AS present, 0 AS calls, 0 AS failures, 0 AS cpu
                 FROM ({subjects}) AS subjects {}) AS parts
             WHERE $1 IN ('', tenant) AND tenant || '/' || function LIKE $2
             GROUP BY tenant, function HAVING MAX(present) = 1
         ) AS sums JOIN tenants ON name = tenant ORDER BY {order}, tenant, function LIMIT $3 OFFSET $4",
        usage.collect::<String>()
    );
    // No name holds a wildcard, an escape or a space, so a space in their place finds nothing, as it should.
    let search = query.search.trim().to_lowercase().replace(['%', '_', '\\', '\0'], " ");
    let rows = sqlx::query_as::<_, (String, String, i64, i64, i64, i64, i64)>(AssertSqlSafe(statement));
    let rows = rows.persistent(false).bind(if scope.everyone { "" } else { &scope.tenant }).bind(format!("%{search}%"));
    let rows = rows.bind(i64::from(query.limit.unwrap_or(25).clamp(1, 1000))).bind(i64::from(query.offset));
    let rows = rows.fetch_all(control.store.reader()).await?;
    let total = rows.first().map_or(0, |row| row.6);
    let items = rows.into_iter().map(|(tenant, function, suspended, invocations, errors, cpu_ns, _)| Ranked {
        tenant,
        function,
        suspended: suspended != 0,
        invocations,
        errors,
        cpu_ns,
    });
    Ok(Json(Ranking { items: items.collect(), total }))
}
