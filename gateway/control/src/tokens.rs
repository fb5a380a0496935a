//! Tokens. The store holds only their hashes, and each node checks them from memory.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Path, Query};
use http::StatusCode;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tenant_sdk::api::{CreatedToken, Identity, NewToken, Page, Paging, Role, Token};
use tenant_sdk::client::OPERATOR_TOKEN_FILE;
use utoipa_axum::routes;

use crate::api::{App, Caller, Routes, Scope, TenantQuery};
use crate::data_folder::DataFolder;
use crate::error::{Result, refuse};
use crate::store::{self, Change, Connection, Store, Subject};
use crate::{random_hex, tenants};

const MAX_TOKENS: i64 = 1000;
const MAX_LABEL_BYTES: usize = 200;

/// Every valid token's hash and holder, by the token's id.
#[derive(Default)]
pub struct Tokens(RwLock<HashMap<String, (Vec<u8>, Caller)>>);

impl Tokens {
    pub fn identify(&self, token: &str) -> Option<Caller> {
        let digest = hash(token);
        let tokens = self.0.read();
        let (known, caller) = tokens.get(Token::id_of(token)?)?;
        bool::from(known.ct_eq(&digest)).then(|| caller.clone())
    }

    pub async fn reload_all(&self, db: &mut Connection) -> Result<()> {
        let rows = sqlx::query_as("SELECT id, hash, role, tenant FROM tokens").fetch_all(db).await?;
        self.replace(|_| true, rows);
        Ok(())
    }

    /// Reads again the tokens of `tenant`, or those that have none.
    pub async fn reload(&self, db: &mut Connection, tenant: Option<&str>) -> Result<()> {
        let rows = sqlx::query_as("SELECT id, hash, role, tenant FROM tokens WHERE COALESCE(tenant, '') = $1");
        let rows = rows.bind(tenant.unwrap_or_default()).fetch_all(db).await?;
        self.replace(|caller| caller.tenant() == tenant, rows);
        Ok(())
    }

    fn replace(&self, is_stale: impl Fn(&Caller) -> bool, rows: Vec<(String, Vec<u8>, String, Option<String>)>) {
        let mut tokens = self.0.write();
        tokens.retain(|_, (_, caller)| !is_stale(caller));
        for (id, hash, role, tenant) in rows {
            let caller = match tenant {
                Some(tenant) => Caller::Tenant(tenant.into()),
                None if role == Role::Operator.as_str() => Caller::Operator,
                None => Caller::Metrics,
            };
            tokens.insert(id, (hash, caller));
        }
    }
}

/// A token is 256 random bits, so a fast hash is as good as a slow one.
fn hash(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

pub async fn issue(change: &mut Change, role: Role, tenant: Option<&str>, label: &str) -> Result<CreatedToken> {
    let id = random_hex(8);
    let token = format!("lgn_{id}_{}", random_hex(32));
    let insert = sqlx::query("INSERT INTO tokens VALUES ($1, $2, $3, NULLIF($4, ''), $5, $6)");
    let insert = insert.bind(&id).bind(hash(&token).to_vec()).bind(role.as_str()).bind(tenant.unwrap_or_default());
    insert.bind(label).bind(store::now()).execute(change.db()).await?;
    change.touch(Subject::Tokens(tenant.map(str::to_owned)));
    Ok(CreatedToken { id, token })
}

/// Leaves a valid operator's token in the data folder. If the file was deleted, the token it held is revoked.
pub async fn ensure_operator_token(store: &Store, folder: &DataFolder, node: &str) -> Result<()> {
    let saved = folder.read(OPERATOR_TOKEN_FILE)?.unwrap_or_default();
    let valid = sqlx::query("SELECT id FROM tokens WHERE hash = $1 AND role = 'operator'").bind(hash(&saved).to_vec());
    if valid.fetch_optional(store.reader()).await?.is_some() {
        return Ok(());
    }
    let label = format!("{OPERATOR_TOKEN_FILE} of node {node}");
    let mut change = store.change().await?;
    sqlx::query("DELETE FROM tokens WHERE role = 'operator' AND label = $1").bind(&label).execute(change.db()).await?;
    let created = issue(&mut change, Role::Operator, None, &label).await?;
    change.commit(store).await?;
    Ok(folder.write(OPERATOR_TOKEN_FILE, &created.token)?)
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(whoami)).routes(routes!(list_tokens, create_token)).routes(routes!(revoke_token))
}

/// Says whose token this is.
#[utoipa::path(get, path = "/whoami", params(TenantQuery), responses((status = OK, body = Identity)))]
async fn whoami(scope: Scope) -> Json<Identity> {
    let tenant = scope.caller.tenant().map(str::to_owned);
    Json(Identity { role: if tenant.is_some() { Role::Tenant } else { Role::Operator }, tenant })
}

/// The tenant whose tokens a request covers, or nothing for all tokens.
fn owner(scope: &Scope) -> &str {
    if scope.everyone { "" } else { &scope.tenant }
}

/// Lists a tenant's tokens, or all tokens for an operator who names no tenant.
#[utoipa::path(get, path = "/tokens", params(TenantQuery, Paging), responses((status = OK, body = Page<Token>)))]
async fn list_tokens(control: App, scope: Scope, Query(paging): Query<Paging>) -> Result<Json<Page<Token>>> {
    let rows = sqlx::query_as::<_, (String, String, Option<String>, String, i64)>(
        "SELECT id, role, tenant, label, created FROM tokens WHERE ($1 = '' OR tenant = $1) AND id > $2
         ORDER BY id LIMIT $3",
    );
    let rows = rows.bind(owner(&scope)).bind(paging.after()).bind(paging.rows());
    let tokens = rows.fetch_all(control.store.reader()).await?.into_iter().map(|(id, role, tenant, label, created)| {
        Ok(Token { id, role: serde_json::from_value(role.into())?, tenant, label, created: store::time(created) })
    });
    Ok(Json(paging.page(tokens.collect::<Result<_>>()?, |token: &Token| token.id.clone())))
}

/// Makes a token. Only the operator can make one that is not a tenant's.
#[utoipa::path(post, path = "/tokens", params(TenantQuery), responses((status = CREATED, body = CreatedToken)))]
async fn create_token(
    control: App,
    scope: Scope,
    Json(new): Json<NewToken>,
) -> Result<(StatusCode, Json<CreatedToken>)> {
    if new.label.len() > MAX_LABEL_BYTES || new.label.contains(char::is_control) {
        refuse!(UNPROCESSABLE_ENTITY, "make the label one line of at most {MAX_LABEL_BYTES} bytes");
    }
    let tenant = (new.role == Role::Tenant).then_some(scope.tenant.as_str());
    if tenant.is_none() && !scope.everyone {
        refuse!(FORBIDDEN, "only the operator makes {} tokens, and without --tenant", new.role.as_str());
    }
    let mut change = control.store.change().await?;
    tenants::standing(&control, change.db(), &scope.tenant).await?;
    let count = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM tokens WHERE tenant = $1").bind(&scope.tenant);
    if tenant.is_some() && count.fetch_one(change.db()).await? >= MAX_TOKENS {
        refuse!(CONFLICT, "a tenant has at most {MAX_TOKENS} tokens: revoke some with `linguine token revoke ID`");
    }
    let created = issue(&mut change, new.role, tenant, &new.label).await?;
    control.publish(change).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// Revokes a token. On return no node accepts it.
#[utoipa::path(delete, path = "/tokens/{id}", params(TenantQuery), responses((status = NO_CONTENT)))]
async fn revoke_token(control: App, scope: Scope, Path(id): Path<String>) -> Result<StatusCode> {
    let mut change = control.store.change().await?;
    let revoke = sqlx::query_as::<_, (String, Option<String>)>(
        "DELETE FROM tokens WHERE id = $1 AND ($2 = '' OR tenant = $2) RETURNING role, tenant",
    );
    let Some((role, tenant)) = revoke.bind(id).bind(owner(&scope)).fetch_optional(change.db()).await? else {
        refuse!(NOT_FOUND, "there is no token with that id: `linguine token list` shows the ids");
    };
    let operators = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM tokens WHERE role = 'operator'");
    if role == Role::Operator.as_str() && operators.fetch_one(change.db()).await? == 0 {
        refuse!(CONFLICT, "that is the operator's last token: first run `linguine token create --operator`");
    }
    change.touch(Subject::Tokens(tenant));
    control.publish(change).await?;
    Ok(StatusCode::NO_CONTENT)
}
