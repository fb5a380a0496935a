//! The functions that are timed: the corpus's where it has one of that name, or else those of `bench/functions`.

use std::path::PathBuf;

use harness::{Builder, Guest, Server};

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
            harness::run(harness::linguine().arg("build").arg(self.source(name))).ok();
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
