//! `linguine doctor`: what this machine offers a server and a build, and what each absence means.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use isolation::sandbox::support;
use rustix::fs::{Access, MemfdFlags, StatVfsMountFlags};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use tenant_sdk::client::default_data_folder;

use crate::context::Context;

#[derive(Serialize)]
struct Check {
    name: &'static str,
    /// A server cannot run without it.
    required: bool,
    present: bool,
    /// A version, a number or a path, where there is one.
    found: String,
    without: &'static str,
}

impl Check {
    fn new(name: &'static str, present: bool, without: &'static str) -> Self {
        Self { name, required: false, present, found: String::new(), without }
    }

    fn required(self) -> Self {
        Self { required: true, ..self }
    }

    fn found(self, found: impl ToString) -> Self {
        Self { found: found.to_string(), ..self }
    }
}

pub fn run(context: &Context) -> Result<()> {
    let data = std::path::absolute(context.data().map_or_else(default_data_folder, Ok)?)?;
    let checks: Vec<_> = kernel().into_iter().chain([data_folder(&data)]).chain(toolchains()).collect();
    let row = |check: &Check| {
        let status = match (check.present, check.required) {
            (true, _) => "ok",
            (false, true) => "MISSING",
            (false, false) => "missing",
        };
        [check.name, status, &check.found, check.without].map(str::to_owned)
    };
    context.list(&checks, ["CHECK", "STATUS", "FOUND", "WITHOUT IT"], row, "")?;
    let lacking: Vec<_> = checks.iter().filter(|it| it.required && !it.present).map(|it| it.name).collect();
    ensure!(lacking.is_empty(), "a server cannot run here until this is put right: {}", lacking.join(", "));
    Ok(())
}

fn kernel() -> Vec<Check> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let cpu = read("/proc/cpuinfo");
    let has_flag = |flag| cpu.split_whitespace().any(|word| word == flag);
    let files = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    vec![
        Check::new("Linux 5.9", version(&release) >= (5, 9), "No server: upgrade the kernel")
            .required()
            .found(&release),
        Check::new("seccomp", support::seccomp(), "No server: allow seccomp filters").required(),
        Check::new(
            "memfd",
            rustix::fs::memfd_create("doctor", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).is_ok(),
            "No server: allow memfd_create",
        )
        .required(),
        Check::new("Landlock", support::landlock(), "Only seccomp keeps noodles from files"),
        Check::new("namespaces", support::namespaces(), "Only seccomp keeps noodles from the network"),
        Check::new("Linux 6.12", version(&release) >= (6, 12), "Short calls wait longer beside long ones"),
        Check::new(
            "invariant TSC",
            has_flag("constant_tsc") && has_flag("nonstop_tsc"),
            "Billed cycles may not track time",
        ),
        Check::new("16,384 open files", files >= 16_384, "Fewer noodles and connections: raise ulimit -Hn")
            .found(files),
    ]
}

/// Compiled functions are mapped from the data folder, as code.
fn data_folder(data: &Path) -> Check {
    let existing = data.ancestors().find(|folder| folder.exists()).unwrap_or(data);
    let is_usable = existing.is_dir()
        && rustix::fs::access(existing, Access::WRITE_OK).is_ok()
        && rustix::fs::statvfs(existing).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC));
    Check::new("data folder", is_usable, "No server: give a writable --data, not mounted noexec")
        .required()
        .found(data.display())
}

fn toolchains() -> [Check; 5] {
    let tool = |name, program, least, without| {
        let found = printed(program, &["--version"]).unwrap_or_default();
        Check::new(name, version(&found) >= least, without).found(found)
    };
    let target = printed("rustc", &["--print", "target-libdir", "--target", "wasm32-wasip2"]);
    [
        tool("Rust", "cargo", (1, 0), "No Rust builds: see https://rustup.rs"),
        Check::new(
            "wasm32-wasip2",
            target.is_some_and(|folder| Path::new(&folder).is_dir()),
            "The first Rust build adds it, with rustup",
        ),
        tool("Node.js 20", "node", (20, 0), "No JavaScript builds: see https://nodejs.org"),
        tool("npm", "npm", (1, 0), "No JavaScript builds: see https://nodejs.org"),
        tool("Python 3.10", "python3", (3, 10), "No Python builds: see https://www.python.org"),
    ]
}

fn printed(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The first two numbers in `text`.
fn version(text: &str) -> (u32, u32) {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}
