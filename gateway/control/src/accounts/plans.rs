//! The operator's price plans, and which plan and cap each tenant has.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query};
use billing::{NamedPlan, Plan};
use http::StatusCode;
use rust_decimal::Decimal;
use tenant_sdk::Name;
use tenant_sdk::api::{NONE, Page, Paging, TenantPatch};
use utoipa_axum::routes;

use super::{settle, terms};
use crate::Control;
use crate::api::{App, Operator, Routes};
use crate::error::{Error, Result, refusal, refuse};
use crate::store::Connection;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_plans)).routes(routes!(set_plan, delete_plan))
}

fn no_such_plan(name: &str) -> Error {
    refusal!(NOT_FOUND, "there is no plan {name}: see `linguine plan list`, or make it with `linguine plan set`")
}

/// A tenant's plan and cap.
pub async fn subscription(db: &mut Connection, tenant: &str) -> Result<(Option<String>, Option<String>)> {
    let row = sqlx::query_as("SELECT plan, cap FROM subscriptions WHERE tenant = $1").bind(tenant);
    Ok(row.fetch_optional(db).await?.unwrap_or_default())
}

/// Applies a patch's plan and cap, within a change.
pub async fn subscribe(db: &mut Connection, tenant: &str, patch: &TenantPatch) -> Result<()> {
    let patched = |new: &Option<String>, old| match new.as_deref().map(str::trim) {
        Some(NONE) => None,
        Some(new) => Some(new.to_owned()),
        None => old,
    };
    let (name, cap) = subscription(db, tenant).await?;
    let (name, cap) = (patched(&patch.plan, name), patched(&patch.cap, cap));
    if cap.as_ref().is_some_and(|cap| !Decimal::from_str_exact(cap).is_ok_and(|cap| cap >= Decimal::ZERO)) {
        refuse!(UNPROCESSABLE_ENTITY, "a cap is an amount in the plan's currency, such as 25 or 0.50, or `{NONE}`");
    }
    let mut plan = None;
    if let Some(name) = &name {
        let text = sqlx::query_scalar::<_, String>("SELECT plan FROM plans WHERE name = $1").bind(name);
        plan = Some(serde_json::from_str(&text.fetch_optional(&mut *db).await?.ok_or_else(|| no_such_plan(name))?)?);
    }
    terms::set(db, tenant, name.as_deref().zip(plan.as_ref())).await?;
    let upsert = sqlx::query(
        "INSERT INTO subscriptions VALUES ($1, NULLIF($2, ''), NULLIF($3, ''))
         ON CONFLICT (tenant) DO UPDATE SET plan = excluded.plan, cap = excluded.cap",
    );
    upsert.bind(tenant).bind(name.unwrap_or_default()).bind(cap.unwrap_or_default()).execute(db).await?;
    Ok(())
}

/// Rolls up and checks the caps at once, if the patch concerns them.
pub async fn settle_for(control: &Arc<Control>, patch: &TenantPatch) {
    if patch.plan.is_some() || patch.cap.is_some() {
        settle(control).await;
    }
}

async fn subscribers(db: &mut Connection, plan: &str) -> Result<Vec<String>> {
    let tenants = sqlx::query_scalar("SELECT tenant FROM subscriptions WHERE plan = $1 ORDER BY tenant");
    Ok(tenants.bind(plan).fetch_all(db).await?)
}

/// Lists the price plans.
#[utoipa::path(get, path = "/plans", params(Paging), responses((status = OK, body = Page<NamedPlan>)))]
async fn list_plans(control: App, _: Operator, Query(paging): Query<Paging>) -> Result<Json<Page<NamedPlan>>> {
    let rows = sqlx::query_as::<_, (String, String, i64)>(
        "SELECT name, plan, (SELECT COUNT(*) FROM subscriptions WHERE subscriptions.plan = plans.name)
         FROM plans WHERE name > $1 ORDER BY name LIMIT $2",
    );
    let mut plans = Vec::new();
    for (name, plan, tenants) in rows.bind(paging.after()).bind(paging.rows()).fetch_all(control.store.reader()).await?
    {
        plans.push(NamedPlan { name, tenants: tenants as u64, plan: serde_json::from_str(&plan)? });
    }
    Ok(Json(paging.page(plans, |plan| plan.name.clone())))
}

/// Makes or changes a plan. Its tenants pay the new prices for calls that arrive from now on.
#[utoipa::path(put, path = "/plans/{plan}", responses((status = OK, body = NamedPlan)))]
async fn set_plan(
    control: App,
    _: Operator,
    Path(name): Path<Name>,
    Json(plan): Json<Plan>,
) -> Result<Json<NamedPlan>> {
    let plan = plan.checked().map_err(|error| refusal!(UNPROCESSABLE_ENTITY, "{error}"))?;
    if name.as_str() == NONE {
        refuse!(UNPROCESSABLE_ENTITY, "`--plan {NONE}` takes a tenant off its plan: choose another name");
    }
    settle(&control).await;
    let mut change = control.store.change().await?;
    let upsert = sqlx::query("INSERT INTO plans VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET plan = excluded.plan");
    upsert.bind(name.as_str()).bind(serde_json::to_string(&plan)?).execute(change.db()).await?;
    let tenants = subscribers(change.db(), &name).await?;
    for tenant in &tenants {
        terms::set(change.db(), tenant, Some((name.as_str(), &plan))).await?;
    }
    control.publish(change).await?;
    settle(&control).await;
    Ok(Json(NamedPlan { name: name.to_string(), tenants: tenants.len() as u64, plan }))
}

/// Deletes a plan that no tenant is on. Past invoices keep its prices.
#[utoipa::path(delete, path = "/plans/{plan}", responses((status = NO_CONTENT)))]
async fn delete_plan(control: App, _: Operator, Path(name): Path<Name>) -> Result<StatusCode> {
    let mut change = control.store.change().await?;
    if let Some(tenant) = subscribers(change.db(), &name).await?.first() {
        refuse!(CONFLICT, "{tenant} is on the plan {name}: move it with `linguine tenant set {tenant} --plan OTHER`");
    }
    let delete = sqlx::query("DELETE FROM plans WHERE name = $1").bind(name.as_str());
    if delete.execute(change.db()).await?.rows_affected() == 0 {
        return Err(no_such_plan(&name));
    }
    control.publish(change).await?;
    Ok(StatusCode::NO_CONTENT)
}
