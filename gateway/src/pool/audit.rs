//! Checking what a noodle reports against the CPU time that the kernel counts for it.
//!
//! The kernel's figure includes the platform's own work, which isn't billed, and from outside it moves in steps of a
//! scheduler tick. So the two are compared over a window, with a capped allowance for each thing that the gateway
//! knows to have caused such work.

use std::time::Duration;

/// For taking a call, polling after it, and the fixed part of a rollback. All allowances are in nanoseconds.
const PER_CALL: u64 = 200_000;
/// For waking to an event.
const PER_EVENT: u64 = 100_000;
/// For tracking, restoring and giving back each byte that a call touches.
const PER_BYTE: u64 = 4;
/// For the clock's steps, and for trimming.
const PER_WINDOW: u64 = 50_000_000;

#[derive(Debug, Default)]
pub struct Audit {
    /// When the window began, on the monotonic clock.
    pub began: u64,
    /// The kernel's figure then. `None` until the noodle has started.
    kernel: Option<Duration>,
    /// What the running call had already used then.
    progress: u64,
    reported: u64,
    allowance: u64,
}

/// How a window came out.
#[derive(Debug, Default, PartialEq)]
pub struct Finding {
    pub kernel: Duration,
    /// What the kernel counted and the noodle didn't report.
    pub difference: Duration,
    /// Whether that is more than the platform's work explains.
    pub is_cheating: bool,
}

impl Audit {
    pub fn count_call(&mut self, nanos: u64, footprint: u64) {
        self.reported = self.reported.saturating_add(nanos);
        self.allowance += PER_CALL + PER_BYTE * footprint;
    }

    pub fn allow_event(&mut self) {
        self.allowance += PER_EVENT;
    }

    /// Ends the window and begins the next. `progress` is what the running call says that it has used so far.
    pub fn close(&mut self, now: u64, kernel: Duration, progress: u64, footprint: u64) -> Finding {
        let next = Audit { began: now, kernel: Some(kernel), progress, reported: 0, allowance: 0 };
        let window = std::mem::replace(self, next);
        let Some(kernel) = window.kernel.map(|before| kernel.saturating_sub(before)) else { return Finding::default() };
        let reported = window.reported.saturating_add(progress).saturating_sub(window.progress);
        let difference = kernel.saturating_sub(Duration::from_nanos(reported));
        // Between the quanta of a long call there is work too.
        let explained = (reported / 2).saturating_add(window.allowance + PER_BYTE * footprint + PER_WINDOW);
        Finding { kernel, difference, is_cheating: difference > Duration::from_nanos(explained) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn window(reported_calls: &[u64], progress: u64, kernel: u64) -> Finding {
        let mut audit = Audit::default();
        audit.close(0, Duration::from_secs(7), 0, 0);
        reported_calls.iter().for_each(|nanos| audit.count_call(*nanos, 64 << 10));
        audit.close(1, Duration::from_secs(7) + Duration::from_nanos(kernel), progress, 64 << 10)
    }

    #[test]
    fn the_platforms_own_work_is_explained() {
        assert!(!window(&[3_000; 10_000], 0, 120 * MS).is_cheating);
        assert!(!window(&[], 480 * MS, 500 * MS).is_cheating);
    }

    #[test]
    fn a_noodle_that_reports_too_little_owes_the_difference() {
        let found = window(&[MS; 5], 0, 500 * MS);
        assert_eq!((found.is_cheating, found.difference), (true, Duration::from_millis(495)));
        assert!(window(&[], 0, 100 * MS).is_cheating);
    }
}
