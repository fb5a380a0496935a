//! Starting, calling and stopping `linguine serve`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use http::Method;
use reqwest::blocking::{Body, Client, RequestBuilder};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Connection, Guest, Metrics, Output, Process, Reply, Running, artifacts, wait_for};

/// The command line of a server that is yet to start.
#[derive(Clone, Default)]
pub struct Builder {
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    config: Option<String>,
    cold: bool,
    user: Option<u32>,
    adopts_orphans: bool,
}

impl Builder {
    /// Serves a guest from the start, under its own name.
    pub fn guest(self, guest: Guest) -> Builder {
        self.args([guest.path()])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Builder {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Builder {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// The text of its config file.
    pub fn config(self, toml: &str) -> Builder {
        Builder { config: Some(toml.into()), ..self }
    }

    /// Starts with an empty data folder, not one that holds the compiled guests.
    pub fn cold(self) -> Builder {
        Builder { cold: true, ..self }
    }

    /// Runs it as this user and group, which takes root. It gets its own copy of the binary and of any `.wasm` file.
    pub fn user(self, id: u32) -> Builder {
        Builder { user: Some(id), ..self }
    }

    /// Runs it as an ordinary user, even if the tests run as root.
    pub fn unprivileged(self) -> Builder {
        if rustix::process::geteuid().is_root() { self.user(54321) } else { self }
    }

    /// Has it inherit its orphaned descendants, as the first process of a container does.
    pub fn adopting_orphans(self) -> Builder {
        Builder { adopts_orphans: true, ..self }
    }

    /// Starts the server on free loopback ports, and waits until it is ready.
    #[track_caller]
    pub fn start(mut self) -> Server {
        let folder = tempfile::Builder::new().prefix("linguine-").tempdir().unwrap();
        if !self.cold {
            artifacts::seed(&folder.path().join("data"));
        }
        if let Some(id) = self.user {
            // The checkout may be somewhere that the user can't reach.
            let copy = |file: &Path| {
                let copy = folder.path().join(file.file_name().unwrap());
                crate::run(Command::new("cp").args([file, &copy])).ok();
                copy.into_os_string()
            };
            copy(&crate::binary());
            for file in self.args.iter_mut().filter(|arg| arg.as_encoded_bytes().ends_with(b".wasm")) {
                *file = copy(file.as_ref());
            }
            crate::run(Command::new("chown").args(["-R", &format!("{id}:{id}")]).arg(folder.path())).ok();
        }
        let (child, [url, admin_url]) = self.spawn(folder.path());
        Server { child, url, admin_url, client: crate::client().build().unwrap(), builder: self, folder }
    }

    #[track_caller]
    fn spawn(&self, folder: &Path) -> (Running, [String; 2]) {
        let mut command = crate::linguine();
        if let Some(id) = self.user {
            command = Command::new(folder.join("linguine"));
            command.env_clear().current_dir(folder).uid(id).gid(id);
        }
        if self.adopts_orphans {
            // `prctl(PR_SET_CHILD_SUBREAPER, 1)`, which lasts through `exec`.
            command = Command::new("perl");
            command.env_clear().args(["-e", "syscall(157, 36, 1) == 0 and exec @ARGV"]).arg(crate::binary());
        }
        command.args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--data"]).arg(folder.join("data"));
        if let Some(config) = &self.config {
            fs::write(folder.join("config.toml"), config).unwrap();
            command.arg("--config").arg(folder.join("config.toml"));
        }
        command.args(&self.args).envs(self.env.iter().cloned());
        let mut child = Running::spawn(&mut command, &folder.join("output"));
        let urls = ["Serving functions at ", "Admin at "].map(|start| child.wait_for_line(start));
        (child, urls.map(|rest| rest.split_whitespace().next().unwrap().trim_end_matches(['/', ',']).into()))
    }
}

/// A running `linguine serve`, with a temporary folder of its own.
pub struct Server {
    // Declared before the folder, so that it ends first.
    child: Running,
    /// Like `http://127.0.0.1:1234`.
    pub url: String,
    pub admin_url: String,
    /// Replace it to trust a certificate, or to speak HTTP/2.
    pub client: Client,
    builder: Builder,
    folder: TempDir,
}

impl Server {
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A server with default settings and no functions.
    #[track_caller]
    pub fn start() -> Server {
        Server::builder().start()
    }

    /// A server with default settings and the functions `p2` and `p3`, which tests that run at the same time share.
    /// A test may add functions and tenants under names of its own, and must change nothing else.
    pub fn shared() -> Arc<Server> {
        static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let start = || Arc::new(Server::builder().guest(Guest::P2).guest(Guest::P3).start());
        let server = shared.upgrade().unwrap_or_else(start);
        *shared = Arc::downgrade(&server);
        server
    }

    pub fn address(&self) -> SocketAddr {
        self.url.split_once("://").unwrap().1.parse().unwrap()
    }

    /// A folder for the test's own files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    /// The operator's token.
    pub fn token(&self) -> String {
        fs::read_to_string(self.data().join("operator.token")).unwrap().trim().into()
    }

    /// Its stdout and stderr so far.
    pub fn output(&self) -> String {
        self.child.output()
    }

    pub fn process(&self) -> Process {
        self.child.process()
    }

    /// Its living noodles: the children of its workers.
    pub fn noodles(&self) -> Vec<Process> {
        self.process().children().into_iter().flat_map(Process::children).filter(|noodle| noodle.is_alive()).collect()
    }

    /// What it and all its descendants cost in memory.
    pub fn memory(&self) -> u64 {
        self.process().family().into_iter().map(Process::memory).sum()
    }

    /// Sends a signal, and waits for the server to exit.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.process().signal(signal);
        self.wait_for_exit()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.child.wait_for_exit()
    }

    /// Starts a stopped server again, with the same data folder and command line, on new ports.
    #[track_caller]
    pub fn start_again(&mut self) {
        (self.child, [self.url, self.admin_url]) = self.builder.spawn(self.folder.path());
    }

    /// A request to `FUNCTION.localhost`, where `function` is `NAME` or `NAME--TENANT`. Send it with [`Reply::to`].
    pub fn request(&self, method: Method, function: &str, target: &str) -> RequestBuilder {
        self.request_to_host(method, &format!("{function}.localhost"), target)
    }

    pub fn request_to_host(&self, method: Method, host: &str, target: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{target}", self.url)).header("host", host)
    }

    #[track_caller]
    pub fn get(&self, function: &str, target: &str) -> Reply {
        Reply::to(self.request(Method::GET, function, target))
    }

    #[track_caller]
    pub fn post(&self, function: &str, target: &str, body: impl Into<Body>) -> Reply {
        Reply::to(self.request(Method::POST, function, target).body(body))
    }

    /// A bare connection to the functions' port.
    pub fn connect(&self) -> Connection {
        Connection::open(self.address())
    }

    /// A request to the admin address, with no token yet.
    pub fn admin(&self, method: Method, target: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{target}", self.admin_url))
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics { text: Reply::to(self.admin(Method::GET, "/metrics").bearer_auth(self.token())).ok() }
    }

    /// The binary, set to manage this server with `token`, and to keep its own files in the server's folder.
    pub fn command(&self, token: &str) -> Command {
        let mut command = crate::linguine();
        command.env("LINGUINE_URL", &self.admin_url).env("LINGUINE_TOKEN", token).current_dir(self.folder());
        command.env("XDG_CONFIG_HOME", self.folder().join("config")).env("XDG_DATA_HOME", self.folder().join("share"));
        command
    }

    /// Runs a command as the operator.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Output {
        self.cli_as(&self.token(), args)
    }

    #[track_caller]
    pub fn cli_as(&self, token: &str, args: &[&str]) -> Output {
        crate::run(self.command(token).args(args))
    }

    /// Runs `deploy FILE --name NAME FLAGS` as the operator.
    #[track_caller]
    pub fn try_deploy(&self, file: impl AsRef<Path>, name: &str, flags: &[&str]) -> Output {
        crate::run(self.command(&self.token()).arg("deploy").arg(file.as_ref()).args(["--name", name]).args(flags))
    }

    /// Deploys a guest, which must succeed.
    #[track_caller]
    pub fn deploy(&self, guest: Guest, name: &str, flags: &[&str]) {
        self.try_deploy(guest.path(), name, flags).ok();
    }

    /// Creates a tenant, and returns its token.
    #[track_caller]
    pub fn create_tenant(&self, name: &str, flags: &[&str]) -> String {
        self.cli(&[&["tenant", "create", name, "--json"], flags].concat()).json()["token"].as_str().unwrap().into()
    }

    /// Waits until a function of the default tenant has logged `text`, and returns its log.
    #[track_caller]
    pub fn wait_for_log(&self, function: &str, text: &str) -> String {
        let what = format!("{text:?} in the log of {function}");
        wait_for(&what, || Some(self.cli(&["logs", function]).ok()).filter(|log| log.contains(text)))
    }

    /// Waits until a function, `NAME` or `NAME--TENANT`, has `count` invocation records or more, and returns them all.
    #[track_caller]
    pub fn wait_for_records(&self, function: &str, count: usize) -> Vec<Value> {
        let (name, tenant) = function.split_once("--").unwrap_or((function, "default"));
        let args = ["invocations", name, "--tenant", tenant, "--json", "--limit", &(count + 100).to_string()];
        wait_for(&format!("{count} records of {function}"), || {
            self.cli(&args).json().as_array().filter(|records| records.len() >= count).cloned()
        })
    }
}
