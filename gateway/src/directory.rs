//! Which function a host name and a path reach. Looking up takes no lock.

use crate::buckets;
use crate::pool::{Lane, Pool, Version};
use crate::shard::Shard;
use crate::tenant::Tenant;
use crate::{Core, DEFAULT_TENANT, FunctionSpec, RouteSpec, TenantSpec};
use arc_swap::{ArcSwap, ArcSwapOption};
use foldhash::HashMap;
use parking_lot::Mutex;
use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

/// A change copies one of this many maps, so that it stays quick with very many functions.
const PAGES: usize = 256;

/// A function's live versions.
pub struct Function {
    tenant: Arc<Tenant>,
    versions: Vec<(Arc<Pool>, u8)>,
}

impl Function {
    /// The version for one call.
    pub fn pick(&self) -> &Arc<Pool> {
        let mut left = if self.versions.len() == 1 { 0 } else { rand::random_range(0..100) };
        let picked = self.versions.iter().find(|(_, percent)| {
            left -= i32::from(*percent);
            left < 0
        });
        &picked.unwrap_or(&self.versions[0]).0
    }

    fn live(&self) -> impl Iterator<Item = &Version> {
        self.pools().map(|pool| &*pool.version)
    }

    pub fn pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.versions.iter().map(|(pool, _)| pool)
    }
}

type Page = HashMap<String, Arc<Function>>;

pub struct Directory {
    /// Functions by their label: `NAME` for the default tenant's, and `NAME--TENANT` for others'.
    pages: [ArcSwap<Page>; PAGES],
    hasher: foldhash::fast::RandomState,
    /// For each custom host: its prefixes, longest first, with their functions' labels.
    routes: ArcSwap<HashMap<String, Vec<(String, String)>>>,
    sole_function: ArcSwapOption<String>,
    /// Also held during any change to the pages.
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
}

impl Default for Directory {
    fn default() -> Directory {
        let (hasher, routes, sole_function, tenants) = Default::default();
        Directory { pages: std::array::from_fn(|_| ArcSwap::default()), hasher, routes, sole_function, tenants }
    }
}

impl Directory {
    /// Finds a request's lane on `shard`. `host` is in lower case, without a port.
    pub fn find(&self, shard: &'static Shard, domain: &str, host: &str, path: &str) -> Option<Arc<Lane>> {
        // The function is only borrowed, since every shard would write to its count of references.
        let lane = |label: &str| Some(self.page(label).load().get(label)?.pick().lane(shard).clone());
        if let Some(label) = host.strip_suffix(domain).and_then(|rest| rest.strip_suffix('.')) {
            let label = label
                .strip_suffix(DEFAULT_TENANT)
                .and_then(|rest| rest.strip_suffix("--"))
                .filter(|name| !name.contains("--"))
                .unwrap_or(label);
            return lane(label);
        }
        if let Some(prefixes) = self.routes.load().get(host) {
            return lane(&prefixes.iter().find(|(prefix, _)| is_under(path, prefix))?.1);
        }
        // Any other name with a dot in it could be given to a tenant.
        let is_plain = host == domain
            || !host.contains('.')
            || host.starts_with('[')
            || host.parse::<std::net::Ipv4Addr>().is_ok();
        lane(self.sole_function.load().as_deref().filter(|_| is_plain)?)
    }

    pub fn function(&self, tenant: &str, name: &str) -> Option<Arc<Function>> {
        self.labelled(&label(tenant, name)).filter(|function| function.tenant.name == tenant)
    }

    pub fn pools(&self) -> Vec<Arc<Pool>> {
        let pages: Vec<_> = self.pages.iter().map(ArcSwap::load_full).collect();
        pages.iter().flat_map(|page| page.values()).flat_map(|function| function.pools().cloned()).collect()
    }

    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.tenants.lock().values().cloned().collect()
    }

    pub fn set_tenant(&self, spec: TenantSpec) {
        let mut tenants = self.tenants.lock();
        tenants.entry(spec.name.clone()).or_insert_with(|| Tenant::new(&spec.name)).spec.store(Arc::new(spec));
    }

    pub fn remove_tenant(&self, name: &str) {
        let mut tenants = self.tenants.lock();
        tenants.remove(name);
        for page in &self.pages {
            edit(page, |page| page.retain(|_, function| function.tenant.name != name));
        }
    }

    pub fn set_function(&self, core: &'static Core, spec: FunctionSpec) {
        if spec.versions.is_empty() {
            return self.remove_function(&spec.tenant, &spec.name);
        }
        let mut tenants = self.tenants.lock();
        let tenant = tenants.entry(spec.tenant.clone()).or_insert_with(|| Tenant::new(&spec.tenant)).clone();
        let label = label(&spec.tenant, &spec.name).into_owned();
        let old = self.labelled(&label);
        let versions = spec.versions.into_iter().map(|(version, percent)| {
            let kept = old.iter().flat_map(|old| old.pools()).find(|pool| pool.version.spec == version).cloned();
            (kept.unwrap_or_else(|| Pool::new(core, tenant.clone(), spec.name.clone(), version)), percent)
        });
        let function = Arc::new(Function { versions: versions.collect(), tenant });
        buckets::regrant(old.iter().flat_map(|old| old.live()), function.live());
        edit(self.page(&label), |page| drop(page.insert(label, function)));
    }

    pub fn remove_function(&self, tenant: &str, name: &str) {
        let (_changing, label) = (self.tenants.lock(), label(tenant, name));
        buckets::regrant(self.labelled(&label).iter().flat_map(|old| old.live()), std::iter::empty());
        edit(self.page(&label), |page| drop(page.remove(&*label)));
    }

    pub fn set_routes(&self, mut routes: Vec<RouteSpec>) {
        routes.sort_by_key(|route| std::cmp::Reverse(route.prefix.len()));
        let mut hosts = HashMap::<_, Vec<_>>::default();
        for route in routes {
            hosts
                .entry(route.host)
                .or_default()
                .push((route.prefix, label(&route.tenant, &route.function).into_owned()));
        }
        self.routes.store(Arc::new(hosts));
    }

    pub fn set_sole_function(&self, name: Option<String>) {
        self.sole_function.store(name.map(Arc::new));
    }

    fn labelled(&self, label: &str) -> Option<Arc<Function>> {
        self.page(label).load().get(label).cloned()
    }

    fn page(&self, label: &str) -> &ArcSwap<Page> {
        &self.pages[self.hasher.hash_one(label) as usize % PAGES]
    }
}

fn edit(page: &ArcSwap<Page>, change: impl FnOnce(&mut Page)) {
    let mut copy = Page::clone(&page.load());
    change(&mut copy);
    page.store(Arc::new(copy));
}

/// What comes before the domain in a function's host name.
pub fn label<'a>(tenant: &str, name: &'a str) -> Cow<'a, str> {
    if tenant == DEFAULT_TENANT { name.into() } else { format!("{name}--{tenant}").into() }
}

/// Whether `prefix` covers whole segments of `path`.
fn is_under(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
