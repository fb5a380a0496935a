//! Running one call as a preemptible call: its meter, its limits, its waits and its turns.
//!
//! This runs on the main stack while the call is suspended at an arbitrary instruction, perhaps inside the allocator.
//! So it allocates nothing, and touches no state of the call's but the port.

use super::memory::Memory;
use super::port::{self, Pause, Port};
use billing::{Cycles, Frequency};
use isolation::{Poller, clock, heap};
use preempt::{Linger, Stack};
use protocol::channel::{Signals, Turn};
use protocol::{Call, Ending, Load, Report, Up};
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Nanoseconds of a long call's turn, and between looks at it while nothing else wants its core.
const SLICE: u64 = 2_000_000;
/// While more calls are waiting, finished ones are announced together, for up to this many nanoseconds.
const BATCH: u64 = 1_000_000;
/// After this many, they are announced once no more are waiting than have finished, so that their clients' next calls
/// arrive before the noodle runs dry.
const SHORT_BATCH: u64 = 100_000;
/// For how many nanoseconds a call polls for an event. That isn't billed, so it must be within the audit's allowance.
const EVENT_POLL: u64 = 60_000;
/// While it moves a large body, a call may wait this many nanoseconds for each byte, up to the most, without stalling.
/// Otherwise each would get a noodle of its own, and their bodies together would overflow the caches.
const STREAMING_WAIT: u64 = 3;
const LONGEST_STREAMING_WAIT: u64 = 2_000_000;
/// After this many idle nanoseconds, memory that was kept for the next call goes back.
const TRIM_AFTER: u64 = 1_000_000_000;
/// The kernel's part in a write fault, which the handler can't time.
const FAULT_DELIVERY: Duration = Duration::from_micros(3);

pub struct Supervisor {
    stack: Stack,
    run: Run,
    idle: Poller,
    /// When the oldest call that the gateway hasn't been woken for began.
    batch_started: Option<u64>,
    /// The position in the ring of calls up to which it has been woken.
    announced: u64,
    /// Where the timer last stopped a call.
    pub stopped_at: Option<preempt::Registers>,
}

/// The running call.
struct Run {
    signals: Signals,
    frequency: Frequency,
    quantum: u64,
    fault_delivery: u64,
    poller: Poller,
    call: Call,
    /// The CPU that it may use, and has used, in nanoseconds.
    cpu_limit: u64,
    cpu: u64,
    /// The CPU that it had used when it last blocked or got a turn.
    cpu_at_turn: u64,
    /// Whether the scheduler counts it among the long calls.
    is_long: bool,
    /// Whether the gateway knows that it blocks.
    has_blocked: bool,
    /// The position in the outgoing ring at which it began.
    sent_before: u64,
    /// The cycles of write tracking so far, which aren't billed.
    tracking: u64,
    /// The cycles of the calls that have ended.
    finished: u64,
    report: Report,
}

impl Supervisor {
    pub fn new(stack: Stack, load: &Load) -> Supervisor {
        let frequency = Frequency(load.frequency);
        let run = Run {
            signals: port::with(|port| port.channel.signals.clone()),
            frequency,
            quantum: clock::after(0, load.quantum),
            fault_delivery: frequency.cycles(FAULT_DELIVERY).0,
            poller: Poller::default(),
            call: Call::default(),
            cpu_limit: 0,
            cpu: 0,
            cpu_at_turn: 0,
            is_long: false,
            has_blocked: false,
            sent_before: 0,
            tracking: 0,
            finished: 0,
            report: Report::default(),
        };
        Supervisor { stack, run, idle: Poller::default(), batch_started: None, announced: 0, stopped_at: None }
    }

    /// Waits for a call, and claims it.
    pub fn next_call(&mut self, memory: &mut Memory) -> io::Result<Vec<u8>> {
        let has_call = || port::with(|port| port.channel.calls.is_ready());
        loop {
            if let Some(frame) =
                port::with(|port| port.channel.calls.claim()).map_err(|_| io::ErrorKind::InvalidData)?
            {
                return Ok(frame);
            }
            self.batch_started = None;
            self.run.show(memory);
            port::with(Port::flush);
            if self.run.call.may_poll && self.idle.poll(Poller::ROUND_TRIP, has_call) {
                continue;
            }
            let mut trim_at = memory.is_worth_trimming().then(|| clock::now() + TRIM_AFTER);
            while !has_call() {
                preempt::quiet_timer();
                self.run.signals.noodle_bell().sleep(trim_at, has_call);
                if trim_at.take_if(|at| clock::now() >= *at).is_some() {
                    // SAFETY: a claim that finds nothing allocates nothing that it keeps.
                    unsafe { memory.trim() }?;
                    self.run.show(memory);
                }
            }
        }
    }

    /// Runs `body` as `call`, to its end or until it must be stopped. A rollback must follow if it was.
    #[inline]
    pub fn run<T>(
        &mut self,
        call: &Call,
        cpu: Duration,
        memory: Option<&Memory>,
        body: impl FnOnce() -> T,
    ) -> Result<T, Ending> {
        let run = &mut self.run;
        let mut now = clock::now();
        run.begin(call, cpu, now, memory);
        if call.starts_long {
            run.take_turns(0)?;
            now = clock::now();
        }
        run.check(now)?;
        port::with(|port| port.meter.resume());
        // SAFETY: the call shares only the port with this code, and uses that in uninterruptible sections. All else that
        // an abandoned call leaves half done, a rollback undoes.
        let mut linger = unsafe { preempt::launch_on(&mut self.stack, body, run.timeout(now)) };
        loop {
            run.stop_meter(memory);
            let continuation = match linger {
                Linger::Completion(value) => return Ok(value),
                Linger::Continuation(continuation) => continuation,
            };
            memory.inspect(|memory| run.show_progress(memory));
            self.stopped_at = continuation.registers();
            let now = run.attend(continuation.paused(), cpu)?;
            port::with(|port| port.meter.resume());
            linger = continuation.resume(run.timeout(now));
        }
    }

    /// Reports the call's end. Returns its nanoseconds of CPU.
    #[inline]
    pub fn finish(&mut self, ending: Ending, memory: &Memory) -> u64 {
        let report = self.run.report();
        let batch_started = *self.batch_started.get_or_insert(report.started);
        self.run.show_progress(memory);
        self.run.finished += report.guest_cycles + report.host_cycles;
        port::with(|port| {
            port.send(Up::Done(ending, report), &[]);
            port.channel.up.publish();
            let (calls, age) = (&port.channel.calls, report.started + self.run.cpu - batch_started);
            let enough = if age > SHORT_BATCH { calls.position() - self.announced } else { 0 };
            if calls.waiting() <= enough || age > BATCH {
                (self.batch_started, self.announced) = (None, calls.position());
                port.flush();
            }
        });
        if ending != Ending::Returned {
            isolation::rollback::unblock_signals();
        }
        self.run.cpu
    }
}

impl Run {
    fn begin(&mut self, call: &Call, cpu: Duration, now: u64, memory: Option<&Memory>) {
        (self.call, self.cpu_limit, self.cpu, self.cpu_at_turn) = (*call, clock::after(0, cpu), 0, 0);
        (self.is_long, self.has_blocked) = (false, false);
        self.report = Report { started: now, ..Report::default() };
        self.tracking = self.tracking_cycles(memory);
        port::with(|port| {
            port.meter.reset();
            self.sent_before = port.channel.up.position();
        });
    }

    fn tracking_cycles(&self, memory: Option<&Memory>) -> u64 {
        memory.map(Memory::tracking_cost).map_or(0, |(faults, ticks)| ticks + faults * self.fault_delivery)
    }

    fn stop_meter(&mut self, memory: Option<&Memory>) {
        let before = self.tracking;
        self.tracking = self.tracking_cycles(memory);
        self.settle(Cycles(self.tracking - before));
    }

    fn settle(&mut self, excused: Cycles) {
        self.cpu = self.frequency.nanos(port::with(|port| {
            port.meter.stop(excused);
            port.meter.reading().total()
        }));
    }

    fn report(&self) -> Report {
        let (reading, usage) = port::with(|port| (port.meter.reading(), port.usage));
        let memory_bytes = (usage.linear + heap::used()) as u64;
        Report { guest_cycles: reading.guest.0, host_cycles: reading.host.0, memory_bytes, ..self.report }
    }

    /// Lets the gateway see how far the call is, for its audit and in case the noodle dies.
    fn show_progress(&self, memory: &Memory) {
        self.signals.progress().store(self.finished + port::with(|port| port.meter.reading().total().0), Relaxed);
        self.show(memory);
    }

    /// Lets the gateway see how much memory the noodle holds.
    fn show(&self, memory: &Memory) {
        self.signals.footprint().store(memory.footprint(port::with(|port| port.usage)) as u64, Relaxed);
    }

    /// How long the call may run before the next look at it.
    fn timeout(&self, now: u64) -> Duration {
        let tick = match self.is_long {
            false => self.call.tick,
            true if self.signals.turn() == Turn::Asked || self.is_brisk(now) => self.quantum,
            true => SLICE.max(self.quantum),
        };
        let left = self.cpu_limit.saturating_sub(self.cpu).min(self.call.deadline.saturating_sub(now));
        Duration::from_nanos(tick.min(left).max(1))
    }

    fn is_brisk(&self, now: u64) -> bool {
        now < self.signals.brisk_until().load(Relaxed)
    }

    fn is_cancelled(&self) -> bool {
        self.call.number != 0 && self.signals.cancelled().load(Relaxed) == self.call.number
    }

    fn check(&self, now: u64) -> Result<u64, Ending> {
        match () {
            () if self.is_cancelled() => Err(Ending::Cancelled),
            () if now >= self.call.deadline => Err(Ending::WallLimit),
            () => Ok(now),
        }
    }

    /// Does what a stopped call needs before it can go on. Returns the time.
    fn attend(&mut self, paused: bool, cpu: Duration) -> Result<u64, Ending> {
        let pause = port::with(|port| {
            port.ticked = true;
            paused.then_some(port.pause)
        });
        if let Some(Pause::Abandon(ending)) = pause {
            return Err(ending);
        }
        if self.cpu >= self.cpu_limit {
            self.await_retry(cpu)?;
        }
        port::with(Port::flush);
        match pause {
            Some(Pause::Event(until)) => self.block(until, || port::with(|port| port.channel.down.is_ready()))?,
            Some(Pause::Room(len)) => self.block(u64::MAX, || port::with(|port| port.has_room(len)))?,
            _ if self.is_long && self.is_brisk(clock::now()) => rustix::thread::sched_yield(),
            _ => {}
        }
        self.take_turns(self.call.patience)?;
        self.check(clock::now())
    }

    /// Waits for the gateway, or until `until`.
    fn block(&mut self, until: u64, ready: impl Fn() -> bool) -> Result<(), Ending> {
        let started = clock::now();
        if ready() || (until == u64::MAX && self.wait_briefly(started, &ready)) {
            self.report.waiting_ns += clock::now() - started;
            return Ok(());
        }
        if self.is_long || !self.has_blocked {
            self.give_up_turn(Up::Blocked);
        }
        // A wait that the gateway ends is the platform's cost. One that the call's own timer ends is a host call's, or
        // a loop of tiny sleeps would use a core for nothing.
        port::with(|port| port.meter.resume());
        let slept = self.sleep(until, &ready);
        self.settle(if ready() || slept.is_err() { Cycles(u64::MAX / 2) } else { Cycles(0) });
        self.report.waiting_ns += clock::now() - started;
        slept
    }

    /// Waits for as long as a call may without counting as blocked. Returns whether that was enough.
    fn wait_briefly(&mut self, started: u64, ready: impl Fn() -> bool) -> bool {
        if self.call.may_poll && self.poller.poll(EVENT_POLL, &ready) {
            return true;
        }
        let bytes = (port::with(|port| port.channel.up.position()) - self.sent_before).max(self.call.upload_len.into());
        let allowed = (STREAMING_WAIT * bytes).min(LONGEST_STREAMING_WAIT).saturating_sub(self.report.waiting_ns);
        let is_worth_it = allowed > EVENT_POLL && !self.is_long && !self.has_blocked;
        is_worth_it && self.sleep(started + allowed, &ready).is_ok() && ready()
    }

    fn sleep(&self, until: u64, ready: impl Fn() -> bool) -> Result<(), Ending> {
        while !ready() && self.check(clock::now())? < until {
            let until = Some(until.min(self.call.deadline)).filter(|until| *until != u64::MAX);
            preempt::quiet_timer();
            self.signals.noodle_bell().sleep(until, || ready() || self.is_cancelled());
        }
        Ok(())
    }

    fn give_up_turn(&mut self, message: Up) {
        if self.is_long {
            self.cpu_at_turn = self.cpu;
        }
        (self.is_long, self.has_blocked) = (false, true);
        tell(message);
    }

    /// The CPU after which the call must give up its turn.
    fn slice(&self) -> u64 {
        // A little under, since a look at the call finds that it had a little less than all of the time.
        let least = SLICE.max(self.quantum) * 3 / 4;
        match self.signals.turn() {
            Turn::Share => least,
            Turn::ShareWithin => least.max(self.call.slice),
            Turn::Asked | Turn::Hold | Turn::Run => u64::MAX,
        }
    }

    /// Asks for a turn when one is due, as it is once a short call has used `patience`, and waits until the call may run.
    fn take_turns(&mut self, patience: u64) -> Result<(), Ending> {
        let used = self.cpu - self.cpu_at_turn;
        self.signals.core().store(rustix::thread::sched_getcpu() as u32, Relaxed);
        let standing = match self.is_long {
            false if used < patience => return Ok(()),
            false if !self.call.crowded => Some(Turn::Asked),
            false => Some(Turn::Hold),
            true => (used >= self.slice()).then_some(Turn::Hold),
        };
        if let Some(standing) = standing {
            (self.is_long, self.cpu_at_turn) = (true, self.cpu);
            self.signals.set_turn(standing);
            tell(Up::WantTurn);
        }
        if self.signals.turn() != Turn::Hold {
            return Ok(());
        }
        let started = clock::now();
        let slept = self.sleep(u64::MAX, || self.signals.turn() != Turn::Hold);
        self.report.paused_ns += clock::now() - started;
        self.cpu_at_turn = self.cpu;
        slept
    }

    /// At the CPU limit: ends the call or, if it is resumable, waits for the gateway to give it as much again.
    fn await_retry(&mut self, cpu: Duration) -> Result<(), Ending> {
        if !self.call.resumable {
            return Err(Ending::CpuLimit);
        }
        self.give_up_turn(Up::Exhausted(self.report()));
        let (started, resumed) = (clock::now(), self.signals.resumed_until());
        self.call.deadline = u64::MAX;
        let slept = self.sleep(u64::MAX, || resumed.load(Relaxed) != 0);
        self.report.paused_ns += clock::now() - started;
        (self.call.deadline, self.cpu_limit) = (resumed.swap(0, Relaxed), clock::after(self.cpu, cpu));
        slept
    }
}

fn tell(message: Up) {
    port::with(|port| {
        port.send(message, &[]);
        port.flush();
    });
}
