//! A thread's one-shot timer. Arming one costs microseconds in a virtual machine, so it is lazy: it outlasts its call,
//! and is moved only when it would otherwise fire too late. Whoever gets an early signal asks again.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, compiler_fence};
use std::{io, mem, ptr};

/// The real-time signal that preempts calls. Nothing else in the process may use it.
pub const SIGNAL: i32 = 40;

/// Nanoseconds on `CLOCK_MONOTONIC`. Timers on a CPU clock fire only at the scheduler's tick, milliseconds late.
pub(crate) type Nanos = u64;

const NANOS_PER_SECOND: Nanos = 1_000_000_000;

#[inline]
pub(crate) fn now() -> Nanos {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as Nanos * NANOS_PER_SECOND + time.tv_nsec as Nanos
}

/// All zeros is a timer that has not been created.
pub(crate) struct Timer {
    created: AtomicBool,
    id: AtomicI32,
    /// When a signal is sure to have come by, or 0 if none is promised.
    armed: AtomicU64,
}

impl Timer {
    #[inline]
    pub(crate) fn exists(&self) -> bool {
        self.created.load(Relaxed)
    }

    /// Creates the timer, aimed at the calling thread.
    pub(crate) fn create(&self) -> io::Result<()> {
        let mut id: i32 = 0;
        // SAFETY: zero is valid for every field of `sigevent`, and both pointers are to live values.
        let status = unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = SIGNAL;
            event.sigev_notify_thread_id = libc::gettid();
            libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &raw const event, &raw mut id)
        };
        if status != 0 {
            return Err(io::Error::last_os_error());
        }
        self.id.store(id, Relaxed);
        self.created.store(true, Relaxed);
        Ok(())
    }

    pub(crate) fn delete(&self) {
        if self.created.swap(false, Relaxed) {
            // SAFETY: the id is this timer's, and is not used again.
            unsafe { libc::syscall(libc::SYS_timer_delete, self.id.load(Relaxed)) };
        }
    }

    /// Makes sure that a signal comes no later than `deadline`.
    #[inline]
    pub(crate) fn fire_by(&self, deadline: Nanos) {
        let armed = self.armed.load(Relaxed);
        if armed == 0 || armed > deadline {
            self.arm(deadline);
        }
    }

    /// Records that the promised signal has come.
    pub(crate) fn fired(&self) {
        self.armed.store(0, Relaxed);
    }

    pub(crate) fn disarm(&self) {
        if self.armed.load(Relaxed) != 0 {
            // To the kernel too, a time of 0 is none.
            self.arm(0);
        }
    }

    #[cold]
    fn arm(&self, deadline: Nanos) {
        // Recorded first: the other way round, a signal in between would leave a promise that nothing keeps.
        self.armed.store(deadline, Relaxed);
        compiler_fence(SeqCst);
        let setting = libc::itimerspec {
            it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
            it_value: libc::timespec {
                tv_sec: (deadline / NANOS_PER_SECOND) as i64,
                tv_nsec: (deadline % NANOS_PER_SECOND) as i64,
            },
        };
        let (id, previous) = (self.id.load(Relaxed), ptr::null_mut::<libc::itimerspec>());
        // SAFETY: the setting is live, and the previous one is not asked for.
        if unsafe { libc::syscall(libc::SYS_timer_settime, id, libc::TIMER_ABSTIME, &raw const setting, previous) } != 0
        {
            // Going on would run a call with no limit, and a signal handler can't unwind.
            std::process::abort();
        }
    }
}
