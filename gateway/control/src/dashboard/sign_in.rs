//! Links that sign a browser in, once. The code rides in the fragment, which no server, proxy or referrer sees.

use std::time::{Duration, Instant};

use axum::Json;
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::api::{App, Routes, Scope, TenantQuery};
use crate::error::{Result, refusal};
use crate::random_hex;

const LIFETIME: Duration = Duration::from_mins(30);
/// A token's oldest link makes way for one more than this.
const MOST_FOR_A_TOKEN: usize = 8;

/// This node's unused links.
#[derive(Default)]
pub struct Links(Mutex<Vec<Link>>);

struct Link {
    code: String,
    token: String,
    made: Instant,
}

impl Links {
    /// Returns the path, on the admin address, of a link that signs in with `token`.
    pub fn add(&self, token: &str) -> String {
        let (mut links, code) = (self.0.lock(), random_hex(16));
        links.retain(|link| link.made.elapsed() < LIFETIME);
        let own: Vec<_> = (0..links.len()).filter(|index| links[*index].token == token).collect();
        if own.len() >= MOST_FOR_A_TOKEN {
            links.remove(own[0]);
        }
        let path = format!("/#code={code}");
        links.push(Link { code, token: token.to_owned(), made: Instant::now() });
        path
    }

    fn take(&self, code: &str) -> Option<String> {
        let mut links = self.0.lock();
        let index = links.iter().position(|link| link.code.as_bytes().ct_eq(code.as_bytes()).into())?;
        Some(links.remove(index)).filter(|link| link.made.elapsed() < LIFETIME).map(|link| link.token)
    }
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(create_sign_in_link))
}

#[derive(Serialize, ToSchema)]
struct SignInLink {
    /// On this node's admin address.
    path: String,
}

/// Makes a link that signs a browser in with the caller's token. It works once, within 30 minutes.
#[utoipa::path(post, path = "/sign-in-links", params(TenantQuery), responses((status = CREATED, body = SignInLink)))]
async fn create_sign_in_link(control: App, _: Scope, headers: HeaderMap) -> Result<(StatusCode, Json<SignInLink>)> {
    let token = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_whitespace().last());
    let token = token.ok_or_else(|| refusal!(UNAUTHORIZED, "this needs a token"))?;
    Ok((StatusCode::CREATED, Json(SignInLink { path: control.links.add(token) })))
}

#[derive(Deserialize)]
pub struct Code {
    code: String,
}

pub async fn redeem(control: App, Json(Code { code }): Json<Code>) -> Result<Json<serde_json::Value>> {
    let spent = || refusal!(UNAUTHORIZED, "that link is used or has expired: `linguine dashboard` prints another");
    Ok(Json(serde_json::json!({ "token": control.links.take(&code).ok_or_else(spent)? })))
}
