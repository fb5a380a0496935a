//! Watching a lane's noodles: the audit, the backstop for their limits, and dealing with the dead.

use super::Lane;
use super::lane::State;
use super::noodle::{Noodle, Stance, Violation};
use crate::workers::End;
use billing::{Cycles, Outcome, Record};
use isolation::{clock, process};
use protocol::Report;
use rustix::process::Signal;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How long a noodle is idle before its rings are trimmed. All times are in nanoseconds.
const TRIM_AFTER: u64 = 1_000_000_000;
/// How long a noodle has to end a call that it was told to, or whose wall limit has passed.
const GRACE: u64 = 2_000_000_000;
/// The length of an audit's window, for a noodle with calls and for an idle one.
const BUSY_WINDOW: u64 = 500_000_000;
const IDLE_WINDOW: u64 = 3_000_000_000;
/// A noodle's linear memory, heap and saved pages are each within its memory limit. These bytes are for the rest: the
/// stacks of its tasks, what loading took, and what it inherited from its worker.
const BESIDE_LIMITS: u64 = 512 << 20;

impl Lane {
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
        if state.noodles.get(&id).is_some_and(|noodle| noodle.process.life.pid.get().is_none()) {
            self.make_way();
        }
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

    /// Ends an idle noodle, after a last look at the kernel's clock.
    pub(super) fn dismiss(&self, state: &mut State, id: u64) {
        let Some(mut noodle) = self.remove(state, id) else { return };
        let unreported = self.audit(&mut noodle, clock::now(), None);
        self.bill_unreported(&mut noodle, unreported, &mut Report::default());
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
    pub(super) fn audit(&self, noodle: &mut Noodle, now: u64, cpu: Option<Duration>) -> Cycles {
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
        let is_active = state.has_waiting() || state.starting > 0 || state.idle.len() < state.noodles.len();
        self.is_active.store(is_active, Relaxed);
    }

    /// Ends the idle noodles whose bucket's domain has moved. They are right without it, but slow.
    fn end_outdated(&self, state: &mut State) {
        let is_outdated = |id: &u64| state.noodles[id].shelves.iter().any(|shelf| shelf.is_abandoned());
        for id in state.idle.iter().copied().filter(is_outdated).collect::<Vec<_>>() {
            self.dismiss(state, id);
        }
    }

    /// Native code can get round its data limit, by making pages read-only once it has written them.
    fn is_hoarding(&self, noodle: &Noodle) -> bool {
        let life = &noodle.process.life;
        let held = life.pid.get().filter(|_| life.end.get().is_none()).and_then(|pid| process::memory_of(*pid));
        held.is_some_and(|bytes| bytes.saturating_sub(BESIDE_LIMITS) / 3 > self.version.spec.limits.memory)
    }

    /// An error is a noodle to kill, with its violation if it can't merely have been starved of CPU.
    fn inspect(&self, noodle: &mut Noodle, now: u64) -> Result<(), Option<Violation>> {
        let is_idle = noodle.stance() == Stance::Idle;
        let counted = noodle.audit.kernel;
        let has_unread = noodle.channel.up.is_ready();
        if has_unread {
            // Whether or not it has rung, so that it can't put off the checks below by leaving a frame there.
            noodle.process.life.watcher.wake();
        }
        // Frames that are waiting to be read would earn it allowances.
        let is_due = now > noodle.audit.began + if is_idle { IDLE_WINDOW } else { BUSY_WINDOW };
        if is_due && (!has_unread || now > noodle.audit.began + 2 * IDLE_WINDOW) {
            noodle.unreported = self.audit(noodle, now, None);
            if noodle.unreported > Cycles(0) {
                return Err(Some(Violation("it used more CPU time than it reported")));
            }
        }
        if is_due && (!is_idle || noodle.audit.kernel != counted) && self.is_hoarding(noodle) {
            return Err(Some(Violation("it held more memory than its limit allows")));
        }
        if is_due || !is_idle {
            self.update_charge(noodle);
        }
        if is_idle && is_due && now > noodle.last_used + TRIM_AFTER {
            noodle.trim();
        }
        let used = if is_idle { 0 } else { noodle.progress() };
        if let Some(call) = noodle.calls.front_mut() {
            let used = self.version.core.ledger.frequency().duration(Cycles(used));
            if !call.is_resumable && !has_unread && used > self.version.spec.limits.cpu + Duration::from_millis(500) {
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
}
