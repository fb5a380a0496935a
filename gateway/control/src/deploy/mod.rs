//! Deploys. A component is compiled and tried before one change to the store makes it live, so a failure or a crash
//! at any step leaves the live version as it was.

mod artifacts;
pub mod collect;
pub mod components;

use std::fmt::Display;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use http::StatusCode;
use tenant_sdk::Name;
use tenant_sdk::api::{Component, Deploy, Deployed, Settings, Share, TenantLimits};
use tenant_sdk::units::Size;
use utoipa_axum::routes;

pub use self::artifacts::Artifacts;
use self::artifacts::Pinned;
use crate::api::{App, Caller, Routes, Scope, TenantQuery, Upload};
use crate::error::{Result, refuse};
use crate::node::{self, Selection};
use crate::store::{self, Change, Connection};
use crate::tenants::{self, Standing};
use crate::{Control, buckets, functions};

const MAX_SETTINGS_BYTES: usize = 64 << 10;
const MAX_BUCKETS: usize = 256;
const MAX_SCHEDULES: usize = 16;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(upload_component)).routes(routes!(deploy_version))
}

/// Compiles and stores a component. One that no deploy uses is deleted after some minutes.
#[utoipa::path(
    put, path = "/components/{sha256}", params(TenantQuery),
    request_body(content_type = "application/wasm"), responses((status = OK, body = Component)),
)]
async fn upload_component(
    control: App,
    scope: Scope,
    Path(sha256): Path<String>,
    body: Body,
) -> Result<Json<Component>> {
    let _admission = control.artifacts.admit(&scope.tenant)?;
    let standing = deployer(&control, &scope).await?;
    let upload = Upload::receive(&control, body, |bytes| check_size(&standing.limits, bytes)).await?;
    if upload.sha256 != sha256 {
        refuse!(
            UNPROCESSABLE_ENTITY,
            "the upload's SHA-256 is {}: if the file was changing, deploy again",
            upload.sha256
        );
    }
    keep(&control, &scope.tenant, &standing.limits, &upload).await?;
    Ok(Json(Component { sha256, bytes: upload.bytes }))
}

/// Makes a new version live, and the function if it is new. On return it answers on every node.
#[utoipa::path(
    post, path = "/functions/{name}/versions", params(TenantQuery),
    responses((status = CREATED, body = Deployed), (status = FAILED_DEPENDENCY, description = "Upload the component first")),
)]
async fn deploy_version(
    control: App,
    scope: Scope,
    Path(name): Path<Name>,
    Json(request): Json<Deploy>,
) -> Result<(StatusCode, Json<Deployed>)> {
    let Deploy { component, bytes, settings } = request;
    if component.len() != 64 || !component.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) {
        refuse!(UNPROCESSABLE_ENTITY, "give the component as its SHA-256, in 64 lower-case hex digits");
    }
    check_size(&deployer(&control, &scope).await?.limits, bytes.unwrap_or_default())?;
    Ok((StatusCode::CREATED, Json(deploy(&control, &scope.tenant, &name, &component, &settings).await?)))
}

/// Deploys a file of the server's own machine, unless it is what the function runs already.
pub async fn from_file(
    control: &Arc<Control>,
    tenant: &str,
    name: &Name,
    file: tokio::fs::File,
    settings: &Settings,
) -> Result<Deployed> {
    let limits = tenants::standing(control, &mut *control.store.snapshot().await?, tenant).await?.limits;
    let body = Body::from_stream(tokio_util::io::ReaderStream::with_capacity(file, 1 << 20));
    let upload = Upload::receive(control, body, |bytes| check_size(&limits, bytes)).await?;
    let live = sqlx::query_scalar::<_, i64>(
        "SELECT number FROM versions
         WHERE tenant = $1 AND function = $2 AND percent = 100 AND component = $3 AND settings = $4",
    );
    let live = live.bind(tenant).bind(name.as_str()).bind(&upload.sha256).bind(serde_json::to_string(settings)?);
    if let Some(version) = live.fetch_optional(control.store.reader()).await? {
        compile_stored(control, tenant, &upload.sha256).await?;
        return Ok(deployed(control, tenant, name, version as u32, Vec::new()));
    }
    keep(control, tenant, &limits, &upload).await?;
    deploy(control, tenant, name, &upload.sha256, settings).await
}

/// Makes sure that this node has the compiled code of a stored component.
pub async fn compile_stored(control: &Control, tenant: &str, hash: &str) -> Result<Pinned> {
    let limits = tenants::standing(control, &mut *control.store.snapshot().await?, tenant).await?.limits;
    control.artifacts.ensure(&control.folder, (tenant, hash), &limits, components::get(control, tenant, hash)).await
}

/// The standing of a tenant that may deploy.
async fn deployer(control: &Control, scope: &Scope) -> Result<Standing> {
    let standing = tenants::standing(control, &mut *control.store.snapshot().await?, &scope.tenant).await?;
    if standing.suspended && scope.caller != Caller::Operator {
        refuse!(FORBIDDEN, "the tenant {} is suspended: ask the operator to resume it", scope.tenant);
    }
    Ok(standing)
}

fn check_size(limits: &TenantLimits, bytes: u64) -> Result<()> {
    if Size(bytes) > limits.component {
        let limit = limits.component;
        refuse!(PAYLOAD_TOO_LARGE, "the component is larger than the limit of {limit}: shrink it, or ask the operator");
    }
    Ok(())
}

/// Stores an upload, if it compiles.
async fn keep(control: &Control, tenant: &str, limits: &TenantLimits, upload: &Upload) -> Result<()> {
    let component = async {
        let mut db = control.store.snapshot().await?;
        if components::require(&mut db, tenant, &upload.sha256).await.is_err() {
            tenants::standing(control, &mut db, tenant).await?.check_room(upload.bytes as i64)?;
            drop(db);
            control.artifacts.check_room(tenant, limits).await?;
        }
        Ok(std::fs::File::open(upload.file.path())?)
    };
    let _artifact = control.artifacts.ensure(&control.folder, (tenant, &upload.sha256), limits, component).await?;
    components::put(control, tenant, upload).await
}

async fn deploy(
    control: &Arc<Control>,
    tenant: &str,
    name: &Name,
    hash: &str,
    settings: &Settings,
) -> Result<Deployed> {
    let admission = control.artifacts.admit(tenant)?;
    let mut db = control.store.snapshot().await?;
    let limits = check(control, &mut db, tenant, name, hash, settings).await?;
    let secrets = node::secrets(control, &mut db, Selection::Function(tenant, name)).await?;
    drop(db);

    let artifact = compile_stored(control, tenant, hash).await?;
    let candidate = node::version_spec(artifact.to_path_buf(), settings, &limits, secrets.values().next());
    let turn = admission.lane.trying.lock().await;
    if let Err(refusal) = control.gateway.trial(tenant, &candidate).await {
        components::discard(control, tenant, hash).await?;
        return Err(refusal.into());
    }
    drop(turn);

    // Other changes may have come in meanwhile, so the checks are made again where nothing can.
    let mut change = control.store.change().await?;
    let limits = check(control, change.db(), tenant, name, hash, settings).await?;
    let version = add_version(&mut change, tenant, name, hash, settings).await?;
    functions::set_traffic(&mut change, tenant, name, &[Share { version, percent: 100 }]).await?;
    let forget = sqlx::query_scalar::<_, String>(
        "DELETE FROM versions WHERE tenant = $1 AND function = $2 AND number < $3 RETURNING component",
    );
    let forget = forget.bind(tenant).bind(name.as_str()).bind(i64::from(version) - i64::from(limits.versions));
    let forgotten = forget.fetch_all(change.db()).await?;
    components::release(control, &mut change, tenant, &forgotten).await?;
    let warnings = buckets::declare(&mut change, tenant, name, &settings.buckets).await?;
    control.publish(change).await?;
    Ok(deployed(control, tenant, name, version, warnings))
}

fn deployed(control: &Control, tenant: &str, name: &str, version: u32, warnings: Vec<String>) -> Deployed {
    Deployed { tenant: tenant.into(), name: name.into(), version, url: control.function_url(tenant, name), warnings }
}

/// Refuses a deploy that is past one of the tenant's limits, and returns those.
async fn check(
    control: &Control,
    db: &mut Connection,
    tenant: &str,
    name: &str,
    hash: &str,
    settings: &Settings,
) -> Result<TenantLimits> {
    let limits = tenants::standing(control, db, tenant).await?.limits;
    check_ceiling("cpu", settings.limits.cpu, limits.max_cpu)?;
    check_ceiling("wall", settings.limits.wall, limits.max_wall)?;
    check_ceiling("memory", settings.limits.memory, limits.max_memory)?;
    if serde_json::to_string(settings)?.len() > MAX_SETTINGS_BYTES {
        refuse!(
            PAYLOAD_TOO_LARGE,
            "the variables and other settings pass 64KiB together: keep large values in a bucket"
        );
    }
    if settings.cron.len() > MAX_SCHEDULES {
        refuse!(UNPROCESSABLE_ENTITY, "a function has at most {MAX_SCHEDULES} cron expressions: combine some");
    }
    if settings.buckets.len() > MAX_BUCKETS {
        refuse!(
            UNPROCESSABLE_ENTITY,
            "a function names at most {MAX_BUCKETS} buckets: use fewer, with prefixes in keys"
        );
    }
    if let Some((variable, _)) = settings.env.iter().find(|(_, value)| value.contains('\0')) {
        refuse!(UNPROCESSABLE_ENTITY, "the variable {variable} holds a NUL: encode it as text first");
    }
    let count = sqlx::query_as::<_, (i64, i64)>(
        "SELECT COUNT(*), COUNT(CASE WHEN name = $2 THEN 1 END) FROM functions WHERE tenant = $1",
    );
    let (count, existing) = count.bind(tenant).bind(name).fetch_one(&mut *db).await?;
    if existing == 0 && count >= limits.functions.into() {
        let quota = limits.functions;
        refuse!(
            CONFLICT,
            "the tenant has reached its quota of {quota} functions: delete one, or ask the operator for more"
        );
    }
    components::require(db, tenant, hash).await?;
    Ok(limits)
}

fn check_ceiling<T: Ord + Display>(limit: &str, wanted: Option<T>, ceiling: T) -> Result<()> {
    match wanted {
        Some(wanted) if wanted > ceiling => refuse!(
            UNPROCESSABLE_ENTITY,
            "the {limit} limit of {wanted} is above the ceiling of {ceiling}: lower it, or ask the operator to raise \
             max_{limit}"
        ),
        _ => Ok(()),
    }
}

/// Records a version that has no traffic yet, and returns its number.
async fn add_version(change: &mut Change, tenant: &str, name: &str, hash: &str, settings: &Settings) -> Result<u32> {
    sqlx::query("INSERT INTO used_names VALUES ($1) ON CONFLICT DO NOTHING").bind(tenant).execute(change.db()).await?;
    let next = sqlx::query_scalar::<_, i64>(
        "INSERT INTO functions (tenant, name, newest, updated) VALUES ($1, $2, 1, $3)
         ON CONFLICT (tenant, name) DO UPDATE SET newest = functions.newest + 1 RETURNING newest",
    );
    let number = next.bind(tenant).bind(name).bind(store::now()).fetch_one(change.db()).await?;
    let insert = sqlx::query("INSERT INTO versions VALUES ($1, $2, $3, 0, $4, $5, $6)").bind(tenant).bind(name);
    insert
        .bind(number)
        .bind(hash)
        .bind(serde_json::to_string(settings)?)
        .bind(store::now())
        .execute(change.db())
        .await?;
    Ok(number as u32)
}
