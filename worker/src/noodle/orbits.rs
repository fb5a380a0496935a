//! The two things that a noodle has done in orbit, so that it can go on serving: post-mortems and audits.
//!
//! The worker may refuse either, and that is the end of it. Launching allocates nothing.

use super::memory::Memory;
use super::port::{self, Port};
use isolation::heap;
use isolation::orbit::{self, Need};
use protocol::Finding;

/// The calls before the first audit. The gap then doubles, up to the longest.
const FIRST_GAP: u32 = 256;
const LONGEST_GAP: u32 = 1 << 15;
const ORBIT_HEAP: usize = 4 << 20;

pub struct Orbits {
    /// Without a worker that answers, asking is a forbidden system call.
    are_offered: bool,
    gap: u32,
    calls_to_audit: u32,
}

impl Orbits {
    pub fn new(are_offered: bool) -> Orbits {
        Orbits { are_offered, gap: FIRST_GAP, calls_to_audit: FIRST_GAP }
    }

    /// Has the tenant told where the call with this number was stopped. Call it before the rollback.
    #[cold]
    pub fn post_mortem(&self, call: u64, backtrace: impl FnOnce() -> String) {
        self.launch(Need::Urgent, || {
            // The call may have been stopped inside the allocator, or at its limit.
            heap::start_scratch();
            heap::limit(ORBIT_HEAP);
            Finding::PostMortem { call, backtrace: backtrace() }
        });
    }

    /// Now and then, has the rollback that was just done checked.
    #[inline]
    pub fn after_rollback(&mut self, memory: &Memory) {
        self.calls_to_audit -= 1;
        if self.calls_to_audit == 0 {
            self.gap = LONGEST_GAP.min(2 * self.gap);
            self.calls_to_audit = self.gap;
            // SAFETY: the orbit is a copy of the process from straight after the rollback, and only reports.
            self.launch(Need::Routine, || Finding::Audit(unsafe { memory.as_snapshot().audit() }));
        }
    }

    #[cold]
    fn launch(&self, need: Need, task: impl FnOnce() -> Finding) {
        if self.are_offered {
            // No finished call should wait for this.
            port::with(Port::flush);
            // SAFETY: a noodle has one thread and few descriptors, and its worker has a tower.
            let _ = unsafe { orbit::launch(need, || protocol::encode_large(&task())) };
        }
    }
}
