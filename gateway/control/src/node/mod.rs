//! This server as one of the nodes that follow the store. On SQLite it is the only one.

pub mod cluster;
pub mod follower;
mod specs;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Json;
use gateway::TenantSpec;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tenant_sdk::api::{self, Page};
use tokio::sync::{Notify, broadcast, watch};
use tokio::time::{Instant, timeout};
use utoipa_axum::routes;

pub use self::specs::{Selection, secrets, version_spec};
use crate::Control;
use crate::api::{App, Operator, Routes};
use crate::error::{Result, refusal, refuse};
use crate::store::{self, Change, Subject};

/// How long a change waits for the nodes, compilations included.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Node {
    pub id: String,
    /// What other features have sent to every node with `Store::notify`.
    pub messages: broadcast::Sender<String>,
    /// How far this node has followed the store.
    pub progress: watch::Sender<Progress>,
    /// Held while the gateway is being changed.
    pub follower: tokio::sync::Mutex<follower::Follower>,
    started: i64,
    ready: AtomicBool,
    /// Tells the follower to look at the store.
    wake: Notify,
    tenants: Mutex<Tenants>,
}

/// What the gateway was last told of each tenant, and which have reached their spending caps.
#[derive(Default)]
struct Tenants {
    specs: HashMap<String, TenantSpec>,
    capped: HashSet<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The number of the last change that the node has read.
    applied: i64,
    /// Functions that it serves as they were, or not yet, because it lacks their compiled code.
    pub behind: Vec<Behind>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Behind {
    tenant: String,
    function: String,
    /// Why the last compilation failed. Without this, one is under way.
    pub failure: Option<String>,
}

impl Progress {
    /// Whether the node `id` now serves as the change says.
    fn has(&self, id: &str, number: i64, subjects: &[Subject]) -> Result<bool> {
        if self.applied < number {
            return Ok(false);
        }
        let concerns = |behind: &&Behind| {
            subjects.iter().any(|subject| match subject {
                Subject::Function(tenant, name) => (tenant, name) == (&behind.tenant, &behind.function),
                subject => *subject == Subject::Everything,
            })
        };
        match self.behind.iter().filter(concerns).min_by_key(|behind| behind.failure.is_some()) {
            Some(Behind { function, failure: Some(cause), .. }) => {
                refuse!(BAD_GATEWAY, "the change is saved, but node {id} cannot compile {function} yet: {cause}")
            }
            compiling => Ok(compiling.is_none()),
        }
    }
}

impl Node {
    pub fn new(id: String) -> Self {
        Self {
            id,
            messages: broadcast::Sender::new(256),
            progress: watch::Sender::default(),
            follower: tokio::sync::Mutex::default(),
            started: store::now(),
            ready: AtomicBool::new(false),
            wake: Notify::new(),
            tenants: Mutex::default(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// Whether this node lacks the compiled code of one of the function's live versions.
    pub fn is_behind(&self, tenant: &str, function: &str) -> bool {
        self.progress.borrow().behind.iter().any(|behind| behind.tenant == tenant && behind.function == function)
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }
}

impl Control {
    /// Commits a change, and returns once every live node serves accordingly.
    pub async fn publish(self: &Arc<Self>, change: Change) -> Result<()> {
        // In a task of its own, so that the follower hears of it even if the client leaves.
        let control = self.clone();
        let commit = self.work.spawn(async move {
            let committed = change.commit(&control.store).await;
            control.node.wake.notify_one();
            committed
        });
        let (number, subjects) = commit.await??;

        let unconfirmed = |why: &str| refusal!(GATEWAY_TIMEOUT, "the change is saved, but may not be live yet: {why}");
        let (mut progress, start) = (self.node.progress.subscribe(), Instant::now());
        while start.elapsed() < PATIENCE && !self.stopped.is_cancelled() {
            let mut everywhere = progress.borrow_and_update().has(&self.node.id, number, &subjects)?;
            for (peer, progress) in cluster::peers(self).await.map_err(|error| unconfirmed(&error.to_string()))? {
                everywhere &= !peer.live || progress.has(&peer.id, number, &subjects)?;
            }
            if everywhere {
                return Ok(());
            }
            let pause = (start.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(250));
            let _ = timeout(pause, progress.changed()).await;
        }
        Err(unconfirmed("a node has not confirmed it"))
    }

    /// Says whether a tenant has reached its spending cap. It holds for this node alone.
    pub fn set_capped(&self, tenant: &str, capped: bool) {
        let mut tenants = self.node.tenants.lock();
        let changed = if capped { tenants.capped.insert(tenant.to_owned()) } else { tenants.capped.remove(tenant) };
        if let Some(spec) = tenants.specs.get_mut(tenant).filter(|_| changed) {
            spec.capped = capped;
            self.gateway.set_tenant(spec.clone());
        }
    }

    pub fn function_url(&self, tenant: &str, name: &str) -> String {
        self.config.function_url(self.gateway.address().port(), tenant, name)
    }

    fn describe_node(&self) -> api::Node {
        api::Node {
            id: self.node.id.clone(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            address: self.gateway.address().to_string(),
            release: env!("CARGO_PKG_VERSION").to_owned(),
            started: store::time(self.node.started),
            live: true,
        }
    }
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_nodes))
}

/// Lists the servers that share the store, the one that answers first.
#[utoipa::path(get, path = "/nodes", responses((status = OK, body = Page<api::Node>)))]
async fn list_nodes(control: App, _: Operator) -> Result<Json<Page<api::Node>>> {
    let peers = cluster::peers(&control).await?.into_iter().map(|(peer, _)| peer);
    Ok(Json(Page { items: [control.describe_node()].into_iter().chain(peers).collect(), next: None }))
}
