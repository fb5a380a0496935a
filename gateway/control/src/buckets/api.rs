//! Buckets in the admin API. A key is a query parameter, since a path cannot carry every key unchanged.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query};
use bytes::Bytes;
use http::StatusCode;
use protocol::{BucketRequest, Value};
use serde::Deserialize;
use tenant_sdk::Name;
use tenant_sdk::api::{Access, Bucket, Grant, Page, Paging};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::ENTRY_BYTES;
use crate::api::{App, Routes, Scope, TenantQuery};
use crate::error::{Result, refusal, refuse};
use crate::store::Connection;
use crate::{Control, functions, tenants};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_buckets))
        .routes(routes!(delete_bucket))
        .routes(routes!(list_keys))
        .routes(routes!(get_value, put_value, delete_value))
        .routes(routes!(grant_access))
}

#[derive(Deserialize, IntoParams)]
struct Which {
    key: String,
}

async fn require(db: &mut Connection, tenant: &str, name: &str) -> Result<String> {
    let missing =
        || refusal!(NOT_FOUND, "the tenant {tenant} has no bucket {name}: `linguine kv list` shows those it has");
    super::find(db, tenant, name).await?.ok_or_else(missing)
}

async fn id(control: &Control, scope: &Scope, name: &str) -> Result<String> {
    require(&mut *control.store.reader().acquire().await?, &scope.tenant, name).await
}

/// Lists a tenant's buckets, and who may open each.
#[utoipa::path(get, path = "/buckets", params(TenantQuery, Paging), responses((status = OK, body = Page<Bucket>)))]
async fn list_buckets(control: App, scope: Scope, Query(paging): Query<Paging>) -> Result<Json<Page<Bucket>>> {
    let mut db = control.store.snapshot().await?;
    tenants::standing(&control, &mut db, &scope.tenant).await?;
    let rows = sqlx::query_as::<_, (String, String, i64)>(
        "SELECT id, name, bytes FROM buckets WHERE tenant = $1 AND name > $2 ORDER BY name LIMIT $3",
    );
    let mut buckets = Vec::new();
    for (id, name, bytes) in
        rows.bind(&scope.tenant).bind(paging.after()).bind(paging.rows()).fetch_all(&mut *db).await?
    {
        let mut bucket = Bucket { name, owner: None, bytes: bytes as u64, grants: Vec::new() };
        for (function, access) in holders(&mut db, &id).await? {
            match access.as_str() {
                "own" => bucket.owner = Some(function),
                _ => bucket
                    .grants
                    .push(Grant { function: function.parse()?, access: serde_json::from_value(access.into())? }),
            }
        }
        buckets.push(bucket);
    }
    Ok(Json(paging.page(buckets, |bucket| bucket.name.clone())))
}

async fn holders(db: &mut Connection, id: &str) -> Result<Vec<(String, String)>> {
    let holders = sqlx::query_as("SELECT function, access FROM grants WHERE bucket = $1 ORDER BY function");
    Ok(holders.bind(id).fetch_all(db).await?)
}

/// Deletes every key of a bucket, and the bucket too unless a function may open it.
#[utoipa::path(delete, path = "/buckets/{bucket}", params(TenantQuery), responses((status = NO_CONTENT)))]
async fn delete_bucket(control: App, Scope { tenant, .. }: Scope, Path(bucket): Path<Name>) -> Result<StatusCode> {
    // In a task of its own, so that it isn't left half done if the client leaves.
    tokio::spawn(delete_all(control.0, tenant, bucket)).await?
}

async fn delete_all(control: Arc<Control>, tenant: String, bucket: Name) -> Result<StatusCode> {
    thin_out(&control, &tenant, &bucket).await?;
    let mut change = control.store.change().await?;
    let id = require(change.db(), &tenant, &bucket).await?;
    let holders = holders(change.db(), &id).await?;
    // With the tenant's row locked, no write is in progress.
    tenants::add_stored(change.db(), &control.config.limits, &tenant, 0).await?;
    let delete = sqlx::query_scalar::<_, i64>("DELETE FROM buckets WHERE id = $1 RETURNING bytes").bind(&id);
    let bytes = delete.fetch_one(change.db()).await?;
    tenants::add_stored(change.db(), &control.config.limits, &tenant, -bytes).await?;
    for (function, access) in holders {
        let id = super::create(&mut change, &tenant, &bucket).await?;
        super::set_access(&mut change, &tenant, &function, &id, &access).await?;
        change.touch_function(&tenant, &function);
    }
    control.publish(change).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes most of a large bucket's keys a few at a time, so that other writers get their turns.
async fn thin_out(control: &Control, tenant: &str, bucket: &Name) -> Result<()> {
    const STEP: i64 = 500;
    let id = require(&mut *control.store.reader().acquire().await?, tenant, bucket).await?;
    // Counted once, or a function that keeps writing would keep this going.
    let keys = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM entries WHERE bucket = $1").bind(&id);
    for _ in 0..keys.fetch_one(control.store.reader()).await? / STEP {
        let mut db = control.store.write().await?;
        tenants::add_stored(&mut db, &control.config.limits, tenant, 0).await?;
        let delete = sqlx::query_scalar::<_, i64>(
            "DELETE FROM entries
             WHERE bucket = $1 AND key < (SELECT key FROM entries WHERE bucket = $1 ORDER BY key LIMIT 1 OFFSET $2)
             RETURNING CAST(length(key) + length(value) + $3 AS BIGINT)",
        );
        let freed = delete.bind(&id).bind(STEP).bind(ENTRY_BYTES as i64).fetch_all(&mut *db).await?;
        control.buckets.note_change(&mut db, tenant, &id, -freed.iter().sum::<i64>()).await?;
        let committed = db.commit().await;
        control.gateway.bucket_changed(&id);
        committed?;
    }
    Ok(())
}

/// Lists a bucket's keys in byte order.
#[utoipa::path(get, path = "/buckets/{bucket}/keys", params(TenantQuery, Paging), responses((status = OK, body = Page<String>)))]
async fn list_keys(
    control: App,
    scope: Scope,
    Path(bucket): Path<Name>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<String>>> {
    let id = id(&control, &scope, &bucket).await?;
    let keys = control.buckets.keys(&id, paging.after.as_deref(), 0, paging.rows()).await?;
    Ok(Json(paging.page(keys, String::clone)))
}

/// Reads a key's value.
#[utoipa::path(
    get, path = "/buckets/{bucket}/value", params(TenantQuery, Which),
    responses((status = OK, content_type = "application/octet-stream")),
)]
async fn get_value(
    control: App,
    scope: Scope,
    Path(bucket): Path<Name>,
    Query(which): Query<Which>,
) -> Result<Vec<u8>> {
    let value = control.buckets.get(&id(&control, &scope, &bucket).await?, &[which.key]).await?.pop().flatten();
    value
        .map(Value::into_vec)
        .ok_or_else(|| refusal!(NOT_FOUND, "{bucket} has no such key: `linguine kv list {bucket}` shows those it has"))
}

/// Sets a key's value, and makes the bucket if it is new.
#[utoipa::path(
    put, path = "/buckets/{bucket}/value", params(TenantQuery, Which),
    request_body(content = [u8], content_type = "application/octet-stream"), responses((status = NO_CONTENT)),
)]
async fn put_value(
    control: App,
    Scope { tenant, .. }: Scope,
    Path(bucket): Path<Name>,
    Query(which): Query<Which>,
    value: Bytes,
) -> Result<StatusCode> {
    let existing = super::find(&mut *control.store.reader().acquire().await?, &tenant, &bucket).await?;
    let id = match existing {
        Some(id) => id,
        None => {
            let mut change = control.store.change().await?;
            tenants::standing(&control, change.db(), &tenant).await?;
            let id = super::create(&mut change, &tenant, &bucket).await?;
            control.publish(change).await?;
            id
        }
    };
    write(control.0, id, which.key, Some(Value::from(value.to_vec()))).await
}

/// Deletes a key, if it exists.
#[utoipa::path(delete, path = "/buckets/{bucket}/value", params(TenantQuery, Which), responses((status = NO_CONTENT)))]
async fn delete_value(
    control: App,
    scope: Scope,
    Path(bucket): Path<Name>,
    Query(which): Query<Which>,
) -> Result<StatusCode> {
    write(control.0.clone(), id(&control, &scope, &bucket).await?, which.key, None).await
}

async fn write(control: Arc<Control>, id: String, key: String, value: Option<Value>) -> Result<StatusCode> {
    // In a task of its own, so that the gateway hears of the write even if the client leaves.
    let write = tokio::spawn(async move {
        let written = control.buckets.run(&id, BucketRequest::Write(vec![(key, value)])).await;
        control.gateway.bucket_changed(&id);
        written
    });
    write.await?.map(|_| StatusCode::NO_CONTENT)
}

/// Sets what a function of the same tenant may do with a bucket. It needs no new deploy.
#[utoipa::path(post, path = "/buckets/{bucket}/grants", params(TenantQuery), responses((status = OK, body = Grant)))]
async fn grant_access(
    control: App,
    Scope { tenant, .. }: Scope,
    Path(bucket): Path<Name>,
    Json(grant): Json<Grant>,
) -> Result<Json<Grant>> {
    let function = grant.function.as_str();
    let mut change = control.store.change().await?;
    let id = require(change.db(), &tenant, &bucket).await?;
    functions::require(change.db(), &tenant, function).await?;
    if super::owner(change.db(), &id).await?.is_some_and(|owner| owner == function) {
        refuse!(CONFLICT, "{function} owns {bucket}, so it always reads and writes it: name another function");
    }
    match grant.access {
        Access::Read => super::set_access(&mut change, &tenant, function, &id, "read").await?,
        Access::Write => super::set_access(&mut change, &tenant, function, &id, "write").await?,
        Access::None => {
            let revoke = sqlx::query("DELETE FROM grants WHERE tenant = $1 AND function = $2 AND bucket = $3");
            revoke.bind(&tenant).bind(function).bind(&id).execute(change.db()).await?;
        }
    }
    change.touch_function(&tenant, function);
    control.publish(change).await?;
    Ok(Json(grant))
}
