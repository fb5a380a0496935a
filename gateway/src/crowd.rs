//! Whether there are cores to spare for polling.
//!
//! To the kernel a core that polls is busy, so it leaves calls queued on another. That costs little while calls are tiny
//! or few, and more than polling saves once they could fill the cores.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// For how many nanoseconds the machine counts as crowded, so that the gaps between calls don't bring polling back.
const MEMORY: u64 = 10_000_000;

#[repr(align(128))]
pub struct Crowd {
    /// A call takes a core for its noodle, and another for its shard to poll on.
    room: usize,
    calls: AtomicUsize,
    until: AtomicU64,
}

/// Counts as a call that wants a core, until it is dropped.
pub struct Member(&'static Crowd);

impl Crowd {
    pub fn new(cores: usize) -> Crowd {
        Crowd { room: cores.div_ceil(2), calls: 0.into(), until: 0.into() }
    }

    pub fn join(&'static self, now: u64) -> Member {
        if self.calls.fetch_add(1, Relaxed) >= self.room {
            self.until.store(now + MEMORY, Relaxed);
        }
        Member(self)
    }

    pub fn has_room(&self, now: u64) -> bool {
        now > self.until.load(Relaxed)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_calls_that_overlap_make_a_crowd_and_it_is_remembered_for_a_while() {
        let crowd: &'static Crowd = Box::leak(Box::new(Crowd::new(2)));
        (1..10).for_each(|now| drop(crowd.join(now)));
        assert!(crowd.has_room(10));
        drop([crowd.join(10), crowd.join(10)]);
        assert_eq!([MEMORY, 2 * MEMORY].map(|now| crowd.has_room(now)), [false, true]);
    }
}
