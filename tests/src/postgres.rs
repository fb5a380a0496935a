//! A PostgreSQL server of the test's own, from Debian's package.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Builder, Process, Running, Server, run, wait_until};

/// PostgreSQL refuses to run as root, so root runs it as this user and group.
const NOBODY: u32 = 65534;

/// A free loopback port that stays free while its server restarts, being below those that the kernel gives to clients.
pub fn lasting_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 20_000 + (std::process::id() % 100 * 100 + TAKEN.fetch_add(1, Ordering::Relaxed)) as u16 % 10_000;
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Postgres {
    // Declared before the folder, so that it ends first.
    running: Mutex<Option<Running>>,
    port: u16,
    databases: AtomicU32,
    folder: TempDir,
}

impl Postgres {
    pub fn new() -> Arc<Postgres> {
        let folder = tempfile::Builder::new().prefix("linguine-postgres-").tempdir().unwrap();
        if rustix::process::getuid().is_root() {
            std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let postgres = Postgres { running: Mutex::new(None), port: lasting_port(), databases: 0.into(), folder };
        run(postgres
            .program("initdb")
            .args(["data", "--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C"])
            .arg("--username=linguine"))
        .ok();
        postgres.start();
        Arc::new(postgres)
    }

    /// A server that tests which run at the same time share, and so never stop.
    pub fn shared() -> Arc<Postgres> {
        static SHARED: Mutex<Weak<Postgres>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let postgres = shared.upgrade().unwrap_or_else(Postgres::new);
        *shared = Arc::downgrade(&postgres);
        postgres
    }

    fn program(&self, name: &str) -> Command {
        let releases = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
        let debian =
            releases.map(|release| release.unwrap().path().join("bin").join(name)).filter(|path| path.exists());
        let mut command = Command::new(debian.max().unwrap_or_else(|| PathBuf::from(name)));
        if rustix::process::getuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(&self.folder).env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string());
        command.env("PGUSER", "linguine").env("PGDATABASE", "postgres");
        command
    }

    pub fn start(&self) {
        let mut command = self.program("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-F", "-c", "shared_buffers=16MB", "-N", "300"]);
        *self.running.lock().unwrap() = Some(Running::spawn(&mut command, &self.folder().join("output")));
        wait_until("PostgreSQL to start", || run(&mut self.program("pg_isready")).status.success());
    }

    /// Ends every connection, and stops.
    pub fn stop(&self) {
        if let Some(mut running) = self.running.lock().unwrap_or_else(PoisonError::into_inner).take() {
            running.process().signal(Signal::INT);
            running.wait_for_exit();
        }
    }

    pub fn processes(&self) -> Vec<Process> {
        self.running.lock().unwrap().iter().flat_map(|running| running.process().family()).collect()
    }

    fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Makes an empty database, and returns the command line of a node that uses it.
    pub fn cluster(&self) -> Builder {
        let name = format!("cluster{}", self.databases.fetch_add(1, Ordering::Relaxed));
        run(self.program("createdb").arg(&name)).ok();
        let url = format!("postgres://linguine@127.0.0.1:{}/{name}", self.port);
        Server::builder().args(["--store", &url]).env("LINGUINE_SECRETS_KEY", "5e".repeat(32))
    }
}

impl Drop for Postgres {
    /// Killed, it would leave its shared memory behind.
    fn drop(&mut self) {
        self.stop();
    }
}
