//! The unit of billing, and its rate of exchange with time.

use std::ops::{Add, AddAssign};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Ticks of the invariant time-stamp counter. Sums saturate, since a reading may come from an untrusted process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cycles(pub u64);

impl Cycles {
    #[inline]
    #[allow(unsafe_code)]
    pub fn now() -> Self {
        // SAFETY: every x86-64 processor has `rdtsc`, and it touches no memory.
        Self(unsafe { std::arch::x86_64::_rdtsc() })
    }

    #[inline]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for Cycles {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Cycles {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// The counter's rate in hertz. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frequency(pub u64);

impl Frequency {
    /// Times the counter against the monotonic clock for 3 ms, which is good to about 20 parts in a million.
    pub fn measure() -> Self {
        let (started, first) = simultaneous_readings();
        std::thread::sleep(Duration::from_millis(3));
        let (ended, last) = simultaneous_readings();
        let ticks = u128::from(last.saturating_sub(first).0);
        Self((ticks * u128::from(NANOS_PER_SECOND) / (ended - started).as_nanos()).max(1) as u64)
    }

    #[inline]
    pub fn duration(self, cycles: Cycles) -> Duration {
        let nanos = (cycles.0 % self.0).saturating_mul(NANOS_PER_SECOND) / self.0;
        Duration::new(cycles.0 / self.0, nanos as u32)
    }

    /// [`Self::duration`] in nanoseconds.
    #[inline]
    pub fn nanos(self, cycles: Cycles) -> u64 {
        match cycles.0.checked_mul(NANOS_PER_SECOND) {
            Some(scaled) => scaled / self.0,
            None => self.duration(cycles).as_nanos().try_into().unwrap_or(u64::MAX),
        }
    }

    #[inline]
    pub fn cycles(self, duration: Duration) -> Cycles {
        let fraction = u64::from(duration.subsec_nanos()).saturating_mul(self.0) / NANOS_PER_SECOND;
        Cycles(duration.as_secs().saturating_mul(self.0).saturating_add(fraction))
    }
}

/// Reads the clock between two readings of the counter, and keeps the attempt that was disturbed least.
fn simultaneous_readings() -> (Instant, Cycles) {
    let attempts = (0..32).map(|_| (Cycles::now(), Instant::now(), Cycles::now()));
    let (before, instant, after) =
        attempts.min_by_key(|(before, _, after)| after.0.wrapping_sub(before.0)).expect("there are attempts");
    (instant, Cycles(before.0.midpoint(after.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_are_exact_and_saturate() {
        let frequency = Frequency(2_500_000_000);
        assert_eq!(frequency.cycles(Duration::from_micros(100)), Cycles(250_000));
        assert_eq!(frequency.duration(Cycles(6_250_000_000)), Duration::from_millis(2_500));
        assert_eq!(frequency.nanos(Cycles(250)), 100);
        assert_eq!(frequency.nanos(Cycles(250_000_000_000)), 100_000_000_000);
        assert_eq!(frequency.cycles(Duration::MAX), Cycles(u64::MAX));
        assert_eq!(Cycles(u64::MAX) + Cycles(1), Cycles(u64::MAX));
    }

    #[test]
    fn two_measurements_of_the_frequency_agree() {
        let (first, second) = (Frequency::measure().0, Frequency::measure().0);
        assert!(first.abs_diff(second) < first / 200, "{first} Hz, then {second} Hz");
    }
}
