//! The gateway's side of one noodle: its rings, and the calls that were written into them.

use super::audit::Audit;
use super::orbits::Orbits;
use super::{Call, Lane, Source, Version};
use crate::buckets::{self, Stock};
use crate::budget::Charge;
use crate::workers::{Process, Spare};
use billing::{Cycles, Outcome, Record};
use bytes::Bytes;
use isolation::ring::Corrupt;
use isolation::{clock, socket};
use protocol::channel::GatewayEnd;
use protocol::{Down, Exchange, Load, Part};
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;
use tokio::net::unix::pipe::Receiver;
use tokio_util::task::AbortOnDropHandle;

/// A bound on any count of cycles that a noodle gives, so that no sum of them overflows.
pub const MOST_CYCLES: u64 = 1 << 50;

/// The noodle has done something that its code never does.
#[derive(Debug)]
pub struct Violation(pub &'static str);

impl From<Corrupt> for Violation {
    fn from(_: Corrupt) -> Violation {
        Violation("it corrupted its ring")
    }
}

/// Whether a noodle can be given a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    Starting,
    Idle,
    /// It has calls, and is expected to get through them quickly.
    Busy,
    /// Its call is long or blocked.
    Stalled,
}

pub struct Noodle {
    pub process: Process,
    pub channel: GatewayEnd,
    /// An eventfd, which tokio watches as it would a pipe, edge-triggered, so it is never read.
    doorbell: Option<Receiver>,
    pump: Option<AbortOnDropHandle<()>>,
    /// In order. The first is running, or is the next to.
    pub calls: VecDeque<Box<Call>>,
    last_number: u64,
    /// Events for the running call that didn't fit in their ring. Credit bounds them.
    outbox: VecDeque<(Down, Bytes)>,
    pub unsent_bytes: usize,
    /// The end of what it printed as it started.
    pub start_log: Vec<u8>,
    pub is_ready: bool,
    pub is_stalled: bool,
    pub is_long: bool,
    /// Which of its lane's lists it is on.
    pub filed_as: Stance,
    pub needs_ring: bool,
    pub last_used: u64,
    /// When the gateway stops waiting for it to end its call, or to start.
    pub overdue_at: u64,
    /// The rings' positions when their pages were last freed.
    trimmed_at: u64,
    pub last_record: Option<Record<'static>>,
    /// The most cycles that it has shown as its progress, and the sum of what its ended calls were billed.
    shown: u64,
    pub billed: u64,
    pub audit: Audit,
    pub orbits: Orbits,
    /// What the audit found it to have hidden.
    pub unreported: Cycles,
    pub charge: Charge,
    /// The shelves that it has mapped.
    pub shelves: Vec<Arc<Stock>>,
    counted: prometheus::IntGauge,
}

impl Noodle {
    /// Gives a spare its function. Returns the noodle, and its doorbell for [`Noodle::move_to`].
    pub fn start(version: &Version, spare: Spare, charge: Charge) -> io::Result<(Box<Noodle>, OwnedFd)> {
        let (core, spec) = (version.core, &version.spec);
        let Spare { process, mut channel, doorbell, setup } = spare;
        let load = Load {
            limits: spec.limits,
            env: spec.env.clone(),
            buckets: spec.buckets.iter().map(|bucket| bucket.name.clone()).collect(),
            frequency: core.ledger.frequency().0,
            quantum: core.settings.quantum,
        };
        if channel.down.push(&[&protocol::encode_large(&load)]) != Ok(true) {
            return Err(io::Error::other(format!("its environment is over {} bytes", protocol::channel::MAX_EVENT)));
        }
        channel.down.publish();
        channel.signals.gateway_bell().listen();
        let (artifact, (shelves, grants)) = (File::open(&spec.artifact)?, buckets::shelves(version)?);
        let descriptors: Vec<_> = grants.iter().map(AsFd::as_fd).chain([artifact.as_fd()]).collect();
        match socket::send(setup, &[0], &descriptors) {
            // The spare has died, which its worker reports like any other death.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            result => result?,
        }
        core.metrics.cold_starts.inc();
        version.tenant.activity.lock().cold_starts += 1;
        core.metrics.noodles.inc();
        let now = clock::now();
        let noodle = Noodle {
            process,
            channel,
            doorbell: None,
            pump: None,
            calls: VecDeque::new(),
            last_number: 0,
            outbox: VecDeque::new(),
            unsent_bytes: 0,
            start_log: Vec::new(),
            is_ready: false,
            is_stalled: false,
            is_long: false,
            filed_as: Stance::Starting,
            needs_ring: false,
            last_used: now,
            overdue_at: clock::after(now, spec.limits.start_wall()),
            trimmed_at: 0,
            last_record: None,
            shown: 0,
            billed: 0,
            audit: Audit::default(),
            orbits: Orbits::default(),
            unreported: Cycles(0),
            charge,
            shelves,
            counted: core.metrics.noodles.clone(),
        };
        Ok((Box::new(noodle), doorbell))
    }

    /// Has `lane`'s thread listen to this noodle from now on.
    pub fn move_to(&mut self, lane: &Arc<Lane>, doorbell: OwnedFd) -> io::Result<()> {
        let _entered = lane.shard.runtime.enter();
        self.doorbell = Some(Receiver::from_owned_fd_unchecked(doorbell)?);
        let (pumped, id) = (lane.clone(), self.process.id);
        let pump = lane.shard.spawn(std::future::poll_fn(move |context| pumped.attend(id, context)));
        self.pump = Some(AbortOnDropHandle::new(pump));
        Ok(())
    }

    /// Stops listening, and returns the doorbell.
    pub fn move_out(&mut self) -> Option<OwnedFd> {
        self.pump = None;
        self.doorbell.take()?.into_nonblocking_fd().ok()
    }

    /// Has the current task woken when the noodle rings or ends.
    pub fn watch(&self, context: &mut Context<'_>) {
        self.process.life.watcher.register(context.waker());
        let Some(doorbell) = &self.doorbell else { return };
        while let std::task::Poll::Ready(Ok(())) = doorbell.poll_read_ready(context) {
            let _ = doorbell.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
    }

    /// The cycles that it has shown, and that no ended call accounts for. What it has shown can't be taken back.
    pub fn progress(&mut self) -> u64 {
        self.shown = self.shown.max(self.channel.signals.progress().load(Relaxed));
        self.shown.saturating_sub(self.billed).min(MOST_CYCLES)
    }

    pub fn stance(&self) -> Stance {
        match () {
            () if !self.is_ready => Stance::Starting,
            () if self.calls.is_empty() => Stance::Idle,
            () if self.is_stalled => Stance::Stalled,
            () => Stance::Busy,
        }
    }

    /// Writes a call into the ring, or hands it back if there is no room.
    pub fn give(&mut self, mut call: Box<Call>, pace: protocol::Call) -> Result<(), Box<Call>> {
        let message = protocol::Call {
            number: self.last_number + 1,
            seed: rand::random(),
            deadline: call.deadline,
            resumable: call.is_resumable,
            head_len: call.head_len as u32,
            upload_len: call.upload_len.try_into().unwrap_or(u32::MAX),
            whole: call.rest.is_none(),
            ..pace
        };
        // If the ring is corrupt, the next look at it finds that too.
        if self.channel.calls.push(&[protocol::encode(&message, &mut [0; _]), &call.frame]) != Ok(true) {
            return Err(call);
        }
        self.channel.calls.publish();
        (self.last_number, call.number, call.position) =
            (message.number, message.number, self.channel.calls.position());
        call.response.pipe.set_source(Some(self.source(&call)));
        self.calls.push_back(call);
        self.ring_soon();
        Ok(())
    }

    pub fn source(&self, call: &Call) -> Source {
        Source { noodle: self.process.id, call: call.number }
    }

    /// Takes back the calls that the noodle hasn't started, in order.
    pub fn recall(&mut self) -> Result<VecDeque<Box<Call>>, Violation> {
        let claimed = self.channel.calls.recall()?;
        let recalled = self.calls.split_off(self.calls.partition_point(|call| call.position <= claimed));
        recalled.iter().for_each(|call| call.response.pipe.set_source(None));
        Ok(recalled)
    }

    /// Sends an event to the running call.
    pub fn send(&mut self, exchange: Exchange, part: Part, tail: Bytes) {
        let Some(call) = self.calls.front() else { return };
        self.unsent_bytes += protocol::credit_for(tail.len());
        self.outbox.push_back((Down { call: call.number, exchange, part }, tail));
        self.audit.allow_event();
        self.flush_outbox();
    }

    pub fn flush_outbox(&mut self) {
        let mut is_listening = false;
        while let Some((message, tail)) = self.outbox.front() {
            if self.channel.down.push(&[tail, message.encode(&mut [0; _])]) == Ok(true) {
                self.unsent_bytes -= protocol::credit_for(tail.len());
                self.outbox.pop_front();
            } else if std::mem::replace(&mut is_listening, true) {
                break;
            } else {
                self.channel.signals.room_wanted().listen();
            }
        }
        if self.channel.down.publish() {
            self.ring_soon();
        }
    }

    /// Takes the running call off the noodle, with all that was queued for it.
    pub fn take_call(&mut self) -> Option<Box<Call>> {
        self.outbox.clear();
        (self.is_stalled, self.overdue_at, self.unsent_bytes) = (false, u64::MAX, 0);
        self.calls.pop_front()
    }

    /// Tells the noodle to end the running call.
    pub fn cancel(&mut self, outcome: Outcome) {
        let Some(call) = self.calls.front_mut() else { return };
        call.verdict.get_or_insert(outcome);
        self.channel.signals.cancelled().store(call.number, Relaxed);
        self.overdue_at = self.overdue_at.min(clock::now());
        self.ring_soon();
    }

    /// If the noodle sleeps, has it woken after the thread's other ready tasks, which may bring it more to do.
    pub fn ring_soon(&mut self) {
        if !self.needs_ring && self.channel.signals.noodle_bell().has_listener() {
            self.needs_ring = true;
            self.process.life.watcher.wake();
        }
    }

    /// Frees the pages that an idle noodle's rings have cycled through.
    pub fn trim(&mut self) {
        let GatewayEnd { calls, down, up, .. } = &mut self.channel;
        let position = calls.position() + down.position() + up.position();
        if position - self.trimmed_at > 2 * isolation::PAGE as u64 {
            self.trimmed_at = position;
            // Events left over from an ended call are stale, but their lengths must stay readable.
            if down.consumed() == Ok(down.position()) {
                down.free_pages();
            }
            calls.free_pages();
            up.free_pages();
        }
    }
}

impl Drop for Noodle {
    fn drop(&mut self) {
        self.counted.dec();
    }
}
