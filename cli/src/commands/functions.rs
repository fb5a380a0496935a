//! `linguine list`, `versions`, `rollback`, `split` and `delete`.

use anyhow::{Context as _, Result};
use serde_json::json;
use tenant_sdk::Name;
use tenant_sdk::api::{Function, Rollback, Share, Version};
use tenant_sdk::client::Method;

use crate::context::Context;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List functions
    List,
    /// List a function's versions, newest first
    Versions { name: Name },
    /// Send all of a function's calls to an earlier version
    Rollback {
        name: Name,
        /// [default: the version before the live one]
        #[arg(id = "number", value_name = "VERSION", value_parser = version)]
        version: Option<u32>,
    },
    /// Share a function's calls between versions
    Split {
        name: Name,
        /// The percentages add up to 100
        #[arg(value_name = "VERSION=PERCENT", value_parser = share, required = true)]
        shares: Vec<Share>,
    },
    /// Delete a function with its versions, secrets, routes and logs
    Delete { name: Name },
}

fn version(text: &str) -> Result<u32> {
    text.trim().trim_start_matches(['v', 'V']).parse().ok().context("a version is a number, such as 3")
}

fn share(text: &str) -> Result<Share> {
    let (number, percent) = text.split_once('=').context("write VERSION=PERCENT, such as 3=10")?;
    let percent = percent.trim().trim_end_matches('%').parse().ok().filter(|percent| *percent <= 100);
    Ok(Share { version: version(number)?, percent: percent.context("a percentage is a whole number from 0 to 100")? })
}

/// The live versions, as `split` takes them.
fn traffic(function: &Function) -> String {
    match &function.traffic[..] {
        [only] => only.version.to_string(),
        shares => {
            shares.iter().map(|share| format!("{}={}%", share.version, share.percent)).collect::<Vec<_>>().join(" ")
        }
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let moved = |function: Function| {
            context.print(&function, format_args!("{} now runs version {}", function.name, traffic(&function)))
        };
        match self {
            Self::List => context.list(
                &client.list("/functions")?,
                ["NAME", "VERSION", "UPDATED", "URL"],
                |item: &Function| [item.name.clone(), traffic(item), output::time(item.updated), item.url.clone()],
                "There are no functions. Add one with `linguine deploy`.",
            ),
            Self::Versions { name } => context.list(
                &client.list(&format!("/functions/{name}/versions"))?,
                ["VERSION", "TRAFFIC", "CREATED", "COMPONENT", "SIZE"],
                |item: &Version| {
                    let traffic = if item.percent > 0 { format!("{}%", item.percent) } else { String::new() };
                    let component = format!("{:.12}", item.component);
                    [item.version.to_string(), traffic, output::time(item.created), component, output::size(item.bytes)]
                },
                "There are no versions.",
            ),
            Self::Rollback { name, version } => {
                moved(client.call(Method::POST, &format!("/functions/{name}/rollback"), &Rollback { version })?)
            }
            Self::Split { name, shares } => {
                moved(client.call(Method::PUT, &format!("/functions/{name}/traffic"), &shares)?)
            }
            Self::Delete { name } => {
                client.delete(&format!("/functions/{name}"))?;
                context.print(&json!({ "deleted": name }), format_args!("Deleted {name}"))
            }
        }
    }
}
