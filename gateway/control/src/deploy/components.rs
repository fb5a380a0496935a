//! Components in the store, by tenant and hash, in chunks so that neither memory nor a lock is held for a whole one.

use std::fs::File;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::api::Upload;
use crate::error::{Result, refuse};
use crate::store::{self, Change, Connection};
use crate::{Control, tenants};

const CHUNK_BYTES: u64 = 2 << 20;

/// Refuses unless the tenant has the whole component, and returns its size.
pub async fn require(db: &mut Connection, tenant: &str, hash: &str) -> Result<u64> {
    let row =
        sqlx::query_scalar::<_, i64>("SELECT bytes FROM components WHERE tenant = $1 AND hash = $2 AND complete = 1");
    match row.bind(tenant).bind(hash).fetch_optional(db).await? {
        Some(bytes) => Ok(bytes as u64),
        None => refuse!(FAILED_DEPENDENCY, "the server does not have the component: upload it, and deploy again"),
    }
}

/// Stores a component. Each step can be repeated, so an upload that broke off is finished by the next.
pub async fn put(control: &Control, tenant: &str, upload: &Upload) -> Result<()> {
    let (hash, bytes) = (&upload.sha256, upload.bytes as i64);
    let mut db = control.store.write().await?;
    let standing = tenants::add_stored(&mut db, &control.config.limits, tenant, 0).await?;
    let renew = sqlx::query("UPDATE components SET uploaded = $3 WHERE tenant = $1 AND hash = $2");
    if renew.bind(tenant).bind(hash).bind(store::now()).execute(&mut *db).await?.rows_affected() == 0 {
        standing.check_room(bytes)?;
        tenants::add_stored(&mut db, &control.config.limits, tenant, bytes).await?;
        let insert = sqlx::query("INSERT INTO components (tenant, hash, bytes, uploaded) VALUES ($1, $2, $3, $4)");
        insert.bind(tenant).bind(hash).bind(bytes).bind(store::now()).execute(&mut *db).await?;
    }
    let mut file = tokio::fs::File::from_std(upload.file.reopen()?);
    for number in 0..upload.bytes.div_ceil(CHUNK_BYTES) {
        if number > 0 {
            db.commit().await?;
            db = control.store.write().await?;
        }
        let mut data = Vec::with_capacity(CHUNK_BYTES as usize);
        (&mut file).take(CHUNK_BYTES).read_to_end(&mut data).await?;
        let insert = sqlx::query("INSERT INTO chunks VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        insert.bind(tenant).bind(hash).bind(number as i64).bind(data).execute(&mut *db).await?;
    }
    let complete = sqlx::query(
        "UPDATE components SET complete = 1
         WHERE tenant = $1 AND hash = $2 AND $3 = (SELECT COUNT(*) FROM chunks WHERE tenant = $1 AND hash = $2)",
    );
    complete.bind(tenant).bind(hash).bind(upload.bytes.div_ceil(CHUNK_BYTES) as i64).execute(&mut *db).await?;
    Ok(db.commit().await?)
}

/// Copies a component out of the store.
pub async fn get(control: &Control, tenant: &str, hash: &str) -> Result<File> {
    let bytes = require(&mut *control.store.snapshot().await?, tenant, hash).await?;
    let mut file = tokio::fs::File::from_std(control.folder.scratch_file()?.into_file());
    let mut digest = Sha256::new();
    for number in 0..bytes.div_ceil(CHUNK_BYTES) as i64 {
        let chunk = sqlx::query_scalar("SELECT data FROM chunks WHERE tenant = $1 AND hash = $2 AND number = $3");
        let data: Vec<u8> = chunk.bind(tenant).bind(hash).bind(number).fetch_one(control.store.reader()).await?;
        digest.update(&data);
        file.write_all(&data).await?;
    }
    if hex::encode(digest.finalize()) != hash {
        return Err(anyhow::anyhow!("the component {hash} of {tenant} is damaged in the store").into());
    }
    file.flush().await?;
    Ok(file.into_std().await)
}

/// Deletes an upload, unless a version uses it.
pub async fn discard(control: &Control, tenant: &str, hash: &str) -> Result<()> {
    let mut change = control.store.change().await?;
    release(control, &mut change, tenant, &[hash.to_owned()]).await?;
    change.commit(&control.store).await.map(drop)
}

/// Deletes those of `hashes` that no version uses, and gives their bytes back to the tenant.
pub async fn release(control: &Control, change: &mut Change, tenant: &str, hashes: &[String]) -> Result<()> {
    for hash in hashes {
        // The tenant's row is locked first, as in `put`.
        tenants::add_stored(change.db(), &control.config.limits, tenant, 0).await?;
        let delete = sqlx::query_scalar::<_, i64>(
            "DELETE FROM components WHERE tenant = $1 AND hash = $2
             AND NOT EXISTS (SELECT 1 FROM versions WHERE tenant = $1 AND component = $2) RETURNING bytes",
        );
        if let Some(bytes) = delete.bind(tenant).bind(hash).fetch_optional(change.db()).await? {
            tenants::add_stored(change.db(), &control.config.limits, tenant, -bytes).await?;
            control.artifacts.collect_soon();
        }
    }
    Ok(())
}
