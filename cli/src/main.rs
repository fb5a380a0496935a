//! `linguine`, the one binary: arguments and output only.
//!
//! It depends on `control` and `gateway` to serve, on `worker` for the processes that it starts as, and on the SDK to
//! build and to manage a server. It trusts whoever runs it, and no text that a server or a function sends.

#![forbid(unsafe_code)]

mod commands;
mod context;
mod output;
mod project;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: worker::Allocator<mimalloc::MiMalloc> = worker::Allocator(mimalloc::MiMalloc);

/// Runs many tenants' WebAssembly functions over HTTP, each call isolated, limited and billed.
#[derive(Parser)]
#[command(name = "linguine", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    context: context::Context,
}

fn main() -> ExitCode {
    worker::run_if_child();
    let Cli { command, context } = Cli::parse();
    match command.run(&context) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading, such as `head`, has had enough.
        Err(error) if error.downcast_ref::<output::Closed>().is_some() => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_or_commands_collide() {
        super::Cli::command().debug_assert();
    }
}
