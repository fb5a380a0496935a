//! All of a noodle's state that a call changes and a rollback must not undo.
//!
//! It lives on the main stack, which is never rolled back. Every use is an uninterruptible section, so a call that is
//! cancelled at any instruction leaves it whole.

use billing::{Frequency, Meter};
use isolation::clock;
use protocol::channel::NoodleEnd;
use protocol::{CHUNK, Ending, Load, Up, Voice};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

static PORT: AtomicPtr<Port> = AtomicPtr::new(std::ptr::null_mut());

pub struct Port {
    pub channel: NoodleEnd,
    doorbell: OwnedFd,
    pub meter: Meter,
    pub usage: Usage,
    pub open_stacks: usize,
    /// Why the call last paused itself.
    pub pause: Pause,
    /// Whether the call has been interrupted since it last looked at its events and timers.
    pub ticked: bool,
    /// The position in the ring up to which the gateway has been told.
    announced: u64,
}

/// The memory of the running call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Bytes of linear memory.
    pub linear: usize,
    /// Whether growth was refused, which makes a later trap a `memory-limit`.
    pub refused: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Pause {
    /// Until an event comes, or the monotonic clock reaches this.
    Event(u64),
    /// Until a frame of this size fits in the ring.
    Room(usize),
    /// For good.
    Abandon(Ending),
}

impl Port {
    pub fn new(channel: NoodleEnd, doorbell: OwnedFd, load: &Load) -> Port {
        Port {
            channel,
            doorbell,
            meter: Meter::new(Frequency(load.frequency)),
            usage: Usage::default(),
            open_stacks: 0,
            pause: Pause::Event(0),
            ticked: false,
            announced: 0,
        }
    }

    /// Shows the gateway all that was sent, and wakes it.
    pub fn flush(&mut self) {
        self.channel.up.publish();
        if self.announced != self.channel.up.position() {
            self.announced = self.channel.up.position();
            self.wake_gateway();
        }
    }

    pub fn wake_gateway(&self) {
        if self.channel.signals.gateway_bell().take_listener() {
            let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
        }
    }

    pub fn has_room(&mut self, len: usize) -> bool {
        self.channel.up.has_room(len).expect("the gateway keeps to the ring's rules")
    }

    /// Sends a frame if there is room, and otherwise says how much it needs.
    fn try_send(&mut self, message: Up, tail: &[u8]) -> Result<(), usize> {
        let mut scratch = [0; _];
        let encoded = protocol::encode(&message, &mut scratch);
        if self.channel.up.push(&[encoded, tail]) != Ok(true) {
            self.flush();
            return Err(encoded.len() + tail.len());
        }
        if self.channel.up.position() - self.announced >= CHUNK as u64 {
            self.flush();
        }
        Ok(())
    }

    /// Sends a frame from outside a call, sleeping until there is room.
    pub fn send(&mut self, message: Up, tail: &[u8]) {
        while let Err(len) = self.try_send(message, tail) {
            let signals = &self.channel.signals;
            let retry = clock::now() + 1_000_000;
            signals.noodle_bell().sleep(Some(retry), || self.channel.up.has_room(len) == Ok(true));
        }
    }
}

/// # Safety
/// The process must have one thread, and the port must stay where it is, used only through [`with`], for good.
pub unsafe fn install(port: *mut Port) {
    PORT.store(port, Relaxed);
}

/// Uses the port. `action` must not call this again.
#[inline]
pub fn with<R>(action: impl FnOnce(&mut Port) -> R) -> R {
    // SAFETY: one thread, and the section keeps the supervisor from running in the middle. An `action` is left halfway
    // only by `abandon`, and is then never resumed.
    preempt::uninterruptible(|| action(unsafe { PORT.load(Relaxed).as_mut() }.expect("only a noodle runs guests")))
}

/// Sends a frame, pausing the call until there is room.
#[inline]
pub fn send(message: Up, tail: &[u8]) {
    while let Err(len) = with(|port| port.try_send(message, tail)) {
        pause(Pause::Room(len));
    }
}

/// Sends as much of a text as one frame holds.
pub fn send_text(message: Up, text: &str) {
    send(message, &text.as_bytes()[..text.floor_char_boundary(CHUNK)]);
}

/// Hands the thread to the supervisor.
pub fn pause(reason: Pause) {
    // Were the timer to come in between, the supervisor would resume the call, which would then pause all the same.
    with(|port| port.pause = reason);
    preempt::pause();
}

/// Ends the call where it stands. Outside a call, ends the noodle.
pub fn abandon(ending: Ending) -> ! {
    pause(Pause::Abandon(ending));
    isolation::process::exit(1)
}

/// Ends the call as a trap, and tells its log why.
pub fn abandon_for(reason: &str) -> ! {
    send_text(Up::Log(Voice::Platform), reason);
    abandon(Ending::Trap)
}
