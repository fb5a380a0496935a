//! Secrets: encrypted in the store under a key that is never in it, and given to their own function alone.

use std::str::FromStr;

use anyhow::Context;
use axum::Json;
use axum::extract::{Path, Query};
use chacha20poly1305::aead::{Aead, Generate, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use http::StatusCode;
use tenant_sdk::Name;
use tenant_sdk::api::{Page, Paging, Secret, SecretValue};
use tenant_sdk::manifest::EnvName;
use utoipa_axum::routes;

use crate::api::{App, Routes, Scope, TenantQuery};
use crate::error::{Result, refuse};
use crate::functions;
use crate::store::{self, Connection, Store, Subject};

/// The file in the data folder that holds a single machine's generated key.
pub const KEY_FILE: &str = "secrets.key";
/// Bytes of one function's secrets, as stored.
const MAX_BYTES: i64 = 64 << 10;

/// The key that encrypts every secret.
#[derive(Clone)]
pub struct SecretsKey(XChaCha20Poly1305);

impl FromStr for SecretsKey {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let cipher = hex::decode(text.trim()).ok().and_then(|key| XChaCha20Poly1305::new_from_slice(&key).ok());
        cipher.map(Self).context("the secrets' key must be 64 hex digits: make one with `openssl rand -hex 32`")
    }
}

/// A secret's tenant, function and name. It decrypts in no other place, so moving its row reveals nothing.
pub(crate) type Place<'a> = [&'a str; 3];

const KEY_CHECK: Place<'static> = ["", "", "key check"];

impl SecretsKey {
    pub(crate) fn seal(&self, place: Place<'_>, value: &str) -> Vec<u8> {
        let nonce = XNonce::generate();
        let sealed = self.0.encrypt(&nonce, Payload { msg: value.as_bytes(), aad: place.join("/").as_bytes() });
        [nonce.as_slice(), &sealed.expect("a secret is far below the cipher's limit")].concat()
    }

    pub(crate) fn open(&self, place: Place<'_>, sealed: &[u8]) -> Option<String> {
        let (nonce, msg) = sealed.split_first_chunk::<24>()?;
        let value = self.0.decrypt(&XNonce::from(*nonce), Payload { msg, aad: place.join("/").as_bytes() });
        String::from_utf8(value.ok()?).ok()
    }

    /// Records that this is the store's key.
    pub(crate) async fn claim(&self, db: &mut Connection) -> Result<()> {
        sqlx::query("DELETE FROM key_check").execute(&mut *db).await?;
        sqlx::query("INSERT INTO key_check VALUES ($1)").bind(self.seal(KEY_CHECK, "")).execute(db).await?;
        Ok(())
    }

    /// Refuses a key that differs from the one that the store's secrets, or its other nodes, use.
    pub(crate) async fn verify(&self, store: &Store, forget_secrets: bool) -> Result<()> {
        let mut change = store.change().await?;
        let check =
            sqlx::query_scalar::<_, Vec<u8>>("SELECT sealed FROM key_check").fetch_optional(change.db()).await?;
        if check.as_ref().is_some_and(|sealed| self.open(KEY_CHECK, sealed).is_some()) {
            return Ok(());
        }
        let lost = sqlx::query("DELETE FROM secrets").execute(change.db()).await?.rows_affected();
        if !forget_secrets && (lost > 0 || (check.is_some() && store.cluster_url().is_some())) {
            refuse!(
                CONFLICT,
                "this is not the key that the store's secrets are encrypted with: set LINGUINE_SECRETS_KEY to that key. \
                 If it is lost, start once with --forget-secrets, which deletes all {lost} of them"
            );
        }
        self.claim(change.db()).await?;
        change.touch(Subject::Everything);
        change.commit(store).await.map(drop)
    }
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_secrets)).routes(routes!(set_secret, delete_secret))
}

/// Lists the names of a function's secrets.
#[utoipa::path(get, path = "/functions/{name}/secrets", params(TenantQuery, Paging), responses((status = OK, body = Page<Secret>)))]
async fn list_secrets(
    control: App,
    Scope { tenant, .. }: Scope,
    Path(name): Path<Name>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Secret>>> {
    let mut db = control.store.snapshot().await?;
    functions::require(&mut db, &tenant, &name).await?;
    let rows = sqlx::query_as::<_, (String, i64)>(
        "SELECT name, updated FROM secrets WHERE tenant = $1 AND function = $2 AND name > $3 ORDER BY name LIMIT $4",
    );
    let rows =
        rows.bind(&tenant).bind(name.as_str()).bind(paging.after()).bind(paging.rows()).fetch_all(&mut *db).await?;
    let secrets = rows.into_iter().map(|(name, updated)| Secret { name, updated: store::time(updated) });
    Ok(Json(paging.page(secrets.collect(), |secret| secret.name.clone())))
}

/// Sets a secret. On return, new calls of the function see it.
#[utoipa::path(put, path = "/functions/{name}/secrets/{secret}", params(TenantQuery), responses((status = OK, body = Secret)))]
async fn set_secret(
    control: App,
    Scope { tenant, .. }: Scope,
    Path((name, secret)): Path<(Name, EnvName)>,
    Json(SecretValue { value }): Json<SecretValue>,
) -> Result<Json<Secret>> {
    if value.contains('\0') {
        refuse!(UNPROCESSABLE_ENTITY, "a secret cannot hold a NUL: encode it as text first, in base64 for example");
    }
    let (sealed, updated) = (control.key.seal([&tenant, &name, &secret], &value), store::now());
    let mut change = control.store.change().await?;
    functions::require(change.db(), &tenant, &name).await?;
    let insert = sqlx::query(
        "INSERT INTO secrets VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (tenant, function, name) DO UPDATE SET sealed = $4, updated = $5",
    );
    insert
        .bind(&tenant)
        .bind(name.as_str())
        .bind(secret.as_str())
        .bind(sealed)
        .bind(updated)
        .execute(change.db())
        .await?;
    let total = sqlx::query_scalar::<_, i64>(
        "SELECT CAST(SUM(length(name) + length(sealed)) AS BIGINT) FROM secrets WHERE tenant = $1 AND function = $2",
    );
    if total.bind(&tenant).bind(name.as_str()).fetch_one(change.db()).await? > MAX_BYTES {
        refuse!(
            PAYLOAD_TOO_LARGE,
            "a function's secrets hold at most 64KiB together: shorten this one, or delete others"
        );
    }
    change.touch_function(&tenant, &name);
    control.publish(change).await?;
    Ok(Json(Secret { name: secret.to_string(), updated: store::time(updated) }))
}

/// Deletes a secret.
#[utoipa::path(delete, path = "/functions/{name}/secrets/{secret}", params(TenantQuery), responses((status = NO_CONTENT)))]
async fn delete_secret(
    control: App,
    Scope { tenant, .. }: Scope,
    Path((name, secret)): Path<(Name, EnvName)>,
) -> Result<StatusCode> {
    let mut change = control.store.change().await?;
    functions::require(change.db(), &tenant, &name).await?;
    let delete = sqlx::query("DELETE FROM secrets WHERE tenant = $1 AND function = $2 AND name = $3");
    if delete.bind(&tenant).bind(name.as_str()).bind(secret.as_str()).execute(change.db()).await?.rows_affected() == 0 {
        refuse!(NOT_FOUND, "{name} has no secret {secret}: `linguine secret list {name}` shows those it has");
    }
    change.touch_function(&tenant, &name);
    control.publish(change).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_with_its_key_and_in_its_place() {
        let [key, other] = ["1", "2"].map(|digit| digit.repeat(64).parse::<SecretsKey>().unwrap());
        let sealed = key.seal(["acme", "app", "KEY"], "hunter2");
        assert_eq!(key.open(["acme", "app", "KEY"], &sealed).as_deref(), Some("hunter2"));
        assert_eq!(key.open(["zed", "app", "KEY"], &sealed), None);
        assert_eq!(other.open(["acme", "app", "KEY"], &sealed), None);
        assert_ne!(key.seal(["acme", "app", "KEY"], "hunter2"), sealed);
    }
}
