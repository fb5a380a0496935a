//! The memory that the gateway shares with one noodle: a page of signals, and three rings.
//!
//! Calls have a ring of their own, so that those waiting behind a call can be recalled while its events flow.

use isolation::ring::{CURSOR_BYTES, Consumer, Layout, Producer};
use isolation::{Bell, PAGE, Shared};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

const CALLS: Layout = Layout { cursors: 1024, buffer: PAGE, capacity: 512 << 10 };
const DOWN: Layout = after(CALLS, 512 << 10);
const UP: Layout = after(DOWN, 512 << 10);

/// The size of the shared memory.
pub const BYTES: usize = UP.buffer + UP.capacity;
/// The most bytes in a frame of events, and so in an encoded [`crate::Load`].
pub const MAX_EVENT: usize = DOWN.max_frame();

const _: () = assert!(size_of::<crate::Scratch>() + crate::MAX_HEAD + crate::INLINE_BODY <= CALLS.max_frame());

const fn after(ring: Layout, capacity: usize) -> Layout {
    Layout { cursors: ring.cursors + CURSOR_BYTES, buffer: ring.buffer + ring.capacity, capacity }
}

/// The gateway's end.
#[derive(Debug)]
pub struct GatewayEnd {
    pub signals: Signals,
    pub calls: Producer,
    pub down: Producer,
    pub up: Consumer,
}

impl GatewayEnd {
    pub fn new(memory: Shared) -> GatewayEnd {
        let memory = Arc::new(memory);
        let (calls, down) = (Producer::new(memory.clone(), CALLS), Producer::new(memory.clone(), DOWN));
        GatewayEnd { calls, down, up: Consumer::new(memory.clone(), UP), signals: Signals(memory) }
    }
}

/// The noodle's end.
#[derive(Debug)]
pub struct NoodleEnd {
    pub signals: Signals,
    pub calls: Consumer,
    pub down: Consumer,
    pub up: Producer,
}

impl NoodleEnd {
    pub fn new(memory: Shared) -> NoodleEnd {
        let memory = Arc::new(memory);
        let (calls, down) = (Consumer::new(memory.clone(), CALLS), Consumer::new(memory.clone(), DOWN));
        NoodleEnd { calls, down, up: Producer::new(memory.clone(), UP), signals: Signals(memory) }
    }
}

/// Where a long call stands with the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It has asked, and may run on until it hears.
    Asked,
    /// It must wait.
    Hold,
    /// It may run, and nobody is waiting.
    Run,
    /// It may run for one slice, and must then ask again.
    Share,
    /// The same, but only its own tenant's calls are waiting, so the slice may be the call's own, longer one.
    ShareWithin,
}

/// Words that a noodle can read while its call is suspended and nothing may be allocated, and words that the gateway
/// can read without waking it. Each group has its own cache line.
#[derive(Clone, Debug)]
pub struct Signals(Arc<Shared>);

impl Signals {
    /// The noodle sleeps on this.
    pub fn noodle_bell(&self) -> Bell<'_> {
        Bell(self.0.half_word(0))
    }

    /// Whether the gateway wants its eventfd written when there is news.
    pub fn gateway_bell(&self) -> Bell<'_> {
        Bell(self.0.half_word(64))
    }

    /// Whether the gateway has events that didn't fit in their ring.
    pub fn room_wanted(&self) -> Bell<'_> {
        Bell(self.0.half_word(68))
    }

    /// The number of a call that the gateway wants ended.
    pub fn cancelled(&self) -> &AtomicU64 {
        self.0.word(128)
    }

    /// A new deadline, which resumes an exhausted call. The noodle clears it.
    pub fn resumed_until(&self) -> &AtomicU64 {
        self.0.word(136)
    }

    /// Until this time short calls are about, so a long one must yield at every quantum.
    pub fn brisk_until(&self) -> &AtomicU64 {
        self.0.word(144)
    }

    pub fn turn(&self) -> Turn {
        let turns = [Turn::Asked, Turn::Hold, Turn::Run, Turn::Share, Turn::ShareWithin];
        turns[self.turn_word().load(Relaxed) as usize % turns.len()]
    }

    pub fn set_turn(&self, turn: Turn) {
        self.turn_word().store(turn as u32, Relaxed);
    }

    fn turn_word(&self) -> &AtomicU32 {
        self.0.half_word(152)
    }

    /// The core that the noodle's long call was last on.
    pub fn core(&self) -> &AtomicU32 {
        self.0.half_word(208)
    }

    /// The cycles of all the noodle's calls, up to when the latest was last stopped. It never falls, so it means the
    /// same whether or not the gateway has read of a call's end.
    pub fn progress(&self) -> &AtomicU64 {
        self.0.word(192)
    }

    /// The bytes that the noodle holds beyond a fresh one's.
    pub fn footprint(&self) -> &AtomicU64 {
        self.0.word(200)
    }
}
