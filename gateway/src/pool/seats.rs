//! Keeping calls that are sure to be long, but not very long, from starting before a core is nearly free for them.
//!
//! Each call that has started needs a noodle of its own. Were all started at once, they would end no sooner, and would
//! take many times the memory and run on cold caches. So such a call first needs a *seat*, of which a version has about
//! one for each core. Nothing waits behind a sleeper or a runaway: one gives its seat up, and the other frees all the
//! calls of its kind from needing one.

use super::habits::Habits;
use super::lane::State;
use super::{Call, Lane};
use billing::{Cycles, Outcome};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The nanoseconds of CPU for which a call may keep its seat. One that is likely to need over half of that takes none.
const LONGEST_SITTING: u64 = 50_000_000;
/// A lane may always have one call running and one ready, so that it never has to be woken by another.
const OWN_SEATS: usize = 2;

pub(super) struct Seat(Arc<Lane>);

impl Seat {
    fn take(lane: &Arc<Lane>) -> Seat {
        lane.seated.fetch_add(1, Relaxed);
        lane.version.core.seated.fetch_add(1, Relaxed);
        Seat(lane.clone())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.seated.fetch_sub(1, Relaxed);
        self.0.version.core.seated.fetch_sub(1, Relaxed);
    }
}

/// A held call waits for as long as it could still end in time. Any longer, and under overload each would start just
/// in time to be billed for reaching its wall limit.
fn latest_start(arrival: u64, deadline: u64) -> u64 {
    deadline.saturating_sub(LONGEST_SITTING).max(arrival + LONGEST_SITTING).min(deadline)
}

impl Lane {
    /// Holds back the calls at the backlog's front that need seats, and gives the oldest held call a free one. Returns
    /// whether the backlog then begins with a call that may start.
    pub(super) fn seat(self: &Arc<Self>, state: &mut State, now: u64) -> bool {
        while let Some(mut call) = state.backlog.pop_front_if(|call| self.needs_seat(&state.habits, call)) {
            call.start_by = latest_start(call.arrival(), call.deadline);
            state.held.push_back(call);
        }
        while let Some(mut call) = state.held.pop_front_if(|_| self.has_free_seat()) {
            if now > call.start_by {
                call.refuse(Outcome::Overloaded);
            } else {
                call.seat = Some(Seat::take(self));
                state.backlog.push_front(call);
                break;
            }
        }
        !state.backlog.is_empty()
    }

    fn needs_seat(&self, habits: &Habits, call: &Call) -> bool {
        let is_in_range = |least| habits.patience(self.quantum()) < least && least < LONGEST_SITTING / 2;
        call.seat.is_none() && habits.least(call.kind).is_some_and(is_in_range)
    }

    /// Each long call that has no seat adds one, so that those calls can't crowd the seated ones out of their turns.
    fn has_free_seat(&self) -> bool {
        let core = self.version.core;
        let standing = core.turns.long_calls().saturating_sub(core.seated.load(Relaxed));
        self.seated.load(Relaxed) < OWN_SEATS || self.in_all_lanes(|lane| &lane.seated) <= core.cores + standing
    }

    /// Takes the seat of a noodle's stalled call, if that has blocked or has gone on for too long.
    pub(super) fn review_seat(&self, state: &mut State, id: u64) {
        let noodle = state.noodles.get_mut(&id).expect("the frame came from it");
        let has_overrun = self.version.core.ledger.frequency().nanos(Cycles(noodle.progress())) > LONGEST_SITTING;
        let Some(call) = noodle.calls.front_mut() else { return };
        if call.seat.take_if(|_| has_overrun || !noodle.is_long).is_some() && has_overrun {
            state.habits.distrust(call.kind);
            state.backlog.append(&mut state.held);
        }
    }
}

impl State {
    pub fn has_waiting(&self) -> bool {
        !self.backlog.is_empty() || !self.held.is_empty()
    }

    /// Takes every call that no noodle has.
    pub fn take_waiting(&mut self) -> impl Iterator<Item = Box<Call>> {
        self.backlog.drain(..).chain(self.held.drain(..))
    }

    /// Whether some noodle is about to be free for a waiting call.
    pub fn expects_free_noodle(&self) -> bool {
        let mut running = self.noodles.values().filter_map(|noodle| noodle.calls.front());
        !self.busy.is_empty() || self.starting > 0 || running.any(|call| call.seat.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_call_waits_until_just_before_its_wall_limit_unless_that_is_short() {
        let waits = [30_000, 200, 70, 20].map(|wall_ms| (latest_start(7, 7 + wall_ms * 1_000_000) - 7) / 1_000_000);
        assert_eq!(waits, [29_950, 150, 50, 20]);
    }
}
