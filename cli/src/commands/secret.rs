//! `linguine secret`.

use anyhow::{Result, ensure};
use serde_json::json;
use tenant_sdk::Name;
use tenant_sdk::api::{Secret, SecretValue};
use tenant_sdk::client::Method;
use tenant_sdk::manifest::EnvName;

use crate::context::Context;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a secret; the function sees it at once, as a variable and through wasi:config
    #[command(visible_alias = "put")]
    Set {
        #[arg(value_parser = function)]
        function: Name,
        /// The secret's name, or NAME=VALUE
        name: String,
        /// [default: read from stdin, which keeps it out of the shell's history]
        #[arg(allow_hyphen_values = true)]
        value: Option<String>,
    },
    /// List the names of a function's secrets
    List { function: Name },
    /// Delete a secret
    Delete { function: Name, name: EnvName },
}

/// Other platforms' commands start with the secret's name, for which the usual advice on names would mislead.
fn function(text: &str) -> Result<Name> {
    let is_secret = text.starts_with(|c: char| c.is_ascii_uppercase());
    ensure!(!is_secret, "name the function first, as in `linguine secret set FUNCTION NAME`");
    Ok(text.parse()?)
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self {
            Self::Set { function, name, value } => {
                let (name, value): (EnvName, _) = match (name.split_once('='), value) {
                    (Some((name, value)), None) => (name.parse()?, value.to_owned()),
                    (_, Some(value)) => (name.parse()?, value),
                    (None, None) => (name.parse()?, output::ask_hidden("Value: ")?),
                };
                ensure!(!value.is_empty(), "the value is empty: give it after the name, or on stdin");
                let path = format!("/functions/{function}/secrets/{name}");
                let secret: Secret = client.call(Method::PUT, &path, &SecretValue { value })?;
                context.print(&secret, format_args!("Set the secret {name} of {function}"))
            }
            Self::List { function } => context.list(
                &client.list(&format!("/functions/{function}/secrets"))?,
                ["NAME", "UPDATED"],
                |secret: &Secret| [secret.name.clone(), output::time(secret.updated)],
                &format!("There are no secrets. Add one with `linguine secret set {function} NAME`."),
            ),
            Self::Delete { function, name } => {
                client.delete(&format!("/functions/{function}/secrets/{name}"))?;
                context.print(&json!({ "deleted": name }), format_args!("Deleted the secret {name} of {function}"))
            }
        }
    }
}
