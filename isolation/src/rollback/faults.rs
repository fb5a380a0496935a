//! The handler that turns a first write into a hot page, and passes on every other fault.

use super::tracker::Tracker;
use crate::PAGE;
use crate::process::check;
use std::arch::x86_64::_rdtsc;
use std::io;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut libc::ucontext_t);

/// The signals that an instruction raises.
const FAULTS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
/// In an x86 page fault's error code: the access was a write.
const WRITE: i64 = 2;

static TRACKER: AtomicPtr<Tracker> = AtomicPtr::new(null_mut());
static EARLIER_HANDLER: AtomicUsize = AtomicUsize::new(0);
static SIGNAL_STACK: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Readies this thread, and any fork of it, for a snapshot. Call it once, after every other library has installed its
/// fault handlers and its signal stack, and before entering a sandbox.
pub fn prepare() -> io::Result<()> {
    // SAFETY: the structures are plain data that the kernel fills in, and the handler is async-signal-safe.
    unsafe {
        let mut stack: libc::stack_t = std::mem::zeroed();
        check(libc::sigaltstack(null(), &mut stack).into())?;
        if stack.ss_flags & libc::SS_DISABLE != 0 {
            return Err(io::Error::other("write tracking needs a signal stack"));
        }
        let start = stack.ss_sp as usize;
        SIGNAL_STACK[0].store(start - start % PAGE, Relaxed);
        SIGNAL_STACK[1].store((start + stack.ss_size).next_multiple_of(PAGE), Relaxed);

        for signal in FAULTS {
            let mut action: libc::sigaction = std::mem::zeroed();
            check(libc::sigaction(signal, null(), &mut action).into())?;
            if signal == libc::SIGSEGV {
                EARLIER_HANDLER
                    .store(if action.sa_flags & libc::SA_SIGINFO != 0 { action.sa_sigaction } else { 0 }, Relaxed);
                action.sa_sigaction = on_fault as Handler as usize;
                // The earlier handler may itself write to a protected page.
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
            }
            // There is one signal stack, so a timer must not switch away from a handler that is on it.
            libc::sigfillset(&mut action.sa_mask);
            FAULTS.iter().for_each(|fault| _ = libc::sigdelset(&mut action.sa_mask, *fault));
            check(libc::sigaction(signal, &action, null_mut()).into())?;
        }
    }
    leave_restartable_sequences()
}

/// The kernel writes to a thread's rseq area whenever it is scheduled, and kills a thread whose area is protected.
pub(crate) fn leave_restartable_sequences() -> io::Result<()> {
    const UNREGISTER: i32 = 1;
    const SIGNATURE: u32 = 0x5305_3053;
    // SAFETY: where the C library registers an area, it exports these two constants, and on x86-64 `pthread_self` is
    // the thread pointer that the offset counts from. It reads the area only to answer `sched_getcpu`, and checks it.
    unsafe {
        let offset = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr()).cast::<isize>().as_ref();
        let size = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_size".as_ptr()).cast::<u32>().as_ref();
        let (Some(offset), Some(size @ 1..)) = (offset, size.copied()) else { return Ok(()) };
        let area = (libc::pthread_self() as usize).wrapping_add_signed(*offset);
        // The kernel wants the length that was registered, which is 32 at the least.
        check(libc::syscall(libc::SYS_rseq, area, size.max(32), UNREGISTER, SIGNATURE))
    }
}

/// Lets every signal through again. Call it after jumping out of code that may have been in a fault's handler.
pub fn unblock_signals() {
    // SAFETY: the set is initialised before use.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_UNBLOCK, &all, null_mut());
    }
}

pub(super) fn signal_stack() -> Range<usize> {
    SIGNAL_STACK[0].load(Relaxed)..SIGNAL_STACK[1].load(Relaxed)
}

/// # Safety
/// [`prepare`] must have run, and the process must have one thread.
pub(super) unsafe fn track(tracker: &'static Tracker) -> io::Result<()> {
    TRACKER.store(std::ptr::from_ref(tracker).cast_mut(), Relaxed);
    // SAFETY: the handler now knows the tracker, which is new.
    unsafe { tracker.protect_all() }
}

extern "C" fn on_fault(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes valid structures, a tracker is never freed, and the earlier handler asked for these
    // same three arguments.
    unsafe {
        let started = _rdtsc();
        if let Some(tracker) = TRACKER.load(Relaxed).as_ref()
            && (*context).uc_mcontext.gregs[libc::REG_ERR as usize] & WRITE != 0
            && tracker.heat((*info).si_addr() as usize)
        {
            return tracker.count_fault(_rdtsc().saturating_sub(started));
        }
        match EARLIER_HANDLER.load(Relaxed) {
            libc::SIG_DFL | libc::SIG_IGN => crate::process::exit(128 + signal),
            handler => std::mem::transmute::<usize, Handler>(handler)(signal, info, context),
        }
    }
}
