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
/// For the odd wake-up.
const PER_WINDOW: u64 = 2_000_000;
/// How far a noodle may fall behind, for the clock's steps and for trimming. It isn't renewed with each window, or a
/// noodle on a small share of a core could hide all of its time.
const SLACK: u64 = 50_000_000;

#[derive(Debug, Default)]
pub struct Audit {
    /// When the window began, on the monotonic clock.
    pub began: u64,
    /// The kernel's figure then. `None` until the noodle has started.
    pub kernel: Option<Duration>,
    /// What the running call had already used then.
    progress: u64,
    reported: u64,
    allowance: u64,
    /// What earlier windows left unexplained, and their whole difference since the last that left nothing.
    unexplained: u64,
    owed: Duration,
}

/// How a window came out.
#[derive(Debug, Default, PartialEq)]
pub struct Finding {
    pub kernel: Duration,
    /// What the kernel counted and the noodle didn't report.
    pub difference: Duration,
    /// Whether that is more than the platform's work explains.
    pub is_cheating: bool,
    /// The difference over all the windows in which it has been behind.
    pub owed: Duration,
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
        let next = Audit { began: now, kernel: Some(kernel), progress, ..Audit::default() };
        let window = std::mem::replace(self, next);
        let Some(kernel) = window.kernel.map(|before| kernel.saturating_sub(before)) else { return Finding::default() };
        let reported = window.reported.saturating_add(progress).saturating_sub(window.progress);
        let difference = kernel.saturating_sub(Duration::from_nanos(reported));
        // Between the quanta of a long call there is work too.
        let explained = (reported / 2).saturating_add(window.allowance + PER_WINDOW).saturating_add(reported);
        self.unexplained = (window.unexplained + kernel.as_nanos() as u64).saturating_sub(explained);
        let (is_cheating, owed) = (self.unexplained > SLACK + PER_BYTE * footprint, window.owed + difference);
        if is_cheating {
            // It is billed now, and mustn't be again.
            self.unexplained = 0;
        } else if self.unexplained > 0 {
            self.owed = owed;
        }
        Finding { kernel, difference, is_cheating, owed }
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
    fn hiding_a_little_in_each_window_adds_up() {
        let mut audit = Audit::default();
        let mut findings = (0..10).map(|index| audit.close(index, Duration::from_millis(20 * index), 0, 64 << 10));
        assert_eq!(findings.find(|found| found.is_cheating).unwrap().owed, Duration::from_millis(60));
    }

    #[test]
    fn a_noodle_that_reports_too_little_owes_the_difference() {
        let found = window(&[MS; 5], 0, 500 * MS);
        assert_eq!((found.is_cheating, found.difference), (true, Duration::from_millis(495)));
        assert!(window(&[], 0, 100 * MS).is_cheating);
    }
}
