//! What a noodle may ask of the kernel.
//!
//! A sandbox is a seccomp filter that lists the allowed system calls; any other ends the process with `SIGSYS`.
//! Filters stack, so a later one can only take away.

mod lend;
mod rules;
pub mod support;

pub use lend::{accept_loan, lend};

use crate::orbit::Tower;
use crate::process::{self, check};
use rustix::thread::UnshareFlags;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

/// A compiled filter. Build it before forking, so that each noodle only has to enter it.
#[derive(Debug)]
pub struct Sandbox(BpfProgram);

impl Sandbox {
    /// For a noodle: it can load code from a descriptor that it is given, compute, keep time and talk over its queues.
    /// If its parent has a tower to answer it, it can also ask to launch an orbit.
    pub fn for_noodle(tower: Option<&Tower>) -> io::Result<Sandbox> {
        let orbits = tower.map_or_else(Vec::new, |_| rules::orbit());
        let Sandbox(rest) = Sandbox::new(rules::noodle(orbits), SeccompAction::Allow, SeccompAction::KillProcess)?;
        // A program has only two actions, and ends with the one for unlisted calls. Without that, it runs on into the next.
        let Sandbox(mut lent) = Sandbox::new(rules::lent(), SeccompAction::Trap, SeccompAction::KillProcess)?;
        lent.pop();
        Ok(Sandbox([lent, rest].concat()))
    }

    /// For a noodle that has its snapshot: nothing more may be mapped, since rollback wouldn't undo it.
    pub fn after_snapshot() -> io::Result<Sandbox> {
        Sandbox::new(rules::unlike_snapshot(), SeccompAction::KillProcess, SeccompAction::Allow)
    }

    /// The same for a noodle whose [calls map memory](crate::rollback::Plan::calls_map), which may never be code.
    pub fn after_snapshot_with_mapping() -> io::Result<Sandbox> {
        Sandbox::new(rules::unlike_snapshot_with_mapping(), SeccompAction::KillProcess, SeccompAction::Allow)
    }

    /// For a batch job, on the descriptors and threads that it already has. Other calls just fail.
    pub fn for_job() -> io::Result<Sandbox> {
        // Libraries have a fallback for this error.
        Sandbox::new(rules::job(), SeccompAction::Allow, SeccompAction::Errno(libc::ENOSYS as u32))
    }

    /// For a [`Task`](crate::noodle::Task): it can compute, use its link and map domains. Other calls just fail.
    pub fn for_task() -> io::Result<Sandbox> {
        Sandbox::new(rules::task(), SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32))
    }

    fn new(rules: rules::Rules, listed: SeccompAction, others: SeccompAction) -> io::Result<Sandbox> {
        // rustix asks the kernel for the page size and the fast clocks on first use, which no filter allows.
        let _ = (rustix::param::page_size(), crate::clock::now());
        let filter = SeccompFilter::new(rules.into_iter().collect(), others, listed, TargetArch::x86_64);
        filter.and_then(BpfProgram::try_from).map(Sandbox).map_err(io::Error::other)
    }

    /// Puts the calling thread, and all that it starts, under the filter for good.
    pub fn enter(&self) -> io::Result<()> {
        self.filter().enter()
    }

    /// Puts every thread of this process under the filter for good.
    pub fn enter_with_all_threads(&self) -> io::Result<()> {
        seccompiler::apply_filter_all_threads(&self.0).map_err(refused)
    }

    pub(crate) fn filter(&self) -> Filter<'_> {
        Filter(&self.0)
    }
}

/// A sandbox's program, wherever it is kept.
#[derive(Clone, Copy)]
pub(crate) struct Filter<'a>(pub(crate) seccompiler::BpfProgramRef<'a>);

impl Filter<'_> {
    pub(crate) fn enter(self) -> io::Result<()> {
        seccompiler::apply_filter(self.0).map_err(refused)
    }
}

fn refused(error: seccompiler::Error) -> io::Error {
    io::Error::other(format!("this kernel refuses a seccomp filter: {error}"))
}

/// Makes the launch of an orbit, by this thread or any that it starts, wait for an answer on the returned descriptor.
pub(crate) fn intercept_orbits() -> io::Result<OwnedFd> {
    // seccompiler has no name for this action, so another stands in for it.
    let Sandbox(mut program) = Sandbox::new(rules::orbit(), SeccompAction::Trace(0), SeccompAction::Allow)?;
    let returns = program.iter_mut().filter(|step| u32::from(step.code) == libc::BPF_RET | libc::BPF_K);
    returns.filter(|step| step.k == libc::SECCOMP_RET_TRACE).for_each(|step| step.k = libc::SECCOMP_RET_USER_NOTIF);
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the program is live, in the kernel's layout, and the result is a descriptor that nothing else owns.
    unsafe {
        let listener = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program);
        check(listener).map(|()| OwnedFd::from_raw_fd(listener as i32))
    }
}

/// The layers under a filter, for this process and all that it starts: empty namespaces and Landlock where the kernel
/// offers them, and no privileges. If memory runs out, it is killed before its parent. It must have one thread.
pub fn confine() -> io::Result<()> {
    let _ = process::die_first_for_memory();
    enter_namespaces_unprivileged()?;
    forbid_paths()
}

/// Drops privileges, and says whether there are new namespaces. Many systems, containers among them, allow none.
fn enter_namespaces_unprivileged() -> io::Result<bool> {
    let namespaces = UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
    // SAFETY: these flags don't unshare descriptors, which is what other code could be relying on.
    let enter = |flags| unsafe { rustix::thread::unshare_unsafe(flags) }.is_ok();
    // Only root can make them outright.
    let outright = enter(namespaces);
    // This can't wait: in a new user namespace root would seem to be nobody, and would have no other user to become.
    process::drop_privileges()?;
    if !outright && enter(namespaces | UnshareFlags::NEWUSER) {
        // A user namespace comes with every capability over it.
        return process::drop_privileges().map(|()| true);
    }
    Ok(outright)
}

/// Denies this process, and all that it starts, every path and TCP port, where the kernel has Landlock.
/// Only `/proc` stays readable, for a noodle to open the list of its mappings before it enters its filter.
fn forbid_paths() -> io::Result<()> {
    use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope};
    let restrict = || {
        let ruleset = Ruleset::default()
            .handle_access(AccessFs::from_all(ABI::V6))?
            .handle_access(AccessNet::from_all(ABI::V6))?
            .scope(Scope::from_all(ABI::V6))?;
        ruleset.create()?.add_rules(landlock::path_beneath_rules(["/proc"], AccessFs::ReadFile))?.restrict_self()
    };
    restrict().map(drop).map_err(io::Error::other)
}
