//! The worker: a process that holds the engine and no secret, clones noodles on the gateway's orders, and reaps them.

use crate::guest::Runtime;
use crate::noodle::{self, Inheritance};
use anyhow::{Context, Result};
use isolation::orbit::Tower;
use isolation::sandbox::{self, Sandbox};
use isolation::{heap, process, rollback, socket};
use protocol::process::{Notice, Order, WORKER};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

const HEAP_BYTES: usize = 8 << 20;
const ORBIT_LIFETIME: Duration = Duration::from_secs(1);

/// Runs before Rust's runtime, whose first allocation would have the gateway's allocator reserve a gigabyte that every
/// noodle then had to track.
// SAFETY: the C library calls each entry of this section as a function, before `main`.
#[unsafe(link_section = ".init_array")]
#[used]
static TAKE_OVER_HEAP: extern "C" fn() = take_over_heap;

extern "C" fn take_over_heap() {
    let is_worker = process::invoked_as().to_bytes() == WORKER.as_bytes();
    // SAFETY: a worker never starts a thread, and its handlers allocate only when guest code has faulted.
    if is_worker && unsafe { heap::take_over(HEAP_BYTES, || process::exit(1)) }.is_err() {
        process::exit(1);
    }
}

pub fn run() -> Result<i32> {
    process::prefer_short_slices();
    // SAFETY: a worker has one thread. Without huge pages, cold starts are only slower.
    let _ = unsafe { isolation::move_code_to_huge_pages() };
    let runtime = Runtime::new()?;
    // First using a thread-local allocates, which every call would repeat if it came after the snapshot.
    wasmtime::Engine::tls_eager_initialize();
    let _ = tokio::runtime::Handle::try_current();
    rollback::prepare()?;
    sandbox::accept_loan()?;
    sandbox::confine()?;
    // Where the kernel can't hold a clone for the worker's leave, noodles may not clone at all.
    let tower = Tower::new(ORBIT_LIFETIME).ok();
    let inheritance = Inheritance {
        runtime,
        sandbox: Sandbox::for_noodle(tower.as_ref())?,
        after_snapshot: Sandbox::after_snapshot()?,
        after_snapshot_with_mapping: Sandbox::after_snapshot_with_mapping()?,
        offers_orbits: tower.is_some(),
    };
    let children = process::watch_children()?;
    let mut worker =
        Worker { gateway: rustix::stdio::stdin(), inheritance, tower, pids: BTreeMap::new(), noodles: BTreeMap::new() };
    worker.check_sandbox()?;
    worker.tell(Notice::Ready)?;
    loop {
        let patience = worker.tower.as_mut().and_then(|tower| tower.enforce(|pid| worker.noodles.contains_key(&pid)));
        let patience = patience.map(Timespec::try_from).transpose()?;
        let requests = worker.tower.as_ref().map_or(children.as_fd(), AsFd::as_fd);
        let watched = [worker.gateway, children.as_fd(), requests];
        let mut watched = watched.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut watched, patience.as_ref()))?;
        let [ordered, ended, asked] = watched.map(|descriptor| !descriptor.revents().is_empty());
        if ended {
            rustix::io::read(&children, &mut [0; 128])?;
            worker.reap()?;
        }
        if let Some(tower) = worker.tower.as_mut().filter(|_| asked) {
            tower.answer(|pid| worker.noodles.contains_key(&pid));
        }
        if ordered && !worker.obey()? {
            return worker.end_all();
        }
    }
}

struct Worker {
    gateway: BorrowedFd<'static>,
    inheritance: Inheritance,
    tower: Option<Tower>,
    pids: BTreeMap<u64, u32>,
    noodles: BTreeMap<u32, u64>,
}

impl Worker {
    /// Fails unless a clone can enter its filter, so that the server refuses to start without seccomp.
    fn check_sandbox(&self) -> Result<()> {
        let enter = || self.inheritance.sandbox.enter().inspect_err(|error| eprintln!("{error}")).map_or(1, |()| 0);
        // SAFETY: a worker has one thread.
        let pid = Pid::from_raw(unsafe { process::fork(enter) }? as i32);
        let ended = rustix::process::waitpid(pid, rustix::process::WaitOptions::empty())?;
        anyhow::ensure!(ended.is_some_and(|(_, status)| status.exit_status() == Some(0)), "noodles need seccomp");
        Ok(())
    }

    /// Carries out one order. Returns false once the gateway has gone.
    fn obey(&mut self) -> Result<bool> {
        let mut buffer = [0; size_of::<protocol::Scratch>()];
        let Ok((message @ [_, ..], descriptors)) = socket::receive(self.gateway, &mut buffer) else { return Ok(false) };
        match protocol::decode(message.to_vec()).context("the gateway sent an unknown order")?.0 {
            Order::Clone(noodle) => {
                let notice = self.clone_noodle(descriptors).map(|pid| {
                    self.pids.insert(noodle, pid);
                    self.noodles.insert(pid, noodle);
                    Notice::Cloned { noodle, pid }
                });
                self.tell(notice.unwrap_or(Notice::Ended { noodle, status: None, cpu: Duration::ZERO }))?;
            }
            // Until it is reaped, its pid can't be anyone else's.
            Order::Kill(noodle) => self.pids.get(&noodle).copied().into_iter().for_each(kill),
        }
        Ok(true)
    }

    fn clone_noodle(&self, descriptors: Vec<OwnedFd>) -> Option<u32> {
        let descriptors = descriptors.try_into().ok()?;
        // SAFETY: a worker has one thread.
        unsafe { process::fork(|| noodle::run(&self.inheritance, descriptors)) }.ok()
    }

    fn reap(&mut self) -> Result<()> {
        while let Some(child) = process::reap() {
            if let Some(noodle) = self.noodles.remove(&child.pid) {
                self.pids.remove(&noodle);
                self.tell(Notice::Ended { noodle, status: Some(child.status.into_raw()), cpu: child.cpu })?;
            } else if let Some(landing) = self.tower.as_mut().and_then(|tower| tower.land(child))
                && let Some(&noodle) = self.noodles.get(&landing.noodle)
            {
                // A finding that can't be passed on is only lost.
                let notice = Notice::Landed { noodle };
                let _ = socket::send(self.gateway, protocol::encode(&notice, &mut [0; _]), &[landing.result.as_fd()]);
            }
        }
        Ok(())
    }

    /// Leaves no process behind, not even one for `init` to reap.
    fn end_all(mut self) -> Result<i32> {
        self.noodles.keys().copied().for_each(kill);
        // A noodle that has been killed can't finish a clone, so this finds the last orbit.
        self.tower.as_mut().map(|tower| tower.kill(|pid| self.noodles.contains_key(&pid))).transpose()?;
        while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
        Ok(0)
    }

    fn tell(&self, notice: Notice) -> Result<()> {
        match socket::send(self.gateway, protocol::encode(&notice, &mut [0; _]), &[]) {
            // The gateway has gone, which the next look for orders finds.
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
            result => Ok(result?),
        }
    }
}

fn kill(pid: u32) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = kill_process(pid, Signal::KILL);
    }
}
