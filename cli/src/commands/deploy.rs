//! `linguine deploy`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use tenant_sdk::Name;
use tenant_sdk::api::{Deployed, Settings};
use tenant_sdk::manifest::{AllowRule, EnvName, Limits};
use tenant_sdk::units::{Size, Span};

use crate::context::Context;
use crate::output;
use crate::project::{self, Project};

#[derive(clap::Args)]
pub struct Deploy {
    /// A project's folder, which is built first, or a component
    #[arg(value_name = "DIR | FILE.wasm", default_value = ".")]
    source: PathBuf,
    /// The function's name [default: the manifest's, or the file's stem]
    #[arg(long)]
    name: Option<Name>,
    /// A call's CPU time, such as 50ms
    #[arg(long, value_name = "TIME")]
    cpu: Option<Span>,
    /// A call's wall time, such as 10s
    #[arg(long, value_name = "TIME")]
    wall: Option<Span>,
    /// A call's memory, such as 64MiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Set a variable; repeat it for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = variable)]
    env: Vec<(EnvName, String)>,
    /// Allow outbound requests to an origin, in place of the manifest's; repeat it for more
    #[arg(long, value_name = "URL")]
    allow: Vec<AllowRule>,
    /// Use a bucket, in place of the manifest's; repeat it for more
    #[arg(long, value_name = "NAME")]
    bucket: Vec<Name>,
    /// Pause a call that runs out of CPU, for a retry to carry on
    #[arg(long)]
    resumable: bool,
    /// Answer only cron, the tenant's other functions, and calls that bear a token
    #[arg(long)]
    private: bool,
}

fn variable(text: &str) -> Result<(EnvName, String)> {
    let (name, value) = text.split_once('=').context("write KEY=VALUE")?;
    Ok((name.parse()?, value.to_owned()))
}

impl Deploy {
    pub fn run(self, context: &Context) -> Result<()> {
        let Project { manifest, component } = project::load(&self.source, self.name)?;
        // Only after the build, by when a server that was started just before this command has written its token.
        let client = context.client()?;
        let mut settings = Settings::from(&manifest);
        let Limits { cpu, wall, memory } = settings.limits;
        settings.limits = Limits { cpu: self.cpu.or(cpu), wall: self.wall.or(wall), memory: self.memory.or(memory) };
        settings.env.extend(self.env);
        settings.resumable |= self.resumable;
        settings.public &= !self.private;
        if !self.allow.is_empty() {
            settings.allow = self.allow;
        }
        if !self.bucket.is_empty() {
            settings.buckets = self.bucket;
        }

        let progress = output::progress(format!("Deploying {}", manifest.name));
        let deployed = client.deploy(&manifest.name, &component, &settings)?;
        drop(progress);
        let Deployed { name, version, url, warnings, .. } = &deployed;
        output::warn(warnings)?;
        context.print(&deployed, format_args!("Deployed version {version} of {name}\n{url}"))
    }
}
