//! How a lane gets a noodle: by starting one, or by taking one over from another shard.

use super::Lane;
use super::lane::State;
use super::noodle::Noodle;
use crate::{DeployError, budget};
use billing::Outcome;
use isolation::clock;
use protocol::Report;
use rustix::io::Errno;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::oneshot;

/// A noodle that has been idle for this many nanoseconds may move to another shard.
const MOVABLE_AFTER: u64 = 5_000_000;
/// How long after a failed start the next is tried, unless a call has no noodle to wait for.
const BACKOFF: u64 = 20_000_000;

impl Lane {
    /// Starts a noodle. Returns false if it is too soon after one that couldn't be.
    pub(super) fn grow(self: &Arc<Self>, state: &mut State, now: u64) -> bool {
        if now < state.backoff_until && (state.backlog.is_empty() || state.expects_free_noodle()) {
            return false;
        }
        state.starting += 1;
        self.list(state);
        let lane = self.clone();
        // Making room locks other lanes.
        self.shard.spawn(async move {
            let (core, tenant) = (lane.version.core, &lane.version.tenant);
            let started = core
                .budget
                .admit(core, tenant)
                .map(|charge| Noodle::start(&lane.version, core.workers.spare()?, charge));
            let state = &mut *lane.state.lock();
            let (outcome, cause) = match started
                .map(|started| started.and_then(|(noodle, doorbell)| lane.adopt(state, noodle, doorbell)))
            {
                Ok(Ok(_)) => return,
                Ok(Err(error)) => {
                    tracing::warn!(
                        tenant = tenant.name,
                        function = lane.version.function,
                        "can't start a noodle: {error}"
                    );
                    if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                        lane.make_way();
                    }
                    (Outcome::Overloaded, anyhow::Error::new(error).context("can't start a noodle"))
                }
                Err(outcome) => (outcome, anyhow::anyhow!("the server has no memory free for a noodle")),
            };
            state.starting -= 1;
            lane.cannot_grow(state, outcome, cause);
        });
        true
    }

    /// Frees a process and a descriptor, after a noodle couldn't be made. Otherwise idle noodles could hold them all.
    pub(super) fn make_way(&self) {
        let core = self.version.core;
        // Evicting locks other lanes.
        self.shard.spawn(async move { budget::evict_longest_idle(core) });
    }

    fn adopt(self: &Arc<Self>, state: &mut State, mut noodle: Box<Noodle>, doorbell: OwnedFd) -> std::io::Result<u64> {
        noodle.move_to(self, doorbell)?;
        let id = noodle.process.id;
        state.noodles.insert(id, noodle);
        self.size.store(state.noodles.len(), Relaxed);
        self.list(state);
        Ok(id)
    }

    fn list(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.is_listed, true) {
            self.shard.list(self.clone());
        }
    }

    /// Refuses the waiting calls at once, unless some noodle is about to be free for them.
    pub(super) fn cannot_grow(&self, state: &mut State, outcome: Outcome, cause: anyhow::Error) {
        state.backoff_until = clock::now() + BACKOFF;
        state.trial.take().map(|trial| trial.send(Err(cause.into())));
        if !state.expects_free_noodle() {
            state.take_waiting().for_each(|call| call.refuse(outcome));
        }
    }

    /// Takes a noodle that has gone idle from another shard's lane.
    pub(super) fn take_over(self: &Arc<Self>, state: &mut State, now: u64) -> Option<u64> {
        let pool = self.pool.upgrade()?;
        let mut noodle =
            pool.lanes().filter(|lane| !Arc::ptr_eq(lane, self) && lane.size.load(Relaxed) > 0).find_map(|lane| {
                let theirs = &mut *lane.state.try_lock()?;
                let id = *theirs.idle.first().filter(|id| theirs.noodles[id].last_used + MOVABLE_AFTER < now)?;
                lane.remove(theirs, id)
            })?;
        let doorbell = noodle.move_out()?;
        let id = self.adopt(state, noodle, doorbell).ok()?;
        state.idle.push(id);
        Some(id)
    }

    pub(super) fn try_out(self: &Arc<Self>) -> oneshot::Receiver<Result<(), DeployError>> {
        let (mut state, (sender, verdict)) = (self.state.lock(), oneshot::channel());
        state.trial = Some(sender);
        self.place(&mut state, clock::now());
        verdict
    }

    pub(super) fn on_ready(&self, state: &mut State, id: u64, now: u64) {
        let noodle = state.noodles.get_mut(&id).expect("the frame came from it");
        (noodle.is_ready, noodle.overdue_at) = (true, u64::MAX);
        self.audit(noodle, now, None);
        state.failed_starts = 0;
        state.trial.take().map(|trial| trial.send(Ok(())));
    }

    /// The function can't start, so the calls that wait for it fail as if they had trapped.
    pub(super) fn on_refused(&self, state: &mut State, id: u64, cause: &str) {
        self.remove(state, id);
        if let Some(trial) = state.trial.take() {
            return drop(trial.send(Err(DeployError::Refused(cause.into()))));
        }
        self.version.strike(cause, false);
        state.backoff_until = clock::now() + BACKOFF;
        for call in state.take_waiting() {
            call.explain(cause);
            call.finish(Outcome::Trap, &Report::default());
        }
    }
}
