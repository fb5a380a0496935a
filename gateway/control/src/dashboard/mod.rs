//! The dashboard: its files, which are open to anyone and hold no data, and the parts of the API that it reads.

mod charts;
pub mod history;
mod quarantines;
mod rankings;
pub mod sign_in;

use std::sync::Arc;

use axum::Router;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::header;
use include_dir::{Dir, include_dir};

use crate::Control;
use crate::api::Routes;
use crate::error::{Result, refusal};

static ASSETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets");

/// Only the dashboard's own files run, no string can become markup, and no other page can frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

pub fn routes() -> Routes {
    Routes::new()
        .merge(charts::routes())
        .merge(quarantines::routes())
        .merge(rankings::routes())
        .merge(sign_in::routes())
}

/// The routes that need no token.
pub fn open_routes() -> Router<Arc<Control>> {
    Router::new()
        .route("/", get(async || asset("index.html")))
        .route("/assets/{*name}", get(async |Path(name): Path<String>| asset(&name)))
        .route("/sign-in", post(sign_in::redeem))
}

fn asset(name: &str) -> Result<Response> {
    let file = ASSETS.get_file(name).ok_or_else(|| refusal!(NOT_FOUND, "the dashboard has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE.as_str(), kind),
        ("content-security-policy", POLICY),
        // A function's page that opens the dashboard keeps no handle on its window.
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "no-referrer"),
    ];
    Ok((headers, file.contents()).into_response())
}
