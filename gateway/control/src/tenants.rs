//! Tenants: their standing, limits and stored bytes.

use axum::Json;
use axum::extract::{Path, Query};
use gateway::DEFAULT_TENANT;
use http::StatusCode;
use tenant_sdk::Name;
use tenant_sdk::api::{
    CreatedTenant, LimitOverrides, NewTenant, Page, Paging, Role, Tenant, TenantLimits, TenantPatch,
};
use tenant_sdk::units::Size;
use utoipa_axum::routes;

use crate::api::{App, Caller, Operator, Routes};
use crate::error::{Error, Result, refusal, refuse};
use crate::store::{self, Change, Connection, Subject};
use crate::{Control, accounts, tokens};

/// What decides whether a tenant may do something.
#[derive(Clone)]
pub struct Standing {
    pub suspended: bool,
    pub overrides: LimitOverrides,
    pub limits: TenantLimits,
    pub stored: u64,
}

impl Standing {
    /// Reads the columns `suspended`, `limits` and `stored`.
    pub fn new(defaults: &TenantLimits, (suspended, overrides, stored): (i64, String, i64)) -> Result<Self> {
        let overrides = serde_json::from_str(&overrides)?;
        Ok(Self { suspended: suspended != 0, limits: defaults.with(&overrides), overrides, stored: stored as u64 })
    }

    /// Refuses to store `more` bytes past the quota. Freeing bytes is always allowed.
    pub fn check_room(&self, more: i64) -> Result<()> {
        let (stored, quota) = (Size(self.stored), self.limits.storage);
        if more > 0 && stored.0 + more as u64 > quota.0 {
            refuse!(
                CONFLICT,
                "{more} more bytes would pass the tenant's storage quota of {quota}, of which {stored} is used: delete \
                 functions or keys, or ask the operator for more"
            );
        }
        Ok(())
    }
}

fn no_such_tenant(name: &str) -> Error {
    refusal!(NOT_FOUND, "there is no tenant {name}: `linguine tenant list` shows those there are")
}

pub async fn standing(control: &Control, db: &mut Connection, name: &str) -> Result<Standing> {
    let row = sqlx::query_as("SELECT suspended, limits, stored FROM tenants WHERE name = $1").bind(name);
    Standing::new(&control.config.limits, row.fetch_optional(db).await?.ok_or_else(|| no_such_tenant(name))?)
}

/// Adds `bytes` to what a tenant stores, and returns its standing from before. The tenant's row stays locked until
/// the transaction ends, which keeps its quota and its buckets exact across nodes.
pub async fn add_stored(db: &mut Connection, defaults: &TenantLimits, name: &str, bytes: i64) -> Result<Standing> {
    let row = sqlx::query_as(
        "UPDATE tenants SET stored = stored + $2 WHERE name = $1 RETURNING suspended, limits, stored - $2",
    );
    Standing::new(defaults, row.bind(name).bind(bytes).fetch_optional(db).await?.ok_or_else(|| no_such_tenant(name))?)
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_tenants, create_tenant)).routes(routes!(get_tenant, set_tenant, delete_tenant))
}

async fn describe(control: &Control, db: &mut Connection, name: &str) -> Result<Tenant> {
    let Standing { suspended, overrides, limits, stored } = standing(control, db, name).await?;
    let row = sqlx::query_as(
        "SELECT created, (SELECT COUNT(*) FROM functions WHERE tenant = $1) FROM tenants WHERE name = $1",
    );
    let (created, functions): (i64, i64) = row.bind(name).fetch_one(&mut *db).await?;
    let (plan, cap) = accounts::subscription(db, name).await?;
    Ok(Tenant {
        name: name.to_owned(),
        suspended,
        plan,
        cap,
        limits,
        overrides,
        domains: crate::routes::domains(db, name).await?,
        functions: functions as u64,
        stored_bytes: stored,
        created: store::time(created),
    })
}

/// Lists the tenants.
#[utoipa::path(get, path = "/tenants", params(Paging), responses((status = OK, body = Page<Tenant>)))]
async fn list_tenants(control: App, _: Operator, Query(paging): Query<Paging>) -> Result<Json<Page<Tenant>>> {
    let mut db = control.store.snapshot().await?;
    let names = sqlx::query_scalar::<_, String>("SELECT name FROM tenants WHERE name > $1 ORDER BY name LIMIT $2");
    let mut tenants = Vec::new();
    for name in names.bind(paging.after()).bind(paging.rows()).fetch_all(&mut *db).await? {
        tenants.push(describe(&control, &mut db, &name).await?);
    }
    Ok(Json(paging.page(tenants, |tenant| tenant.name.clone())))
}

/// Shows a tenant, to the operator or to itself.
#[utoipa::path(get, path = "/tenants/{tenant}", responses((status = OK, body = Tenant)))]
async fn get_tenant(control: App, caller: Caller, Path(tenant): Path<Name>) -> Result<Json<Tenant>> {
    if !caller.manages(&tenant) {
        refuse!(FORBIDDEN, "this token does not manage the tenant {tenant}");
    }
    Ok(Json(describe(&control, &mut *control.store.snapshot().await?, &tenant).await?))
}

/// Makes a tenant and its first token.
#[utoipa::path(post, path = "/tenants", responses((status = CREATED, body = CreatedTenant)))]
async fn create_tenant(
    control: App,
    _: Operator,
    Json(new): Json<NewTenant>,
) -> Result<(StatusCode, Json<CreatedTenant>)> {
    let name = new.name.as_str();
    let mut change = control.store.change().await?;
    let insert = sqlx::query("INSERT INTO tenants (name, created) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    if insert.bind(name).bind(store::now()).execute(change.db()).await?.rows_affected() == 0 {
        refuse!(CONFLICT, "the tenant {name} exists: change it with `linguine tenant set {name}`");
    }
    let used = sqlx::query("SELECT name FROM used_names WHERE name = $1").bind(name);
    if used.fetch_optional(change.db()).await?.is_some() {
        refuse!(CONFLICT, "a deleted tenant's usage is kept under the name {name}: choose another name");
    }
    apply(&control, &mut change, name, &new.settings).await?;
    let token = tokens::issue(&mut change, Role::Tenant, Some(name), "first token").await?.token;
    control.publish(change).await?;
    accounts::settle_for(&control, &new.settings).await;
    Ok((StatusCode::CREATED, Json(CreatedTenant { name: name.to_owned(), token })))
}

/// Changes a tenant's standing, limits or domains.
#[utoipa::path(patch, path = "/tenants/{tenant}", responses((status = OK, body = Tenant)))]
async fn set_tenant(
    control: App,
    _: Operator,
    Path(tenant): Path<Name>,
    Json(patch): Json<TenantPatch>,
) -> Result<Json<Tenant>> {
    // Whether a tenant's currency may change depends on its usage so far.
    accounts::settle_for(&control, &patch).await;
    let mut change = control.store.change().await?;
    apply(&control, &mut change, &tenant, &patch).await?;
    let described = describe(&control, change.db(), &tenant).await?;
    control.publish(change).await?;
    accounts::settle_for(&control, &patch).await;
    Ok(Json(described))
}

async fn apply(control: &Control, change: &mut Change, name: &str, patch: &TenantPatch) -> Result<()> {
    let Standing { suspended, mut overrides, .. } = standing(control, change.db(), name).await?;
    patch.unset.iter().try_for_each(|key| overrides.unset(key))?;
    let overrides = patch.limits.or(&overrides);
    overrides.check()?;
    let update = sqlx::query("UPDATE tenants SET suspended = $2, limits = $3 WHERE name = $1").bind(name);
    let update = update.bind(i64::from(patch.suspended.unwrap_or(suspended))).bind(serde_json::to_string(&overrides)?);
    update.execute(change.db()).await?;
    crate::routes::assign_domains(change, name, &patch.add_domains, &patch.remove_domains).await?;
    accounts::subscribe(change.db(), name, patch).await?;
    change.touch(Subject::Tenant(name.to_owned()));
    Ok(())
}

/// Deletes a tenant and all that it has, except its usage.
#[utoipa::path(delete, path = "/tenants/{tenant}", responses((status = NO_CONTENT)))]
async fn delete_tenant(control: App, _: Operator, Path(tenant): Path<Name>) -> Result<StatusCode> {
    if tenant.as_str() == DEFAULT_TENANT {
        refuse!(CONFLICT, "the tenant {tenant} cannot be deleted: delete its functions, or suspend it");
    }
    let mut change = control.store.change().await?;
    let delete = sqlx::query("DELETE FROM tenants WHERE name = $1").bind(tenant.as_str());
    if delete.execute(change.db()).await?.rows_affected() == 0 {
        return Err(no_such_tenant(&tenant));
    }
    change.touch(Subject::Tenant(tenant.to_string()));
    change.touch(Subject::Tokens(Some(tenant.to_string())));
    change.touch(Subject::Routes);
    control.publish(change).await?;
    Ok(StatusCode::NO_CONTENT)
}
