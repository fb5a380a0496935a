//! The memory that noodles hold, against the server's budget and each tenant's quota.

use crate::Core;
use crate::pool::Lane;
use crate::tenant::Tenant;
use billing::Outcome;
use isolation::clock;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a noodle costs before it has loaded anything: its private pages, page tables and kernel structures.
pub const NOODLE_BYTES: u64 = 320 << 10;
/// Finding the least recently used noodles looks at all of them, so a few are evicted at a time.
const EVICTED_AT_ONCE: usize = 4;
/// A noodle that was used within this many nanoseconds isn't given up for one that may fail to start.
const IN_USE: u64 = 1_000_000_000;

pub struct Budget {
    limit: u64,
    used: AtomicU64,
}

/// One noodle's part of the budget, given back on drop.
pub struct Charge {
    core: &'static Core,
    tenant: Arc<Tenant>,
    bytes: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Budget {
        Budget { limit, used: AtomicU64::new(0) }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Makes room for one more of a tenant's noodles, evicting idle ones if it must. No lane may be locked.
    pub fn admit(&self, core: &'static Core, tenant: &Arc<Tenant>) -> Result<Charge, Outcome> {
        if !self.make_room(core, Some(tenant), NOODLE_BYTES) {
            return Err(Outcome::OverQuota);
        }
        if !self.make_room(core, None, NOODLE_BYTES) {
            return Err(Outcome::Overloaded);
        }
        let mut charge = Charge { core, tenant: tenant.clone(), bytes: 0 };
        charge.set(0);
        tenant.noodles.fetch_add(1, Relaxed);
        Ok(charge)
    }

    /// Brings what has grown since it was admitted back under its limit: by eviction, or else by ending a call.
    pub fn enforce(&self, core: &'static Core) {
        let tenants = core.directory.tenants();
        for tenant in &tenants {
            if !self.make_room(core, Some(tenant), 0) {
                end_largest_call(core, tenant, Outcome::OverQuota);
            }
        }
        if !self.make_room(core, None, 0)
            && let Some(largest) = tenants.iter().max_by_key(|tenant| tenant.memory.load(Relaxed))
        {
            end_largest_call(core, largest, Outcome::Overloaded);
        }
    }

    /// Evicts a tenant's idle noodles, or anyone's, until `bytes` more fit. Returns whether they do.
    fn make_room(&self, core: &Core, tenant: Option<&Arc<Tenant>>, bytes: u64) -> bool {
        let fits = || match tenant {
            Some(tenant) => tenant.memory.load(Relaxed) + bytes <= tenant.spec.load().memory.unwrap_or(self.limit / 4),
            None => self.used() + bytes <= self.limit,
        };
        while !fits() {
            let mut idle: Vec<_> = idle_lanes(core, tenant).collect();
            if idle.is_empty() {
                return fits();
            }
            if idle.len() > EVICTED_AT_ONCE {
                idle.select_nth_unstable_by_key(EVICTED_AT_ONCE, |(since, _)| *since);
            }
            // With few noodles, each one counts, and looking is cheap.
            idle.truncate(EVICTED_AT_ONCE);
            idle.sort_unstable_by_key(|(since, _)| *since);
            let is_few = self.used() < 256 * NOODLE_BYTES;
            // Another shard may have evicted these meanwhile, and taken the room. The next round finds others.
            idle.iter().take(if is_few { 1 } else { EVICTED_AT_ONCE }).for_each(|(_, lane)| lane.evict());
        }
        true
    }
}

/// Evicts the least recently used noodle, unless even that one is in use. No lane may be locked.
pub fn evict_longest_idle(core: &Core) {
    let oldest = idle_lanes(core, None).min_by_key(|(since, _)| *since);
    if let Some((_, lane)) = oldest.filter(|(since, _)| since + IN_USE < clock::now()) {
        lane.evict();
    }
}

fn lanes<'a>(core: &'a Core, tenant: Option<&'a Arc<Tenant>>) -> impl Iterator<Item = Arc<Lane>> + 'a {
    let all = core.shards.iter().flat_map(|shard| shard.lanes());
    all.filter(move |lane| tenant.is_none_or(|tenant| Arc::ptr_eq(&lane.version.tenant, tenant)))
}

/// Those with an idle noodle, each after the time at which that was last used.
fn idle_lanes<'a>(core: &'a Core, tenant: Option<&'a Arc<Tenant>>) -> impl Iterator<Item = (u64, Arc<Lane>)> + 'a {
    lanes(core, tenant).filter_map(|lane| Some((lane.idle_since()?, lane)))
}

fn end_largest_call(core: &Core, tenant: &Arc<Tenant>, outcome: Outcome) {
    let largest = lanes(core, Some(tenant))
        .filter_map(|lane| Some((lane.largest_call()?, lane)))
        .max_by_key(|((bytes, _), _)| *bytes);
    if let Some(((_, source), lane)) = largest {
        lane.cancel(source, outcome, "the call was ended because it held the most memory when memory ran out");
    }
}

impl Charge {
    /// Sets what the noodle holds beyond a fresh one.
    #[inline]
    pub fn set(&mut self, footprint: u64) {
        self.move_to(NOODLE_BYTES + footprint);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn move_to(&mut self, bytes: u64) {
        if bytes != self.bytes {
            let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
            self.tenant.memory.fetch_add(change, Relaxed);
            self.core.budget.used.fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.move_to(0);
        self.tenant.noodles.fetch_sub(1, Relaxed);
    }
}
