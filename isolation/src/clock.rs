//! Clocks as plain nanoseconds, which mean the same in every process and fit in a message.

use rustix::time::{ClockId, Timespec, clock_gettime};
use std::time::Duration;

/// Nanoseconds on the monotonic clock.
pub fn now() -> u64 {
    nanos(clock_gettime(ClockId::Monotonic))
}

/// The monotonic clock's reading `duration` after `start`, or the end of time.
pub fn after(start: u64, duration: Duration) -> u64 {
    start.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// The CPU time that the kernel has counted for a process, or `None` once it is gone.
pub fn cpu_time_of(pid: u32) -> Option<Duration> {
    // What `clock_getcpuclockid` returns, without its extra system call: the pid, then CPUCLOCK_SCHED.
    let clock = (!(pid as libc::clockid_t) << 3) | 2;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid to write, and a bad clock is only an error.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

pub(crate) fn timespec(nanos: u64) -> Timespec {
    Timespec { tv_sec: (nanos / 1_000_000_000) as i64, tv_nsec: (nanos % 1_000_000_000) as i64 }
}

fn nanos(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
