//! The control plane, through the commands and the admin API.

mod access;
mod backups;
mod buckets;
mod cluster;
mod cron;
mod deploys;
mod logs;
mod routes;
mod secrets;
mod settings;
mod tenants;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use harness::{Guest, Output, Server, in_parallel, wat_component};
use serde_json::Value;

/// A component that compiles at once, and answers every call with `number`.
fn answering(number: i64) -> PathBuf {
    let run = format!(r#"(func (export "run") (param i64) (result i64) (i64.const {number}))"#);
    wat_component("answer", "", &format!(r#"(memory (export "memory") 1) {run}"#))
}

/// Deploys [`answering`].
#[track_caller]
fn deploy(server: &Server, name: &str, number: i64, flags: &[&str]) {
    server.try_deploy(answering(number), name, flags).ok();
}

#[track_caller]
fn answer(server: &Server, function: &str) -> i64 {
    server.get(function, "/0").number()
}

/// A project whose `main` is a built guest, with `settings` added to its manifest.
fn project(server: &Server, guest: Guest, settings: &str) -> PathBuf {
    let folder = tempfile::tempdir_in(server.folder()).unwrap().keep();
    fs::copy(guest.path(), folder.join("built.wasm")).unwrap();
    fs::write(folder.join("linguine.toml"), format!("name = 'project'\nmain = 'built.wasm'\n{settings}")).unwrap();
    folder
}

/// Runs a command as the operator, with `input` as its stdin.
fn cli_with_input(server: &Server, args: &[&str], input: &[u8]) -> Output {
    let path = server.folder().join("input");
    fs::write(&path, input).unwrap();
    harness::run(server.command(&server.token()).args(args).stdin(Stdio::from(fs::File::open(path).unwrap())))
}

/// One field of each item of a listing.
#[track_caller]
fn column(listing: Output, field: &str) -> Vec<Value> {
    listing.json().as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Repeats `call` on four threads for as long as `meanwhile` runs, and returns each thread's results.
fn under_load<T: Send>(call: impl Fn() -> T + Sync, meanwhile: impl FnOnce()) -> Vec<Vec<T>> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    let client = |_| {
        let mut results = vec![call()];
        while !stopped.load(Ordering::Relaxed) {
            results.push(call());
        }
        results
    };
    std::thread::scope(|scope| {
        let clients = scope.spawn(|| in_parallel(4, client));
        let stop = Stop(&stopped);
        meanwhile();
        drop(stop);
        clients.join().unwrap()
    })
}

/// Every file under `folder`.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn holds(file: &Path, text: &str) -> bool {
    String::from_utf8_lossy(&fs::read(file).unwrap()).contains(text)
}

/// Writes `certificate.pem` and `key.pem` for 127.0.0.1 into `folder`, and returns a client that trusts only them.
fn certify(folder: &Path) -> reqwest::blocking::Client {
    let certificate = harness::Certificate::new(&["127.0.0.1"]);
    certificate.write(folder);
    certificate.client().build().unwrap()
}
