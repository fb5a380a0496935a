//! Hands HTTP calls to noodles.

mod settings;
mod spec;

pub use protocol::Limits;
pub use settings::{Settings, TlsFiles};
pub use spec::{BucketGrant, DEFAULT_TENANT, FunctionSpec, RouteSpec, TenantSpec, VersionSpec};
