//! Custom hosts: the operator assigns domains to tenants, and a tenant routes hosts within them to its functions.

use axum::Json;
use axum::extract::Query;
use gateway::RouteSpec;
use http::StatusCode;
use serde::Deserialize;
use tenant_sdk::api::{HostName, Page, Paging, Route, RoutePattern};
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::api::{App, Routes, Scope, TenantQuery};
use crate::error::{Result, refuse};
use crate::functions;
use crate::store::{Change, Connection, Subject};

const MAX_ROUTES: i64 = 1000;

pub async fn domains(db: &mut Connection, tenant: &str) -> Result<Vec<String>> {
    Ok(sqlx::query_scalar("SELECT name FROM domains WHERE tenant = $1 ORDER BY name")
        .bind(tenant)
        .fetch_all(db)
        .await?)
}

/// Changes a tenant's domains. No host is ever within the domains of two tenants.
pub async fn assign_domains(change: &mut Change, tenant: &str, add: &[HostName], remove: &[HostName]) -> Result<()> {
    for domain in remove {
        let delete = sqlx::query("DELETE FROM domains WHERE name = $1 AND tenant = $2").bind(domain.as_str());
        if delete.bind(tenant).execute(change.db()).await?.rows_affected() == 0 {
            refuse!(NOT_FOUND, "{tenant} does not have the domain {domain}: `linguine tenant list` shows its domains");
        }
    }
    for domain in add {
        // A host name holds none of LIKE's wildcards.
        let overlap = sqlx::query_as::<_, (String, String)>(
            "SELECT name, tenant FROM domains
             WHERE tenant <> $2 AND (name = $1 OR name LIKE '%.' || $1 OR $1 LIKE '%.' || name)",
        );
        if let Some((theirs, other)) = overlap.bind(domain.as_str()).bind(tenant).fetch_optional(change.db()).await? {
            refuse!(
                CONFLICT,
                "{domain} overlaps {theirs}, which {other} has: first run `linguine tenant set {other} --remove-domain \
                 {theirs}`"
            );
        }
        let insert = sqlx::query("INSERT INTO domains VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(domain.as_str()).bind(tenant).execute(change.db()).await?;
    }
    if !remove.is_empty() {
        let kept = domains(change.db(), tenant).await?;
        let patterns = sqlx::query_scalar::<_, String>("SELECT pattern FROM routes WHERE tenant = $1").bind(tenant);
        for pattern in patterns.fetch_all(change.db()).await? {
            let pattern: RoutePattern = pattern.parse()?;
            if !kept.iter().any(|domain| pattern.host.is_within(domain)) {
                delete(change, tenant, &pattern).await?;
            }
        }
    }
    Ok(())
}

async fn delete(change: &mut Change, tenant: &str, pattern: &RoutePattern) -> Result<()> {
    let delete = sqlx::query("DELETE FROM routes WHERE pattern = $1 AND tenant = $2").bind(pattern.to_string());
    if delete.bind(tenant).execute(change.db()).await?.rows_affected() == 0 {
        refuse!(NOT_FOUND, "there is no route {pattern}: `linguine route list` shows those there are");
    }
    change.touch(Subject::Routes);
    Ok(())
}

/// Whether `host` is kept for functions' own addresses. The gateway looks for no route anywhere under `platform`.
fn is_reserved(host: &HostName, platform: &str) -> bool {
    host.is_within(platform) || host.split_once('.').is_some_and(|(_, parent)| parent == "internal")
}

/// Every route, for a gateway whose functions answer under `platform`.
pub async fn load(db: &mut Connection, platform: &str) -> Result<Vec<RouteSpec>> {
    let rows = sqlx::query_as::<_, (String, String, String)>("SELECT pattern, tenant, function FROM routes");
    let mut routes = Vec::new();
    for (pattern, tenant, function) in rows.fetch_all(db).await? {
        let RoutePattern { host, prefix } = pattern.parse()?;
        // The server's domain may have changed since the route was added.
        if !is_reserved(&host, platform) {
            routes.push(RouteSpec { host: host.to_string(), prefix, tenant, function });
        }
    }
    Ok(routes)
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_routes, add_route, remove_route))
}

/// Lists a tenant's routes.
#[utoipa::path(get, path = "/routes", params(TenantQuery, Paging), responses((status = OK, body = Page<Route>)))]
async fn list_routes(control: App, scope: Scope, Query(paging): Query<Paging>) -> Result<Json<Page<Route>>> {
    let mut db = control.store.snapshot().await?;
    crate::tenants::standing(&control, &mut db, &scope.tenant).await?;
    let rows = sqlx::query_as::<_, (String, String)>(
        "SELECT pattern, function FROM routes WHERE tenant = $1 AND pattern > $2 ORDER BY pattern LIMIT $3",
    );
    let rows = rows.bind(&scope.tenant).bind(paging.after()).bind(paging.rows()).fetch_all(&mut *db).await?;
    let routes =
        rows.iter().map(|(pattern, function)| Ok(Route { pattern: pattern.parse()?, function: function.parse()? }));
    Ok(Json(paging.page(routes.collect::<Result<_>>()?, |route: &Route| route.pattern.to_string())))
}

/// Sends a host and path prefix to a function, in place of the function that it reached before.
#[utoipa::path(post, path = "/routes", params(TenantQuery), responses((status = OK, body = Route)))]
async fn add_route(control: App, Scope { tenant, .. }: Scope, Json(route): Json<Route>) -> Result<Json<Route>> {
    let host = &route.pattern.host;
    if is_reserved(host, &control.config.gateway.domain) {
        refuse!(CONFLICT, "{host} is kept for functions' own addresses: use a host within a domain of your own");
    }
    let mut change = control.store.change().await?;
    functions::require(change.db(), &tenant, &route.function).await?;
    if !domains(change.db(), &tenant).await?.iter().any(|domain| host.is_within(domain)) {
        refuse!(
            FORBIDDEN,
            "{host} is not within a domain of the tenant {tenant}: the operator can assign it with `linguine tenant set \
             {tenant} --domain {host}`"
        );
    }
    let insert = sqlx::query(
        "INSERT INTO routes VALUES ($1, $2, $3) ON CONFLICT (pattern) DO UPDATE SET tenant = $2, function = $3",
    );
    insert.bind(route.pattern.to_string()).bind(&tenant).bind(route.function.as_str()).execute(change.db()).await?;
    let count = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM routes WHERE tenant = $1").bind(&tenant);
    if count.fetch_one(change.db()).await? > MAX_ROUTES {
        refuse!(CONFLICT, "a tenant has at most {MAX_ROUTES} routes: remove some with `linguine route remove`");
    }
    change.touch(Subject::Routes);
    control.publish(change).await?;
    Ok(Json(route))
}

#[derive(Deserialize, IntoParams)]
struct Which {
    pattern: RoutePattern,
}

/// Removes a route.
#[utoipa::path(delete, path = "/routes", params(TenantQuery, Which), responses((status = NO_CONTENT)))]
async fn remove_route(control: App, scope: Scope, Query(which): Query<Which>) -> Result<StatusCode> {
    let mut change = control.store.change().await?;
    delete(&mut change, &scope.tenant, &which.pattern).await?;
    control.publish(change).await?;
    Ok(StatusCode::NO_CONTENT)
}
