//! The functions that are timed: the corpus's where it has one of that name, or else those of `bench/functions`.

use std::fs;
use std::path::{Path, PathBuf};

use harness::{Builder, Guest, Method, Reply, Server, in_parallel};
use serde_json::json;

use crate::{Bench, corpus};

impl Bench {
    /// The folder of a function's source.
    pub fn source(&self, name: &str) -> PathBuf {
        self.in_corpus(name).unwrap_or_else(|| harness::repository().join("bench/functions").join(name))
    }

    pub fn in_corpus(&self, name: &str) -> Option<PathBuf> {
        Some(self.corpus.as_ref()?.join(name)).filter(|source| source.is_dir())
    }

    /// A function's component, which is built if it has to be.
    pub fn component(&self, name: &str) -> PathBuf {
        if let Some(built) = self.in_corpus(name).and_then(|_| corpus::built(self)) {
            built.join(name).with_extension("wasm")
        } else if name.starts_with("rust-") {
            harness::build_wasm(self.source(name).parent().unwrap()).join(name.replace('-', "_")).with_extension("wasm")
        } else {
            let mut build = harness::linguine();
            build.arg("build").arg(self.source(name)).env("CARGO_TARGET_DIR", harness::cache_folder("sdk/target"));
            harness::run(&mut build).ok();
            self.source(name).join("dist").join(name).with_extension("wasm")
        }
    }

    /// linguine with its default settings, set to serve one of these functions.
    pub fn serving(&self, name: &str) -> Builder {
        Server::builder().cold().args([self.component(name)])
    }
}

/// linguine, set to serve the test guest as `p2`. Its routes compute, sleep, stream and fetch.
pub fn serving_probe() -> Builder {
    Server::builder().guest(Guest::P2)
}

/// The route of the test guest that computes for about `micros` on this machine.
pub fn spin_for(server: &Server, micros: f64) -> String {
    const SAMPLE: f64 = 5e6;
    let times = (0..5).map(|_| crate::stats::micros(|| server.get("p2", &format!("/spin?iters={SAMPLE}")).ok()));
    format!("/spin?iters={:.0}", SAMPLE * micros / times.fold(f64::INFINITY, f64::min))
}

/// Makes distinct components out of rust-hello, without a compiler.
pub struct Variants(Vec<u8>);

impl Variants {
    pub fn new(bench: &Bench) -> Variants {
        Variants(fs::read(bench.component("rust-hello")).unwrap())
    }

    /// Writes the one that greets with `number`, and returns its greeting.
    pub fn write(&self, number: usize, file: &Path) -> String {
        let at = self.0.windows(6).position(|bytes| bytes == b"hello\n").expect("rust-hello has no greeting");
        let greeting = format!("{number:05}");
        fs::write(file, [&self.0[..at], greeting.as_bytes(), &self.0[at + 5..]].concat()).unwrap();
        greeting
    }
}

/// Deploys one component as a tenant's functions `f0`, `f1` and so on. It is compiled once.
pub fn deploy_copies(server: &Server, tenant: &str, component: &Path, count: usize) {
    const CLIENTS: usize = 8;
    server.try_deploy(component, "f0", &["--tenant", tenant]).ok();
    let versions = server.cli(&["versions", "f0", "--tenant", tenant, "--json"]).json();
    let deploy = json!({ "component": versions[0]["component"] });
    in_parallel(CLIENTS, |client| {
        for index in (1 + client..count).step_by(CLIENTS) {
            let request = server.admin(Method::POST, &format!("/api/v1/functions/f{index}/versions?tenant={tenant}"));
            assert_eq!(Reply::to(request.bearer_auth(server.token()).json(&deploy)).status, 201);
        }
    });
}
