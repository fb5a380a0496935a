//! Placing calls on one shard's noodles of a version, and deciding when it needs more.
//!
//! Short calls queue behind each other on few noodles, since a noodle that is awake takes its next call for nothing.
//! The lane spreads out when a queue would make a call wait and a core is free, and whenever calls stall.

use super::habits::Habits;
use super::noodle::{Noodle, Stance};
use super::{Call, Pool, Source, Version};
use crate::DeployError;
use crate::shard::Shard;
use billing::{Outcome, Record};
use bytes::Bytes;
use foldhash::HashMap;
use isolation::clock;
use parking_lot::Mutex;
use protocol::{Exchange, Part, Report};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use tokio::sync::oneshot;

/// Waiting this long behind other calls is cheaper than waking another noodle. All times are in nanoseconds.
const CHEAP_WAIT: u64 = 200_000;
/// One noodle gets through calls this short about as fast as its shard can serve them.
const TINY: u64 = 20_000;
/// Calls that usually take longer than this count toward a crowd.
const WEIGHTY: u64 = 100_000;
/// The most work that is written into one noodle's ring, and the most calls.
const RING_WORK: u64 = 4_000_000;
const RING_CALLS: u64 = 64;
/// How often a short call is looked at, unless some call on the machine is long and this one may be too by then. Each
/// look costs a signal.
const CALM_TICK: u64 = 1_000_000;

#[repr(align(128))]
pub struct Lane {
    pub version: Arc<Version>,
    pub shard: &'static Shard,
    pub(super) pool: Weak<Pool>,
    /// How many of its noodles are busy, how many it has, and how many of its calls have seats, for its siblings to read.
    pub(super) busy: AtomicUsize,
    pub(super) size: AtomicUsize,
    pub(super) seated: AtomicUsize,
    /// Whether it had more than idle noodles at its last sweep, or has been used since.
    pub is_active: AtomicBool,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub noodles: HashMap<u64, Box<Noodle>>,
    pub busy: Vec<u64>,
    /// The most recently used is last.
    pub idle: Vec<u64>,
    pub backlog: VecDeque<Box<Call>>,
    /// Calls that wait for a seat before they join the backlog.
    pub held: VecDeque<Box<Call>>,
    pub starting: usize,
    pub habits: Habits,
    pub is_listed: bool,
    pub is_retired: bool,
    /// No noodle is started before this, after one couldn't be.
    pub backoff_until: u64,
    /// How many noodles in a row have died while starting.
    pub failed_starts: usize,
    pub trial: Option<oneshot::Sender<Result<(), DeployError>>>,
}

impl Lane {
    pub(super) fn new(pool: &Arc<Pool>, shard: &'static Shard) -> Arc<Lane> {
        let (busy, size, seated, is_active, state) = Default::default();
        Arc::new(Lane {
            version: pool.version.clone(),
            shard,
            pool: Arc::downgrade(pool),
            busy,
            size,
            seated,
            is_active,
            state,
        })
    }

    pub(super) fn dispatch(self: &Arc<Self>, mut call: Box<Call>) {
        let (mut state, now) = (self.state.lock(), call.arrival());
        if state.habits.may_be_brief(call.kind) {
            self.version.core.turns.hurry(now);
        }
        if state.habits.is_ordinary() {
            self.shard.expect(state.habits.typical());
        }
        call.in_crowd = (state.habits.typical() > WEIGHTY).then(|| self.version.core.crowd.join(now));
        state.backlog.push_back(call);
        self.place(&mut state, now);
        self.shard.note_work();
    }

    /// Moves calls from the backlog into rings, and asks for the noodles that the rest need.
    pub(super) fn place(self: &Arc<Self>, state: &mut State, now: u64) {
        self.is_active.store(true, Relaxed);
        while self.seat(state, now)
            && let Some(id) = self.choose(state, now)
            && let Some(call) = state.backlog.pop_front()
        {
            if call.number != 0 && call.response.pipe.is_abandoned() {
                // Its client left while it waited in another noodle's ring.
                call.finish(Outcome::ClientGone, &Report::default());
                continue;
            }
            let pace = protocol::Call { starts_long: call.seat.is_some(), ..self.pace(&state.habits, now) };
            let given = state.noodles.get_mut(&id).expect("a listed noodle exists").give(call, pace);
            if let Err(call) = given {
                return state.backlog.push_front(call);
            }
            self.refile(state, id);
        }
        let wanted =
            if state.habits.tends_to_stall() { state.backlog.len().min(2 * self.version.core.cores) } else { 0 };
        let wanted = wanted.max(state.trial.is_some().into());
        while state.starting < wanted && self.grow(state, now) {}
    }

    fn choose(self: &Arc<Self>, state: &mut State, now: u64) -> Option<u64> {
        let (typical, stalls) = (state.habits.typical(), state.habits.tends_to_stall());
        let least_busy = state.busy.iter().map(|id| (state.noodles[id].calls.len() as u64, *id)).min();
        let depth = (RING_WORK / typical).clamp(2, RING_CALLS);
        let has_room = least_busy.filter(|(calls, _)| !stalls && *calls < depth);
        if let Some((_, id)) = has_room.filter(|(calls, _)| typical < TINY || calls * typical < CHEAP_WAIT) {
            return Some(id);
        }
        if stalls || least_busy.is_none() || self.has_free_core() {
            if let Some(id) = state.idle.last().copied().or_else(|| self.take_over(state, now)) {
                return Some(id);
            }
            if state.starting == 0 {
                self.grow(state, now);
            }
        }
        has_room.map(|(_, id)| id)
    }

    fn has_free_core(&self) -> bool {
        self.in_all_lanes(|lane| &lane.busy) < self.version.core.cores
    }

    /// The sum of a count over the version's lanes.
    pub(super) fn in_all_lanes(&self, count: impl Fn(&Lane) -> &AtomicUsize) -> usize {
        let sum = |pool: Arc<Pool>| pool.lanes().map(|lane| count(lane).load(Relaxed)).sum();
        self.pool.upgrade().map_or_else(|| count(self).load(Relaxed), sum)
    }

    pub(super) fn quantum(&self) -> u64 {
        clock::after(0, self.version.core.settings.quantum)
    }

    /// How closely a call's noodle is to watch it.
    fn pace(&self, habits: &Habits, now: u64) -> protocol::Call {
        let (turns, quantum) = (&self.version.core.turns, self.quantum());
        let (patience, longest_tick) = (habits.patience(quantum), quantum.max(CALM_TICK));
        protocol::Call {
            tick: if habits.is_ordinary() && turns.is_calm(now) { longest_tick } else { longest_tick.min(patience) },
            patience,
            slice: habits.typical() * 3 / 2,
            may_poll: self.version.core.may_poll(now),
            crowded: turns.is_crowded(),
            ..protocol::Call::default()
        }
    }

    /// Puts a noodle on the list that its stance calls for, or, if it has gone, on none.
    pub(super) fn refile(&self, state: &mut State, id: u64) {
        let Some(noodle) = state.noodles.get_mut(&id) else { return };
        let stance = noodle.stance();
        let was = std::mem::replace(&mut noodle.filed_as, stance);
        if was != stance {
            self.unfile(state, id, was);
            match stance {
                Stance::Starting => state.starting += 1,
                Stance::Idle => state.idle.push(id),
                Stance::Busy => state.busy.push(id),
                Stance::Stalled => {}
            }
            self.busy.store(state.busy.len(), Relaxed);
        }
    }

    fn unfile(&self, state: &mut State, id: u64, stance: Stance) {
        let list = match stance {
            Stance::Starting => return state.starting -= 1,
            Stance::Idle => &mut state.idle,
            Stance::Busy => &mut state.busy,
            Stance::Stalled => return,
        };
        list.iter().rposition(|listed| *listed == id).map(|place| list.remove(place));
    }

    /// Takes a noodle out of the lane. Dropping it kills it.
    pub(super) fn remove(&self, state: &mut State, id: u64) -> Option<Box<Noodle>> {
        let mut noodle = state.noodles.remove(&id)?;
        self.end_turn(&mut noodle);
        self.unfile(state, id, noodle.filed_as);
        self.busy.store(state.busy.len(), Relaxed);
        self.size.store(state.noodles.len(), Relaxed);
        Some(noodle)
    }

    /// Uses a noodle, if the call is still the one that it is running.
    fn with_running(&self, source: Source, action: impl FnOnce(&mut Noodle)) {
        let mut state = self.state.lock();
        let noodle = state.noodles.get_mut(&source.noodle);
        if let Some(noodle) =
            noodle.filter(|noodle| noodle.calls.front().is_some_and(|call| call.number == source.call))
        {
            action(noodle);
        }
    }

    pub(super) fn send(&self, source: Source, exchange: Exchange, part: Part, tail: Bytes) {
        self.with_running(source, |noodle| noodle.send(exchange, part, tail));
        self.shard.note_work();
    }

    /// Returns credit for bytes that an exchange's reader has taken.
    pub(super) fn acknowledge(&self, source: Source, exchange: Exchange, bytes: usize) {
        self.with_running(source, |noodle| noodle.acknowledge(exchange, bytes));
    }

    /// An exchange's reader has gone. A call that isn't running yet is found later, by its pipe.
    pub(super) fn abandon(self: &Arc<Self>, source: Option<Source>, exchange: Exchange) {
        // A reader may be dropped under this lane's own lock, with the call that owns it.
        let lane = self.clone();
        self.shard.spawn(async move {
            match (source, exchange) {
                (Some(source), Exchange::CALL) => {
                    lane.with_running(source, |noodle| noodle.cancel(Outcome::ClientGone))
                }
                (Some(source), _) => lane.send(source, exchange, Part::Stop, Bytes::new()),
                (None, _) => lane.expire_backlog(&mut lane.state.lock(), clock::now()),
            }
        });
    }

    /// Ends a running call, and tells its log why.
    pub fn cancel(&self, source: Source, outcome: Outcome, reason: &str) {
        self.with_running(source, |noodle| {
            noodle.calls.front().filter(|call| call.verdict.is_none()).inspect(|call| call.explain(reason));
            noodle.cancel(outcome);
        });
    }

    /// The request's body broke off. If the call now fails for want of it, that isn't the function's fault.
    pub(super) fn blame_client(&self, source: Source) {
        self.with_running(source, |noodle| {
            let unanswered = noodle.calls.front_mut().filter(|call| call.outcome_so_far() != Outcome::Ok);
            unanswered.map(|call| call.verdict.get_or_insert(Outcome::ClientGone));
        });
    }

    /// Gives a paused call its CPU and wall limits again.
    pub(super) fn resume(&self, source: Source) {
        self.with_running(source, |noodle| {
            let deadline = clock::after(clock::now(), self.version.spec.limits.wall).min(u64::MAX - 1);
            noodle.calls.iter_mut().take(1).for_each(|call| call.deadline = deadline);
            noodle.channel.signals.resumed_until().store(deadline, Relaxed);
            noodle.audit.allow_event();
            noodle.ring_soon();
        });
    }

    /// Writes a call's record, or amends its earlier one. Both lack the names, which are this lane's.
    pub(super) fn bill(&self, earlier: Option<&Record<'static>>, record: &Record<'static>, is_final: bool) {
        let version = &*self.version;
        let named = |record: &Record<'static>| Record {
            tenant: &version.tenant.name,
            function: &version.function,
            version: version.spec.number,
            ..*record
        };
        version
            .series()
            .cycles
            .inc_by(record.cycles().saturating_sub(earlier.map(Record::cycles).unwrap_or_default()).0);
        self.shard.record(earlier.map(named).as_ref(), &named(record), is_final);
    }

    pub fn has_calls(&self) -> bool {
        let state = self.state.lock();
        state.has_waiting() || state.noodles.values().any(|noodle| !noodle.calls.is_empty())
    }
}
