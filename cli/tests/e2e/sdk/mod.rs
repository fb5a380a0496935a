//! `new`, `build`, `dev` and `deploy DIR`, the guest libraries, the examples and the guides.
//!
//! Building and compiling an interpreter is slow, so each language has one app in `apps/` with a route for each
//! behaviour, and projects and their native code are kept between runs.

mod dev;
mod examples;
mod guides;
mod javascript;
mod projects;
mod python;
mod rust;

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};

use harness::{Output, PATIENCE, Server, cache_folder, repository, run};

/// Builds take turns: each uses every core, and the other tests have deadlines.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes Rust projects share their dependencies' builds.
fn sharing_builds(mut command: Command) -> Command {
    command.env("CARGO_TARGET_DIR", cache_folder("sdk/target"));
    command
}

fn build(dir: &Path) -> Output {
    let _turn = turn();
    run(sharing_builds(harness::linguine()).arg("build").arg(dir))
}

/// A project made of these files.
fn project(files: &[(&str, &str)]) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(dir.path().join(name), text).unwrap();
    }
    dir
}

/// A copy of one of the repository's projects, built and compiled.
struct App {
    dir: PathBuf,
    name: String,
}

impl App {
    fn build(source: &str) -> App {
        let name = source.rsplit('/').next().unwrap().to_owned();
        let dir = cache_folder(&format!("sdk/{name}"));
        // Only what a build made stays, so that a file that has left the repository leaves the copy too.
        let copy = "find . -mindepth 1 -maxdepth 1 ! -name .linguine ! -name dist ! -name node_modules \
                    ! -name package-lock.json -exec rm -r {} + && echo TOKEN=private >.env && \
                    tar c -C \"$0\" --exclude .linguine --exclude dist --exclude node_modules --exclude target . | tar x";
        run(Command::new("sh").args(["-c", copy]).arg(repository().join(source)).current_dir(&dir)).ok();
        build(&dir).ok();
        App { dir, name }
    }

    /// A new server that runs the app, with these secrets and `deploy` flags.
    fn serve(&self, secrets: &[(&str, &str)], flags: &[&str]) -> Server {
        let server = Server::builder().args(["--allow-private", "127.0.0.0/8", "--cpu", "10s"]).start();
        let _turn = turn();
        let (kept, artifacts) = (cache_folder(&format!("sdk/compiled/{}", self.name)), server.data().join("artifacts"));
        let copy = |from: &Path, to: &Path| run(Command::new("cp").arg("-anT").args([from, to])).ok();
        copy(&kept, &artifacts);
        run(sharing_builds(server.command(&server.token())).arg("deploy").arg(&self.dir).args(flags)).ok();
        copy(&artifacts, &kept);
        for (name, value) in secrets {
            server.cli(&["secret", "set", &self.name, name, value]).ok();
        }
        server
    }
}

/// A server on loopback that answers each request with its body.
struct Upstream {
    url: String,
    requests: mpsc::Receiver<(axum::http::HeaderMap, String)>,
    _runtime: tokio::runtime::Runtime,
}

impl Upstream {
    fn start() -> Upstream {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (seen, requests) = mpsc::channel();
        let app = axum::Router::new().fallback(move |headers: axum::http::HeaderMap, body: String| async move {
            _ = seen.send((headers, body.clone()));
            body
        });
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.spawn(async { axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), app).await });
        Upstream { url, requests, _runtime: runtime }
    }

    fn next_request(&self) -> (axum::http::HeaderMap, String) {
        self.requests.recv_timeout(PATIENCE).unwrap()
    }
}

/// Waits until a key of a bucket has a value, and returns it.
fn wait_for_key(server: &Server, bucket: &str, key: &str) -> String {
    let value = || Some(server.cli(&["kv", "get", bucket, key])).filter(|output| output.status.success());
    harness::wait_for(&format!("{key} in {bucket}"), value).stdout.trim_end().into()
}

/// Checks that each position of the JSON array at `/random`, from `first` on, differs in every one of a few calls.
fn assert_random(server: &Server, function: &str, first: usize) {
    let call = |_| serde_json::from_str::<serde_json::Value>(&server.get(function, "/random").ok()).unwrap();
    let calls: Vec<_> = (0..4).map(call).collect();
    for position in first..calls[0].as_array().unwrap().len() {
        let values: std::collections::HashSet<_> = calls.iter().map(|call| call[position].to_string()).collect();
        assert_eq!(values.len(), calls.len(), "position {position} of {calls:?}");
    }
}

/// Checks that a noodle passes two audits, the second of which must find the first one's digest.
fn assert_passes_audits(server: &Server, function: &str, varied: &[&str]) {
    // One connection stays on one noodle. An interpreter is slow, so most calls are the cheapest.
    let (mut client, mut targets) = (server.connect(), varied.iter().copied().chain(["/warmed"; 30]).cycle());
    harness::wait_until("two audits", || {
        for target in targets.by_ref().take(130) {
            assert!(client.request(function, &format!("GET {target}"), &[]).response().whole);
        }
        server.metrics().sum("linguine_rollback_audits_total", &[]) >= 2.0
    });
    assert_eq!(server.metrics().sum("linguine_rollback_audit_failures_total", &[]), 0.0);
}

/// Checks that a body far larger than any buffer, with every byte value in it, comes back from `/echo`.
fn assert_echoes(server: &Server, function: &str) {
    let body: Vec<u8> = (0..1_000_003u32).map(|i| (i % 257) as u8).collect();
    assert!(server.post(function, "/echo", body.clone()).body == body);
}

/// Checks that `/broken-stream` is not taken for a whole response.
fn assert_breaks_off(server: &Server, function: &str) {
    if let Ok(reply) = harness::Reply::try_to(server.request(harness::Method::GET, function, "/broken-stream")) {
        // The failure can come before the head has left.
        assert!(reply.outcome().is_some(), "{reply:?}");
    }
}
