//! The scheduler of long calls: at most one runs for each core, and tenants share the cores by weight.
//!
//! Each tenant with long calls has a virtual time, which advances by the time that its calls hold a turn, over its
//! weight. A free turn goes to the tenant that is furthest behind, so sending more calls gains a tenant nothing. Short
//! calls never come here: they read two atomics, and the kernel runs them between the long calls' quanta.

use crate::tenant::Tenant;
use crate::workers::{Life, Process};
use billing::{Cycles, Frequency};
use isolation::clock;
use parking_lot::Mutex;
use protocol::channel::{Signals, Turn};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// For how many nanoseconds a short call keeps long ones yielding, and a long call keeps short ones watched closely.
const MEMORY: u64 = 1_000_000_000;
/// What a turn in progress counts for when the next is given out, in nanoseconds.
const ADVANCE: u64 = 1_000_000;

/// After this many nanoseconds a turn is taken away, if the noodle hasn't given it up.
const LONGEST_TURN: u64 = 100_000_000;
const LARGEST_REFUND: u64 = 20_000_000;

pub struct Turns {
    cores: usize,
    frequency: Frequency,
    /// The cores that the server may use.
    allowed: CpuSet,
    long_calls: AtomicUsize,
    /// When a call last held its turn for long. One that only just outlasts its quantum is noise.
    last_long: AtomicU64,
    brisk_until: AtomicU64,
    shares: Mutex<Shares>,
}

#[derive(Default)]
struct Shares {
    tenants: Vec<Share>,
    settled: u64,
}

struct Share {
    tenant: Arc<Tenant>,
    weight: u64,
    virtual_time: u64,
    running: Vec<Caller>,
    waiting: VecDeque<Caller>,
    /// Whether a new call has gone ahead of the others since the last turn that one of those had.
    was_overtaken: bool,
}

struct Caller {
    noodle: u64,
    life: Arc<Life>,
    signals: Signals,
    is_new: bool,
    /// When its turn began.
    since: u64,
    /// Its noodle's count of cycles then.
    progress: u64,
}

impl Turns {
    pub fn new(cores: usize, frequency: Frequency) -> Turns {
        let (long_calls, last_long, brisk_until, shares) = Default::default();
        Turns {
            cores,
            frequency,
            allowed: sched_getaffinity(None).unwrap_or_default(),
            long_calls,
            last_long,
            brisk_until,
            shares,
        }
    }

    pub fn long_calls(&self) -> usize {
        self.long_calls.load(Relaxed)
    }

    pub fn has_long_calls(&self) -> bool {
        self.long_calls() > 0
    }

    pub fn is_crowded(&self) -> bool {
        self.long_calls() >= self.cores
    }

    /// Whether no call has been long lately.
    pub fn is_calm(&self, now: u64) -> bool {
        !self.has_long_calls() && now > self.last_long.load(Relaxed) + MEMORY
    }

    /// Tells the long calls that short ones are about.
    #[inline]
    pub fn hurry(&self, now: u64) {
        if self.has_long_calls() && now + MEMORY / 2 > self.brisk_until.load(Relaxed) {
            self.brisk_until.store(now + MEMORY, Relaxed);
            self.change(|_| {});
        }
    }

    /// Queues a noodle's call for a turn, ending any that it has.
    pub fn want(&self, tenant: &Arc<Tenant>, noodle: &Process, signals: &Signals) {
        self.change(|tenants| {
            let floor = tenants.iter().map(|share| share.virtual_time).min().unwrap_or(0);
            let place = tenants.iter().position(|share| Arc::ptr_eq(&share.tenant, tenant)).unwrap_or_else(|| {
                let (running, waiting, was_overtaken) = Default::default();
                tenants.push(Share {
                    tenant: tenant.clone(),
                    weight: 1,
                    virtual_time: floor,
                    running,
                    waiting,
                    was_overtaken,
                });
                tenants.len() - 1
            });
            let share = &mut tenants[place];
            share.weight = tenant.spec.load().weight.max(1).into();
            let is_new = !share.remove(noodle.id, self.frequency);
            share.waiting.push_back(Caller {
                noodle: noodle.id,
                life: noodle.life.clone(),
                signals: signals.clone(),
                is_new,
                since: 0,
                progress: 0,
            });
        });
    }

    /// Takes a noodle's call out of the scheduler.
    pub fn leave(&self, tenant: &Arc<Tenant>, noodle: u64) {
        self.change(|tenants| {
            tenants
                .iter_mut()
                .filter(|share| Arc::ptr_eq(&share.tenant, tenant))
                .for_each(|share| _ = share.remove(noodle, self.frequency));
            tenants.retain(|share| share.calls() > 0);
        });
    }

    /// Ends any turn that has been kept for too long while others wait.
    pub fn sweep(&self, now: u64) {
        if self.long_calls() > self.cores {
            self.change(|tenants| {
                for share in tenants {
                    let overdue: Vec<_> =
                        share.running.extract_if(.., |caller| caller.since + LONGEST_TURN < now).collect();
                    overdue.iter().for_each(|caller| caller.signals.set_turn(Turn::Hold));
                    share.waiting.extend(overdue);
                }
            });
        }
    }

    /// Charges the running turns, makes a change, gives out the free turns, and tells each call where it stands.
    fn change(&self, change: impl FnOnce(&mut Vec<Share>)) {
        let Shares { tenants, settled } = &mut *self.shares.lock();
        let now = clock::now();
        let elapsed = now - std::mem::replace(settled, now);
        tenants.iter_mut().for_each(|share| share.virtual_time += elapsed * share.running.len() as u64 / share.weight);
        let had_running = !tenants.is_empty();
        change(tenants);

        let running: usize = tenants.iter().map(|share| share.running.len()).sum();
        for _ in running..self.cores {
            let waiting = tenants.iter().enumerate().filter(|(_, share)| !share.waiting.is_empty());
            let behind = waiting
                .min_by_key(|(_, share)| share.virtual_time + ADVANCE * share.running.len() as u64 / share.weight);
            let Some((place, _)) = behind else { break };
            let next = tenants[place].next();
            if next.signals.turn() == Turn::Hold {
                self.wake_on_free_core(&next, tenants);
            }
            tenants[place].running.push(Caller { since: now, progress: next.signals.progress().load(Relaxed), ..next });
        }
        let calls = tenants.iter().map(Share::calls).sum();
        self.long_calls.store(calls, Relaxed);
        if had_running && elapsed > ADVANCE {
            self.last_long.store(now, Relaxed);
        }
        let turn = match tenants.len() {
            _ if calls <= self.cores => Turn::Run,
            1 => Turn::ShareWithin,
            _ => Turn::Share,
        };
        for share in tenants {
            // Only the call that has just joined can think that it may run.
            share.waiting.back().inspect(|caller| caller.signals.set_turn(Turn::Hold));
            for Caller { signals, .. } in &share.running {
                signals.brisk_until().store(self.brisk_until.load(Relaxed), Relaxed);
                signals.set_turn(turn);
                signals.noodle_bell().ring();
            }
        }
    }

    /// Left to itself, the kernel often wakes a call on the core that it last had, behind another long call, and lets
    /// the free one idle for milliseconds. So the call is tied to a free core for the moment of its waking.
    fn wake_on_free_core(&self, caller: &Caller, tenants: &[Share]) {
        let Some(pid) = caller.life.pid.get().filter(|_| caller.life.end.get().is_none()) else { return };
        let running = tenants.iter().flat_map(|share| &share.running);
        let is_taken = |core| running.clone().any(|other| other.signals.core().load(Relaxed) as usize == core);
        let mut free = CpuSet::new();
        let allowed =
            (0..CpuSet::MAX_CPU).filter(|core| self.allowed.is_set(*core)).take(self.allowed.count() as usize);
        let untaken: Vec<_> = allowed.filter(|core| !is_taken(*core)).collect();
        untaken.iter().for_each(|core| free.set(*core));
        if let [only] = untaken[..] {
            caller.signals.core().store(only as u32, Relaxed);
        }
        // If this is refused, the kernel chooses after all.
        let pid = Pid::from_raw(*pid as i32);
        if pid.is_some() && sched_setaffinity(pid, &free).is_ok() {
            caller.signals.set_turn(Turn::Share);
            caller.signals.noodle_bell().ring();
            let _ = sched_setaffinity(pid, &self.allowed);
        }
    }
}

impl Share {
    fn calls(&self) -> usize {
        self.running.len() + self.waiting.len()
    }

    /// Returns whether the noodle was here.
    fn remove(&mut self, noodle: u64, frequency: Frequency) -> bool {
        let Some(caller) = self.running.extract_if(.., |caller| caller.noodle == noodle).next() else {
            let place = self.waiting.iter().position(|caller| caller.noodle == noodle);
            return place.and_then(|place| self.waiting.remove(place)).is_some();
        };
        // The part of its turn that the kernel gave to others is refunded. The count is the noodle's own, so a turn
        // is never free, and one that was long and uncontested earns no head start.
        let held = clock::now() - caller.since;
        let used = frequency.nanos(Cycles(caller.signals.progress().load(Relaxed).saturating_sub(caller.progress)));
        let refund = held.saturating_sub(used).min(held / 8 * 7).min(LARGEST_REFUND);
        self.virtual_time = self.virtual_time.saturating_sub(refund / self.weight);
        true
    }

    /// A call that has had no turn yet may need only one, so every other turn goes to such a call first.
    fn next(&mut self) -> Caller {
        let new = self.waiting.iter().position(|caller| caller.is_new).filter(|_| !self.was_overtaken);
        self.was_overtaken = new.is_some_and(|place| place > 0);
        self.waiting.remove(new.unwrap_or(0)).expect("a call is waiting")
    }
}
