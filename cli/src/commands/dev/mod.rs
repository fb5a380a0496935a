//! `linguine dev`: a private server in this process, and threads that act as its tenant.

mod calls;
mod reload;

use std::net::TcpListener;
use std::path::PathBuf;
use std::thread;

use anyhow::Result;
use tenant_sdk::client::Client;
use tenant_sdk::manifest::Manifest;

use super::serve::options::{Address, LogFormat, Network, Options};
use super::serve::{serve, start_logging};
use crate::context::Context;
use crate::output;

#[derive(clap::Args)]
pub struct Dev {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where the function answers [default: 127.0.0.1:8080, or a free port if that one is taken]
    #[arg(long, env = "LINGUINE_LISTEN", value_name = "ADDR")]
    listen: Option<Address>,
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
        // Never the folder that LINGUINE_DATA names: that one is a real server's, whose live version this would replace.
        let data = context.data_flag.clone().unwrap_or_else(|| dir.join(".linguine/dev"));
        let options = Options {
            listen: Some(self.listen.unwrap_or_else(free_address)),
            admin: Some(self.admin),
            allow_private: self.allow_private,
            data: Some(data.clone()),
            ..Options::default()
        };
        serve(options.over(Options::default())?, async |server| {
            server.open(Some(&name), |_| {}).await?;
            let token = std::fs::read_to_string(server.operator_token_file())?;
            let (admin_url, url) = (server.admin_url().to_string(), format!("http://{}/", server.address()));
            output::line(format_args!("Dashboard at {} (signs in once)", server.sign_in_link()?))?;
            output::line(format_args!("Other commands reach this server with --data {}", data.display()))?;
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

/// The usual address, unless something has it already, as `linguine serve` often does.
fn free_address() -> Address {
    let mut address = gateway::Settings::default().listen;
    if TcpListener::bind(address).is_err() {
        address.set_port(0);
    }
    Address(address)
}
