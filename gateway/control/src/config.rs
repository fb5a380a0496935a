//! What the operator decides when a server starts.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use gateway::DEFAULT_TENANT;
use tenant_sdk::api::TenantLimits;
use url::Url;

use crate::SecretsKey;

/// A server's settings.
pub struct Config {
    pub gateway: gateway::Settings,
    pub data: PathBuf,
    pub admin: SocketAddr,
    /// A proxy in front of the admin address provides TLS.
    pub admin_behind_proxy: bool,
    /// A PostgreSQL URL. Without one, the store is a SQLite file in the data folder.
    pub store: Option<String>,
    /// Without one, a single machine keeps a generated key in its data folder.
    pub secrets_key: Option<SecretsKey>,
    /// Delete the secrets if the key cannot decrypt them, instead of refusing to start.
    pub forget_secrets: bool,
    /// The scheme and port at which clients reach functions, where a proxy makes them differ from the listener's.
    pub public_url: Option<Url>,
    /// What holds for a tenant that has no limits of its own.
    pub limits: TenantLimits,
    /// Bytes of each function's log that are kept.
    pub log_size: u64,
    /// How long log entries are kept.
    pub log_age: Duration,
    /// How long `/readyz` fails before a stopping server refuses connections, so that a load balancer can notice.
    pub drain_delay: Duration,
    /// How long single invocations' records are kept.
    pub retention: billing::Retention,
    /// Where usage events go.
    pub export: Option<crate::Export>,
    /// Names the engine and the CPU features that compiled code is good for.
    pub fingerprint: String,
}

impl Config {
    /// The scheme of both listeners.
    pub fn scheme(&self) -> &'static str {
        if self.gateway.tls.is_some() { "https" } else { "http" }
    }

    /// Where a function answers, when the gateway listens on `port`.
    pub(crate) fn function_url(&self, port: u16, tenant: &str, name: &str) -> String {
        let (scheme, port) = match &self.public_url {
            Some(url) => (url.scheme(), url.port_or_known_default().unwrap_or(port)),
            None => (self.scheme(), port),
        };
        let label = if tenant == DEFAULT_TENANT { name.to_owned() } else { format!("{name}--{tenant}") };
        let port =
            if matches!((scheme, port), ("http", 80) | ("https", 443)) { String::new() } else { format!(":{port}") };
        format!("{scheme}://{label}.{}{port}", self.gateway.domain)
    }
}
