//! The memory limit, which linear memories, tables and the host's heap share.

use crate::noodle::port;
use isolation::heap;
use wasmtime::{ResourceLimiter, Result};

/// What the host may use even when the guest has taken all of the limit: room for the bodies in flight.
const HOST_ALLOWANCE: usize = 4 << 20;

/// The limit, in bytes.
pub struct Limiter(pub usize);

impl Limiter {
    pub fn limit_heap(&self) {
        heap::limit(self.0.saturating_sub(port::with(|port| port.usage.linear)) + HOST_ALLOWANCE);
    }

    /// Whether `bytes` more fit, of which `linear` are then counted as linear memory.
    fn admit(&self, bytes: usize, linear: usize) -> bool {
        let fits = port::with(|port| {
            let used = port.usage.linear + heap::used().saturating_sub(HOST_ALLOWANCE);
            let fits = used.saturating_add(bytes) <= self.0;
            port.usage.linear += if fits { linear } else { 0 };
            port.usage.refused |= !fits;
            fits
        });
        self.limit_heap();
        fits
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        Ok(maximum.is_none_or(|maximum| desired <= maximum) && self.admit(desired - current, desired - current))
    }

    fn memory_grow_failed(&mut self, _: wasmtime::Error) -> Result<()> {
        port::with(|port| port.usage.refused = true);
        Ok(())
    }

    /// A table lives in the host's heap, where growing may move it to a block of twice the size.
    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        let bytes = desired.max(current.saturating_mul(2)).saturating_mul(size_of::<usize>() * 5 / 4);
        Ok(maximum.is_none_or(|maximum| desired <= maximum) && self.admit(bytes, 0))
    }
}
