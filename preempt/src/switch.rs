//! Leaving a call: by choice, by signal, or at the end of a section that put the signal off.
//!
//! ```text
//!   caller's stack          call's stack, after a timeout
//!   ┌────────────┐          ┌──────────────────────────┐
//!   │ caller     │          │ the function             │
//!   │ resume     │◀──┐      │ its frames, cleanups     │
//!   └────────────┘   │      │ kernel: every register   │
//!                    │      │ on_signal                │
//!                    └──────│ suspend                  │
//!                           └──────────────────────────┘
//! ```
//!
//! Resuming returns from the handler, and the kernel restores the registers.

use crate::ambient::Ambient;
use crate::cleanup::Cleanup;
use crate::thread::Thread;
use crate::timer::{self, Nanos};
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

/// How soon to look again at a call that is somewhere it can't be left.
const RETRY: Nanos = 50_000;

pub(crate) type Yielder = corosensei::Yielder<(), Stop>;

/// Why a call gave its thread back.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    Paused,
    /// Time ran out before the call began, or in an uninterruptible section.
    TimedOut,
    Interrupted(Registers),
}

/// Where a signal stopped a call: enough to walk its frame pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub instruction: usize,
    pub stack: usize,
    pub frame: usize,
}

/// Gives the thread back to the caller now, even from an uninterruptible section. Outside a call it does nothing.
pub fn pause() {
    if let Some(thread) = Thread::current() {
        suspend(thread, Stop::Paused);
    }
}

/// Runs `f` with preemption put off until it ends. Sections nest, cost a few nanoseconds, and are harmless outside a
/// call. Use one around whatever the call shares with the rest of its thread: a lock, a thread-local, the allocator.
#[inline]
pub fn uninterruptible<R>(f: impl FnOnce() -> R) -> R {
    let _section = Thread::current().map(Section::enter);
    f()
}

pub(crate) struct Section {
    thread: &'static Thread,
    nested: bool,
}

impl Section {
    #[inline]
    pub(crate) fn enter(thread: &'static Thread) -> Section {
        Section { thread, nested: set_deferring(thread, true) }
    }
}

impl Drop for Section {
    #[inline]
    fn drop(&mut self) {
        if !self.nested {
            allow_preemption(self.thread);
        }
    }
}

/// Returns the old value. Not a swap, which would lock the bus: a handler in between leaves the flag as it found it.
#[inline]
pub(crate) fn set_deferring(thread: &Thread, deferring: bool) -> bool {
    compiler_fence(SeqCst);
    let before = thread.deferring.load(Relaxed);
    thread.deferring.store(deferring, Relaxed);
    compiler_fence(SeqCst);
    before
}

#[inline]
pub(crate) fn allow_preemption(thread: &Thread) {
    set_deferring(thread, false);
    if thread.pending.load(Relaxed) {
        time_out(thread, Stop::TimedOut);
    }
}

#[cold]
fn time_out(thread: &Thread, stop: Stop) {
    // The count of panics is the thread's: leaving now would make the caller look as if it were unwinding.
    if std::thread::panicking() && !thread.caller_panicking.load(Relaxed) {
        thread.timer.fire_by(timer::now() + RETRY);
    } else {
        suspend(thread, stop);
    }
}

fn suspend(thread: &Thread, mut stop: Stop) {
    let yielder = thread.yielder.load(Relaxed);
    if yielder.is_null() {
        return;
    }
    let in_section = set_deferring(thread, true);
    let ambient = Ambient::save();
    let cleanups: *mut Cleanup = thread.cleanups.load(Relaxed);
    loop {
        // SAFETY: the yielder is set only while its call runs, and this is that call.
        unsafe { (*yielder).suspend(stop) };
        thread.yielder.store(yielder, Relaxed);
        thread.cleanups.store(cleanups, Relaxed);
        ambient.restore();
        set_deferring(thread, in_section);
        if in_section || !thread.pending.load(Relaxed) {
            return;
        }
        // The new timeout has passed already, with the call still where it was.
        set_deferring(thread, true);
        if let Stop::Paused = stop {
            stop = Stop::TimedOut;
        }
    }
}

/// With no call running this writes to nothing but its own frame and the thread's page.
pub(crate) extern "C" fn on_signal(_signal: i32, _info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(thread) = Thread::current() else { return };
    thread.timer.fired();
    let deadline = thread.deadline.load(Relaxed);
    if deadline == 0 {
        return;
    }
    let now = timer::now();
    if now < deadline {
        return thread.timer.fire_by(deadline);
    }
    if thread.deferring.load(Relaxed) {
        return thread.pending.store(true, Relaxed);
    }
    let context = context.cast::<libc::ucontext_t>();
    // SAFETY: the kernel passes an SA_SIGINFO handler the interrupted context, which has both of these fields.
    let (saved, signal_stack) = unsafe { (&(*context).uc_mcontext.gregs, (*context).uc_stack) };
    let [instruction, stack, frame] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|r| saved[r as usize] as usize);
    if stack.wrapping_sub(signal_stack.ss_sp.addr()) < signal_stack.ss_size {
        // In another handler, on the alternate stack: the next signal there would overwrite the continuation.
        return thread.timer.fire_by(now + RETRY);
    }
    time_out(thread, Stop::Interrupted(Registers { instruction, stack, frame }));
}
