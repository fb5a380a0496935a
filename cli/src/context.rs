//! The flags that every command takes, and the client and output that they choose.

use std::env;
use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use tenant_sdk::Name;
use tenant_sdk::client::{Client, Credentials, local_url};

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Context {
    /// The server's admin address [default: the saved login, or the local server]
    #[arg(long, global = true, env = "LINGUINE_URL")]
    pub url: Option<String>,
    /// The token to use; prefer the variable, which other users cannot see
    #[arg(long, global = true, env = "LINGUINE_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The tenant that an operator acts on
    #[arg(long, global = true, env = "LINGUINE_TENANT", value_name = "NAME")]
    pub tenant: Option<Name>,
    /// The local server's data folder [env: LINGUINE_DATA] [default: linguine in the XDG data folder]
    #[arg(long = "data", global = true, value_name = "DIR")]
    pub data_flag: Option<PathBuf>,
    /// Print one JSON value
    #[arg(long, global = true)]
    pub json: bool,
}

impl Context {
    /// The data folder that the flag names, or else the variable.
    pub fn data(&self) -> Option<PathBuf> {
        self.data_flag.clone().or_else(|| env::var_os("LINGUINE_DATA").filter(|dir| !dir.is_empty()).map(PathBuf::from))
    }

    pub fn client(&self) -> Result<Client> {
        // Whoever types --data means that folder's server, not the one that they last logged in to.
        let url = self.url.clone().or_else(|| self.data_flag.as_deref().map(local_url));
        let Credentials { url, token } = Credentials::find(url, self.token.clone(), self.data())?;
        Ok(Client::new(&url, &token)?.for_tenant(self.tenant.clone()))
    }

    /// Prints a command's result: `value` for `--json`, and otherwise `text`.
    pub fn print(&self, value: &impl Serialize, text: impl Display) -> Result<()> {
        match self.json {
            true => output::json(value),
            false => output::line(text),
        }
    }

    /// Prints a listing as a table with these headings, or else says what to do about its being empty.
    pub fn list<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        headings: [&str; N],
        row: impl Fn(&T) -> [String; N],
        if_empty: &str,
    ) -> Result<()> {
        match items {
            _ if self.json => output::json(&items),
            [] => output::note(if_empty),
            _ => output::line(output::table(headings, items.iter().map(row))),
        }
    }
}
