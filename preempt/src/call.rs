//! The caller's side: launch, resume and cancel.

use crate::ambient::Ambient;
use crate::cleanup::{self, Cleanup};
use crate::stack::{Lease, Stack};
use crate::switch::{self, Registers, Section, Stop, Yielder};
use crate::thread::Thread;
use crate::timer::{self, Nanos};
use corosensei::{Coroutine, CoroutineResult};
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;
use std::time::Duration;
use std::{fmt, io, ptr};

/// A shorter timeout could pass while the timer is being set, every time, and the call would never advance.
const SHORTEST_TIMEOUT: Nanos = 20_000;

/// What came of running a call for a while.
#[derive(Debug)]
#[must_use = "dropping a continuation cancels its call"]
pub enum Linger<'a, T> {
    Completion(T),
    Continuation(Continuation<'a, T>),
}

/// A call that has not finished. Dropping it cancels the call: its [`on_cancel`](crate::on_cancel) cleanups run, its
/// destructors don't, and its stack is free at once.
///
/// It stays on its thread, whose thread-locals its frames may refer to:
///
/// ```compile_fail,E0277
/// fn send<T: Send>() {}
/// send::<linguine_preempt::Continuation<'static, ()>>();
/// ```
///
/// It can't outlive what the call borrows:
///
/// ```compile_fail,E0505
/// let text = String::new();
/// let call = unsafe { linguine_preempt::launch(|| text.len(), std::time::Duration::ZERO) };
/// drop(text);
/// drop(call);
/// ```
///
/// Nor can its stack be used meanwhile:
///
/// ```compile_fail,E0499
/// let mut stack = linguine_preempt::Stack::new(1 << 16).unwrap();
/// let first = unsafe { linguine_preempt::launch_on(&mut stack, || (), std::time::Duration::ZERO) };
/// let second = unsafe { linguine_preempt::launch_on(&mut stack, || (), std::time::Duration::ZERO) };
/// drop(first);
/// ```
pub struct Continuation<'a, T> {
    coroutine: Coroutine<(), Stop, T, Lease<'a>>,
    stop: Stop,
    cleanups: *mut Cleanup,
}

/// Runs `f` on this thread until it returns, calls [`pause`](crate::pause), or has had `timeout` of wall-clock time.
///
/// A zero timeout only constructs the call, `Duration::MAX` sets no timer, and others are at least 20 µs. A panic in
/// `f` carries on in the caller. The 2 MiB stack comes from a pool; the error is the kernel's refusal of a stack or a
/// timer.
///
/// # Panics
/// Inside another preemptible call: they don't nest.
///
/// # Safety
/// `f` can be stopped at any instruction outside an [`uninterruptible`](crate::uninterruptible) section, and the rest
/// of the thread runs meanwhile. The compiler assumes that neither happens, so the caller promises:
///
/// - Whatever `f` shares with the rest of its thread, it uses only in such sections: thread-locals, `Rc`s and `Cell`s,
///   locks (standard output's too), C functions that aren't async-signal-safe, and the allocator, for which there is
///   [`Uninterruptible`](crate::Uninterruptible).
/// - If the call is cancelled or forgotten, nothing depends on its destructors (as scoped threads and values pinned to
///   its stack do), and nothing uses or drops a value that it may have been halfway through changing.
pub unsafe fn launch<'a, T>(f: impl FnOnce() -> T + 'a, timeout: Duration) -> io::Result<Linger<'a, T>> {
    Thread::prepared()?;
    Ok(Continuation::new(Lease::pooled()?, f).resume(timeout))
}

/// [`launch`] on the caller's own stack. It neither allocates nor maps memory.
///
/// # Panics
/// As [`launch`], and if the thread can't be given a timer: [`prepare_thread`](crate::prepare_thread) finds out first.
///
/// # Safety
/// As [`launch`].
pub unsafe fn launch_on<'a, T>(stack: &'a mut Stack, f: impl FnOnce() -> T + 'a, timeout: Duration) -> Linger<'a, T> {
    Continuation::new(Lease::of(stack), f).resume(timeout)
}

/// A function waiting at the top of its stack. corosensei itself carries none larger than 1 KiB.
struct Staged<F>(*mut F);

impl<F> Staged<F> {
    fn take(self) -> F {
        // SAFETY: the slot holds a function, which `drop` will now not see.
        unsafe { ManuallyDrop::new(self).0.read() }
    }
}

impl<F> Drop for Staged<F> {
    fn drop(&mut self) {
        // SAFETY: the slot holds a function that was never taken.
        unsafe { self.0.drop_in_place() }
    }
}

impl<'a, T> Continuation<'a, T> {
    #[inline]
    fn new<F: FnOnce() -> T + 'a>(mut stack: Lease<'a>, f: F) -> Self {
        let slot = stack.reserve::<F>();
        // SAFETY: the slot is aligned, writable and ours alone.
        unsafe { slot.write(f) };
        let staged = Staged(slot);
        let body = move |yielder: &Yielder, ()| {
            let thread = Thread::current().expect("resume prepared the thread");
            thread.yielder.store(ptr::from_ref(yielder).cast_mut(), Relaxed);
            let _leaving = Leaving(thread);
            let f = staged.take();
            switch::allow_preemption(thread);
            f()
        };
        // SAFETY: the lease's lifetime keeps the continuation from outliving what `f` borrows.
        let coroutine = unsafe { Coroutine::with_stack_unchecked(stack, body) };
        Continuation { coroutine, stop: Stop::TimedOut, cleanups: ptr::null_mut() }
    }

    /// Runs the call for up to `timeout` more, which means what it does for [`launch`].
    ///
    /// # Panics
    /// If the call does, or inside another preemptible call.
    #[inline]
    pub fn resume(mut self, timeout: Duration) -> Linger<'a, T> {
        if timeout.is_zero() {
            return Linger::Continuation(self);
        }
        let thread = Thread::prepared().expect("the kernel refused this thread a timer");
        let _turn = Turn::begin(thread, timeout);
        match self.coroutine.resume(()) {
            CoroutineResult::Return(value) => Linger::Completion(value),
            CoroutineResult::Yield(stop) => {
                self.stop = stop;
                self.cleanups = thread.cleanups.load(Relaxed);
                Linger::Continuation(self)
            }
        }
    }

    /// Whether the call stopped by calling [`pause`](crate::pause), rather than by running out of time.
    pub fn paused(&self) -> bool {
        matches!(self.stop, Stop::Paused)
    }

    /// Where the timer stopped the call. `None` if it paused, hasn't begun, or stopped at the end of a section.
    pub fn registers(&self) -> Option<Registers> {
        match self.stop {
            Stop::Interrupted(registers) => Some(registers),
            Stop::Paused | Stop::TimedOut => None,
        }
    }
}

impl<T> Drop for Continuation<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.coroutine.started() && !self.coroutine.done() {
            // SAFETY: whoever launched the call accepted that its destructors may be skipped. Resetting leaves its
            // frames in place for the cleanups, and comes first in case one of them panics.
            unsafe {
                self.coroutine.force_reset();
                cleanup::run_all(self.cleanups);
            }
        }
    }
}

impl<T> fmt::Debug for Continuation<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Continuation").field("paused", &self.paused()).finish_non_exhaustive()
    }
}

/// Keeps the signal away from the last switch, whether the function returns or panics.
struct Leaving(&'static Thread);

impl Drop for Leaving {
    #[inline]
    fn drop(&mut self) {
        switch::set_deferring(self.0, true);
    }
}

/// The thread's loan to a call. Dropping it puts back the caller's state, after a panic too.
struct Turn {
    thread: &'static Thread,
    ambient: Ambient,
    cleanups: *mut Cleanup,
    _switching: Section,
}

impl Turn {
    #[inline]
    fn begin(thread: &'static Thread, timeout: Duration) -> Turn {
        assert!(thread.yielder.load(Relaxed).is_null(), "a preemptible call can't launch or resume another");
        let cleanups = thread.cleanups.load(Relaxed);
        let turn = Turn { thread, ambient: Ambient::save(), cleanups, _switching: Section::enter(thread) };
        thread.cleanups.store(ptr::null_mut(), Relaxed);
        thread.caller_panicking.store(std::thread::panicking(), Relaxed);
        // What doesn't fit is centuries away.
        if let Ok(nanos) = i64::try_from(timeout.as_nanos()) {
            let deadline = timer::now() + (nanos as Nanos).max(SHORTEST_TIMEOUT);
            // Set before looking at the timer, so that a signal in between re-arms for this call.
            thread.deadline.store(deadline, Relaxed);
            compiler_fence(SeqCst);
            thread.timer.fire_by(deadline);
        }
        turn
    }
}

impl Drop for Turn {
    #[inline]
    fn drop(&mut self) {
        self.thread.deadline.store(0, Relaxed);
        compiler_fence(SeqCst);
        self.thread.pending.store(false, Relaxed);
        self.thread.yielder.store(ptr::null_mut(), Relaxed);
        self.thread.cleanups.store(self.cleanups, Relaxed);
        self.ambient.restore();
    }
}
