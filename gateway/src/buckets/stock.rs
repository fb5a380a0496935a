//! A bucket's shelf, and the memory that all shelves may take.

use crate::pool::Version;
use crate::tenant::Tenant;
use isolation::domain::Grant;
use parking_lot::Mutex;
use protocol::shelf::Shelf;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Memory is claimed in steps of this many bytes.
const STEP: u64 = 64 << 10;

/// Shelves may take an eighth as much as noodles, and one tenant's a quarter of that.
pub(super) struct Allowance {
    limit: u64,
    used: AtomicU64,
}

impl Allowance {
    pub fn new(memory_budget: u64) -> Allowance {
        Allowance { limit: memory_budget / 8, used: AtomicU64::new(0) }
    }

    fn claim(&self, tenant: &Tenant, bytes: u64) -> bool {
        let all = self.used.fetch_add(bytes, Relaxed) + bytes;
        let tenants = tenant.shelved_bytes.fetch_add(bytes, Relaxed) + bytes;
        let fits = all <= self.limit && tenants <= self.limit / 4;
        if !fits {
            self.release(tenant, bytes);
        }
        fits
    }

    fn release(&self, tenant: &Tenant, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
        tenant.shelved_bytes.fetch_sub(bytes, Relaxed);
    }
}

/// A shelf with its claim on the allowance. Each noodle that has the shelf mapped holds it.
pub struct Stock {
    contents: Mutex<(Shelf, u64)>,
    allowance: &'static Allowance,
    tenant: Arc<Tenant>,
    is_abandoned: AtomicBool,
}

impl Stock {
    pub(super) fn new(version: &Version) -> io::Result<Stock> {
        let (allowance, tenant) = (&version.core.buckets.allowance, version.tenant.clone());
        Ok(Stock { contents: Mutex::new((Shelf::new()?, 0)), allowance, tenant, is_abandoned: false.into() })
    }

    /// Whether it will stay empty for good, so that its noodles are better replaced.
    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }

    pub(super) fn abandon(&self) {
        self.clear();
        self.is_abandoned.store(true, Relaxed);
    }

    pub(super) fn grant(&self) -> io::Result<Grant> {
        self.contents.lock().0.grant()
    }

    pub(super) fn put(&self, key: &str, value: Option<&[u8]>) {
        let (shelf, claimed) = &mut *self.contents.lock();
        shelf.put(key, value, |bytes| {
            let more = (bytes as u64).next_multiple_of(STEP).saturating_sub(*claimed);
            let is_granted = more == 0 || self.allowance.claim(&self.tenant, more);
            *claimed += if is_granted { more } else { 0 };
            is_granted
        });
    }

    pub(super) fn forget(&self, key: &str) {
        self.contents.lock().0.forget(key);
    }

    pub(super) fn clear(&self) {
        self.contents.lock().0.clear();
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        self.allowance.release(&self.tenant, self.contents.get_mut().1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_gets_a_quarter_of_the_allowance_while_any_is_left() {
        let (allowance, tenants) = (Allowance::new(8 * 400), ["a", "b", "c", "d", "e"].map(Tenant::new));
        let fill = |tenant: &Arc<Tenant>| (0..100).filter(|_| allowance.claim(tenant, 10)).count();
        assert_eq!(tenants.each_ref().map(fill), [10, 10, 10, 10, 0]);
        allowance.release(&tenants[0], 30);
        assert_eq!(fill(&tenants[4]), 3);
    }
}
