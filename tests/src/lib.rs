//! Drives the real `linguine` binary as its users do, for the end-to-end tests and the benchmarks.
//!
//! It depends on no other crate of the project, and trusts the binary with nothing but a temporary folder and
//! loopback ports. Whatever goes wrong is a panic that says what was expected.
//!
//! ```no_run
//! # use linguine_tests as harness;
//! use harness::{Guest, Server};
//!
//! let server = Server::builder().guest(Guest::P2).args(["--cpu", "5ms"]).start();
//! assert_eq!(server.get("p2", "/").ok(), "hello");
//! server.get("p2", "/forever").assert_outcome(504, "cpu-limit");
//! ```
#![forbid(unsafe_code)]

mod artifacts;
mod certificate;
mod cli;
mod client;
mod guests;
mod metrics;
mod postgres;
mod process;
mod raw;
mod running;
mod server;
mod upstream;
mod wait;

pub use certificate::Certificate;
pub use cli::{Output, binary, linguine, run};
pub use client::{Reply, client};
pub use guests::{Guest, build_wasm, cache_folder, repository, wat_component, wat_guest};
pub use http::Method;
pub use metrics::Metrics;
pub use postgres::{Postgres, lasting_port};
pub use process::Process;
pub use raw::{Connection, RawReply};
pub use running::Running;
pub use rustix::process::Signal;
pub use server::{Builder, Server};
pub use upstream::{Peer, Upstream};
pub use wait::{PATIENCE, in_parallel, wait_for, wait_until};
