//! Keeping calls that are sure to be long from starting before a core is nearly free for them.
//!
//! Each call that has started needs a noodle of its own. Were all started at once, they would end no sooner, and would
//! take many times the memory and run on cold caches. So such a call first needs a *seat*, of which a version has about
//! one for each core. It gives the seat up if it blocks or goes on for long, so nothing waits behind a sleeper or a
//! runaway.

use super::habits::Habits;
use super::lane::State;
use super::{Call, Lane};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The nanoseconds of CPU for which a call may keep its seat.
pub const LONGEST_SITTING: u64 = 20_000_000;
/// A lane may always have one call running and one ready, so that it never has to be woken by another.
const OWN_SEATS: usize = 2;

pub(super) struct Seat(Arc<Lane>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.seated.fetch_sub(1, Relaxed);
    }
}

impl Lane {
    /// Holds back the calls at the backlog's front that need seats, and gives the oldest held call a free one. Returns
    /// whether the backlog then begins with a call that may start.
    pub(super) fn seat(self: &Arc<Self>, state: &mut State) -> bool {
        while let Some(call) = state.backlog.pop_front_if(|call| self.needs_seat(&state.habits, call)) {
            state.held.push_back(call);
        }
        if let Some(mut call) = state.held.pop_front_if(|_| self.has_free_seat()) {
            self.seated.fetch_add(1, Relaxed);
            call.seat = Some(Seat(self.clone()));
            state.backlog.push_front(call);
        }
        !state.backlog.is_empty()
    }

    pub(super) fn needs_seat(&self, habits: &Habits, call: &Call) -> bool {
        call.seat.is_none() && habits.foresees_long(call.kind, self.quantum())
    }

    fn has_free_seat(&self) -> bool {
        self.seated.load(Relaxed) < OWN_SEATS || self.in_all_lanes(|lane| &lane.seated) <= self.version.core.cores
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
}
