//! `linguine serve`.

mod memory;
pub mod options;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use control::Server;
use tenant_sdk::api::Deployed;
use tenant_sdk::client::default_data_folder;
use tokio::signal::unix::{SignalKind, signal};

use self::options::{LogFormat, Options};
use crate::context::Context;
use crate::output;
use crate::project::{self, Project};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Serve {
    /// Components and project folders to deploy to the tenant `default`
    #[arg(value_name = "FILE.wasm | DIR")]
    sources: Vec<PathBuf>,
    /// A TOML file with a key for any flag, and [limits]
    #[arg(long, env = "LINGUINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// If the secrets' key is lost, delete the secrets instead of refusing to start
    #[arg(long)]
    forget_secrets: bool,
    #[command(flatten)]
    options: Options,
}

impl Serve {
    pub fn run(self, context: &Context) -> Result<()> {
        let file = self.config.as_deref().map(Options::read).transpose()?.unwrap_or_default();
        start_logging(self.options.log_format.or(file.log_format).unwrap_or_default());
        let mut config = Options { data: context.data(), ..self.options }.over(file)?;
        config.forget_secrets = self.forget_secrets;

        let mut projects = BTreeMap::new();
        for source in &self.sources {
            let project = project::load(source, None)?;
            if let Some(twin) = projects.insert(project.manifest.name.clone(), project) {
                bail!("two of the functions are named {}: rename one", twin.manifest.name);
            }
        }
        let projects: Vec<_> = projects.into_values().collect();
        serve(config, async |server| {
            open(server, &projects).await?;
            std::future::pending().await
        })
    }
}

/// Runs a server until a signal comes or `work` ends.
pub fn serve(config: control::Config, work: impl AsyncFnOnce(&Server) -> Result<()>) -> Result<()> {
    // Calls run on the gateway's own threads. These do the store's work and answer the admin address.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // With no thread left for blocking work, running out of processes would be a panic in whichever task next had some.
    runtime.thread_keep_alive(Duration::MAX);
    let runtime = runtime.worker_threads(2).thread_name("control").enable_all().build()?;
    let served = runtime.block_on(until_stopped(config, work));
    runtime.shutdown_background();
    served
}

pub fn start_logging(format: LogFormat) {
    use tracing::Level;
    use tracing_subscriber::prelude::*;
    // Reporting a failed write of the log, as on a full disk, would panic.
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).with_target(false).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    let quiet = tracing_subscriber::filter::Targets::new().with_default(Level::INFO).with_target("sqlx", Level::ERROR);
    let wanted = std::env::var("LINGUINE_LOG").ok().and_then(|targets| targets.parse().ok());
    tracing_subscriber::registry().with(layer).with(wanted.unwrap_or(quiet)).init();
}

async fn until_stopped(config: control::Config, work: impl AsyncFnOnce(&Server) -> Result<()>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let server = tokio::select! {
        server = Server::start(config) => server?,
        () = stop() => return Ok(()),
    };
    memory::keep_giving_back(&server);
    let result = tokio::select! {
        failure = work(&server) => failure,
        () = stop() => Ok(()),
    };
    if result.is_ok() {
        tracing::info!("stopping once the running calls have ended; signal again to stop at once");
    }
    tokio::select! {
        () = server.shutdown() => result,
        () = stop() => bail!("stopped before the running calls had ended"),
    }
}

async fn open(server: &Server, projects: &[Project]) -> Result<()> {
    let mut functions = Vec::new();
    for Project { manifest, component } in projects {
        let _progress = output::progress(format!("Compiling {}", manifest.name));
        let deployed = server.deploy(&manifest.name, component, &manifest.into()).await;
        functions.push(deployed.with_context(|| format!("cannot serve {}", component.display()))?);
    }
    let sole = if let [project] = projects { Some(&project.manifest.name) } else { None };
    let progress = std::cell::OnceCell::new();
    let waiting = |left| {
        if left > 0 {
            let message = format!("Compiling {left} stored functions");
            progress.get_or_init(|| output::progress(message.clone())).set_message(message);
        }
    };
    server.open(sole, waiting).await?;
    drop(progress);

    for warning in functions.iter().flat_map(|function| &function.warnings) {
        tracing::warn!("{warning}");
    }
    // A server goes on whether or not anyone reads its output.
    let _ = output::line(banner(server, &functions));
    Ok(())
}

fn banner(server: &Server, functions: &[Deployed]) -> String {
    let (config, address) = (server.config(), server.address());
    let (scheme, domain, port) = (config.scheme(), &config.gateway.domain, address.port());
    let curl = |function: &Deployed| match functions.len() {
        1 if scheme == "http" => format!("  curl http://{address}/"),
        // curl knows that every name under localhost is this machine.
        _ if domain == "localhost" && address.ip() == std::net::Ipv4Addr::LOCALHOST => {
            format!("  curl {scheme}://{}.localhost:{port}/", function.name)
        }
        _ => format!("  curl --connect-to '::{address}' {scheme}://{}.{domain}:{port}/", function.name),
    };
    let mut lines = vec![format!("Serving functions at {scheme}://{address}")];
    lines.extend(functions.iter().map(curl));
    if functions.is_empty() {
        lines.push("  Add one with `linguine deploy DIR` or `linguine deploy FILE.wasm`".to_owned());
    }
    lines.push(format!("Admin at {}", server.admin_url()));
    lines.push(format!("  The operator's token is in {}", server.operator_token_file().display()));
    if default_data_folder().ok().as_ref() != Some(&config.data) {
        lines.push(format!("  Commands reach it with --data {}", config.data.display()));
    }
    lines.extend(server.sign_in_link().map(|link| format!("Dashboard at {link} (signs in once)")));
    lines.join("\n")
}
