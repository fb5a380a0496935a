//! Counting the cycles of one call, split between guest and host.
//!
//! A switch costs one read of the time-stamp counter. That counter runs on while the kernel has given the core to
//! someone else, so a stretch that is long enough to hide such a gap is checked against the thread's CPU clock, which
//! costs a system call.

use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;

use crate::{Cycles, Frequency};

/// A stretch shorter than this is taken to have had the core throughout.
const UNCHECKED: Duration = Duration::from_micros(25);
/// How many of those may pass before the two clocks are compared anyway.
const ANCHOR_LIFE: u64 = 40;

/// Whose code is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Guest,
    Host,
}

/// What a call has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub guest: Cycles,
    pub host: Cycles,
}

impl Reading {
    pub fn total(self) -> Cycles {
        self.guest + self.host
    }
}

/// One thread's meter. It counts between [`Meter::resume`] and [`Meter::stop`].
#[derive(Debug)]
pub struct Meter {
    frequency: Frequency,
    unchecked: u64,
    side: Side,
    /// The counter at the latest switch or stop.
    since: u64,
    /// The ticks of each side since the latest resume.
    stretch: [u64; 2],
    reading: Reading,
    /// The counter and the CPU clock, in cycles, when they were last read together.
    anchor: (u64, u64),
}

impl Meter {
    pub fn new(frequency: Frequency) -> Self {
        let unchecked = frequency.cycles(UNCHECKED).0;
        Self {
            frequency,
            unchecked,
            side: Side::Host,
            since: 0,
            stretch: [0; 2],
            reading: Reading::default(),
            anchor: (0, 0),
        }
    }

    /// Starts a new call from zero, stopped.
    #[inline]
    pub fn reset(&mut self) {
        (self.reading, self.side) = (Reading::default(), Side::Host);
    }

    /// Starts counting, for the side that was running at the stop.
    #[inline]
    pub fn resume(&mut self) {
        let now = Cycles::now().0;
        let may_have_slept = now.wrapping_sub(self.since) > self.unchecked;
        let is_stale = now.wrapping_sub(self.anchor.0) > ANCHOR_LIFE * self.unchecked;
        self.since = if may_have_slept || is_stale { self.move_anchor().0 } else { now };
    }

    #[inline]
    pub fn switch(&mut self, side: Side) {
        let now = Cycles::now().0;
        self.stretch[self.side as usize] += now.saturating_sub(self.since);
        (self.side, self.since) = (side, now);
    }

    /// Stops counting. `excused` is the platform's own work since the resume, which isn't billed.
    #[inline]
    pub fn stop(&mut self, excused: Cycles) {
        self.switch(self.side);
        let [guest, host] = std::mem::take(&mut self.stretch);
        let mut unbilled = excused.0;
        if guest + host > self.unchecked {
            let (before, (_, cpu)) = (self.anchor, self.move_anchor());
            unbilled += self.since.saturating_sub(before.0).saturating_sub(cpu.saturating_sub(before.1));
        }
        // Nothing says which side lost the time, so both give up the same share.
        let billed = (guest + host).saturating_sub(unbilled).max(1);
        let guest = if unbilled == 0 {
            guest
        } else {
            (u128::from(guest) * u128::from(billed) / u128::from(guest + host + 1)) as u64
        };
        self.reading.guest += Cycles(guest);
        self.reading.host += Cycles(billed - guest);
    }

    /// What the call had used at the latest stop.
    #[inline]
    pub fn reading(&self) -> Reading {
        self.reading
    }

    fn move_anchor(&mut self) -> (u64, u64) {
        // The thread may lose its core between the two reads. It then adds nothing to its clock, so the pair holds.
        let cpu = clock_gettime(ClockId::ThreadCPUTime);
        self.anchor = (Cycles::now().0, self.frequency.cycles(Duration::new(cpu.tv_sec as u64, cpu.tv_nsec as u32)).0);
        self.anchor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn work(cpu: Duration) {
        let clock = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
        let end = clock() + cpu;
        while clock() < end {}
    }

    #[test]
    fn counts_time_on_a_core_and_nothing_else() {
        let frequency = Frequency::measure();
        let mut meter = Meter::new(frequency);
        for (side, excused) in [(Side::Guest, 0), (Side::Host, 10)] {
            meter.resume();
            meter.switch(side);
            work(Duration::from_millis(20));
            std::thread::sleep(Duration::from_millis(50));
            meter.stop(frequency.cycles(Duration::from_millis(excused)));
            work(Duration::from_millis(20));
        }
        let Reading { guest, host } = meter.reading();
        assert!((18..=23).contains(&frequency.duration(guest).as_millis()), "{guest:?}");
        assert!((8..=13).contains(&frequency.duration(host).as_millis()), "{host:?}");
        meter.reset();
        assert_eq!(meter.reading().total(), Cycles(0));
    }
}
