//! Lending a descriptor to a library that can only open a file by its path.
//!
//! A noodle's filter answers `openat` and `statx` with `SIGSYS`. While a loan lasts, the handler answers one `openat` with
//! the lent descriptor, whatever the path, and `statx` with that file's size. At any other time it ends the process.

use crate::process::{check, exit};
use std::io;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

const NO_LOAN: i32 = -1;
/// A signal's `si_code` when a filter raised it.
const SYS_SECCOMP: i32 = 1;
static LENT: AtomicI32 = AtomicI32::new(NO_LOAN);
static OPENED: AtomicBool = AtomicBool::new(false);

/// Installs the handler. Call it before entering the sandbox.
pub fn accept_loan() -> io::Result<()> {
    // SAFETY: all zeros is a valid `sigaction`, and the handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_forbidden_call as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigfillset(&mut action.sa_mask);
        check(libc::sigaction(libc::SIGSYS, &action, std::ptr::null_mut()).into())
    }
}

/// Runs `open`, which must open exactly one path, and gets `file` for it.
pub fn lend<R>(file: OwnedFd, open: impl FnOnce() -> R) -> R {
    OPENED.store(false, Relaxed);
    LENT.store(file.into_raw_fd(), Relaxed);
    let result = open();
    LENT.store(NO_LOAN, Relaxed);
    result
}

extern "C" fn on_forbidden_call(_: i32, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes a valid structure.
    if unsafe { (*info).si_code } != SYS_SECCOMP {
        // Another process sent it, so no system call is waiting for an answer.
        exit(128 + libc::SIGSYS);
    }
    // SAFETY: the kernel passes the interrupted context, with the call's number and arguments still in its registers.
    let registers = unsafe { &mut (*context).uc_mcontext.gregs };
    let lent = LENT.load(Relaxed);
    registers[libc::REG_RAX as usize] = match registers[libc::REG_RAX as usize] {
        libc::SYS_openat if lent != NO_LOAN && !OPENED.swap(true, Relaxed) => lent.into(),
        libc::SYS_statx if lent != NO_LOAN && registers[libc::REG_RDI as usize] as i32 == lent => {
            // SAFETY: the loan keeps the descriptor open, and the fifth argument is the caller's buffer.
            unsafe { describe(BorrowedFd::borrow_raw(lent), registers[libc::REG_R8 as usize] as *mut libc::statx) }
        }
        // The filter answers this call by ending the process.
        // SAFETY: `getppid` takes no arguments and changes nothing.
        _ => unsafe { libc::syscall(libc::SYS_getppid) },
    };
}

/// # Safety
/// `into` must be valid to write.
unsafe fn describe(file: BorrowedFd<'_>, into: *mut libc::statx) -> i64 {
    match rustix::fs::fstat(file) {
        // SAFETY: the caller's promise, and all zeros is a valid `statx`.
        Ok(status) => unsafe {
            into.write_bytes(0, 1);
            (*into).stx_mask = libc::STATX_TYPE | libc::STATX_MODE | libc::STATX_SIZE;
            (*into).stx_mode = status.st_mode as u16;
            (*into).stx_size = status.st_size as u64;
            0
        },
        Err(error) => -i64::from(error.raw_os_error()),
    }
}
