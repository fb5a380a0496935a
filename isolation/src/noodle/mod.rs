//! Noodles for any program: a function runs with a chosen part of its caller's address space, at the same addresses
//! and with the same permissions or fewer.
//!
//! ```
//! use linguine_isolation::noodle::{Keep, Nursery, Policy};
//!
//! // SAFETY: the task uses only its stack.
//! let mut nursery = unsafe { Nursery::new(&Policy::new(Keep::None)) }?;
//! let noodle = nursery.start(|link| {
//!     let mut buffer = [0; 64];
//!     let words = link.receive(&mut buffer)?.split(|byte| *byte == b' ').count();
//!     link.send(&[words as u8])
//! })?;
//! noodle.link().send(b"untrusted input")?;
//! assert_eq!(noodle.link().receive(&mut [0])?, [2]);
//! # std::io::Result::Ok(())
//! ```

mod nursery;
mod policy;
mod trim;

pub use nursery::Nursery;
pub use policy::{Keep, Policy};

use crate::domain::Grant;
use crate::socket;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// What a noodle runs. It exits with 0 after `Ok`, 1 after `Err`, and 101 after a panic.
pub type Task = fn(&Link) -> io::Result<()>;

/// A running noodle. Dropping it kills it. It would die with the thread that made its nursery, so it stays there:
///
/// ```compile_fail,E0277
/// fn send<T: Send>() {}
/// send::<linguine_isolation::noodle::Noodle>();
/// ```
#[derive(Debug)]
pub struct Noodle {
    /// Until it is reaped, no other process can have this id.
    unreaped: Option<Pid>,
    link: Link,
    _thread: PhantomData<*const ()>,
}

impl Noodle {
    fn new(pid: i32, link: OwnedFd) -> Noodle {
        Noodle { unreaped: Pid::from_raw(pid), link: Link(link), _thread: PhantomData }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Waits for the noodle to end.
    pub fn join(mut self) -> io::Result<ExitStatus> {
        self.reap()
    }

    fn reap(&mut self) -> io::Result<ExitStatus> {
        let pid = self.unreaped.take().ok_or(rustix::io::Errno::CHILD)?;
        let ended = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?;
        Ok(ExitStatus::from_raw(ended.ok_or(rustix::io::Errno::CHILD)?.1.as_raw()))
    }
}

impl Drop for Noodle {
    fn drop(&mut self) {
        if let Some(pid) = self.unreaped {
            let _ = kill_process(pid, Signal::KILL);
            let _ = self.reap();
        }
    }
}

/// One end of the connection between a noodle and its caller. None of its methods allocates.
#[derive(Debug)]
pub struct Link(OwnedFd);

impl Link {
    /// Sends one message, which must not be empty.
    pub fn send(&self, message: &[u8]) -> io::Result<()> {
        socket::send(&self.0, message, &[])
    }

    /// Waits for one message, and cuts it to fit `buffer`. It is empty once the other side has ended.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        socket::receive_each(&self.0, buffer, drop)
    }

    /// Gives the other side a copy of `grant`.
    pub fn send_grant(&self, grant: &Grant) -> io::Result<()> {
        match &grant.write {
            Some(write) => socket::send(&self.0, b"w", &[grant.read.as_fd(), write.as_fd()]),
            None => socket::send(&self.0, b"r", &[grant.read.as_fd()]),
        }
    }

    /// Waits for one message, which must be a grant.
    pub fn receive_grant(&self) -> io::Result<Grant> {
        let (mut read, mut write) = (None, None);
        socket::receive_each(&self.0, &mut [0], |file| {
            *(if read.is_none() { &mut read } else { &mut write }) = Some(file)
        })?;
        Ok(Grant { read: read.ok_or(io::ErrorKind::InvalidData)?, write })
    }
}

/// For waiting on a link with a timeout, or on several.
impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
