//! Orbits: a task runs on a copy-on-write snapshot of a noodle, while the noodle goes on.
//!
//! An orbit is a process of its own under the noodle's sandbox, so its crash or hang harms nothing. It lacks the shared
//! memory that is [kept from children](crate::Shared::keep_from_children), which is all that it could spoil.
//!
//! A noodle must not multiply at will. The one `clone` that its filter allows is held by the kernel until the noodle's
//! parent, through its [`Tower`], gives leave, and the clone is that parent's child.

mod tower;

pub use tower::{Landing, Tower};

use crate::process::{self, check};
use crate::socket;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The most bytes in a result.
pub const MAX_RESULT: usize = 16 << 10;

pub(crate) const CLONE_FLAGS: i32 = libc::CLONE_PARENT | libc::SIGCHLD;
/// With each leave, the tower puts the two ends of a new socket here. A noodle can't make or close one itself.
const SENDING: RawFd = 62;
const RECEIVING: RawFd = 63;

/// How much a launch matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It is refused sooner, so that it leaves time for the others.
    Routine,
    Urgent,
}

/// The caller's latest orbit, whose result it can wait for.
#[derive(Debug)]
pub struct Orbit(());

/// Runs `task` in an orbit, on this process's memory as it is now. The result goes to the tower, as a
/// [`Landing`]. Launching allocates nothing.
///
/// The error is `WouldBlock` if the tower has another orbit running, or too little time left to give.
///
/// # Safety
/// The process must have one thread and a parent with a [`Tower`], and must leave descriptors 62 and 63 to it.
pub unsafe fn launch<R: AsRef<[u8]>>(need: Need, task: impl FnOnce() -> R) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { clone(need, false, task) }
}

/// As [`launch`], but the result comes back to the caller.
///
/// # Safety
/// As [`launch`].
pub unsafe fn launch_awaited<R: AsRef<[u8]>>(need: Need, task: impl FnOnce() -> R) -> io::Result<Orbit> {
    // SAFETY: the caller's promise.
    unsafe { clone(need, true, task) }.map(Orbit)
}

/// # Safety
/// As [`launch`].
unsafe fn clone<R: AsRef<[u8]>>(need: Need, awaited: bool, task: impl FnOnce() -> R) -> io::Result<()> {
    // SAFETY: with one thread and no shared memory this is a `fork`. Only the tower looks at the last two arguments.
    let pid = unsafe { libc::syscall(libc::SYS_clone, CLONE_FLAGS, 0, 0, 0, usize::from(awaited), need as usize) };
    check(pid)?;
    if pid != 0 {
        return Ok(());
    }
    let _ = process::die_with_parent();
    // A panic must not unwind into the noodle's frames.
    let Ok(result) = catch_unwind(AssertUnwindSafe(task)) else { process::exit(101) };
    let result = &result.as_ref()[..result.as_ref().len().min(MAX_RESULT)];
    // SAFETY: the tower opened it before it gave leave.
    process::exit(rustix::io::write(unsafe { BorrowedFd::borrow_raw(SENDING) }, result).is_err().into())
}

impl Orbit {
    /// Waits for the result, and cuts it to fit `buffer`. It is empty if the orbit crashed or ran out of time.
    pub fn wait(self, buffer: &mut [u8]) -> io::Result<&[u8]> {
        // SAFETY: the tower opened it before it gave leave, and only ever replaces it.
        socket::receive_each(unsafe { BorrowedFd::borrow_raw(RECEIVING) }, buffer, drop)
    }
}
