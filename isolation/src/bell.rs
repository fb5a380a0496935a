//! A doorbell in shared memory, which costs a system call only when the other side sleeps.

use crate::atomic::{AtomicU32, Ordering::Relaxed, Ordering::SeqCst, fence};
use crate::clock;
use rustix::thread::futex;
use std::num::NonZeroU32;

const AWAKE: u32 = 0;
const LISTENING: u32 = 1;

/// One listener's bell. The listener announces itself and then looks for work; a ringer leaves work and then looks for
/// a listener. The fences between the two steps make at least one of them see the other.
#[derive(Clone, Copy, Debug)]
pub struct Bell<'a>(pub &'a AtomicU32);

impl Bell<'_> {
    /// Asks to be rung. Look for work once more afterwards.
    #[inline]
    pub fn listen(self) {
        self.0.store(LISTENING, Relaxed);
        fence(SeqCst);
    }

    /// Whether a listener waits.
    #[inline]
    pub fn has_listener(self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) != AWAKE
    }

    /// Whether a listener waits. It then stops waiting, and the caller must wake it by some means.
    #[inline]
    pub fn take_listener(self) -> bool {
        self.has_listener() && self.0.swap(AWAKE, Relaxed) != AWAKE
    }

    /// Wakes a listener in [`Bell::sleep`].
    #[inline]
    pub fn ring(self) {
        if self.take_listener() {
            let _ = futex::wake(self.0, futex::Flags::empty(), 1);
        }
    }

    /// Unless `ready`, sleeps until the bell rings, a signal comes, or the monotonic clock reaches `deadline`.
    pub fn sleep(self, deadline: Option<u64>, ready: impl FnOnce() -> bool) {
        self.listen();
        if !ready() {
            let deadline = deadline.map(clock::timespec);
            let _ = futex::wait_bitset(self.0, futex::Flags::empty(), LISTENING, deadline.as_ref(), NonZeroU32::MAX);
        }
        self.0.store(AWAKE, Relaxed);
    }
}
