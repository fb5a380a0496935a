//! What to do if a call is cancelled. The list is threaded through the call's own frames, so it needs no allocation.

use crate::switch::uninterruptible;
use crate::thread::Thread;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Cleanup {
    outer: *mut Cleanup,
    action: *mut (),
    run: unsafe fn(*mut ()),
}

/// Runs `body`. If the call is cancelled meanwhile, `cleanup` runs in its place, innermost first, while the call's
/// frames still exist. If `body` returns or panics, `cleanup` is dropped without running.
///
/// `body` may have been stopped at any instruction outside an [`uninterruptible`] section, so change whatever the
/// cleanup looks at inside one.
pub fn on_cancel<C: FnOnce(), R>(cleanup: C, body: impl FnOnce() -> R) -> R {
    /// # Safety
    /// `action` points to a live `Option<C>` that nothing else is using.
    unsafe fn run<C: FnOnce()>(action: *mut ()) {
        // SAFETY: the caller's promise.
        if let Some(cleanup) = unsafe { (*action.cast::<Option<C>>()).take() } {
            cleanup();
        }
    }

    struct Unlink(&'static Thread, *mut Cleanup);
    impl Drop for Unlink {
        fn drop(&mut self) {
            uninterruptible(|| self.0.cleanups.store(self.1, Relaxed));
        }
    }

    let Some(thread) = Thread::current() else { return body() };
    let mut action = Some(cleanup);
    let mut link = Cleanup { outer: thread.cleanups.load(Relaxed), action: (&raw mut action).cast(), run: run::<C> };
    let _unlink = Unlink(thread, link.outer);
    uninterruptible(|| thread.cleanups.store(&raw mut link, Relaxed));
    body()
}

/// # Safety
/// `innermost` is null, or the list of a suspended call whose stack is intact and which will never run again.
pub(crate) unsafe fn run_all(mut innermost: *mut Cleanup) {
    // SAFETY: each link, and its action, is in a frame of that call.
    unsafe {
        while let Some(cleanup) = innermost.as_ref() {
            (cleanup.run)(cleanup.action);
            innermost = cleanup.outer;
        }
    }
}
