//! The parent's side of orbits: giving leave, and keeping them few, short and cheap.
//!
//! The kernel doesn't say which pid a permitted `clone` made. So one orbit runs at a time, and it is whichever of the
//! parent's children isn't a noodle.

use super::{Need, RECEIVING, SENDING};
use crate::process::{Reaped, check};
use crate::{sandbox, socket};
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal, kill_process};
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

/// Orbits may use one part in this many of a core, on average.
const SHARE: u32 = 200;
/// The CPU time that quiet spells save up for a burst of orbits.
const SAVINGS: Duration = Duration::from_millis(200);
/// What giving leave costs the parent and the noodle, whatever comes of it.
const LEAVE: Duration = Duration::from_micros(200);

/// Answers the requests of all the noodles that this thread makes afterwards. It must make no other children.
#[derive(Debug)]
pub struct Tower {
    requests: OwnedFd,
    children: File,
    lifetime: Duration,
    flight: Option<Flight>,
    /// When the CPU time used so far will have been earned.
    paid_at: Instant,
}

#[derive(Debug)]
struct Flight {
    noodle: u32,
    result: OwnedFd,
    awaited: bool,
    deadline: Instant,
}

/// An orbit that has ended, and whose noodle isn't waiting for it.
#[derive(Debug)]
pub struct Landing {
    /// The pid of the noodle that launched it.
    pub noodle: u32,
    /// A socket that never blocks. Its one message is the result, if there was one. The tower doesn't read it,
    /// so that no later noodle inherits a copy.
    pub result: OwnedFd,
}

impl Tower {
    /// Starts intercepting launches. An orbit is killed after `lifetime`. This needs `no_new_privs`, and Linux 5.9.
    pub fn new(lifetime: Duration) -> io::Result<Tower> {
        let children = File::open("/proc/thread-self/children")?;
        Ok(Tower { requests: sandbox::intercept_orbits()?, children, lifetime, flight: None, paid_at: Instant::now() })
    }

    /// Grants or refuses one request. Call it when the tower's descriptor is readable.
    pub fn answer(&mut self, is_noodle: impl Fn(u32) -> bool) {
        // SAFETY: all zeros is a valid request, and is what the kernel insists on being given.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // A signal makes a noodle withdraw its request and ask again, so any step here may fail harmlessly.
        if self.command(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request).is_err() {
            return;
        }
        let allowance = if request.data.args[5] == Need::Urgent as u64 { SAVINGS } else { SAVINGS / 2 };
        let may_ask = is_noodle(request.pid) && self.paid_at <= Instant::now() + allowance * SHARE;
        let granted = may_ask && self.clear(request.pid, is_noodle) && self.equip(&request).is_ok();
        let (error, flags) =
            if granted { (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32) } else { (-libc::EAGAIN, 0) };
        let mut response = libc::seccomp_notif_resp { id: request.id, val: 0, error, flags };
        if self.command(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response).is_err() && granted {
            self.flight = None;
        }
    }

    /// Whether no orbit is running or about to. A noodle whose `clone` was interrupted after its leave asks again.
    fn clear(&mut self, noodle: u32, is_noodle: impl Fn(u32) -> bool) -> bool {
        if self.flight.as_ref().is_some_and(|flight| flight.noodle != noodle) {
            return false;
        }
        self.charge(LEAVE);
        self.flight.is_none() || self.orbits(is_noodle).is_ok_and(|orbits| orbits.is_empty())
    }

    fn equip(&mut self, request: &libc::seccomp_notif) -> io::Result<()> {
        let (sending, receiving) = socket::pair()?;
        let awaited = request.data.args[4] != 0;
        for (end, number) in [(&sending, SENDING)].into_iter().chain(awaited.then_some((&receiving, RECEIVING))) {
            let (srcfd, newfd, flags) = (end.as_raw_fd() as u32, number as u32, libc::SECCOMP_ADDFD_FLAG_SETFD as u32);
            let mut addition = libc::seccomp_notif_addfd { id: request.id, flags, srcfd, newfd, newfd_flags: 0 };
            self.command(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition)?;
        }
        self.flight =
            Some(Flight { noodle: request.pid, result: receiving, awaited, deadline: Instant::now() + self.lifetime });
        Ok(())
    }

    /// Takes note of a reaped child that wasn't a noodle.
    pub fn land(&mut self, orbit: Reaped) -> Option<Landing> {
        // Copying the page tables, and then the pages, costs the noodle about as much again.
        self.charge(2 * orbit.cpu);
        self.end_flight()
    }

    /// Kills an orbit whose time is up. Returns how soon to call this again, if at all.
    pub fn enforce(&mut self, is_noodle: impl Fn(u32) -> bool) -> Option<Duration> {
        let now = Instant::now();
        if self.flight.as_ref()?.deadline <= now {
            if self.kill(is_noodle).is_ok_and(|any| !any) {
                // The leave came to nothing.
                self.end_flight();
            }
            self.flight.as_mut()?.deadline = now + self.lifetime;
        }
        Some(self.flight.as_ref()?.deadline - now)
    }

    /// Kills any orbit now, and says whether there was one.
    pub fn kill(&mut self, is_noodle: impl Fn(u32) -> bool) -> io::Result<bool> {
        let orbits = self.orbits(is_noodle)?;
        // Until a child is reaped, its pid can't be anyone else's.
        orbits.iter().try_for_each(|orbit| kill_process(*orbit, Signal::KILL))?;
        Ok(!orbits.is_empty())
    }

    fn end_flight(&mut self) -> Option<Landing> {
        let Flight { noodle, result, awaited, .. } = self.flight.take()?;
        // The noodle still has the sending end, so only this ends a reader's wait.
        shutdown(&result, Shutdown::Both).ok()?;
        (!awaited).then_some(Landing { noodle, result })
    }

    fn orbits(&mut self, is_noodle: impl Fn(u32) -> bool) -> io::Result<Vec<Pid>> {
        self.children.rewind()?;
        let children = io::read_to_string(&self.children)?;
        let pids = children.split_whitespace().filter_map(|pid| pid.parse().ok());
        Ok(pids.filter(|pid| !is_noodle(*pid)).filter_map(|pid| Pid::from_raw(pid as i32)).collect())
    }

    fn charge(&mut self, cpu: Duration) {
        self.paid_at = self.paid_at.max(Instant::now()) + cpu * SHARE;
    }

    fn command<T>(&self, command: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        // SAFETY: each caller passes the structure that its command takes.
        check(unsafe { libc::ioctl(self.requests.as_raw_fd(), command, std::ptr::from_mut(argument)) }.into())
    }
}

/// Readable when a noodle is asking for leave.
impl AsFd for Tower {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.requests.as_fd()
    }
}
