//! The small process that noodles are cloned from.
//!
//! `fork` costs in proportion to the caller's mappings, so the caller forks once. That child applies the policy, and
//! from then on clones itself, always one noodle ahead of demand.

use super::policy::Policy;
use super::{Link, Noodle, Task, trim};
use crate::maps::Maps;
use crate::process::{self, check, follow};
use crate::sandbox::{Filter, Sandbox};
use crate::socket;
use rustix::process::{Pid, getpid};
use rustix::stdio;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// Starts noodles under one policy.
///
/// A noodle sees the shared mappings that it keeps as they are now, and its own copy of the private ones as they were
/// when the nursery was made. The nursery and its noodles end with the thread that made it.
#[derive(Debug)]
pub struct Nursery(Noodle);

impl Nursery {
    /// Forks the caller and applies `policy`. This is the only step whose cost grows with the caller.
    ///
    /// # Safety
    /// The global allocator must work after a `fork`, as the system's does. Tasks must use only memory that the policy
    /// keeps: without private writable mappings, that rules out allocating, panicking, mutable statics and
    /// thread-locals. Breaking that rule can harm only the noodle, and the shared mappings that it may write.
    pub unsafe fn new(policy: &Policy) -> io::Result<Nursery> {
        policy.check()?;
        let (program, sandbox, caller) = (trim::program(), Sandbox::for_task()?, getpid());
        // Theirs moves above the standard three, which are about to be replaced.
        let (ours, theirs) = socket::pair().and_then(|(ours, theirs)| Ok((ours, theirs.try_clone()?)))?;
        let nursery = || {
            let prepared = shed(&theirs).and_then(|maps| {
                let socket = theirs.try_clone()?;
                let serve = move |trimmed: io::Result<()>, filter: Filter<'_>| {
                    let served = trimmed.and_then(|()| serve(&socket, filter, caller));
                    process::exit(report(&socket, served))
                };
                // SAFETY: a fork has one thread, and `serve` uses nothing but its stack and the kernel.
                unsafe { trim::trim(policy, &program, maps, &sandbox, serve) }
            });
            report(&theirs, prepared)
        };
        // SAFETY: the only lock that the child takes is the allocator's, which the caller vouches for.
        let pid = unsafe { process::fork(nursery) }?;
        drop(theirs);
        let nursery = Noodle::new(pid as i32, ours);
        answer(&nursery)?;
        nursery.link.send(b"+")?;
        Ok(Nursery(nursery))
    }

    /// Starts `task` in a noodle of its own, under a seccomp filter that lets it compute, use its link and map the
    /// domains that it is granted. Any other system call fails with `EPERM`, `mprotect` included.
    pub fn start(&mut self, task: Task) -> io::Result<Noodle> {
        let noodle = self.spare().and_then(|noodle| noodle.link.send(&(task as usize).to_ne_bytes()).map(|()| noodle));
        self.0.link.send(b"+")?;
        noodle
    }

    fn spare(&mut self) -> io::Result<Noodle> {
        let (pid, link) = answer(&self.0)?;
        Ok(Noodle::new(pid, link.ok_or(rustix::io::Errno::MFILE)?))
    }
}

impl Drop for Nursery {
    /// The spare is the caller's child too, and must be reaped.
    fn drop(&mut self) {
        drop(self.spare());
    }
}

/// Each message from the nursery is a pid with its link, 0 for "ready", or a negated error number.
fn answer(nursery: &Noodle) -> io::Result<(i32, Option<OwnedFd>)> {
    let mut buffer = [0; 4];
    let (message, mut descriptors) = socket::receive(&nursery.link.0, &mut buffer)?;
    match message.try_into().map(i32::from_ne_bytes) {
        Ok(error @ ..0) => Err(io::Error::from_raw_os_error(-error)),
        Ok(pid) => Ok((pid, descriptors.pop())),
        Err(_) => Err(io::Error::other("the nursery has died; a policy must not exclude the program's own code")),
    }
}

/// Passes on a failure, and returns an exit code.
fn report(socket: &OwnedFd, result: io::Result<()>) -> i32 {
    let Err(error) = result else { return 0 };
    let _ = socket::send(socket, &(-error.raw_os_error().unwrap_or(libc::EIO)).to_ne_bytes(), &[]);
    1
}

/// Gives up the caller's descriptors and privileges.
fn shed(socket: &OwnedFd) -> io::Result<Maps> {
    // Left closed, their numbers would go to a link or a domain, and a stray `println!` with them.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null).and(stdio::dup2_stdout(&null)).and(stdio::dup2_stderr(&null))?;
    std::mem::forget(null);
    // SAFETY: the process never returns to the other descriptors' owners.
    unsafe { process::close_all_but(&[stdio::stdin(), stdio::stdout(), stdio::stderr(), socket.as_fd()]) }?;
    let maps = Maps::open()?;
    process::drop_privileges()?;
    Ok(maps)
}

fn serve(socket: &OwnedFd, filter: Filter<'_>, caller: Pid) -> io::Result<()> {
    // Changing user cleared the earlier request.
    follow(caller)?;
    socket::send(socket, &0i32.to_ne_bytes(), &[])?;
    while !socket::receive(socket, &mut [0])?.0.is_empty() {
        report(socket, clone_spare(socket, filter, caller));
    }
    Ok(())
}

fn clone_spare(socket: &OwnedFd, filter: Filter<'_>, caller: Pid) -> io::Result<()> {
    let (theirs, link) = socket::pair()?;
    // SAFETY: with one thread and no shared memory this is a `fork`, whose child is the caller's to wait for.
    let pid = unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_PARENT | libc::SIGCHLD, 0, 0, 0, 0) };
    check(pid)?;
    if pid == 0 {
        process::exit(run(Link(link), filter, caller).is_err().into());
    }
    socket::send(socket, &(pid as i32).to_ne_bytes(), &[theirs.as_fd()])
}

fn run(link: Link, filter: Filter<'_>, caller: Pid) -> io::Result<()> {
    // SAFETY: the process never returns to the other descriptors' owners.
    unsafe { process::close_all_but(&[stdio::stdin(), stdio::stdout(), stdio::stderr(), link.0.as_fd()]) }?;
    follow(caller)?;
    filter.enter()?;
    let address = link.receive(&mut [0; 8])?.try_into().map_err(|_| io::ErrorKind::UnexpectedEof)?;
    // SAFETY: `start` sent a task's address, and this is a fork of the same program.
    let task = unsafe { std::mem::transmute::<usize, Task>(usize::from_ne_bytes(address)) };
    std::panic::catch_unwind(|| task(&link)).unwrap_or_else(|_| process::exit(101))
}
