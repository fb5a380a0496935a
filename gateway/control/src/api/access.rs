//! Who is asking, and about which tenant.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query, Request};
use axum::middleware::Next;
use axum::response::Response;
use gateway::DEFAULT_TENANT;
use http::header;
use http::request::Parts;
use serde::Deserialize;
use tenant_sdk::Name;
use utoipa::IntoParams;

use super::App;
use crate::Control;
use crate::error::{Error, Result, refusal, refuse};

/// The holder of a valid token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    Operator,
    Tenant(Arc<str>),
    Metrics,
}

impl Caller {
    /// The one tenant that the token is confined to.
    pub fn tenant(&self) -> Option<&str> {
        match self {
            Self::Tenant(name) => Some(name),
            Self::Operator | Self::Metrics => None,
        }
    }

    pub fn manages(&self, tenant: &str) -> bool {
        *self == Self::Operator || self.tenant() == Some(tenant)
    }
}

/// Lets a request through only with a valid token.
pub async fn authenticate(control: App, mut request: Request, next: Next) -> Result<Response> {
    let credentials = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let Some((_, token)) =
        credentials.and_then(|text| text.split_once(' ')).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
    else {
        refuse!(UNAUTHORIZED, "this needs a token: send the header `Authorization: Bearer TOKEN`");
    };
    let Some(caller) = control.tokens.identify(token.trim()) else {
        refuse!(UNAUTHORIZED, "the token is unknown or revoked: check LINGUINE_TOKEN, or run `linguine login` again");
    };
    if caller == Caller::Metrics && request.uri().path() != "/metrics" {
        refuse!(FORBIDDEN, "this token only reads /metrics: use a tenant's or the operator's");
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

impl FromRequestParts<Arc<Control>> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Control>) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| refusal!(UNAUTHORIZED, "this needs a token"))
    }
}

/// Proof that the operator is asking.
pub struct Operator;

impl FromRequestParts<Arc<Control>> for Operator {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        match Caller::from_request_parts(parts, control).await? {
            Caller::Operator => Ok(Self),
            _ => refuse!(FORBIDDEN, "only the operator can do this: ask them, or use their token"),
        }
    }
}

/// The query parameter that a [`Scope`] reads.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TenantQuery {
    /// The tenant to act on. It is the token's own unless given, or `default` for the operator.
    tenant: Option<Name>,
}

/// The tenant that a request acts on, which its token is known to manage.
pub struct Scope {
    pub tenant: String,
    /// The operator named no tenant, so a listing may cover them all.
    pub everyone: bool,
    pub caller: Caller,
}

impl FromRequestParts<Arc<Control>> for Scope {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, control).await?;
        let query = Query::<TenantQuery>::try_from_uri(&parts.uri);
        let named = query.map_err(|error| refusal!(BAD_REQUEST, "{}", error.body_text()))?.0.tenant;
        let tenant = named.as_deref().or(caller.tenant()).unwrap_or(DEFAULT_TENANT).to_owned();
        if !caller.manages(&tenant) {
            refuse!(FORBIDDEN, "this token does not manage the tenant {tenant}: leave out --tenant, or use its token");
        }
        Ok(Self { tenant, everyone: named.is_none() && caller == Caller::Operator, caller })
    }
}
