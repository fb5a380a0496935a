//! Tenants and tokens.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{HostName, LimitOverrides, TenantLimits};
use crate::Name;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    pub name: String,
    pub suspended: bool,
    pub plan: Option<String>,
    /// The most that it may spend in a month, as a decimal in its plan's currency.
    pub cap: Option<String>,
    /// The limits in force.
    pub limits: TenantLimits,
    /// Those of them that were set for this tenant alone.
    pub overrides: LimitOverrides,
    /// The domains that its routes may use.
    pub domains: Vec<String>,
    pub functions: u64,
    pub stored_bytes: u64,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTenant {
    pub name: Name,
    #[serde(default)]
    pub settings: TenantPatch,
}

/// Takes away a tenant's plan or cap.
pub const NONE: &str = "none";

/// Changes to a tenant. What is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TenantPatch {
    pub suspended: Option<bool>,
    /// A price plan's name, or `none`.
    pub plan: Option<String>,
    /// A monthly spending cap, as a decimal in the plan's currency, or `none`.
    pub cap: Option<String>,
    pub limits: LimitOverrides,
    /// Limits that go back to the server's defaults.
    pub unset: Vec<String>,
    /// Domains to assign, each with its subdomains.
    pub add_domains: Vec<HostName>,
    /// Domains to take away, along with the routes that use them.
    pub remove_domains: Vec<HostName>,
}

/// A new tenant, with the only copy of its first token.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CreatedTenant {
    pub name: String,
    pub token: String,
}

/// What a token may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Everything.
    Operator,
    /// Manage one tenant, and call its private functions.
    #[default]
    Tenant,
    /// Read `/metrics`.
    Metrics,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Operator => "operator",
            Self::Tenant => "tenant",
            Self::Metrics => "metrics",
        }
    }
}

/// Whose token made the request.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    pub role: Role,
    pub tenant: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    pub role: Role,
    pub tenant: Option<String>,
    pub label: String,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
}

impl Token {
    /// The public part of a token, which is `lgn_ID_SECRET`.
    pub fn id_of(token: &str) -> Option<&str> {
        token.split('_').nth(1)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewToken {
    pub role: Role,
    /// What the token is for.
    pub label: String,
}

/// A new token. This is its only copy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CreatedToken {
    pub id: String,
    pub token: String,
}
