//! Polling briefly before sleeping, for as long as that pays.
//!
//! Waking a sleeper on an idle core takes longer than a whole short call, so a side that has just had work looks for
//! more for a moment, yielding its core between looks. That backfires in two ways, and each makes it rest from polling:
//! no work comes, or the core goes to a task that keeps it while work waits with nobody to wake.

use crate::clock;

/// A yield that takes this many nanoseconds went to a task that doesn't give way.
const HOGGED: u64 = 1_500_000;
/// The most chances that are passed up in a row.
const LONGEST_REST: u32 = 256;

/// Decides when polling is worth it.
#[derive(Debug, Default)]
pub struct Poller {
    until: u64,
    rest: u32,
    next_rest: u32,
}

impl Poller {
    /// A window in which a sleeping peer can wake and answer, even in a virtual machine. With a shorter one, two sides
    /// that have once slept keep missing each other, and never get back to polling.
    pub const ROUND_TRIP: u64 = 300_000;

    /// Opens a window of polling, of so many nanoseconds, unless it is resting.
    pub fn start(&mut self, window: u64) {
        self.until = if self.rest == 0 { clock::now() + window } else { 0 };
        self.rest = self.rest.saturating_sub(1);
    }

    /// Yields the core once. Returns false, at once, if it is time to sleep instead.
    pub fn pause(&mut self) -> bool {
        if self.until == 0 {
            return false;
        }
        let before = clock::now();
        if before > self.until {
            self.give_up(self.next_rest);
            return false;
        }
        rustix::thread::sched_yield();
        if clock::now() - before > HOGGED {
            self.give_up(LONGEST_REST);
        }
        true
    }

    /// Notes that work came.
    pub fn succeed(&mut self) {
        if self.until != 0 {
            self.next_rest = 0;
        }
    }

    /// Polls `ready` for one window. Returns whether it came true.
    pub fn poll(&mut self, window: u64, mut ready: impl FnMut() -> bool) -> bool {
        self.start(window);
        while self.pause() {
            if ready() {
                self.succeed();
                return true;
            }
        }
        false
    }

    fn give_up(&mut self, rest: u32) {
        (self.until, self.rest, self.next_rest) = (0, rest, (rest * 2 + 1).min(LONGEST_REST));
    }
}
