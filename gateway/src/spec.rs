//! What the control plane tells the gateway to serve.

use protocol::Limits;
use std::path::PathBuf;
use tenant_sdk::manifest::AllowRule;

/// The tenant whose functions answer at `NAME.DOMAIN`.
pub const DEFAULT_TENANT: &str = "default";

/// A tenant's standing and quotas.
#[derive(Clone, Debug, PartialEq)]
pub struct TenantSpec {
    pub name: String,
    /// Its calls are answered `suspended`.
    pub suspended: bool,
    /// It has reached its spending cap, so its calls are answered `over-quota`.
    pub capped: bool,
    /// Calls in flight.
    pub concurrency: u32,
    /// Calls a second.
    pub rate: Option<u32>,
    /// Bytes that its noodles together may hold. `None` is a quarter of the server's budget.
    pub memory: Option<u64>,
    /// Its share of the CPU, against other tenants', when long calls compete.
    pub weight: u32,
    /// Bytes in a request's body.
    pub request_body_bytes: u64,
}

/// A function, and the versions that share its traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionSpec {
    pub tenant: String,
    pub name: String,
    /// Each live version with its percentage. The percentages add up to 100.
    pub versions: Vec<(VersionSpec, u8)>,
}

/// All that a version's noodles are made from. A spec that differs in any field gets new noodles.
#[derive(Clone, Debug, PartialEq)]
pub struct VersionSpec {
    pub number: u32,
    /// The compiled component, from [`crate::compile`]. It must exist until the version's last call has ended.
    pub artifact: PathBuf,
    pub limits: Limits,
    /// Configuration and secrets.
    pub env: Vec<(String, String)>,
    pub public: bool,
    pub resumable: bool,
    /// The manifest's `allow` lines.
    pub allow: Vec<AllowRule>,
    pub buckets: Vec<BucketGrant>,
}

/// A bucket that a version may open.
#[derive(Clone, Debug, PartialEq)]
pub struct BucketGrant {
    /// What the guest passes to `open`.
    pub name: String,
    /// The store's key for the bucket, the same for every function that shares it.
    pub id: String,
    pub writable: bool,
}

/// A custom host and path prefix for a function.
#[derive(Clone, Debug, PartialEq)]
pub struct RouteSpec {
    /// In lower case.
    pub host: String,
    /// Starts with `/`, and matches whole path segments. The longest match wins.
    pub prefix: String,
    pub tenant: String,
    pub function: String,
}
