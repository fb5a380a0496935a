//! Hands HTTP calls to noodles.
//!
//! A request's path reads top to bottom: [`ingress`] accepts it and finds its function in the [`directory`]; its
//! version's [`pool`] writes it into a noodle's ring and reads the answer back; the [`shard`] that it arrived on writes
//! its record to the ledger. Long calls take [`turns`]. Noodles come from [`workers`], under a memory [`budget`].
//!
//! Depends on `protocol`, `isolation`, `billing` and the manifest's types, and never on wasmtime. It is the trusted
//! side: it believes its caller's specs, and nothing that a client or a noodle says.
#![forbid(unsafe_code)]

mod activity;
mod backend;
mod buckets;
mod budget;
mod compiler;
mod crowd;
mod directory;
mod egress;
mod ingress;
mod machine;
mod metrics;
mod pool;
mod settings;
mod shard;
mod spec;
mod telemetry;
mod tenant;
pub mod tls;
mod turns;
mod workers;

pub use activity::{Activity, Durations, Reading};
pub use backend::{Backend, LogEntry, LogSource};
pub use compiler::{CompileLimits, DeployError, compile};
pub use pool::Quarantine;
pub use protocol::{BucketError, BucketReply, BucketRequest, Limits};
pub use settings::{Settings, TlsFiles, Traces};
pub use spec::{BucketGrant, DEFAULT_TENANT, FunctionSpec, RouteSpec, TenantSpec, VersionSpec};

use anyhow::Context;
use billing::Ledger;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use shard::Shard;
use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// All that the gateway's threads share. It is never freed, so that they needn't count references to it.
struct Core {
    settings: Settings,
    cores: usize,
    ledger: Arc<Ledger>,
    backend: Arc<dyn Backend>,
    directory: directory::Directory,
    shards: Box<[Shard]>,
    workers: workers::Workers,
    turns: turns::Turns,
    crowd: crowd::Crowd,
    /// How many calls have seats, in all lanes.
    seated: AtomicUsize,
    budget: budget::Budget,
    buckets: buckets::Buckets,
    metrics: metrics::Metrics,
    /// Waits here until the gateway opens.
    listener: parking_lot::Mutex<Option<ingress::Listener>>,
    telemetry: Option<telemetry::Telemetry>,
    is_open: AtomicBool,
    stopping: CancellationToken,
    connections: TaskTracker,
}

impl Core {
    /// Whether polling is likely to pay. Beside a long call, a yield would cost its whole quantum.
    fn may_poll(&self, now: u64) -> bool {
        !self.turns.has_long_calls() && self.crowd.has_room(now)
    }
}

/// The data plane: the functions' listener, and all behind it.
#[derive(Clone)]
pub struct Gateway {
    core: &'static Core,
    address: SocketAddr,
}

impl Gateway {
    /// Binds the listener and starts the workers. Connections are refused until [`Gateway::open`].
    pub fn start(mut settings: Settings, ledger: Arc<Ledger>, backend: Arc<dyn Backend>) -> anyhow::Result<Gateway> {
        ingress::check_limits(&settings)?;
        raise_descriptor_limit();
        let listener = ingress::Listener::bind(&settings)?;
        let address = listener.address()?;
        settings.domain.make_ascii_lowercase();
        settings.own_listeners.push(address);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let metrics = metrics::Metrics::new(ledger.frequency())?;
        let shards = (0..settings.threads.get()).map(|index| Shard::start(index, &ledger, &metrics));
        let core: &'static Core = Box::leak(Box::new(Core {
            telemetry: telemetry::Telemetry::start(&settings, &metrics.dropped_telemetry)?,
            shards: shards.collect::<Result<_, _>>().context("can't start the gateway's threads")?,
            workers: workers::Workers::start(settings.workers.get())?,
            turns: turns::Turns::new(cores, ledger.frequency()),
            crowd: crowd::Crowd::new(cores),
            seated: AtomicUsize::new(0),
            budget: budget::Budget::new(settings.memory_budget),
            buckets: buckets::Buckets::new(settings.memory_budget),
            directory: directory::Directory::default(),
            listener: Some(listener).into(),
            is_open: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            connections: TaskTracker::new(),
            settings,
            cores,
            ledger,
            backend,
            metrics,
        }));
        core.shards.iter().for_each(|shard| shard.attend(core));
        Ok(Gateway { core, address })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts taking calls.
    pub fn open(&self) -> anyhow::Result<()> {
        self.core.is_open.store(true, Relaxed);
        self.core.listener.lock().take().map_or(Ok(()), |listener| listener.serve(self.core))
    }

    /// Adds a tenant, or changes its standing and quotas.
    pub fn set_tenant(&self, spec: TenantSpec) {
        self.core.directory.set_tenant(spec);
    }

    /// Removes a tenant and its functions.
    pub fn remove_tenant(&self, name: &str) {
        self.core.directory.remove_tenant(name);
    }

    /// Makes these versions live at once. Running calls finish on theirs, and an unchanged version keeps its noodles.
    pub fn set_function(&self, spec: FunctionSpec) {
        self.core.directory.set_function(self.core, spec);
    }

    pub fn remove_function(&self, tenant: &str, name: &str) {
        self.core.directory.remove_function(tenant, name);
    }

    pub fn set_routes(&self, routes: Vec<RouteSpec>) {
        self.core.directory.set_routes(routes);
    }

    /// Names the default tenant's function that the plain address reaches.
    pub fn set_sole_function(&self, name: Option<String>) {
        self.core.directory.set_sole_function(name);
    }

    /// Starts a version in a noodle, under its limits, to learn whether it can run.
    pub async fn trial(&self, tenant: &str, version: &VersionSpec) -> Result<(), DeployError> {
        pool::Pool::trial(self.core, tenant, version).await
    }

    /// The compiled files that a call, running or still to come, may need.
    pub fn artifacts_in_use(&self) -> HashSet<PathBuf> {
        let live = self.core.directory.pools().into_iter().map(|pool| pool.version.clone());
        let draining = self.core.shards.iter().flat_map(Shard::lanes).map(|lane| lane.version.clone());
        live.chain(draining).map(|version| version.spec.artifact.clone()).collect()
    }

    /// Calls a function as the platform, which may call private ones and whose `linguine-*` headers are believed.
    /// Returns once the response has ended.
    pub async fn call(&self, tenant: &str, function: &str, request: http::Request<Bytes>) -> http::StatusCode {
        let (core, function) = (self.core, self.core.directory.function(tenant, function));
        let shard = &core.shards[rand::random_range(..core.shards.len())];
        let called = shard.spawn(async move {
            let response =
                ingress::call_from_inside(core, shard, function, ingress::Caller::Platform, request.map(Full::new))
                    .await;
            let (head, mut body) = response.into_parts();
            while let Some(Ok(_)) = body.frame().await {}
            head.status
        });
        called.await.unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// The threads that serve connections. A [`Gateway::call`] from one of them needn't wake another.
    pub fn runtimes(&self) -> impl Iterator<Item = &tokio::runtime::Handle> {
        self.core.shards.iter().map(|shard| &shard.runtime)
    }

    /// Says that a bucket was written other than through [`Backend::bucket`] on this node.
    pub fn bucket_changed(&self, id: &str) {
        self.core.buckets.changed(id);
    }

    /// The versions that are refused for now because they keep crashing their noodles.
    pub fn quarantines(&self) -> Vec<Quarantine> {
        self.core.directory.pools().iter().filter_map(|pool| pool.version.quarantine()).collect()
    }

    /// Lets a function's live versions take calls again.
    pub fn lift_quarantine(&self, tenant: &str, function: &str) {
        let function = self.core.directory.function(tenant, function);
        function.iter().flat_map(|function| function.pools()).for_each(|pool| pool.version.lift_quarantine());
    }

    pub fn metrics(&self) -> Vec<prometheus::proto::MetricFamily> {
        self.core.shards.iter().for_each(Shard::publish_metrics);
        self.core.metrics.gather(self.core)
    }

    /// What each tenant has done since this was last called.
    pub fn take_readings(&self) -> Vec<Reading> {
        activity::take(self.core)
    }

    /// Stops accepting, lets running calls finish, flushes the ledger and ends every process.
    pub async fn shutdown(&self) {
        let core = self.core;
        core.stopping.cancel();
        core.connections.close();
        core.connections.wait().await;
        core.is_open.store(false, Relaxed);
        // Calls that work on after their response has ended. Their wall limits bound this.
        while core.shards.iter().flat_map(Shard::lanes).any(|lane| lane.has_calls()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        core.shards.iter().for_each(Shard::close_books);
        core.workers.stop().await;
        if let Some(telemetry) = &core.telemetry {
            telemetry.flush().await;
        }
    }
}

/// Each noodle and each connection takes a descriptor, and the usual soft limit is 1,024.
fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}
