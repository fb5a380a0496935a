//! `linguine route`.

use anyhow::Result;
use serde_json::json;
use tenant_sdk::Name;
use tenant_sdk::api::{Route, RoutePattern};
use tenant_sdk::client::Method;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a host, or a path prefix of one, to a function
    Add {
        /// Within a domain that the operator has assigned to the tenant
        #[arg(value_name = "HOST[/PREFIX]")]
        pattern: RoutePattern,
        function: Name,
    },
    /// List the routes
    List,
    /// Remove a route
    #[command(visible_alias = "delete")]
    Remove {
        #[arg(value_name = "HOST[/PREFIX]")]
        pattern: RoutePattern,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self {
            Self::Add { pattern, function } => {
                let route: Route = client.call(Method::POST, "/routes", &Route { pattern, function })?;
                context.print(&route, format_args!("{} now reaches {}", route.pattern, route.function))
            }
            Self::List => context.list(
                &client.list("/routes")?,
                ["ROUTE", "FUNCTION"],
                |route: &Route| [route.pattern.to_string(), route.function.to_string()],
                "There are no routes. Add one with `linguine route add HOST FUNCTION`.",
            ),
            Self::Remove { pattern } => {
                client.send(client.request(Method::DELETE, "/routes").query(&[("pattern", &pattern)]))?;
                context.print(&json!({ "deleted": pattern }), format_args!("Removed {pattern}"))
            }
        }
    }
}
