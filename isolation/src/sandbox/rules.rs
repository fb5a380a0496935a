//! The lists of system calls, each with its reason.

use libc::*;
use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

/// System calls, each with the cases that match it. No case means every case.
pub(super) type Rules = Vec<(c_long, Vec<SeccompRule>)>;

/// What any sandboxed process needs.
fn common() -> Rules {
    vec![
        // Sleeping and waking. No requeueing or priority inheritance, where the kernel's futex bugs have lived.
        (SYS_futex, [FUTEX_WAIT, FUTEX_WAKE, FUTEX_WAIT_BITSET].map(|op| case(&[(1, 0x7f, op)])).into()),
        // Giving the core away while polling, and between quanta.
        (SYS_sched_yield, vec![]),
        // Its own clocks: the meter reads the thread's. Other processes' clocks have negative ids.
        (SYS_clock_gettime, vec![case(&[(0, c_int::MIN, 0)])]),
        (SYS_clock_getres, vec![case(&[(0, c_int::MIN, 0)])]),
        // Private memory: code, linear memories and the heap. Shared anonymous memory would escape the data limit.
        (SYS_mmap, vec![private_memory()]),
        (SYS_munmap, vec![]),
        (SYS_brk, vec![]),
        // Growing a linear memory, tracking writes, and making loaded code executable.
        (SYS_mprotect, vec![]),
        // Giving pages back.
        (SYS_madvise, vec![case(&[(2, !0, MADV_DONTNEED)])]),
        // Its doorbell, or a job's output. It holds no other descriptor that it can write.
        (SYS_write, vec![]),
        // Dropping the descriptors that it started from.
        (SYS_close, vec![]),
        // Seeding hash tables.
        (SYS_getrandom, vec![]),
        // Returning from the timer's and the faults' handlers, and carrying on a wait that one interrupted.
        (SYS_rt_sigreturn, vec![]),
        (SYS_restart_syscall, vec![]),
        (SYS_exit_group, vec![]),
    ]
}

pub(super) fn noodle(orbits: Rules) -> Rules {
    let own = vec![
        // The timer that preempts its calls.
        (SYS_timer_settime, vec![]),
        // Letting the timer through again, after a call was abandoned inside a handler.
        (SYS_rt_sigprocmask, vec![case(&[(0, !0, SIG_UNBLOCK)])]),
        // Telling the scheduler which core it is on, where the kernel offers no quicker way.
        (SYS_getcpu, vec![]),
        // Finding which grown pages a call touched.
        (SYS_mincore, vec![]),
        // Private memory, and reading the domains that it is granted.
        (SYS_mmap, vec![private_memory(), case(&[(2, !0, PROT_READ), (3, !0, MAP_SHARED)])]),
        // Receiving its function's descriptor, once.
        (SYS_recvmsg, vec![]),
        // That file's size. `statx` could look up a path as well, so the lender answers it with this.
        (SYS_fstat, vec![]),
        // Reading the list of its own mappings, for the snapshot.
        (SYS_pread64, vec![]),
        // Capping its own private memory. Without privilege a limit can only fall.
        (SYS_prlimit64, vec![case(&[(0, !0, 0), (1, !0, RLIMIT_DATA as c_int)])]),
        // A step before adding a filter; and an orbit asking to die with the worker, which can't be taken back.
        (SYS_prctl, vec![case(&[(0, !0, PR_SET_NO_NEW_PRIVS)]), case(&[(0, !0, PR_SET_PDEATHSIG), (1, !0, SIGKILL)])]),
        // Adding the filter that follows the snapshot.
        (SYS_seccomp, vec![case(&[(0, !0, SECCOMP_SET_MODE_FILTER as c_int), (1, !0, 0)])]),
    ];
    common().into_iter().filter(|(call, _)| *call != SYS_mmap).chain(own).chain(orbits).collect()
}

/// What a noodle's own handler answers, for the library that loads its function. The kernel carries out neither.
pub(super) fn lent() -> Rules {
    vec![(SYS_openat, vec![]), (SYS_statx, vec![])]
}

pub(super) fn orbit() -> Rules {
    // A copy of itself that shares nothing and is its worker's child. The worker's own filter makes it wait for leave.
    vec![(SYS_clone, vec![case(&[(0, !0, crate::orbit::CLONE_FLAGS)])])]
}

/// What a noodle gives up at its snapshot.
pub(super) fn unlike_snapshot() -> Rules {
    // A rollback wouldn't undo these.
    [unlike_any_snapshot(), vec![(SYS_mmap, vec![]), (SYS_munmap, vec![])]].concat()
}

/// The same, where calls map private memory and rollback unmaps it.
pub(super) fn unlike_snapshot_with_mapping() -> Rules {
    // All its code is loaded, and all its domains are mapped.
    [unlike_any_snapshot(), vec![(SYS_mmap, vec![executable(), case(&[(3, MAP_SHARED, MAP_SHARED)])])]].concat()
}

fn unlike_any_snapshot() -> Rules {
    let own = vec![
        // A rollback wouldn't undo these.
        (SYS_brk, vec![]),
        (SYS_close, vec![]),
        // All its code is loaded.
        (SYS_mprotect, vec![executable()]),
        // Each further filter would take kernel memory.
        (SYS_seccomp, vec![]),
    ];
    [own, lent()].concat()
}

pub(super) fn job() -> Rules {
    let own = vec![
        // Its input.
        (SYS_read, vec![]),
        // What the C library does as a thread starts, which one may still be doing, and ends.
        (SYS_rt_sigprocmask, vec![]),
        (SYS_sigaltstack, vec![]),
        (SYS_set_robust_list, vec![]),
        (SYS_rseq, vec![]),
        (SYS_gettid, vec![]),
        (SYS_exit, vec![]),
    ];
    [common(), own].concat()
}

pub(super) fn task() -> Rules {
    let own = vec![
        // Its link. It can't make another socket, and this one is connected for good.
        (SYS_recvmsg, vec![]),
        (SYS_sendmsg, vec![]),
        // Private memory, and the domains that it is granted, which the kernel maps only as their descriptors allow.
        (SYS_mmap, vec![]),
        // Checking a grant, and passing it on.
        (SYS_fstat, vec![]),
        (SYS_fcntl, [F_GET_SEALS, F_GETFD, F_DUPFD_CLOEXEC].map(|command| case(&[(1, !0, command)])).into()),
        // Giving pages back, and marking a domain. `MADV_REMOVE` would empty a downgraded shared mapping.
        (SYS_madvise, [MADV_DONTNEED, MADV_DONTFORK].map(|advice| case(&[(2, !0, advice)])).into()),
    ];
    // `mprotect` would undo a downgrade.
    let inherited = common().into_iter().filter(|(call, _)| ![SYS_mprotect, SYS_mmap, SYS_madvise].contains(call));
    inherited.chain(own).collect()
}

/// A stack would escape the data limit, and the machine's reserved huge pages aren't counted as the process's memory.
fn private_memory() -> SeccompRule {
    case(&[(3, MAP_TYPE | MAP_GROWSDOWN | MAP_HUGETLB, MAP_PRIVATE)])
}

fn executable() -> SeccompRule {
    case(&[(2, PROT_EXEC, PROT_EXEC)])
}

/// Matches when, for each `(argument, mask, value)`, the argument's masked low half is the value.
fn case(conditions: &[(u8, c_int, c_int)]) -> SeccompRule {
    let condition = |&(argument, mask, value): &(u8, c_int, c_int)| {
        let masked = SeccompCmpOp::MaskedEq(u64::from(mask as u32));
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, masked, u64::from(value as u32))
    };
    let conditions: Result<_, _> = conditions.iter().map(condition).collect();
    conditions.and_then(SeccompRule::new).expect("the lists name only arguments that exist")
}
