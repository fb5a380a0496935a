//! A lane's noodles from start to end: starting, taking over, auditing, reaping, and dealing with the dead.

use super::Lane;
use super::lane::State;
use super::noodle::{Noodle, Stance, Violation};
use super::outflow::Source;
use crate::DeployError;
use crate::workers::End;
use billing::{Cycles, Outcome, Record};
use isolation::clock;
use protocol::Report;
use rustix::process::Signal;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::sync::oneshot;

/// A noodle that has been idle this long may move to another shard. All times are in nanoseconds.
const MOVABLE_AFTER: u64 = 5_000_000;
const TRIM_AFTER: u64 = 1_000_000_000;
/// How long a call may wait for a noodle before it is refused.
const LONGEST_WAIT: u64 = 10_000_000_000;
/// How long after a failed start the next is tried, unless a call has no noodle to wait for.
const BACKOFF: u64 = 20_000_000;
/// How long a noodle has to end a call that it was told to, or whose wall limit has passed.
const GRACE: u64 = 2_000_000_000;
/// The length of an audit's window, for a noodle with calls and for an idle one.
const BUSY_WINDOW: u64 = 500_000_000;
const IDLE_WINDOW: u64 = 3_000_000_000;

impl Lane {
    /// Starts a noodle. Returns false if it is too soon after one that couldn't be.
    pub(super) fn grow(self: &Arc<Self>, state: &mut State, now: u64) -> bool {
        let is_needed = !state.backlog.is_empty() && state.busy.is_empty() && state.starting == 0;
        if now < state.backoff_until && !is_needed {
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
                    (Outcome::Overloaded, anyhow::Error::new(error).context("can't start a noodle"))
                }
                Err(outcome) => (outcome, anyhow::anyhow!("the server has no memory free for a noodle")),
            };
            state.starting -= 1;
            lane.cannot_grow(state, outcome, cause);
        });
        true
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
    fn cannot_grow(&self, state: &mut State, outcome: Outcome, cause: anyhow::Error) {
        state.backoff_until = clock::now() + BACKOFF;
        state.trial.take().map(|trial| trial.send(Err(cause.into())));
        if state.busy.is_empty() && state.starting == 0 {
            state.backlog.drain(..).for_each(|call| call.refuse(outcome));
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
        for call in state.backlog.drain(..) {
            call.explain(cause);
            call.finish(Outcome::Trap, &Report::default());
        }
    }

    /// Kills a noodle that has broken the rules.
    pub(super) fn execute(&self, state: &mut State, id: u64, Violation(what): Violation) {
        let reason = format!("the function's noodle was killed because {what}");
        self.version.strike(&reason, true);
        self.lose(state, id, &reason, None);
    }

    /// Deals with a noodle that has died.
    pub(super) fn bury(&self, state: &mut State, id: u64, end: End) {
        let signal = end.status.and_then(|status| status.signal());
        let reason = match end.status {
            _ if signal == Some(Signal::SYS.as_raw()) => "the function's noodle made a forbidden system call".into(),
            Some(status) => format!("the function's noodle died ({status})"),
            None => "the function's noodle was lost with its worker, or couldn't be made".into(),
        };
        // Only someone else can have sent SIGKILL.
        if end.status.is_some() && signal != Some(Signal::KILL.as_raw()) {
            self.version.strike(&reason, signal == Some(Signal::SYS.as_raw()));
        }
        self.lose(state, id, &reason, end.status.map(|_| end.cpu));
    }

    /// Fails the call that a noodle had started, and sends the others elsewhere.
    pub(super) fn lose(&self, state: &mut State, id: u64, reason: &str, cpu: Option<Duration>) {
        let Some(mut noodle) = self.remove(state, id) else { return };
        self.version.core.metrics.crashes.inc();
        let unreported = self.audit(&mut noodle, clock::now(), cpu);
        noodle.recall().into_iter().flatten().rev().for_each(|call| state.backlog.push_front(call));
        let mut report = self.report_so_far(&mut noodle);
        self.bill_unreported(&mut noodle, unreported, &mut report);
        while let Some(call) = noodle.take_call() {
            call.explain(reason);
            let outcome = call.verdict.unwrap_or(Outcome::Crashed);
            call.finish(outcome, &std::mem::take(&mut report));
        }
        if !noodle.is_ready {
            // A spare may have died before it was picked, so the next one gets a chance.
            state.failed_starts += 1;
            if state.failed_starts > 2 * self.version.core.settings.workers.get() + 2
                || self.version.is_quarantined(clock::now())
            {
                state.failed_starts = 0;
                self.cannot_grow(state, Outcome::Overloaded, anyhow::anyhow!("{reason}"));
            }
        }
    }

    /// Adds CPU time that a noodle hid to its running call, or else to its last.
    fn bill_unreported(&self, noodle: &mut Noodle, unreported: Cycles, running: &mut Report) {
        let unreported = unreported + std::mem::take(&mut noodle.unreported);
        if !noodle.calls.is_empty() {
            running.guest_cycles += unreported.0;
        } else if let Some(last) = noodle.last_record.filter(|_| unreported > Cycles(0)) {
            self.bill(Some(&last), &Record { guest_cycles: last.guest_cycles + unreported, ..last }, false);
        }
    }

    /// Closes a noodle's audit window. Returns the cycles that it hid, if it is cheating.
    fn audit(&self, noodle: &mut Noodle, now: u64, cpu: Option<Duration>) -> Cycles {
        let (core, life) = (self.version.core, &noodle.process.life);
        // Once it has ended, its pid may be another process's.
        let running = life.pid.get().filter(|_| life.end.get().is_none());
        let Some(kernel) = cpu.or_else(|| clock::cpu_time_of(*running?)).filter(|_| noodle.is_ready) else {
            return Cycles(0);
        };
        let frequency = core.ledger.frequency();
        let progress = noodle.progress();
        let finding = noodle.audit.close(
            now,
            kernel,
            frequency.nanos(Cycles(progress)),
            self.footprint(noodle).max(noodle.charge.bytes()),
        );
        core.metrics.kernel_cpu.inc_by(finding.kernel.as_secs_f64());
        core.metrics.unbilled_cpu.inc_by(finding.difference.as_secs_f64());
        core.metrics.audit_failures.inc_by(finding.is_cheating.into());
        if finding.is_cheating { frequency.cycles(finding.owed) } else { Cycles(0) }
    }

    /// The backstop for all that a noodle should enforce by itself, and the timer for all that waits.
    pub fn sweep(self: &Arc<Self>, now: u64) {
        let state = &mut *self.state.lock();
        let mut condemned = Vec::new();
        for (id, noodle) in &mut state.noodles {
            condemned.extend(self.inspect(noodle, now).err().map(|violation| (*id, violation)));
        }
        for (id, violation) in condemned {
            match violation {
                Some(violation) => self.execute(state, id, violation),
                None => self.lose(state, id, "the function's noodle was killed because it stopped responding", None),
            }
        }
        if !self.version.buckets.is_empty() {
            self.end_outdated(state);
        }
        self.expire_backlog(state, now);
        self.place(state, now);
        self.reap(state, now);
    }

    /// Ends the idle noodles whose bucket's domain has moved. They are right without it, but slow.
    fn end_outdated(&self, state: &mut State) {
        let is_outdated = |id: &u64| state.noodles[id].shelves.iter().any(|shelf| shelf.is_abandoned());
        for id in state.idle.iter().copied().filter(is_outdated).collect::<Vec<_>>() {
            self.remove(state, id);
        }
    }

    /// An error is a noodle to kill, with its violation if it can't merely have been starved of CPU.
    fn inspect(&self, noodle: &mut Noodle, now: u64) -> Result<(), Option<Violation>> {
        let is_idle = noodle.stance() == Stance::Idle;
        // Frames that are waiting to be read would earn it allowances.
        let is_due = now > noodle.audit.began + if is_idle { IDLE_WINDOW } else { BUSY_WINDOW };
        if is_due && (!noodle.channel.up.is_ready() || now > noodle.audit.began + 2 * IDLE_WINDOW) {
            noodle.unreported = self.audit(noodle, now, None);
            if noodle.unreported > Cycles(0) {
                return Err(Some(Violation("it used more CPU time than it reported")));
            }
        }
        if is_due || !is_idle {
            noodle.charge.set(self.footprint(noodle));
        }
        if is_idle && is_due && now > noodle.last_used + TRIM_AFTER {
            noodle.trim();
        }
        let used = if is_idle { 0 } else { noodle.progress() };
        if let Some(call) = noodle.calls.front_mut() {
            let used = self.version.core.ledger.frequency().duration(Cycles(used));
            if !call.is_resumable
                && !noodle.channel.up.is_ready()
                && used > self.version.spec.limits.cpu + Duration::from_millis(500)
            {
                call.verdict.get_or_insert(Outcome::CpuLimit);
                return Err(Some(Violation("it ran past its CPU limit")));
            }
            if now > call.deadline.saturating_add(GRACE) {
                call.verdict.get_or_insert(Outcome::WallLimit);
                return Err(None);
            }
        }
        if now > noodle.overdue_at.saturating_add(GRACE) { Err(None) } else { Ok(()) }
    }

    /// Ends the waiting calls that have lost their client or run out of time.
    pub(super) fn expire_backlog(&self, state: &mut State, now: u64) {
        for _ in 0..state.backlog.len() {
            let Some(call) = state.backlog.pop_front() else { break };
            if call.response.pipe.is_abandoned() {
                call.finish(Outcome::ClientGone, &Report::default());
            } else if now > call.deadline.min(call.arrival() + LONGEST_WAIT) {
                call.refuse(Outcome::Overloaded);
            } else {
                state.backlog.push_back(call);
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
            self.remove(state, id);
        }
        if state.noodles.is_empty()
            && state.starting == 0
            && state.backlog.is_empty()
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
    pub fn evict(&self) -> bool {
        let state = &mut *self.state.lock();
        let evicted = state.idle.first().copied().and_then(|id| self.remove(state, id));
        evicted.inspect(|_| self.version.core.metrics.evictions.inc()).is_some()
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
