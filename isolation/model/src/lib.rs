//! The ring's and the bell's own source files, compiled against loom's atomics.
//!
//! loom runs each test under every interleaving, and lets each load return every stale value that its ordering allows.
//! It doesn't let a load see a later store, so it can't check the release with which a consumer frees room.
//! This crate stands in for what those files import: shared memory, the futex and the clock.

#![cfg(test)]
#![forbid(unsafe_code)]

extern crate self as rustix;

#[path = "../../src/bell.rs"]
mod bell;
mod orderings;
#[allow(dead_code, reason = "the models use only what has an ordering")]
#[path = "../../src/ring.rs"]
mod ring;

use loom::sync::atomic::{self, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::ops::Range;

const PAGE: usize = 4096;

/// Plain bytes are relaxed atomics here, so a missing ordering shows up as a stale frame.
#[derive(Debug)]
struct Shared(Vec<AtomicU64>);

impl Shared {
    fn new(bytes: usize) -> Shared {
        Shared((0..bytes / 8).map(|_| AtomicU64::new(0)).collect())
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.0[offset / 8]
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            self.word(offset + 8 * index).store(u64::from_ne_bytes(*word), Relaxed);
        }
    }

    fn read(&self, offset: usize, len: usize, into: &mut Vec<u8>) {
        into.extend((offset..offset + len).step_by(8).flat_map(|at| self.word(at).load(Relaxed).to_ne_bytes()));
    }

    fn free(&self, pages: Range<usize>) -> std::io::Result<()> {
        self.write(pages.start, &vec![0; pages.len()]);
        Ok(())
    }
}

mod clock {
    pub fn timespec(nanos: u64) -> u64 {
        nanos
    }
}

mod thread {
    /// As the kernel's: a waiter checks the word under the lock that a waker takes. A lost wake-up is a deadlock.
    pub mod futex {
        use crate::{AtomicU32, Relaxed};
        use loom::sync::{Condvar, Mutex};
        use std::num::NonZeroU32;

        loom::lazy_static! {
            static ref QUEUE: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
        }

        pub struct Flags;

        impl Flags {
            pub fn empty() -> Flags {
                Flags
            }
        }

        pub fn wait_bitset(word: &AtomicU32, _: Flags, expected: u32, _: Option<&u64>, _: NonZeroU32) {
            let lock = QUEUE.0.lock().unwrap();
            if word.load(Relaxed) == expected {
                drop(QUEUE.1.wait(lock));
            }
        }

        pub fn wake(_: &AtomicU32, _: Flags, _: u32) {
            let _lock = QUEUE.0.lock().unwrap();
            QUEUE.1.notify_one();
        }
    }
}
