//! Functions and their versions: listing them, moving traffic between them, and deleting them.

use std::sync::Arc;

use anyhow::Context;
use axum::Json;
use axum::extract::{Path, Query};
use http::StatusCode;
use tenant_sdk::Name;
use tenant_sdk::api::{Function, Page, Paging, Rollback, Settings, Share, Version};
use utoipa_axum::routes;

use crate::api::{App, Routes, Scope, TenantQuery};
use crate::deploy::components;
use crate::error::{Result, refusal, refuse};
use crate::store::{self, Change, Connection, Subject};
use crate::{Control, cron, tenants};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_functions))
        .routes(routes!(get_function, delete_function))
        .routes(routes!(list_versions))
        .routes(routes!(roll_back))
        .routes(routes!(split_traffic))
}

/// Refuses unless the function exists.
pub async fn require(db: &mut Connection, tenant: &str, name: &str) -> Result<()> {
    let row = sqlx::query("SELECT name FROM functions WHERE tenant = $1 AND name = $2").bind(tenant).bind(name);
    if row.fetch_optional(db).await?.is_none() {
        refuse!(NOT_FOUND, "the tenant {tenant} has no function {name}: `linguine list` shows those it has");
    }
    Ok(())
}

/// Sends a function's calls to `shares`. The version with the most decides when cron calls it.
pub async fn set_traffic(change: &mut Change, tenant: &str, name: &str, shares: &[Share]) -> Result<()> {
    let clear = sqlx::query("UPDATE versions SET percent = 0 WHERE tenant = $1 AND function = $2 AND percent > 0");
    clear.bind(tenant).bind(name).execute(change.db()).await?;
    for share in shares {
        let set = sqlx::query_scalar::<_, String>(
            "UPDATE versions SET percent = $4 WHERE tenant = $1 AND function = $2 AND number = $3 RETURNING settings",
        );
        let set = set.bind(tenant).bind(name).bind(i64::from(share.version)).bind(i64::from(share.percent));
        let Some(settings) = set.fetch_optional(change.db()).await? else {
            refuse!(
                NOT_FOUND,
                "{name} has no version {}: `linguine versions {name}` shows those it has",
                share.version
            );
        };
        if main_version(shares) == share.version {
            cron::schedule(change, tenant, name, &serde_json::from_str::<Settings>(&settings)?.cron).await?;
        }
    }
    let update = sqlx::query("UPDATE functions SET updated = $3 WHERE tenant = $1 AND name = $2");
    update.bind(tenant).bind(name).bind(store::now()).execute(change.db()).await?;
    change.touch_function(tenant, name);
    Ok(())
}

fn main_version(shares: &[Share]) -> u32 {
    shares.iter().max_by_key(|share| (share.percent, share.version)).map_or(0, |share| share.version)
}

/// Up to `count` of a tenant's functions in order of name, from the first whose name is at least `from`.
async fn describe(
    control: &Control,
    db: &mut Connection,
    tenant: &str,
    from: &str,
    count: i64,
) -> Result<Vec<Function>> {
    let rows = sqlx::query_as::<_, (String, i64, i64, i64)>(
        "SELECT name, updated, number, percent
         FROM (SELECT name, updated FROM functions WHERE tenant = $1 AND name >= $2 ORDER BY name LIMIT $3) AS page
         JOIN versions ON tenant = $1 AND function = name AND percent > 0 ORDER BY name, number",
    );
    let rows = rows.bind(tenant).bind(from).bind(count).fetch_all(db).await?;
    let functions = rows.chunk_by(|a, b| a.0 == b.0).map(|rows| {
        let (name, updated, ..) = &rows[0];
        let traffic: Vec<_> = rows.iter().map(|row| Share { version: row.2 as u32, percent: row.3 as u8 }).collect();
        Function {
            tenant: tenant.to_owned(),
            name: name.clone(),
            url: control.function_url(tenant, name),
            version: main_version(&traffic),
            traffic,
            updated: store::time(*updated),
        }
    });
    Ok(functions.collect())
}

async fn describe_one(control: &Control, db: &mut Connection, tenant: &str, name: &str) -> Result<Function> {
    require(db, tenant, name).await?;
    Ok(describe(control, db, tenant, name, 1).await?.pop().context("a function has no live version")?)
}

/// Lists a tenant's functions.
#[utoipa::path(get, path = "/functions", params(TenantQuery, Paging), responses((status = OK, body = Page<Function>)))]
async fn list_functions(control: App, scope: Scope, Query(paging): Query<Paging>) -> Result<Json<Page<Function>>> {
    let mut db = control.store.snapshot().await?;
    tenants::standing(&control, &mut db, &scope.tenant).await?;
    // A space sorts before every character of a name.
    let functions = describe(&control, &mut db, &scope.tenant, &format!("{} ", paging.after()), paging.rows()).await?;
    Ok(Json(paging.page(functions, |function| function.name.clone())))
}

/// Shows a function.
#[utoipa::path(get, path = "/functions/{name}", params(TenantQuery), responses((status = OK, body = Function)))]
async fn get_function(control: App, scope: Scope, Path(name): Path<Name>) -> Result<Json<Function>> {
    Ok(Json(describe_one(&control, &mut *control.store.snapshot().await?, &scope.tenant, &name).await?))
}

/// Deletes a function with its versions, secrets, routes and logs. Its buckets and usage stay.
#[utoipa::path(delete, path = "/functions/{name}", params(TenantQuery), responses((status = NO_CONTENT)))]
async fn delete_function(control: App, Scope { tenant, .. }: Scope, Path(name): Path<Name>) -> Result<StatusCode> {
    let mut change = control.store.change().await?;
    require(change.db(), &tenant, &name).await?;
    let used = sqlx::query_scalar("SELECT DISTINCT component FROM versions WHERE tenant = $1 AND function = $2");
    let used: Vec<String> = used.bind(&tenant).bind(name.as_str()).fetch_all(change.db()).await?;
    let delete = sqlx::query("DELETE FROM functions WHERE tenant = $1 AND name = $2");
    delete.bind(&tenant).bind(name.as_str()).execute(change.db()).await?;
    components::release(&control, &mut change, &tenant, &used).await?;
    change.touch_function(&tenant, &name);
    change.touch(Subject::Routes);
    control.publish(change).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists a function's versions, newest first.
#[utoipa::path(get, path = "/functions/{name}/versions", params(TenantQuery, Paging), responses((status = OK, body = Page<Version>)))]
async fn list_versions(
    control: App,
    Scope { tenant, .. }: Scope,
    Path(name): Path<Name>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Version>>> {
    let before = paging.after.as_deref().map_or(Ok(i64::MAX), str::parse);
    let before = before.map_err(|_| refusal!(BAD_REQUEST, "give the previous page's `next` as `after`"))?;
    let mut db = control.store.snapshot().await?;
    require(&mut db, &tenant, &name).await?;
    let rows = sqlx::query_as::<_, (i64, i64, String, i64, String, i64)>(
        "SELECT number, percent, component, bytes, settings, created
         FROM versions JOIN components ON components.tenant = $1 AND hash = component
         WHERE versions.tenant = $1 AND function = $2 AND number < $3 ORDER BY number DESC LIMIT $4",
    );
    let rows = rows.bind(&tenant).bind(name.as_str()).bind(before).bind(paging.rows()).fetch_all(&mut *db).await?;
    let versions = rows.into_iter().map(|(number, percent, component, bytes, settings, created)| {
        Ok(Version {
            version: number as u32,
            percent: percent as u8,
            component,
            bytes: bytes as u64,
            settings: serde_json::from_str(&settings)?,
            created: store::time(created),
        })
    });
    Ok(Json(paging.page(versions.collect::<Result<_>>()?, |version: &Version| version.version.to_string())))
}

/// Sends all of a function's calls to an earlier version.
#[utoipa::path(post, path = "/functions/{name}/rollback", params(TenantQuery), responses((status = OK, body = Function)))]
async fn roll_back(
    control: App,
    Scope { tenant, .. }: Scope,
    Path(name): Path<Name>,
    Json(rollback): Json<Rollback>,
) -> Result<Json<Function>> {
    let mut change = control.store.change().await?;
    let live = describe_one(&control, change.db(), &tenant, &name).await?.traffic;
    // Of a split, the newest version is the one on trial, and the next newest is the one to go back to.
    let previous = match live[..] {
        [.., trusted, _] => trusted.version,
        _ => main_version(&live) - 1,
    };
    if rollback.version.is_none() && previous == 0 {
        refuse!(CONFLICT, "{name} is on its first version, so there is no earlier one to roll back to");
    }
    let shares = [Share { version: rollback.version.unwrap_or(previous), percent: 100 }];
    move_traffic(&control, change, &tenant, &name, &shares).await
}

/// Shares a function's calls between versions.
#[utoipa::path(put, path = "/functions/{name}/traffic", params(TenantQuery), responses((status = OK, body = Function)))]
async fn split_traffic(
    control: App,
    Scope { tenant, .. }: Scope,
    Path(name): Path<Name>,
    Json(mut shares): Json<Vec<Share>>,
) -> Result<Json<Function>> {
    let total: u64 = shares.iter().map(|share| u64::from(share.percent)).sum();
    if total != 100 {
        refuse!(UNPROCESSABLE_ENTITY, "the percentages add up to {total}: make them add up to 100");
    }
    shares.sort_by_key(|share| share.version);
    if let Some(pair) = shares.windows(2).find(|pair| pair[0].version == pair[1].version) {
        refuse!(UNPROCESSABLE_ENTITY, "version {} is given twice: give each version once", pair[0].version);
    }
    let mut change = control.store.change().await?;
    require(change.db(), &tenant, &name).await?;
    move_traffic(&control, change, &tenant, &name, &shares).await
}

async fn move_traffic(
    control: &Arc<Control>,
    mut change: Change,
    tenant: &str,
    name: &str,
    shares: &[Share],
) -> Result<Json<Function>> {
    set_traffic(&mut change, tenant, name, shares).await?;
    let function = describe_one(control, change.db(), tenant, name).await?;
    control.publish(change).await?;
    Ok(Json(function))
}
