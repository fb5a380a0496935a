//! This node's compiled code: a cache, by tenant, component and engine, that the store can always refill.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use gateway::CompileLimits;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tenant_sdk::api::TenantLimits;
use tenant_sdk::units::Size;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::data_folder::{DataFolder, create_private_folder};
use crate::error::{Result, refusal, refuse};

/// A tenant's uploads and deploys in progress on one node.
const MAX_DEPLOYS: usize = 64;
/// A tenant's compiled code may take this many times its storage quota, and always this many bytes.
const CODE_PER_STORAGE: u64 = 4;
const LEAST_CODE: u64 = 1 << 30;

pub struct Artifacts {
    root: PathBuf,
    engine: String,
    /// A tenant waits here with one compilation at most, so tenants take turns.
    compilers: Semaphore,
    lanes: Mutex<HashMap<String, Weak<Lane>>>,
    pins: Mutex<HashMap<PathBuf, Weak<PathBuf>>>,
    pub(super) collect: Notify,
}

/// Where one tenant's deploys queue behind each other, and so not ahead of other tenants'.
pub struct Lane {
    room: Arc<Semaphore>,
    compiling: tokio::sync::Mutex<()>,
    pub trying: tokio::sync::Mutex<()>,
}

/// A place in a tenant's lane.
pub struct Admission {
    pub lane: Arc<Lane>,
    _place: OwnedSemaphorePermit,
}

/// The path of an artifact that is not collected while this lives.
pub type Pinned = Arc<PathBuf>;

impl Artifacts {
    pub fn new(folder: &DataFolder, fingerprint: &str) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            root: folder.path("artifacts"),
            engine: hex::encode(&Sha256::digest(fingerprint)[..8]),
            // Two at least, so that one tenant's slow compilation never holds up everyone.
            compilers: Semaphore::new((cores / 4).max(2)),
            lanes: Mutex::default(),
            pins: Mutex::default(),
            collect: Notify::new(),
        }
    }

    /// Tenants share no code: a deploy's speed would tell one what another runs.
    pub fn path(&self, tenant: &str, hash: &str) -> PathBuf {
        self.root.join(format!("{tenant}/{hash}-{}.cwasm", self.engine))
    }

    pub fn collect_soon(&self) {
        self.collect.notify_one();
    }

    pub fn admit(&self, tenant: &str) -> Result<Admission> {
        let lane = self.lane(tenant);
        let place = lane.room.clone().try_acquire_owned().map_err(|_| {
            refusal!(TOO_MANY_REQUESTS, "the tenant has {MAX_DEPLOYS} deploys in progress: wait for some to end")
        })?;
        Ok(Admission { lane, _place: place })
    }

    fn lane(&self, tenant: &str) -> Arc<Lane> {
        let room = Arc::new(Semaphore::new(MAX_DEPLOYS));
        shared(&self.lanes, tenant.to_owned(), || Lane {
            room,
            compiling: Default::default(),
            trying: Default::default(),
        })
    }

    /// Refuses a new component once the tenant's code fills its part of the disk. A tiny one can compile to megabytes.
    pub async fn check_room(&self, tenant: &str, limits: &TenantLimits) -> Result<()> {
        let files = fs::read_dir(self.root.join(tenant)).into_iter().flatten();
        let sum = move || files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum();
        let most = Size(limits.storage.0.saturating_mul(CODE_PER_STORAGE).max(LEAST_CODE));
        if Size(tokio::task::spawn_blocking(sum).await?) >= most {
            refuse!(
                CONFLICT,
                "the tenant's compiled code has reached its limit of {most}: delete functions, or ask the operator for \
                 more storage"
            );
        }
        Ok(())
    }

    /// Compiles the file that `component` yields, unless its code is here already.
    pub async fn ensure(
        &self,
        folder: &DataFolder,
        (tenant, hash): (&str, &str),
        limits: &TenantLimits,
        component: impl Future<Output = Result<File>>,
    ) -> Result<Pinned> {
        let path = self.path(tenant, hash);
        let path = shared(&self.pins, path.clone(), || path);
        if path.exists() {
            return Ok(path);
        }
        let lane = self.lane(tenant);
        let _turn = lane.compiling.lock().await;
        if path.exists() {
            return Ok(path);
        }
        let mut component = component.await?;
        component.rewind()?;
        let artifact = folder.scratch_file()?;
        let limits = CompileLimits { time: limits.compile_time.0, memory: limits.compile_memory.0 };
        let compiler = self.compilers.acquire().await;
        gateway::compile(component, artifact.reopen()?, limits).await?;
        drop(compiler);

        // A file under its final name is trusted, so it must be whole even after a power cut.
        let (parent, destination) = (self.root.join(tenant), path.clone());
        let keep = tokio::task::spawn_blocking(move || -> io::Result<()> {
            artifact.as_file().sync_all()?;
            create_private_folder(&parent)?;
            artifact.persist(&*destination)?;
            Ok(())
        });
        keep.await??;
        Ok(path)
    }

    /// Deletes every file but the `wanted`, the pinned and those `in_use`. Returns whether any of the last two stayed.
    pub(super) fn sweep(
        &self,
        wanted: &HashSet<PathBuf>,
        in_use: impl FnOnce() -> HashSet<PathBuf>,
    ) -> io::Result<bool> {
        let mut unwanted = Vec::new();
        create_private_folder(&self.root)?;
        let folders = entries(&self.root)?;
        for tenant in &folders {
            unwanted.extend(entries(tenant)?.into_iter().filter(|path| !wanted.contains(path)));
        }
        let (pins, in_use) = (self.pins.lock(), in_use());
        let is_held =
            |path: &PathBuf| in_use.contains(path) || pins.get(path).is_some_and(|pin| pin.strong_count() > 0);
        unwanted.iter().filter(|path| !is_held(path)).try_for_each(fs::remove_file)?;
        let pinned: HashSet<_> = pins.keys().filter(|path| is_held(path)).filter_map(|path| path.parent()).collect();
        // This fails for all but the empty ones.
        folders
            .iter()
            .filter(|folder| !pinned.contains(folder.as_path()))
            .for_each(|folder| _ = fs::remove_dir(folder));
        Ok(unwanted.iter().any(is_held))
    }
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// The value that others hold under `key`, or a new one. Those that nobody holds are forgotten as the map fills.
fn shared<K: Eq + std::hash::Hash, V>(map: &Mutex<HashMap<K, Weak<V>>>, key: K, new: impl FnOnce() -> V) -> Arc<V> {
    let mut map = map.lock();
    if map.len() == map.capacity() {
        map.retain(|_, value| value.strong_count() > 0);
    }
    let value = map.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(new()));
    map.insert(key, Arc::downgrade(&value));
    value
}
