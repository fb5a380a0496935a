//! Making, trimming and reaping the processes that noodles are.

use rustix::process::{self, DumpableBehavior, Gid, Pid, Resource, Rlimit, Signal, Uid};
use rustix::thread;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// The user and group that own nothing.
const NOBODY: u32 = 65534;

/// The name that this process was started under. Asking allocates nothing.
pub fn invoked_as() -> &'static CStr {
    unsafe extern "C" {
        static program_invocation_name: *const libc::c_char;
    }
    // SAFETY: the C library points it at `argv[0]`, or at an empty string, before `main`.
    unsafe { CStr::from_ptr(program_invocation_name) }
}

/// Clones this process, runs `child` in the clone, and returns its pid. The clone dies when this thread does.
///
/// # Safety
/// The process must have one thread, or `child` must take no lock that another may hold.
pub unsafe fn fork(child: impl FnOnce() -> i32) -> io::Result<u32> {
    let parent = process::getpid();
    // SAFETY: the clone needs no lock that is held by a thread that it lacks.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 if follow(parent).is_err() => exit(1),
        // A panic must not unwind into the parent's frames.
        0 => exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(101)),
        pid => Ok(pid as u32),
    }
}

/// Has the kernel kill this process when the thread that made it ends.
pub(crate) fn die_with_parent() -> io::Result<()> {
    Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Has the kernel kill this process with the thread of `parent` that made it, and fails if that has ended already.
/// Changing user undoes this.
pub fn follow(parent: Pid) -> io::Result<()> {
    die_with_parent()?;
    if process::getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
}

/// Ends the process at once, running no destructor or exit handler.
pub fn exit(code: i32) -> ! {
    // SAFETY: always sound.
    unsafe { libc::_exit(code) }
}

/// Closes every descriptor but those in `keep`.
///
/// # Safety
/// No owner of another descriptor may use or drop it afterwards.
pub unsafe fn close_all_but(keep: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut first = 0;
    loop {
        let kept = keep.iter().map(|fd| fd.as_raw_fd() as u32).filter(|fd| *fd >= first).min();
        if kept != Some(first) {
            // SAFETY: the caller's promise.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, kept.map_or(u32::MAX, |fd| fd - 1), 0) })?;
        }
        let Some(kept) = kept else { return Ok(()) };
        first = kept + 1;
    }
}

/// Gives up root and every capability for good, and stops other processes from tracing or dumping this one.
/// The process must have one thread.
pub fn drop_privileges() -> io::Result<()> {
    if process::geteuid().is_root() {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        let changed = thread::set_thread_groups(&[])
            .and_then(|()| thread::set_thread_res_gid(group, group, group))
            .and_then(|()| thread::set_thread_res_uid(user, user, user));
        match changed {
            // A user namespace may have no other user to become. Its root is nobody special outside it.
            Ok(()) | Err(rustix::io::Errno::INVAL | rustix::io::Errno::PERM) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let none = thread::CapabilitySet::empty();
    thread::set_capabilities(None, thread::CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    thread::set_no_new_privs(true)?;
    for resource in [Resource::Core, Resource::Nice, Resource::Rtprio] {
        limit(resource, 0)?;
    }
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Has the kernel kill this process, and what it starts, well before its parent when the machine's memory runs out.
pub(crate) fn die_first_for_memory() -> io::Result<()> {
    const SCORE: &str = "/proc/self/oom_score_adj";
    let inherited: i32 = std::fs::read_to_string(SCORE)?.trim().parse().map_err(io::Error::other)?;
    // In thousandths of the machine's memory.
    std::fs::write(SCORE, (inherited + 500).min(1000).to_string())
}

/// Has a fault end the process at once. A handler that meets a fault which isn't its own removes itself and returns, so
/// under a filter that fails the removal, the fault would repeat for ever. There, `abort` ends in a fault too.
pub fn die_of_faults() {
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
        // SAFETY: the default action runs no code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// The bytes of private memory and page tables that the kernel counts for a process, or `None` once it is gone.
pub fn memory_of(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let bytes = |name: &str| {
        let size = status.lines().find_map(|line| line.strip_prefix(name))?;
        Some(size.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
    };
    ["RssAnon:", "VmSwap:", "VmPTE:"].into_iter().map(bytes).sum()
}

/// Lowers a resource limit for good.
pub fn limit(resource: Resource, most: u64) -> io::Result<()> {
    match process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) }) {
        // It is lower already.
        Err(rustix::io::Errno::PERM) => Ok(()),
        result => Ok(result?),
    }
}

/// Asks for this thread, and what it starts, to run in slices of 100 µs, so that it gets a core soon after it wakes.
/// Kernels before 6.12 accept the request and ignore it.
pub fn prefer_short_slices() {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: 100_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the structure is valid, and states its own size. A refusal only costs latency.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

/// A descriptor that is readable when a child has ended. Read it empty, then [`reap`]. The process must have one thread.
pub fn watch_children() -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised before use, and `signalfd` returns a descriptor that nothing else owns.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGCHLD);
        check(libc::sigprocmask(libc::SIG_SETMASK, &signals, std::ptr::null_mut()).into())?;
        let descriptor = libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
        check(descriptor.into()).map(|()| OwnedFd::from_raw_fd(descriptor))
    }
}

/// A child that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Reaped {
    pub pid: u32,
    pub status: ExitStatus,
    /// All the CPU time that the kernel counted for it.
    pub cpu: Duration,
}

/// Collects one child that has ended, if there is one.
pub fn reap() -> Option<Reaped> {
    // SAFETY: both results are valid to write, and all zeros is a valid `rusage`.
    let (pid, status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), status, usage)
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let cpu = time(usage.ru_utime) + time(usage.ru_stime);
    (pid > 0).then(|| Reaped { pid: pid as u32, status: ExitStatus::from_raw(status), cpu })
}

pub(crate) fn check(status: libc::c_long) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
