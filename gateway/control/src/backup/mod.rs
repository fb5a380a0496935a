//! Backups: every lasting table as of one moment, while the server goes on. The secrets' key is not in them.

mod archive;
mod batch;

use std::io::SeekFrom;

use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use http::{HeaderMap, header};
use serde::Deserialize;
use sqlx::any::{AnyRow, AnyTypeInfoKind};
use sqlx::{AssertSqlSafe, Column, Row, ValueRef};
use tenant_sdk::api::{Restored, SECRETS_KEY_HEADER};
use tokio::fs::File;
use tokio::io::AsyncSeekExt;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;
use utoipa_axum::routes;

use self::archive::{Frame, Reader, Value, Writer, damaged};
use self::batch::Batch;
use crate::api::{App, Operator, Routes, Upload};
use crate::error::{Result, refusal, refuse};
use crate::store::schema::{MIGRATIONS, lasting_tables};
use crate::store::{Connection, Subject};
use crate::{Control, SecretsKey, accounts, logs};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(back_up)).routes(routes!(restore))
}

/// Downloads a backup.
#[utoipa::path(get, path = "/backup", responses((status = OK, content_type = "application/octet-stream")))]
async fn back_up(control: App, _: Operator) -> Result<Response> {
    // This node's last second of usage and logs is not in the store yet.
    accounts::settle(&control).await;
    logs::flush(&control).await?;
    // Through a file, so that a slow download does not keep a transaction open.
    let mut archive = Writer::new(File::from_std(control.folder.scratch_file()?.into_file())).await?;
    archive.write(&Frame::Schema(MIGRATIONS.len())).await?;
    let mut db = control.store.snapshot().await?;
    for table in lasting_tables() {
        let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(&mut *db);
        let mut first = true;
        while let Some(row) = rows.try_next().await? {
            if std::mem::take(&mut first) {
                let columns = row.columns().iter().map(|column| column.name().to_owned());
                archive.write(&Frame::Table(table.to_owned(), columns.collect())).await?;
            }
            archive.write(&Frame::Row(values(&row)?)).await?;
        }
    }
    let mut file = archive.finish().await?;
    let length = file.stream_position().await?.to_string();
    file.seek(SeekFrom::Start(0)).await?;
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_LENGTH, &length)];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(file, 1 << 18))).into_response())
}

fn values(row: &AnyRow) -> sqlx::Result<Vec<Value>> {
    let value = |index| {
        let raw = row.try_get_raw(index)?;
        match raw.type_info().kind() {
            _ if raw.is_null() => Ok(Value::Null),
            AnyTypeInfoKind::Text => row.try_get(index).map(Value::Text),
            AnyTypeInfoKind::Blob => row.try_get(index).map(Value::Blob),
            _ => row.try_get(index).map(Value::Integer),
        }
    };
    (0..row.len()).map(value).collect()
}

#[derive(Deserialize, IntoParams)]
struct RestoreQuery {
    /// Go ahead even if the server has tenants, functions or buckets, which are then lost.
    replace: Option<bool>,
}

/// Replaces all that the store holds with a backup, except that the operator's present tokens stay valid.
#[utoipa::path(
    post, path = "/restore",
    params(RestoreQuery, ("linguine-secrets-key" = Option<String>, Header, description = "The backed-up server's key")),
    request_body(content_type = "application/octet-stream"), responses((status = OK, body = Restored)),
)]
async fn restore(
    control: App,
    _: Operator,
    Query(query): Query<RestoreQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Restored>> {
    let upload = Upload::receive(&control, body, |_| Ok(())).await?;
    let old_key = headers.get(SECRETS_KEY_HEADER).map(|key| key.to_str()?.parse::<SecretsKey>()).transpose();
    let old_key = old_key.map_err(|error| refusal!(BAD_REQUEST, "{error}"))?;
    let mut whole = Reader::new(File::open(upload.file.path()).await?).await?;
    while whole.read().await?.is_some() {}

    let mut change = control.store.change().await?;
    let db = change.db();
    let (tenants, functions, buckets) = census(db).await?;
    if query.replace != Some(true) && (tenants > 1 || functions > 0 || buckets > 0) {
        refuse!(CONFLICT, "the server is not empty: restore to a new one, or add --replace to lose what this one has");
    }
    for table in lasting_tables().into_iter().rev() {
        let kept = if table == "tokens" { "WHERE role <> 'operator'" } else { "" };
        sqlx::query(AssertSqlSafe(format!("DELETE FROM {table} {kept}"))).execute(&mut *db).await?;
    }
    load(db, Reader::new(File::open(upload.file.path()).await?).await?).await?;
    reseal(&control, db, old_key.as_ref()).await?;
    let (tenants, functions, _) = census(db).await?;
    change.touch(Subject::Everything);
    control.publish(change).await?;
    Ok(Json(Restored { tenants: tenants as u64, functions: functions as u64 }))
}

async fn census(db: &mut Connection) -> Result<(i64, i64, i64)> {
    const COUNTS: &str =
        "SELECT (SELECT COUNT(*) FROM tenants), (SELECT COUNT(*) FROM functions), (SELECT COUNT(*) FROM buckets)";
    Ok(sqlx::query_as(COUNTS).fetch_one(db).await?)
}

async fn load(db: &mut Connection, mut archive: Reader) -> Result<()> {
    let is_identifier = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let mut batch: Option<Batch> = None;
    while let Some(frame) = archive.read().await? {
        match (frame, &mut batch) {
            (Frame::Schema(migrations), _) if migrations > MIGRATIONS.len() => {
                refuse!(CONFLICT, "a newer linguine made this backup: upgrade the server first")
            }
            (Frame::Schema(_), _) => {}
            (Frame::Table(table, columns), _)
                if lasting_tables().contains(&&*table) && columns.iter().all(is_identifier) =>
            {
                if let Some(mut last) = batch.replace(Batch::new(&table, &columns)) {
                    last.flush(db).await?;
                }
            }
            (Frame::Row(values), Some(batch)) => batch.push(db, values).await?,
            _ => return Err(damaged()),
        }
    }
    if let Some(mut last) = batch {
        last.flush(db).await?;
    }
    Ok(())
}

/// Encrypts the restored secrets with this server's key.
async fn reseal(control: &Control, db: &mut Connection, old_key: Option<&SecretsKey>) -> Result<()> {
    let secrets =
        sqlx::query_as::<_, (String, String, String, Vec<u8>)>("SELECT tenant, function, name, sealed FROM secrets");
    for (tenant, function, name, sealed) in secrets.fetch_all(&mut *db).await? {
        let place = [tenant.as_str(), &function, &name];
        let Some(value) = old_key.unwrap_or(&control.key).open(place, &sealed) else {
            refuse!(
                CONFLICT,
                "the backup's secrets are encrypted with another key, and nothing was changed: add --secrets-key-file \
                 with the backed-up server's secrets.key, or a file that holds its LINGUINE_SECRETS_KEY"
            );
        };
        let update = sqlx::query("UPDATE secrets SET sealed = $4 WHERE tenant = $1 AND function = $2 AND name = $3");
        update
            .bind(&tenant)
            .bind(&function)
            .bind(&name)
            .bind(control.key.seal(place, &value))
            .execute(&mut *db)
            .await?;
    }
    control.key.claim(db).await
}
