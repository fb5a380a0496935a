//! The servers that linguine is compared with. `ci/install-peer` fetches those that are missing.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use axum::serve::ListenerExt;
use harness::{Running, wait_until};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::load::Endpoint;

pub const WASMTIME: &str = "wasmtime serve";
/// The note for a figure of JavaScript or Python.
pub const SLOW_RESET: &str = "Release 48.0.8 of the wasmtime command resets large memories more slowly than the 48.0.12 \
    library does, which flatters linguine. T5 compares with the library.";

/// A fresh instance for each request, as fast as it can be made.
const TUNED: &str = "-S cli --max-instance-reuse-count 1 --max-instance-concurrent-reuse-count 1 \
    -O pooling-allocator=y -O pooling-pagemap-scan=y -O pooling-memory-keep-resident=16777216 \
    -O pooling-table-keep-resident=1048576 -O pooling-max-unused-warm-slots=1000";

/// A peer's process, which ends when this is dropped.
pub struct Peer {
    pub endpoint: Endpoint,
    _process: Running,
    _folder: TempDir,
}

impl Peer {
    /// Tuned `wasmtime serve`, with any further flags.
    pub fn wasmtime(component: &Path, flags: &[&str]) -> Peer {
        Peer::start("wasmtime", |command, address, _| {
            command.arg("serve").args(TUNED.split_whitespace()).args(flags);
            command.arg(format!("--addr={address}")).arg(component);
        })
    }

    /// workerd, running a module with a `fetch` export, or else a script that listens for `fetch` events.
    pub fn workerd(script: &Path, is_module: bool) -> Peer {
        let source = match is_module {
            true => r#"modules = [(name = "main", esModule = embed "script.js")]"#,
            false => r#"serviceWorkerScript = embed "script.js""#,
        };
        Peer::start("workerd", |command, address, folder| {
            let config = format!(
                r#"using Workerd = import "/workerd/workerd.capnp";
                const config :Workerd.Config = (
                  services = [(name = "main", worker = ({source}, compatibilityDate = "2025-01-01"))],
                  sockets = [(name = "http", address = "{address}", http = (), service = "main")],
                );"#
            );
            fs::copy(script, folder.join("script.js")).unwrap();
            fs::write(folder.join("config.capnp"), config).unwrap();
            command.arg("serve").arg(folder.join("config.capnp"));
        })
    }

    fn start(name: &str, configure: impl FnOnce(&mut Command, SocketAddr, &Path)) -> Peer {
        let mut command = Command::new(installed(name));
        let folder = tempfile::tempdir().unwrap();
        let address = loopback_listener().local_addr().unwrap();
        configure(&mut command, address, folder.path());
        let process = Running::spawn(&mut command, &folder.path().join("output"));
        wait_until(&format!("{name} to listen"), || {
            assert!(process.process().is_alive(), "{name} exited");
            TcpStream::connect(address).is_ok()
        });
        Peer { endpoint: Endpoint::new(address, "peer"), _process: process, _folder: folder }
    }
}

fn installed(name: &str) -> PathBuf {
    let mut install = Command::new(harness::repository().join("ci/install-peer"));
    harness::run(install.arg(name).stderr(std::io::stderr())).ok().trim_end().into()
}

fn loopback_listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

/// Bare axum with a native handler, on threads of this process: the floor under any host.
pub struct Floor {
    pub endpoint: Endpoint,
    _runtime: Runtime,
}

impl Floor {
    pub fn start() -> Floor {
        Floor::serving(axum::Router::new().fallback(async || "hello\n"))
    }

    pub fn serving(router: axum::Router) -> Floor {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = Endpoint::new(listener.local_addr().unwrap(), "floor");
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        runtime.spawn(axum::serve(listener, router).into_future());
        Floor { endpoint, _runtime: runtime }
    }
}
