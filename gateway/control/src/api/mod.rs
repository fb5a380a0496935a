//! The admin address: health checks, metrics, and the API with its description.

mod access;
pub mod listener;
mod share;

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use futures::StreamExt;
use http::{HeaderValue, header};
use prometheus::TextEncoder;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tenant_sdk::api::{PREFIX, Problem, RoutePattern};
use tenant_sdk::manifest::EnvName;
use tokio::io::AsyncWriteExt;
use tower_http::timeout::{RequestBodyTimeoutLayer, TimeoutError};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

pub use self::access::{Caller, Operator, Scope, TenantQuery};
pub use self::share::{Shares, Turn};
use crate::Control;
pub use crate::error::{Error, Result};
use crate::error::{refusal, refuse};

pub type Routes = OpenApiRouter<Arc<Control>>;
/// A handler's way to the server.
pub type App = axum::extract::State<Arc<Control>>;

/// Every route under `/api/v1`. None is reached without a valid token; each handler then takes a [`Scope`] or an
/// [`Operator`] to say whose token will do.
fn routes() -> Routes {
    Routes::new()
        .merge(crate::accounts::routes())
        .merge(crate::backup::routes())
        .merge(crate::buckets::routes())
        .merge(crate::dashboard::routes())
        .merge(crate::deploy::routes())
        .merge(crate::functions::routes())
        .merge(crate::logs::routes())
        .merge(crate::node::routes())
        .merge(crate::routes::routes())
        .merge(crate::secrets::routes())
        .merge(crate::tenants::routes())
        .merge(crate::tokens::routes())
}

pub fn router(control: Arc<Control>) -> Router {
    let (api, description) = Routes::with_openapi(preamble()).nest(PREFIX, routes()).split_for_parts();
    let description = Json(Arc::new(with_failures(description)));
    api.route(&format!("{PREFIX}/openapi.json"), get(description))
        .route("/metrics", get(metrics))
        .fallback(async || refusal!(NOT_FOUND, "there is no such route: {PREFIX}/openapi.json lists them"))
        .layer(middleware::from_fn_with_state(control.clone(), share::admit))
        .layer(middleware::from_fn_with_state(control.clone(), access::authenticate))
        // What follows is open to anyone.
        .merge(crate::dashboard::open_routes())
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .layer(middleware::map_response(finish))
        .layer(RequestBodyTimeoutLayer::new(control.config.gateway.header_timeout))
        .with_state(control)
}

async fn ready(control: App) -> Result<&'static str> {
    if !control.node.is_ready() {
        refuse!(SERVICE_UNAVAILABLE, "the server is starting or stopping");
    }
    Ok("ready\n")
}

async fn metrics(control: App, caller: Caller) -> Result<Response> {
    if caller.tenant().is_some() {
        refuse!(FORBIDDEN, "/metrics needs the operator's token, or one from `linguine token create --metrics`");
    }
    let mut families = control.gateway.metrics();
    families.extend(control.registry.gather());
    families.retain(|family| !family.get_metric().is_empty());
    let text = TextEncoder::new().encode_to_string(&families).map_err(anyhow::Error::new)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

/// Gives axum's own refusals the form of ours, and keeps browsers from storing a reply or guessing its type.
async fn finish(mut response: Response) -> Response {
    let status = response.status();
    let is_text =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/"));
    if status.is_client_error() && is_text {
        let cause = axum::body::to_bytes(response.into_body(), 1 << 16).await.unwrap_or_default();
        response = Error::Refused(status, String::from_utf8_lossy(&cause).into_owned()).into_response();
    }
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn preamble() -> OpenApi {
    // These schemas are in no request's or reply's body, which is where the others are found.
    #[derive(utoipa::OpenApi)]
    #[openapi(
        info(title = "linguine", description = "The admin API"),
        components(schemas(Problem, EnvName, RoutePattern))
    )]
    struct Preamble;

    let mut description = <Preamble as utoipa::OpenApi>::openapi();
    description.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    description.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    description
}

/// Says of every operation that it may fail with a [`Problem`].
fn with_failures(mut description: OpenApi) -> OpenApi {
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let failure = ResponseBuilder::new().description("A failure").content("application/problem+json", problem).build();
    for path in description.paths.paths.values_mut() {
        let operations = [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), failure.clone().into());
        }
    }
    description
}

/// A request's body, on disk.
pub struct Upload {
    pub file: NamedTempFile,
    pub bytes: u64,
    pub sha256: String,
}

impl Upload {
    /// Receives `body`, for as long as `check` accepts the number of bytes so far.
    pub async fn receive(control: &Control, body: Body, check: impl Fn(u64) -> Result<()>) -> Result<Self> {
        let file = control.folder.scratch_file()?;
        let mut writer = tokio::fs::File::from_std(file.reopen()?);
        let (mut stream, mut hash, mut bytes) = (body.into_data_stream(), Sha256::new(), 0);
        while let Some(data) = stream.next().await {
            let data = data.map_err(|error| match error.into_inner() {
                error if error.is::<TimeoutError>() => refusal!(REQUEST_TIMEOUT, "the upload stalled: try again"),
                error => refusal!(BAD_REQUEST, "the upload broke off ({error}): try again"),
            })?;
            bytes += data.len() as u64;
            check(bytes)?;
            hash.update(&data);
            writer.write_all(&data).await?;
        }
        writer.flush().await?;
        Ok(Self { file, bytes, sha256: hex::encode(hash.finalize()) })
    }
}
