//! A version's noodles, and the calls on their way through them.
//!
//! A pool has a *lane* for each shard that has called it. A lane owns its noodles and its backlog, under a lock that
//! other threads take only to evict, or to take over a noodle that has gone idle.

mod audit;
mod call;
mod exchanges;
mod frames;
mod habits;
mod inlet;
mod lane;
mod noodle;
mod orbits;
mod outflow;
mod reap;
mod seats;
mod start;
mod version;
mod watch;

pub use call::{Call, Lineage, Permit, RequestBody};
pub use habits::Kind;
pub use inlet::Inlet;
pub use lane::Lane;
pub use outflow::{Broken, Outflow, Source};
pub use version::{Quarantine, Version};

use crate::shard::Shard;
use crate::tenant::Tenant;
use crate::{Core, DeployError, VersionSpec};
use std::sync::{Arc, OnceLock};

pub struct Pool {
    pub version: Arc<Version>,
    lanes: Box<[OnceLock<Arc<Lane>>]>,
}

impl Pool {
    pub fn new(core: &'static Core, tenant: Arc<Tenant>, function: String, spec: VersionSpec) -> Arc<Pool> {
        let version = Arc::new(Version::new(core, tenant, function, spec));
        Arc::new(Pool { version, lanes: core.shards.iter().map(|_| OnceLock::new()).collect() })
    }

    pub fn lane(self: &Arc<Self>, shard: &'static Shard) -> &Arc<Lane> {
        self.lanes[shard.index].get_or_init(|| Lane::new(self, shard))
    }

    fn lanes(&self) -> impl Iterator<Item = &Arc<Lane>> {
        self.lanes.iter().filter_map(OnceLock::get)
    }

    /// Starts one noodle of a version that isn't live, and ends it again.
    pub async fn trial(core: &'static Core, tenant: &str, spec: &VersionSpec) -> Result<(), DeployError> {
        let pool = Pool::new(core, Tenant::new(tenant), String::new(), spec.clone());
        let verdict = pool.lane(&core.shards[0]).try_out();
        verdict.await.unwrap_or_else(|_| Err(anyhow::anyhow!("the server is stopping").into()))
    }
}

/// Once nothing can reach a pool, its lanes finish their calls and end their noodles.
impl Drop for Pool {
    fn drop(&mut self) {
        // Whoever let go last may be holding one of their locks.
        for lane in self.lanes().cloned() {
            lane.shard.spawn(async move { lane.retire() });
        }
    }
}
