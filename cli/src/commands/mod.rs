//! The commands. Each is a module with its arguments and a `run`, listed twice here.

mod backup;
mod build;
mod deploy;
mod dev;
mod doctor;
mod functions;
mod kv;
mod login;
pub mod logs;
mod new;
mod plan;
mod route;
mod secret;
mod serve;
mod tenant;
mod token;
mod usage;

use anyhow::Result;
use clap::CommandFactory;

use crate::context::Context;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the server
    Serve(Box<serve::Serve>),
    /// Start a project
    New(new::New),
    /// Build a project into dist/NAME.wasm
    Build(build::Build),
    /// Serve a project here, rebuilding it on change
    Dev(dev::Dev),
    /// Make a new version of a function live
    Deploy(deploy::Deploy),
    #[command(flatten)]
    Functions(functions::Command),
    /// Show a function's output, and why its calls failed
    Logs(logs::Logs),
    #[command(flatten)]
    Usage(usage::Command),
    /// Manage price plans
    #[command(subcommand)]
    Plan(plan::Command),
    /// Manage a function's secrets
    #[command(subcommand)]
    Secret(secret::Command),
    /// Read, write and share buckets
    #[command(subcommand)]
    Kv(kv::Command),
    /// Send custom hosts to functions
    #[command(subcommand)]
    Route(route::Command),
    /// Manage tenants and their limits
    #[command(subcommand)]
    Tenant(Box<tenant::Command>),
    /// Manage tokens
    #[command(subcommand)]
    Token(token::Command),
    #[command(flatten)]
    Login(login::Command),
    #[command(flatten)]
    Backup(backup::Command),
    /// Check this machine's kernel features and toolchains
    Doctor,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Serve(command) => command.run(context),
            Self::New(command) => command.run(context),
            Self::Build(command) => command.run(context),
            Self::Dev(command) => command.run(context),
            Self::Deploy(command) => command.run(context),
            Self::Functions(command) => command.run(context),
            Self::Logs(command) => command.run(context),
            Self::Usage(command) => command.run(context),
            Self::Plan(command) => command.run(context),
            Self::Secret(command) => command.run(context),
            Self::Kv(command) => command.run(context),
            Self::Route(command) => command.run(context),
            Self::Tenant(command) => command.run(context),
            Self::Token(command) => command.run(context),
            Self::Login(command) => command.run(context),
            Self::Backup(command) => command.run(context),
            Self::Doctor => doctor::run(context),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "linguine", &mut script);
                output::bytes(&script)
            }
        }
    }
}
