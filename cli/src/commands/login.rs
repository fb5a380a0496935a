//! `linguine login`, `logout` and `dashboard`.

use std::io::ErrorKind;

use anyhow::{Context as _, Result};
use serde_json::json;
use tenant_sdk::api::Identity;
use tenant_sdk::client::{Client, Credentials, Method};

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
    /// Print a link that signs a browser in to the dashboard, once
    Dashboard,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Login { server } => {
                let token = context.token.clone().map_or_else(|| output::ask_hidden("Token: "), Ok)?.trim().to_owned();
                let credentials = Credentials::find(server.or(context.url.clone()), Some(token), context.data())?;
                let identity: Identity = Client::new(&credentials.url, &credentials.token)?.get("/whoami")?;
                credentials.save()?;
                let who = identity.tenant.as_deref().unwrap_or("the operator");
                context.print(&identity, format_args!("Logged in to {} as {who}", credentials.url.trim()))
            }
            Self::Dashboard => {
                let client = context.client()?;
                let response = client.send(client.request(Method::POST, "/sign-in-links"))?;
                let api = response.url().clone();
                let made: serde_json::Value = response.json()?;
                let link = api.join(made["path"].as_str().context("the server sent no link")?)?.to_string();
                context.print(&json!({ "url": link }), &link)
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
