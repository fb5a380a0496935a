//! `linguine tenant`.

use anyhow::{Context as _, Result};
use serde_json::{Map, Value, json};
use tenant_sdk::Name;
use tenant_sdk::api::{CreatedTenant, HostName, LimitOverrides, NONE, NewTenant, Tenant, TenantPatch};
use tenant_sdk::client::Method;

use crate::context::Context;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a tenant, and print its first token
    Create {
        name: Name,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the tenants
    List,
    /// Show a tenant's limits; a tenant may see its own
    Show { name: Name },
    /// Change a tenant's plan, limits or domains
    Set {
        name: Name,
        #[command(flatten)]
        settings: Settings,
        /// Take a domain away, with the routes that use it
        #[arg(long, value_name = "NAME")]
        remove_domain: Vec<HostName>,
    },
    /// Refuse a tenant's calls and deploys
    Suspend { name: Name },
    /// Undo a suspension
    Resume { name: Name },
    /// Delete a tenant and all that it has, except its usage
    Delete { name: Name },
}

/// Each limit also takes `default`, to go back to the server's.
#[derive(clap::Args)]
pub struct Settings {
    /// Its price plan, or `none`
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
    /// The most that it may spend in a month, in its plan's currency, or `none`
    #[arg(long, value_name = "AMOUNT")]
    cap: Option<String>,
    /// Calls a second
    #[arg(long, value_name = "N")]
    rate: Option<String>,
    /// Calls in flight
    #[arg(long, value_name = "N")]
    concurrency: Option<String>,
    /// Memory of all its noodles together
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Its share of the CPU when long calls compete
    #[arg(long, value_name = "N")]
    weight: Option<String>,
    /// How many functions it may have
    #[arg(long, value_name = "N")]
    functions: Option<String>,
    /// Bytes of its components and buckets
    #[arg(long, value_name = "SIZE")]
    storage: Option<String>,
    /// Any limit that `tenant show` lists, such as max_cpu=5s; the value `default` goes back to the server's
    #[arg(long, value_name = "KEY=VALUE")]
    limit: Vec<String>,
    /// Assign a domain, with its subdomains, for its routes; repeat it for more
    #[arg(long, value_name = "NAME")]
    domain: Vec<HostName>,
}

impl Settings {
    fn patch(self) -> Result<TenantPatch> {
        let named = [
            ("rate", &self.rate),
            ("concurrency", &self.concurrency),
            ("total_memory", &self.memory),
            ("weight", &self.weight),
            ("functions", &self.functions),
            ("storage", &self.storage),
        ];
        let named = named.into_iter().filter_map(|(key, value)| Some(Ok((key, value.as_deref()?))));
        let others = self.limit.iter().map(|pair| pair.split_once('=').context("write --limit KEY=VALUE"));
        let mut patch =
            TenantPatch { plan: self.plan, cap: self.cap, add_domains: self.domain, ..TenantPatch::default() };
        for limit in named.chain(others) {
            let (key, value) = limit?;
            let (key, value) = (key.trim().replace('-', "_"), value.trim());
            if value == "default" {
                patch.unset.push(key);
                continue;
            }
            let number = value.strip_suffix("/s").filter(|_| key == "rate").unwrap_or(value).parse::<i64>();
            let table =
                toml::Table::from_iter([(key.clone(), number.map_or_else(|_| value.into(), toml::Value::from))]);
            let limit: LimitOverrides = table.try_into().map_err(|error| {
                let cause = error.message().replace("field", "limit").replace("u32", "a whole number, or `default`");
                anyhow::anyhow!("cannot set {key} to {value:?}: {cause}")
            })?;
            patch.limits = limit.or(&patch.limits);
        }
        Ok(patch)
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let change = |name: Name, patch: TenantPatch, done: &str| {
            let tenant: Tenant = client.call(Method::PATCH, &format!("/tenants/{name}"), &patch)?;
            if patch.cap.is_some() || patch.plan.is_some() {
                check_cap(tenant.plan.as_deref(), tenant.cap.as_deref())?;
            }
            context.print(&tenant, format_args!("{done} {name}"))
        };
        let suspended = |suspended| TenantPatch { suspended: Some(suspended), ..TenantPatch::default() };
        match self {
            Self::Create { name, settings } => {
                let new = NewTenant { name, settings: settings.patch()? };
                let created: CreatedTenant = client.call(Method::POST, "/tenants", &new)?;
                check_cap(new.settings.plan.as_deref(), new.settings.cap.as_deref())?;
                let CreatedTenant { name, token } = &created;
                context.print(&created, format_args!("Created {name}. Its token is shown only this once:\n{token}"))
            }
            Self::List => context.list(
                &client.list("/tenants")?,
                ["NAME", "STATE", "PLAN", "FUNCTIONS", "STORED", "DOMAINS"],
                |tenant: &Tenant| {
                    let (functions, stored) = (tenant.functions.to_string(), output::size(tenant.stored_bytes));
                    [
                        tenant.name.clone(),
                        state(tenant).into(),
                        plan(tenant),
                        functions,
                        stored,
                        tenant.domains.join(" "),
                    ]
                },
                "There are no tenants.",
            ),
            Self::Show { name } => {
                let tenant = client.get(&format!("/tenants/{name}"))?;
                context.print(&tenant, describe(&tenant)?)
            }
            Self::Set { name, settings, remove_domain } => {
                change(name, TenantPatch { remove_domains: remove_domain, ..settings.patch()? }, "Changed")
            }
            Self::Suspend { name } => change(name, suspended(true), "Suspended"),
            Self::Resume { name } => change(name, suspended(false), "Resumed"),
            Self::Delete { name } => {
                client.delete(&format!("/tenants/{name}"))?;
                context.print(&json!({ "deleted": name }), format_args!("Deleted {name}"))
            }
        }
    }
}

/// Warns of a cap that can never be reached. One of 0 is reached at once.
fn check_cap(plan: Option<&str>, cap: Option<&str>) -> Result<()> {
    let is_positive = cap.and_then(|cap| cap.trim().parse::<f64>().ok()).is_some_and(|cap| cap > 0.0);
    if is_positive && plan.is_none_or(|plan| plan == NONE) {
        output::warn(&["a tenant without a plan pays nothing, so it will not reach its cap: set --plan too".into()])?;
    }
    Ok(())
}

fn state(tenant: &Tenant) -> &'static str {
    if tenant.suspended { "suspended" } else { "active" }
}

fn plan(tenant: &Tenant) -> String {
    let plan = tenant.plan.as_deref().unwrap_or(NONE);
    tenant.cap.as_ref().map_or(plan.to_owned(), |cap| format!("{plan}, capped at {cap}"))
}

fn describe(tenant: &Tenant) -> Result<String> {
    let limits: Map<String, Value> = serde_json::from_value(json!(tenant.limits))?;
    let own = json!(tenant.overrides);
    let rows = limits.into_iter().map(|(key, value)| {
        let source = if own.get(&key).is_some() { "tenant" } else { "server" };
        let value = if value.is_null() { "-".to_owned() } else { value.to_string().replace('"', "") };
        [key, value, source.to_owned()]
    });
    let (name, functions, stored) = (&tenant.name, tenant.functions, output::size(tenant.stored_bytes));
    let table = output::table(["LIMIT", "VALUE", "SET FOR"], rows);
    Ok(format!(
        "{name} is {}. Plan: {}. Functions: {functions}. Stored: {stored}.\n\n{table}",
        state(tenant),
        plan(tenant)
    ))
}
