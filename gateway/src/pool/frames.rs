//! Reading what a noodle says. Nothing here is believed: nonsense costs the noodle its life, and nothing else.

use super::Lane;
use super::lane::State;
use super::noodle::{MOST_CYCLES, Noodle, Violation};
use crate::{buckets, egress};
use billing::{Cycles, Outcome};
use bytes::Bytes;
use isolation::clock;
use protocol::{Ending, Failure, MAX_HEAD, Part, Report, Up, WINDOW, head};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

/// How many frames one noodle gets before the thread's other tasks have their turn.
const FRAMES_AT_ONCE: usize = 1024;

/// How much of what a function printed as it started is kept, to explain a failure.
const START_LOG_BYTES: usize = 4096;

/// What a frame means for the lane.
enum News {
    Nothing,
    Ready,
    Refused(String),
    Stalled,
}

impl Lane {
    /// A noodle's task: runs whenever it rings, ends, or is to be rung.
    pub(super) fn attend(self: &Arc<Self>, id: u64, context: &mut Context<'_>) -> Poll<()> {
        let state = &mut *self.state.lock();
        let Some(noodle) = state.noodles.get_mut(&id) else { return Poll::Ready(()) };
        noodle.watch(context);
        // If it has ended, its last frames are in the ring by now.
        let end = noodle.process.life.end.get().copied();
        let finding = noodle.process.life.finding.lock().take();
        let now = clock::now();
        match self.read_frames(state, id, now) {
            Err(violation) => self.execute(state, id, violation),
            Ok(true) => context.waker().wake_by_ref(),
            Ok(false) => end.into_iter().for_each(|end| self.bury(state, id, end)),
        }
        finding.into_iter().for_each(|finding| self.on_finding(state, id, finding));
        self.refile(state, id);
        self.place(state, now);
        if let Some(noodle) = state.noodles.get_mut(&id) {
            noodle.flush_outbox();
            if std::mem::take(&mut noodle.needs_ring) {
                noodle.channel.signals.noodle_bell().ring();
            }
        }
        if state.is_retired {
            self.reap(state, now);
        }
        // The responses' own tasks run after this one, so each record is in the file before its last byte is sent.
        self.shard.flush();
        Poll::Pending
    }

    /// Returns whether frames are left.
    fn read_frames(self: &Arc<Self>, state: &mut State, id: u64, now: u64) -> Result<bool, Violation> {
        let (mut is_listening, mut frames) = (false, 0);
        while let Some(noodle) = state.noodles.get_mut(&id) {
            let frame = if frames < FRAMES_AT_ONCE { noodle.channel.up.pop()? } else { None };
            let Some(frame) = frame else {
                if frames < FRAMES_AT_ONCE && !std::mem::replace(&mut is_listening, true) {
                    noodle.channel.signals.gateway_bell().listen();
                    continue;
                }
                if frames > 0 {
                    self.after_frames(noodle, now);
                }
                return Ok(frames == FRAMES_AT_ONCE);
            };
            (is_listening, frames) = (false, frames + 1);
            let (message, tail) = protocol::decode(frame).ok_or(Violation("it sent a frame that can't be decoded"))?;
            let news = match message {
                Up::Done(ending, report) => self.on_done(state, id, ending, report)?,
                _ => self.on_frame(noodle, message, tail)?,
            };
            match news {
                News::Nothing => {}
                News::Ready => self.on_ready(state, id, now),
                News::Refused(cause) => self.on_refused(state, id, &cause),
                News::Stalled => self.on_stalled(state, id, now)?,
            }
        }
        Ok(false)
    }

    fn after_frames(&self, noodle: &mut Noodle, now: u64) {
        noodle.last_used = now;
        self.update_charge(noodle);
        let report = self.report_so_far(noodle);
        if let Some(call) = noodle.calls.front_mut().filter(|call| call.needs_early_record()) {
            call.record(call.outcome_so_far(), &report, false);
        }
        if !noodle.calls.is_empty() || !noodle.is_ready {
            // It may be waiting for room in the ring.
            noodle.ring_soon();
        }
        self.shard.note_work();
    }

    /// What the noodle says that it holds, within reason: its limit, and the copies that rollback keeps.
    pub(super) fn footprint(&self, noodle: &Noodle) -> u64 {
        noodle.channel.signals.footprint().load(Relaxed).min(self.version.spec.limits.memory.saturating_mul(3))
    }

    /// Counts what the noodle holds, and what the gateway holds for its call, against the budget.
    pub(super) fn update_charge(&self, noodle: &mut Noodle) {
        let buffered = noodle.calls.front().map_or(0, |call| call.buffered_bytes());
        noodle.charge.set(self.footprint(noodle) + buffered as u64);
    }

    /// What is known of the running call without its own report.
    pub(super) fn report_so_far(&self, noodle: &mut Noodle) -> Report {
        let started = noodle.calls.front().map_or(0, |call| call.arrival());
        Report { guest_cycles: noodle.progress(), started, ..Report::default() }
    }

    fn on_frame(self: &Arc<Self>, noodle: &mut Noodle, message: Up, tail: Bytes) -> Result<News, Violation> {
        let turns = &self.version.core.turns;
        if !noodle.is_ready {
            return match message {
                Up::Ready => Ok(News::Ready),
                Up::Refused if noodle.start_log.is_empty() => Ok(News::Refused(String::from_utf8_lossy(&tail).into())),
                Up::Refused => {
                    let cause = [&tail[..], b"\nIts last output was:\n", &noodle.start_log].concat();
                    Ok(News::Refused(String::from_utf8_lossy(&cause).into()))
                }
                Up::Log(_) => {
                    noodle.start_log.extend_from_slice(&tail);
                    noodle.start_log.drain(..noodle.start_log.len().saturating_sub(START_LOG_BYTES));
                    Ok(News::Nothing)
                }
                Up::Blocked => Ok(News::Nothing),
                _ => Err(Violation("it spoke of a call before it had started")),
            };
        }
        // More than credit allows all of its exchanges together.
        let most_unsent = (self.version.spec.limits.outbound_requests as usize + 3) * (WINDOW + 2 * MAX_HEAD);
        if noodle.unsent_bytes > most_unsent {
            return Err(Violation("it asks for events that it never reads"));
        }
        let call = noodle.calls.front_mut().ok_or(Violation("it spoke of a call that it doesn't have"))?;
        match message {
            Up::Part(exchange, part) => noodle.on_part(exchange, part, tail)?,
            Up::Log(voice) => call.log(voice, tail),
            Up::WantBody => self.forward_body(noodle)?,
            Up::Request(exchange, timeouts) => {
                let request = head::request(tail).ok_or(Violation("it sent a request that can't be decoded"))?;
                call.requests += 1;
                let limit = self.version.spec.limits.outbound_requests;
                match call.requests.saturating_sub(limit) {
                    0 => self.open(noodle, exchange, |inlet, body| {
                        egress::request(inlet, request.map(|()| body), timeouts)
                    })?,
                    1 => {
                        call.explain(format!(
                            "the call has made its {limit} outbound requests, so the rest are refused"
                        ));
                        noodle.send(exchange, Part::Stop, Bytes::new());
                        noodle.send(exchange, Part::Fail(Failure::TooManyRequests), Bytes::new());
                    }
                    _ => return Err(Violation("it ignored its limit of outbound requests")),
                }
                // It is about to wait, perhaps for a call of its own function that would otherwise queue behind it.
                return Ok(News::Stalled);
            }
            Up::Bucket(exchange, number) => {
                self.open(noodle, exchange, |inlet, body| buckets::serve(inlet, number, body))?
            }
            Up::WantTurn => {
                noodle.is_long = true;
                self.version.core.metrics.preemptions.inc();
                self.version.tenant.activity.lock().preemptions += 1;
                turns.want(&self.version.tenant, &noodle.process, &noodle.channel.signals);
                return Ok(News::Stalled);
            }
            Up::Blocked => {
                self.end_turn(noodle);
                return Ok(News::Stalled);
            }
            // With its response ended, nobody is left to resume it.
            Up::Exhausted(_) if call.is_resumable && call.has_answered() => noodle.cancel(Outcome::CpuLimit),
            Up::Exhausted(report) if call.is_resumable && call.deadline != u64::MAX => {
                call.deadline = u64::MAX;
                call.record(Outcome::Paused, &self.within_reason(report), false);
                call.pause();
                self.end_turn(noodle);
                return Ok(News::Stalled);
            }
            Up::Ready | Up::Refused | Up::Exhausted(_) | Up::Done(..) => return Err(Violation("it spoke out of turn")),
        }
        Ok(News::Nothing)
    }

    fn on_done(&self, state: &mut State, id: u64, ending: Ending, report: Report) -> Result<News, Violation> {
        let noodle = state.noodles.get_mut(&id).expect("the frame came from it");
        self.end_turn(noodle);
        let mut call = noodle.take_call().ok_or(Violation("it ended a call that it doesn't have"))?;
        let (limits, mut report) = (&self.version.spec.limits, self.within_reason(report));
        noodle.billed = noodle.billed.saturating_add(report.guest_cycles + report.host_cycles);
        if noodle.calls.is_empty() {
            // Nothing, unless it has reported less than it showed the audit.
            let shortfall = noodle.progress();
            (report.guest_cycles, noodle.billed) =
                (report.guest_cycles + shortfall, noodle.billed.saturating_add(shortfall));
        }
        let (outcome, reason) = match ending {
            Ending::Returned => {
                (call.verdict.filter(|_| call.outcome_so_far() != Outcome::Ok).unwrap_or_else(|| call.returned()), None)
            }
            Ending::Trap => (call.verdict.unwrap_or(Outcome::Trap), None),
            Ending::Cancelled => (call.verdict.unwrap_or(Outcome::Crashed), None),
            Ending::MemoryLimit => (Outcome::MemoryLimit, Some(format!("its memory limit of {} bytes", limits.memory))),
            Ending::CpuLimit => (Outcome::CpuLimit, Some(format!("its CPU limit of {:?}", limits.cpu))),
            Ending::WallLimit => (Outcome::WallLimit, Some(format!("its wall limit of {:?}", limits.wall))),
        };
        reason.into_iter().for_each(|reason| call.explain(format!("the call was stopped at {reason}")));
        if matches!(ending, Ending::CpuLimit | Ending::WallLimit) {
            noodle.orbits.expect_post_mortem(call.number, call.id);
        }
        let nanos = self.version.core.ledger.frequency().nanos(Cycles(report.guest_cycles + report.host_cycles));
        if ending == Ending::Returned {
            state.habits.note_cpu(call.kind, nanos);
        }
        if !call.has_stalled {
            state.habits.note_stall(false);
        }
        noodle.audit.count_call(nanos, report.memory_bytes.max(noodle.charge.bytes()));
        noodle.last_record = Some(call.finish(outcome, &report));
        if noodle.calls.front().is_some_and(|next| next.response.pipe.is_abandoned()) {
            noodle.cancel(Outcome::ClientGone);
        }
        Ok(News::Nothing)
    }

    /// Keeps a false report from overflowing a sum. Reporting too much only costs the tenant that did it.
    fn within_reason(&self, report: Report) -> Report {
        Report {
            guest_cycles: report.guest_cycles.min(MOST_CYCLES),
            host_cycles: report.host_cycles.min(MOST_CYCLES),
            memory_bytes: report.memory_bytes.min(self.version.spec.limits.memory),
            ..report
        }
    }

    /// The calls behind a stalled one go elsewhere, and the lane keeps a noodle warm for the next.
    fn on_stalled(self: &Arc<Self>, state: &mut State, id: u64, now: u64) -> Result<(), Violation> {
        self.review_seat(state, id);
        let noodle = state.noodles.get_mut(&id).expect("the frame came from it");
        if std::mem::replace(&mut noodle.is_stalled, true) {
            return Ok(());
        }
        noodle.calls.iter_mut().take(1).for_each(|call| (call.has_stalled, call.in_crowd) = (true, None));
        noodle.recall()?.into_iter().rev().for_each(|call| state.backlog.push_front(call));
        if noodle.calls.is_empty() {
            return Err(Violation("it stalled a call that it hadn't started"));
        }
        state.habits.note_stall(true);
        self.refile(state, id);
        if state.idle.is_empty() && state.busy.is_empty() && state.starting == 0 && !state.is_retired {
            self.grow(state, now);
        }
        Ok(())
    }

    pub(super) fn end_turn(&self, noodle: &mut Noodle) {
        if std::mem::take(&mut noodle.is_long) {
            self.version.core.turns.leave(&self.version.tenant, noodle.process.id);
        }
    }
}
