//! Functions, their versions and their logs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Name;
use crate::manifest::{AllowRule, EnvName, Limits, Manifest, Schedule};

/// The part of a manifest that the server acts on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub public: bool,
    pub resumable: bool,
    pub cron: Vec<Schedule>,
    pub allow: Vec<AllowRule>,
    pub buckets: Vec<Name>,
    /// `cpu`, `wall` and `memory`, each with its unit. The tenant's defaults stand in for those left out.
    #[schema(value_type = Object)]
    pub limits: Limits,
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: BTreeMap<EnvName, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            public: true,
            resumable: false,
            cron: Vec::new(),
            allow: Vec::new(),
            buckets: Vec::new(),
            limits: Limits::default(),
            env: BTreeMap::new(),
        }
    }
}

impl From<&Manifest> for Settings {
    fn from(manifest: &Manifest) -> Self {
        let Manifest { name: _, main: _, warmup: _, public, resumable, cron, allow, buckets, limits, env } =
            manifest.clone();
        Self { public, resumable, cron, allow, buckets, limits, env }
    }
}

/// Asks for a new live version.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Deploy {
    /// The SHA-256 of an uploaded component, in hex.
    pub component: String,
    /// The component's size, so that one that is too large is refused before it is uploaded.
    pub bytes: Option<u64>,
    #[serde(default)]
    pub settings: Settings,
}

/// A version that has gone live.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Deployed {
    pub tenant: String,
    pub name: String,
    pub version: u32,
    pub url: String,
    /// What will not work as the settings suggest.
    pub warnings: Vec<String>,
}

/// A component that the server has compiled and stored.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Component {
    pub sha256: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Function {
    pub tenant: String,
    pub name: String,
    pub url: String,
    /// The live version that has the most traffic.
    pub version: u32,
    pub traffic: Vec<Share>,
    /// When its traffic last moved.
    #[schema(value_type = String, format = DateTime)]
    pub updated: Timestamp,
}

/// A live version's part of a function's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Share {
    pub version: u32,
    pub percent: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Version {
    pub version: u32,
    /// Its part of the function's calls; 0 unless it is live.
    pub percent: u8,
    /// The component's SHA-256.
    pub component: String,
    pub bytes: u64,
    pub settings: Settings,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
}

/// Asks for all traffic to go to an earlier version.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    /// By default, the one before the newest live version.
    pub version: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// The `next` of an earlier reply. Without it, the reply has the newest entries.
    pub after: Option<u64>,
    /// How many of the newest entries: 1,000 unless given, 10,000 at most. It has no effect with `after`.
    pub limit: Option<u32>,
    /// Only this invocation's entries.
    pub invocation: Option<String>,
    /// With `after`: wait up to 20 seconds for an entry.
    pub wait: Option<bool>,
}

/// Log entries, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Logs {
    pub items: Vec<LogEntry>,
    /// Pass this as `after` for the entries that follow.
    pub next: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogEntry {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// Null where the entry is about no single call.
    pub invocation: Option<String>,
    pub version: Option<u32>,
    pub source: LogSource,
    /// One or more lines. They may hold any character, so escape them before showing them.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogSource {
    Stdout,
    Stderr,
    /// linguine itself: why a call failed, or what it refused or dropped.
    Platform,
}
