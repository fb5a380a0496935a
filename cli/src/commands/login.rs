//! `linguine login` and `logout`.

use std::io::ErrorKind;

use anyhow::{Context as _, Result};
use serde_json::json;
use tenant_sdk::api::Identity;
use tenant_sdk::client::{Client, Credentials};

use crate::context::Context;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a token, from stdin or --token, and save it for later commands
    Login {
        /// The server's admin address
        #[arg(value_name = "URL")]
        server: Option<String>,
    },
    /// Forget the saved token
    Logout,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Login { server } => {
                let token = context.token.clone().map_or_else(|| output::ask_hidden("Token: "), Ok)?.trim().to_owned();
                let credentials = Credentials::find(server.or(context.url.clone()), Some(token), context.data.clone())?;
                let identity: Identity = Client::new(&credentials.url, &credentials.token)?.get("/whoami")?;
                credentials.save()?;
                let who = identity.tenant.as_deref().unwrap_or("the operator");
                context.print(&identity, format_args!("Logged in to {} as {who}", credentials.url.trim()))
            }
            Self::Logout => {
                let path = Credentials::path()?;
                match std::fs::remove_file(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    removed => removed.with_context(|| format!("cannot delete {}", path.display()))?,
                }
                context.print(&json!({ "deleted": path }), "Logged out")
            }
        }
    }
}
