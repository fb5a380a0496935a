//! What the admin API sends and receives. The server and the client share these types.

mod functions;
mod limits;
mod resources;
mod tenants;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub use self::functions::*;
pub use self::limits::{LimitOverrides, TenantLimits};
pub use self::resources::*;
pub use self::tenants::*;

/// Where the API lives on the admin address.
pub const PREFIX: &str = "/api/v1";

/// The header that gives a restore the key of the backup's secrets.
pub const SECRETS_KEY_HEADER: &str = "linguine-secrets-key";

/// The body of every failure, after RFC 9457.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub status: u16,
    pub title: String,
    /// The cause and the next step.
    pub detail: String,
}

/// Part of a listing.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass this as `after` for the following page. It is null on the last.
    pub next: Option<String>,
}

/// Which part of a listing is wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the previous page.
    pub after: Option<String>,
    /// Items in the page: 100 unless given, 1,000 at most.
    pub limit: Option<u32>,
}

impl Paging {
    pub const MAX_LIMIT: u32 = 1000;

    /// The last key of the previous page, or one that precedes every key.
    pub fn after(&self) -> &str {
        self.after.as_deref().unwrap_or_default()
    }

    /// The rows to fetch: one more than the page holds, to learn whether another follows.
    pub fn rows(&self) -> i64 {
        i64::from(self.limit.unwrap_or(100).clamp(1, Self::MAX_LIMIT)) + 1
    }

    /// Makes a page of up to [`Self::rows`] items, which are in the order of `key`.
    pub fn page<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> String) -> Page<T> {
        let more = items.len() as i64 >= self.rows();
        items.truncate(self.rows() as usize - 1);
        Page { next: items.last().filter(|_| more).map(key), items }
    }
}

/// A server that shares the store.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub id: String,
    pub host: String,
    /// Where it serves functions.
    pub address: String,
    /// Its release of linguine.
    pub release: String,
    #[schema(value_type = String, format = DateTime)]
    pub started: jiff::Timestamp,
    /// Whether it has been heard from in the last few seconds.
    pub live: bool,
}

/// What a restore brought back.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Restored {
    pub tenants: u64,
    pub functions: u64,
}
