//! Letting go of what a lane no longer needs: calls that have waited too long, and idle noodles.

use super::Lane;
use super::lane::State;
use super::outflow::Source;
use billing::Outcome;
use isolation::clock;
use protocol::Report;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Lane {
    /// Ends the waiting calls that have lost their client or run out of time.
    pub(super) fn expire_backlog(&self, state: &mut State, now: u64) {
        for queue in [&mut state.backlog, &mut state.held] {
            for _ in 0..queue.len() {
                let Some(call) = queue.pop_front() else { break };
                if call.response.pipe.is_abandoned() {
                    call.finish(Outcome::ClientGone, &Report::default());
                } else if now > call.start_by {
                    call.refuse(Outcome::Overloaded);
                } else {
                    queue.push_back(call);
                }
            }
        }
    }

    /// Ends noodles that have long been idle. The version keeps one, and a spare beside any stalled call.
    pub(super) fn reap(&self, state: &mut State, now: u64) {
        let timeout = if state.is_retired { 0 } else { clock::after(0, self.version.core.settings.idle_timeout) };
        while let Some(&id) = state.idle.first().filter(|id| state.noodles[id].last_used.saturating_add(timeout) <= now)
        {
            let is_last = state.idle.len() == 1 && state.busy.is_empty();
            if !state.is_retired && is_last && (state.noodles.len() > 1 || !self.has_warm_elder()) {
                break;
            }
            self.dismiss(state, id);
        }
        if state.noodles.is_empty()
            && state.starting == 0
            && !state.has_waiting()
            && std::mem::take(&mut state.is_listed)
        {
            self.shard.unlist(self);
        }
    }

    /// Whether the lane of an earlier shard has a noodle.
    fn has_warm_elder(&self) -> bool {
        let is_warm_elder = |lane: &Arc<Lane>| lane.shard.index < self.shard.index && lane.size.load(Relaxed) > 0;
        self.pool.upgrade().is_some_and(|pool| pool.lanes().any(is_warm_elder))
    }

    pub(super) fn retire(&self) {
        let state = &mut *self.state.lock();
        state.is_retired = true;
        self.reap(state, clock::now());
    }

    /// When the lane's longest-idle noodle was last used.
    pub fn idle_since(&self) -> Option<u64> {
        let state = self.state.lock();
        state.idle.first().map(|id| state.noodles[id].last_used)
    }

    /// Ends the longest-idle noodle, if there still is one.
    pub fn evict(&self) {
        let state = &mut *self.state.lock();
        if let Some(&id) = state.idle.first() {
            self.dismiss(state, id);
            self.version.core.metrics.evictions.inc();
        }
    }

    /// The running call whose noodle holds the most, with those bytes.
    pub fn largest_call(&self) -> Option<(u64, Source)> {
        let state = self.state.lock();
        let running = state
            .noodles
            .values()
            .filter_map(|noodle| Some((noodle.charge.bytes(), noodle.source(noodle.calls.front()?))));
        running.max_by_key(|(bytes, _)| *bytes)
    }
}
