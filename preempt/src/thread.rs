//! What a thread shares with its signal handler.
//!
//! It all lives in one page of its own, and thread-local storage holds only a constant pointer to that page. A process
//! may therefore copy the rest of its memory back from a snapshot while the timer is running.

use crate::cleanup::Cleanup;
use crate::switch::{self, Yielder};
use crate::timer::{SIGNAL, Timer};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::{io, mem, ptr};

pub(crate) const PAGE: usize = 4096;

/// All zeros is a thread with no timer and no call, which is what the child of a `fork` must find. The fields are
/// atomic only for the signal handler's sake.
pub(crate) struct Thread {
    pub(crate) timer: Timer,
    /// When the running call's time is up, or 0 if there is no call or no limit.
    pub(crate) deadline: AtomicU64,
    /// The running call's way back to its caller.
    pub(crate) yielder: AtomicPtr<Yielder>,
    /// The running call's innermost cleanup.
    pub(crate) cleanups: AtomicPtr<Cleanup>,
    /// In an uninterruptible section, or between stacks. Each section keeps the outer value on its own stack.
    pub(crate) deferring: AtomicBool,
    /// The deadline passed while deferring.
    pub(crate) pending: AtomicBool,
    /// The caller was unwinding already, so `panicking()` says nothing about the call.
    pub(crate) caller_panicking: AtomicBool,
}

thread_local! {
    static THREAD: Cell<*const Thread> = const { Cell::new(ptr::null()) };
    static RELEASE: Release = const { Release };
}

/// Gives back the timer and the page when the thread exits.
struct Release;

impl Drop for Release {
    fn drop(&mut self) {
        let Some(thread) = Thread::current() else { return };
        thread.timer.delete();
        let page = THREAD.replace(ptr::null());
        // SAFETY: the page is ours, and nothing finds it any more: the thread is in no call and no section.
        unsafe { libc::munmap(page.cast_mut().cast(), PAGE) };
    }
}

impl Thread {
    /// The reference is good until the thread exits, and must not leave it.
    #[inline]
    pub(crate) fn current() -> Option<&'static Thread> {
        // SAFETY: the pointer is null, or to this thread's mapped page.
        unsafe { THREAD.get().as_ref() }
    }

    #[inline]
    pub(crate) fn prepared() -> io::Result<&'static Thread> {
        match Thread::current() {
            Some(thread) if thread.timer.exists() => Ok(thread),
            _ => Thread::prepare(),
        }
    }

    #[cold]
    fn prepare() -> io::Result<&'static Thread> {
        let thread = Thread::current().map_or_else(Thread::map, Ok)?;
        install_handler()?;
        thread.timer.create()?;
        Ok(thread)
    }

    fn map() -> io::Result<&'static Thread> {
        RELEASE.try_with(|_| ()).map_err(|_| io::Error::other("an exiting thread can't run preemptible calls"))?;
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing, and zeros are a valid `Thread`.
        unsafe {
            let page = libc::mmap(ptr::null_mut(), PAGE, access, flags, -1, 0);
            if page == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            // Timers are not inherited, so the child of a fork must not believe that it has one.
            if libc::madvise(page, PAGE, libc::MADV_WIPEONFORK) != 0 {
                let error = io::Error::last_os_error();
                libc::munmap(page, PAGE);
                return Err(error);
            }
            THREAD.set(page.cast());
            Ok(&*page.cast())
        }
    }
}

/// The handler may never return, so it must not block its own signal. It runs on the interrupted stack, where the
/// kernel's record of every register then waits with the rest of the continuation.
fn install_handler() -> io::Result<()> {
    // SAFETY: zero is valid for `sigaction` and `sigset_t`, and the handler has the signature that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = switch::on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_RESTART;
        if libc::sigaction(SIGNAL, &action, ptr::null_mut()) != 0 {
            return Err(io::Error::last_os_error());
        }
        let mut signals: libc::sigset_t = mem::zeroed();
        libc::sigaddset(&mut signals, SIGNAL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
    }
    Ok(())
}

/// Creates this thread's timer and installs the signal handler, unless that is done. Launching does it too; call this
/// to do it ahead of a sandbox, and again in the child of a `fork`. From then on, [`launch_on`](crate::launch_on) and
/// its continuations make no system call but `timer_settime`, `rt_sigreturn` and `clock_gettime`.
///
/// Returns the addresses of the thread's mutable state, which a rollback of memory must leave alone.
pub fn prepare_thread() -> io::Result<Range<usize>> {
    let start = ptr::from_ref(Thread::prepared()?).addr();
    Ok(start..start + PAGE)
}

/// Stops the timer that the last call left running. Call it before a sleep, which its signal would otherwise interrupt.
/// Inside a call it does nothing.
pub fn quiet_timer() {
    if let Some(thread) = Thread::current().filter(|thread| thread.deadline.load(Relaxed) == 0) {
        thread.timer.disarm();
    }
}
