//! Compiles components, and runs them in noodles.
//!
//! The `linguine` binary starts itself again as a *compiler*, which turns one component into native code, or as a
//! *worker*, which holds the engine and clones *noodles*. A noodle loads one function and serves its calls.
//!
//! Depends on `preempt`, `isolation`, `billing`, `protocol` and wasmtime. It trusts the gateway, and expects that
//! nothing trusts it: a noodle runs a tenant's code, and a compiler reads a tenant's bytes.

mod backtrace;
mod compiler;
mod engine;
mod guest;
mod host;
mod noodle;
mod parent;
mod stacks;

pub use engine::fingerprint;
pub use isolation::heap::Allocator;

use protocol::process::{COMPILER, WORKER};

/// If this process was started as a worker or a compiler, does that job and never returns. Call it first in `main`,
/// in a binary whose global allocator is [`Allocator`].
pub fn run_if_child() {
    let name = isolation::process::invoked_as();
    let job = match name.to_str() {
        Ok(WORKER) => parent::run,
        Ok(COMPILER) => compiler::run,
        _ => return,
    };
    // For `ps` and `top`, which would otherwise show `exe`.
    let _ = rustix::thread::set_name(name);
    // The allocator turns huge pages off for the whole process, but a worker's code and a compiler's heap want them.
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    let standard = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    // SAFETY: nothing has opened a descriptor yet. Any others are what the server was itself started with.
    let closed = unsafe { isolation::process::close_all_but(&standard) };
    let result = closed.map_err(anyhow::Error::from).and_then(|()| job());
    isolation::process::exit(result.unwrap_or_else(|error| {
        eprintln!("{error:#}");
        1
    }))
}
