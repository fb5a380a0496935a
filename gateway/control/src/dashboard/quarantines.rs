//! Versions that this node refuses to run for now.

use axum::Json;
use axum::extract::Path;
use http::StatusCode;
use serde::Serialize;
use tenant_sdk::Name;
use tenant_sdk::api::Page;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::api::{App, Operator, Routes, Scope, TenantQuery};
use crate::error::Result;
use crate::functions;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_quarantines)).routes(routes!(lift_quarantine))
}

#[derive(Serialize, ToSchema)]
struct Quarantine {
    tenant: String,
    function: String,
    version: u32,
    /// Why its last noodle ended.
    reason: String,
    remaining_ms: u64,
}

/// Lists this node's quarantined versions, in one page. The operator sees every tenant's unless one is named.
#[utoipa::path(get, path = "/quarantines", params(TenantQuery), responses((status = OK, body = Page<Quarantine>)))]
async fn list_quarantines(control: App, scope: Scope) -> Json<Page<Quarantine>> {
    let visible = control.gateway.quarantines().into_iter().filter(|it| scope.everyone || it.tenant == scope.tenant);
    let items = visible.map(|gateway::Quarantine { tenant, function, version, reason, remaining }| Quarantine {
        tenant,
        function,
        version,
        reason,
        remaining_ms: remaining.as_millis() as u64,
    });
    Json(Page { items: items.collect(), next: None })
}

/// Lets a function take calls on this node again, and forgives its crashes.
#[utoipa::path(delete, path = "/functions/{name}/quarantine", params(TenantQuery), responses((status = NO_CONTENT)))]
async fn lift_quarantine(control: App, _: Operator, scope: Scope, Path(name): Path<Name>) -> Result<StatusCode> {
    functions::require(&mut *control.store.snapshot().await?, &scope.tenant, &name).await?;
    control.gateway.lift_quarantine(&scope.tenant, &name);
    Ok(StatusCode::NO_CONTENT)
}
