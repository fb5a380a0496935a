//! `linguine dev`: a private server in this process, and threads that act as its tenant.

mod calls;
mod reload;

use std::path::PathBuf;
use std::thread;

use anyhow::Result;
use tenant_sdk::client::Client;
use tenant_sdk::manifest::Manifest;

use super::serve::options::{Address, LogFormat, Network, Options};
use super::serve::{serve, start_logging};
use crate::context::Context;

#[derive(clap::Args)]
pub struct Dev {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where the function answers
    #[arg(long, env = "LINGUINE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: Address,
    /// Where the admin API and the dashboard answer; by default on any free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    admin: Address,
    /// A private network that outbound requests may reach; repeat it for more
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    allow_private: Option<Vec<Network>>,
}

impl Dev {
    pub fn run(self, context: &Context) -> Result<()> {
        let name = Manifest::read(&self.dir)?.name;
        let dir = self.dir.canonicalize()?;
        start_logging(LogFormat::Text);
        let options = Options {
            listen: Some(self.listen),
            admin: Some(self.admin),
            allow_private: self.allow_private,
            data: Some(context.data.clone().unwrap_or_else(|| dir.join(".linguine/dev"))),
            ..Options::default()
        };
        serve(options.over(Options::default())?, async |server| {
            server.open(Some(&name), |_| {}).await?;
            let token = std::fs::read_to_string(server.operator_token_file())?;
            let (admin_url, url) = (server.admin_url().to_string(), format!("http://{}/", server.address()));
            // The client blocks, and a build may run for minutes, so neither is a task that stopping would wait for.
            let (fail, mut failure) = tokio::sync::mpsc::unbounded_channel();
            thread::spawn(move || {
                let work = || -> Result<()> {
                    let client = Client::new(&admin_url, &token)?;
                    calls::print_in_background(&client, &name);
                    reload::run(&client, &name, &dir, &url)
                };
                _ = fail.send(work());
            });
            failure.recv().await.unwrap_or(Ok(()))
        })
    }
}
