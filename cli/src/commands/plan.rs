//! `linguine plan`.

use std::path::PathBuf;

use anyhow::Result;
use billing::{Item, NamedPlan, Plan};
use serde_json::json;
use tenant_sdk::client::Method;
use tenant_sdk::{Name, toml_file};

use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make or change a plan; its tenants pay the new prices from now on
    #[command(after_help = EXAMPLE)]
    Set { name: Name, file: PathBuf },
    /// List the plans
    List,
    /// Delete a plan that no tenant is on
    Delete { name: Name },
}

const EXAMPLE: &str = r#"A plan's file:
  currency = "USD"

  [prices]
  billion_cycles = "0.008"
  million_requests = "0.20"
  memory_gb_seconds = "0.0000125"
  gb_out = "0.05"

  [free]  # each month
  million_requests = 1"#;

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self {
            Self::Set { name, file } => {
                let plan: Plan = toml_file::read(&file)?;
                let set: NamedPlan = client.call(Method::PUT, &format!("/plans/{name}"), &plan)?;
                context.print(&set, format_args!("Set {name}. Tenants on it: {}.", set.tenants))
            }
            Self::List => context.list(
                &client.list("/plans")?,
                ["NAME", "TENANTS", "CURRENCY", "BILLION CYCLES", "MILLION REQUESTS", "MEMORY GB-SECOND", "GB OUT"],
                |NamedPlan { name, tenants, plan }| {
                    let [cycles, requests, memory, out] = Item::ALL.map(|item| match plan.free.of(item) {
                        free if free.is_zero() => plan.prices.of(item).to_string(),
                        free => format!("{} ({free} free)", plan.prices.of(item)),
                    });
                    [name.clone(), tenants.to_string(), plan.currency.clone(), cycles, requests, memory, out]
                },
                "There are no plans. Make one with `linguine plan set NAME FILE`.",
            ),
            Self::Delete { name } => {
                client.delete(&format!("/plans/{name}"))?;
                context.print(&json!({ "deleted": name }), format_args!("Deleted {name}"))
            }
        }
    }
}
