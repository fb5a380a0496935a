//! Reads from the store what the gateway should serve.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use gateway::{BucketGrant, FunctionSpec, TenantSpec, VersionSpec};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::QueryAs;
use sqlx::{Any, FromRow};
use tenant_sdk::api::{Settings, TenantLimits};

use crate::Control;
use crate::error::Result;
use crate::store::Connection;
use crate::tenants::Standing;

/// A function's tenant and name.
pub type Key = (String, String);

/// Every function, those of one tenant, or one. Each is a range, so one query serves all three through an index.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    All,
    Tenant(&'a str),
    Function(&'a str, &'a str),
}

impl Selection<'_> {
    /// The first and the last key that it could hold. `~` sorts after every name.
    pub fn bounds(self) -> [Key; 2] {
        let bounds = match self {
            Self::All => [("", ""), ("~", "~")],
            Self::Tenant(tenant) => [(tenant, ""), (tenant, "~")],
            Self::Function(tenant, name) => [(tenant, name); 2],
        };
        bounds.map(|(tenant, name)| (tenant.to_owned(), name.to_owned()))
    }

    /// Binds the first key to `$1` and `$2`, and the last to `$3` and `$4`.
    fn query<T: for<'r> FromRow<'r, AnyRow>>(self, sql: &'static str) -> QueryAs<'static, Any, T, AnyArguments> {
        let [first, last] = self.bounds();
        sqlx::query_as(sql).bind(first.0).bind(first.1).bind(last.0).bind(last.1)
    }
}

/// A part of what the gateway should serve.
pub struct Specs {
    pub tenants: BTreeMap<String, TenantSpec>,
    /// Each function, with the hashes of its live components.
    pub functions: BTreeMap<Key, (FunctionSpec, Vec<String>)>,
}

pub async fn load(control: &Control, db: &mut Connection, selection: Selection<'_>) -> Result<Specs> {
    let [first, last] = selection.bounds();
    let rows = sqlx::query_as::<_, (String, i64, String, i64)>(
        "SELECT name, suspended, limits, stored FROM tenants WHERE name BETWEEN $1 AND $2",
    );
    let mut standings = BTreeMap::new();
    for (name, suspended, limits, stored) in rows.bind(first.0).bind(last.0).fetch_all(&mut *db).await? {
        standings.insert(name, Standing::new(&control.config.limits, (suspended, limits, stored))?);
    }

    let (secrets, grants) = (secrets(control, db, selection).await?, grants(db, selection).await?);
    let versions = selection.query::<(String, String, i64, i64, String, String)>(
        "SELECT tenant, function, number, percent, component, settings FROM versions
         WHERE (tenant, function) >= ($1, $2) AND (tenant, function) <= ($3, $4) AND percent > 0",
    );
    let mut versions = versions.fetch_all(db).await?;
    versions.sort_by_key(|version| version.2);
    let mut functions = BTreeMap::new();
    for (tenant, name, number, percent, component, settings) in versions {
        let limits = &standings.get(&tenant).context("a function has no tenant")?.limits;
        let artifact = control.artifacts.path(&tenant, &component);
        let key = (tenant.clone(), name.clone());
        let version = VersionSpec {
            number: number as u32,
            buckets: grants.get(&key).cloned().unwrap_or_default(),
            ..version_spec(artifact, &serde_json::from_str(&settings)?, limits, secrets.get(&key))
        };
        let (function, components) =
            functions.entry(key).or_insert_with(|| (FunctionSpec { tenant, name, versions: Vec::new() }, Vec::new()));
        function.versions.push((version, percent as u8));
        components.push(component);
    }
    let tenants = standings.into_iter().map(|(name, standing)| (name.clone(), tenant_spec(name, &standing)));
    Ok(Specs { tenants: tenants.collect(), functions })
}

fn tenant_spec(name: String, Standing { suspended, limits, .. }: &Standing) -> TenantSpec {
    TenantSpec {
        name,
        suspended: *suspended,
        capped: false,
        concurrency: limits.concurrency,
        rate: limits.rate,
        memory: limits.total_memory.map(u64::from),
        weight: limits.weight,
        request_body_bytes: limits.request_body.0,
    }
}

/// A version without a number or buckets. A ceiling that was lowered after its deploy holds for it too, and a secret
/// replaces a variable of the same name.
pub fn version_spec(
    artifact: PathBuf,
    settings: &Settings,
    tenant: &TenantLimits,
    secrets: Option<&Vec<(String, String)>>,
) -> VersionSpec {
    let variables = settings.env.iter().map(|(name, value)| (name.to_string(), value.clone()));
    let env: BTreeMap<_, _> = variables.chain(secrets.into_iter().flatten().cloned()).collect();
    VersionSpec {
        number: 0,
        artifact,
        limits: protocol::Limits {
            cpu: settings.limits.cpu.unwrap_or(tenant.cpu).min(tenant.max_cpu).0,
            wall: settings.limits.wall.unwrap_or(tenant.wall).min(tenant.max_wall).0,
            memory: settings.limits.memory.unwrap_or(tenant.memory).min(tenant.max_memory).0,
            outbound_requests: tenant.outbound_requests,
            log_bytes: tenant.log_output.0.try_into().unwrap_or(u32::MAX),
        },
        env: env.into_iter().collect(),
        public: settings.public,
        resumable: settings.resumable,
        allow: settings.allow.clone(),
        buckets: Vec::new(),
    }
}

/// The names and values of each function's secrets.
pub async fn secrets(
    control: &Control,
    db: &mut Connection,
    selection: Selection<'_>,
) -> Result<BTreeMap<Key, Vec<(String, String)>>> {
    let rows = selection.query::<(String, String, String, Vec<u8>)>(
        "SELECT tenant, function, name, sealed FROM secrets
         WHERE (tenant, function) >= ($1, $2) AND (tenant, function) <= ($3, $4)",
    );
    let mut secrets = BTreeMap::<_, Vec<_>>::new();
    for (tenant, function, name, sealed) in rows.fetch_all(db).await? {
        match control.key.open([&tenant, &function, &name], &sealed) {
            Some(value) => secrets.entry((tenant, function)).or_default().push((name, value)),
            // One damaged row must not keep the node from every later change.
            None => tracing::error!("the secret {name} of {tenant}/{function} does not decrypt: set it again"),
        }
    }
    Ok(secrets)
}

async fn grants(db: &mut Connection, selection: Selection<'_>) -> Result<BTreeMap<Key, Vec<BucketGrant>>> {
    let rows = selection.query::<(String, String, String, String, String)>(
        "SELECT grants.tenant, function, name, id, access FROM grants JOIN buckets ON id = bucket
         WHERE (grants.tenant, function) >= ($1, $2) AND (grants.tenant, function) <= ($3, $4) ORDER BY name",
    );
    let mut grants = BTreeMap::<_, Vec<_>>::new();
    for (tenant, function, name, id, access) in rows.fetch_all(db).await? {
        grants.entry((tenant, function)).or_default().push(BucketGrant { name, id, writable: access != "read" });
    }
    Ok(grants)
}
