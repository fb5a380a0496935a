//! `linguine token`.

use anyhow::{Result, ensure};
use serde_json::json;
use tenant_sdk::api::{CreatedToken, NewToken, Role, Token};
use tenant_sdk::client::Method;

use crate::context::Context;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token for the tenant, and print it this once
    Create {
        /// What it is for
        #[arg(long, visible_alias = "name", default_value = "", hide_default_value = true)]
        label: String,
        /// Make one that only reads /metrics
        #[arg(long, conflicts_with = "operator")]
        metrics: bool,
        /// Make one that can do everything
        #[arg(long)]
        operator: bool,
    },
    /// List tokens, without their secret parts
    List,
    /// Revoke a token
    Revoke {
        /// As `token list` shows it, or the token itself
        id: String,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self {
            Self::Create { label, metrics, operator } => {
                let role = match (metrics, operator) {
                    (true, _) => Role::Metrics,
                    (_, true) => Role::Operator,
                    _ => Role::Tenant,
                };
                let created: CreatedToken = client.call(Method::POST, "/tokens", &NewToken { role, label })?;
                context.print(&created, &created.token)
            }
            Self::List => context.list(
                &client.list("/tokens")?,
                ["ID", "ROLE", "TENANT", "CREATED", "LABEL"],
                |token: &Token| {
                    let (tenant, created) = (token.tenant.clone().unwrap_or_default(), output::time(token.created));
                    [token.id.clone(), token.role.as_str().into(), tenant, created, token.label.clone()]
                },
                "There are no tokens. Make one with `linguine token create`.",
            ),
            Self::Revoke { id } => {
                let id = Token::id_of(&id).unwrap_or(&id);
                let is_id = !id.is_empty() && id.bytes().all(|digit| digit.is_ascii_hexdigit());
                ensure!(is_id, "that is not a token's id: `linguine token list` shows the ids");
                client.delete(&format!("/tokens/{id}"))?;
                context.print(&json!({ "revoked": id }), format_args!("Revoked {id}"))
            }
        }
    }
}
