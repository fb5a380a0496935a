//! Cutting a forked process down to a policy.
//!
//! The heap, the stack and the thread's own block may all be among what goes, so the process first moves to a *camp*,
//! one new mapping with all that it needs:
//!
//! ```text
//!   low │ guard │ stack │ thread-locals │ thread block │ steps │ filter │ high
//! ```

use super::policy::{Policy, Step};
use crate::mapping::protect;
use crate::maps::Maps;
use crate::process::check;
use crate::sandbox::{Filter, Sandbox};
use crate::{Mapping, PAGE, rollback};
use corosensei::stack::{Stack, StackPointer};
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::{io, ptr, slice};

const STACK_BYTES: usize = 2 << 20;
/// Ample for the thread-locals of the program and its libraries, and for the C library's block above them.
const THREAD_BYTES: usize = 256 << 10;
/// Room for a step for each of the million mappings that some systems allow. Untouched pages cost nothing.
const LIST_BYTES: usize = 32 << 20;
const ARCH_SET_FS: i32 = 0x1002;

/// The pages of every loaded object's code and constants, and of the C library's variables.
pub(super) fn program() -> Vec<Range<usize>> {
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> i32 {
        // SAFETY: the loader passes a valid description of an object, and `program` passes its vector.
        let (base, name, segments, found) = unsafe {
            let object = &*object;
            let segments = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            (object.dlpi_addr, CStr::from_ptr(object.dlpi_name), segments, &mut *found.cast::<Vec<Range<usize>>>())
        };
        let is_libc = name.to_bytes().ends_with(b"/libc.so.6");
        for segment in segments {
            let start = (base + segment.p_vaddr) as usize;
            let (first, end) = (start - start % PAGE, start + segment.p_memsz as usize);
            match segment.p_type {
                libc::PT_LOAD if is_libc || segment.p_flags & libc::PF_W == 0 => {
                    found.push(first..end.next_multiple_of(PAGE));
                }
                // Constants that the loader filled in. A last, partial page also holds variables.
                libc::PT_GNU_RELRO => found.push(first..end - end % PAGE),
                _ => {}
            }
        }
        0
    }
    let mut found: Vec<Range<usize>> = Vec::new();
    // SAFETY: `visit` has the right signature, and is given the vector that it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

struct CampStack(Range<usize>);

// SAFETY: `trim` makes it from page-aligned addresses whose first page is inaccessible.
unsafe impl Stack for CampStack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.0.end).expect("a mapping is not at zero")
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0.start).expect("a mapping is not at zero")
    }
}

/// Applies `policy`, and then runs `next` on the camp's stack with the result and a copy of the sandbox's filter.
/// Returns only an error from before anything was cut.
///
/// # Safety
/// The process must have one thread. `next` must use only what the policy keeps, and must end the process.
pub(super) unsafe fn trim(
    policy: &Policy,
    program: &[Range<usize>],
    maps: Maps,
    sandbox: &Sandbox,
    next: impl FnOnce(io::Result<()>, Filter<'_>),
) -> io::Result<()> {
    let camp = Mapping::reserved(PAGE + STACK_BYTES + THREAD_BYTES + LIST_BYTES)?;
    camp.open(camp.range().start + PAGE..camp.range().end)?;
    let camp = camp.leak();
    let steps = policy.steps(&maps.read()?, &[program, slice::from_ref(&camp)].concat());
    drop(maps);
    let filter = sandbox.filter().0;
    if size_of_val(&steps[..]) + size_of_val(filter) > LIST_BYTES {
        return Err(rustix::io::Errno::NOMEM.into());
    }

    let stack = camp.start..camp.start + PAGE + STACK_BYTES;
    // SAFETY: always sound.
    let old_thread = unsafe { libc::pthread_self() } as usize;
    let loses_thread = steps.iter().any(|step| matches!(step, Step::Unmap(pages) if pages.contains(&old_thread)));
    let new_thread = loses_thread.then_some(stack.end + THREAD_BYTES - 2 * PAGE);
    // SAFETY: the camp has room for both lists, and a `Step`'s size keeps the second aligned.
    let (steps, filter) = unsafe {
        let steps = copy_to(stack.end + THREAD_BYTES, &steps);
        (steps, copy_to(steps.as_ptr_range().end as usize, filter))
    };
    forget_signals()?;
    rollback::leave_restartable_sequences()?;
    // SAFETY: nothing returns from the camp's stack, and the caller's promise covers `next`.
    corosensei::on_stack(CampStack(stack), move || next(unsafe { cut(steps, new_thread) }, Filter(filter)));
    Ok(())
}

/// # Safety
/// `address` must be aligned, with room for `items` that is never used for anything else.
unsafe fn copy_to<T>(address: usize, items: &[T]) -> &'static [T] {
    // SAFETY: the caller's promise. The copies are never dropped.
    unsafe {
        (address as *mut T).copy_from_nonoverlapping(items.as_ptr(), items.len());
        slice::from_raw_parts(address as *const T, items.len())
    }
}

/// The parent's handlers, and their stack, would use memory that is about to go.
fn forget_signals() -> io::Result<()> {
    let no_stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: default actions run no code here. Signals that can't be handled just refuse.
    unsafe {
        (1..=libc::SIGRTMAX()).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        check(libc::sigaltstack(&no_stack, ptr::null_mut()).into())
    }
}

/// # Safety
/// Nothing may use what the steps take away. `new_thread` must lie within zeroed memory with room on both sides.
unsafe fn cut(steps: &[Step], new_thread: Option<usize>) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(block) = new_thread {
            // The C library keeps `errno` and its stack guard beside the thread pointer, and finds the block itself
            // through its first and third words.
            (block as *mut [usize; 3]).write([block, 0, block]);
            check(libc::syscall(libc::SYS_arch_prctl, ARCH_SET_FS, block))?;
        }
        steps.iter().try_for_each(|step| match step {
            Step::Unmap(pages) => Ok(rustix::mm::munmap(pages.start as *mut _, pages.len())?),
            Step::Protect(pages, permissions) => protect(pages.clone(), *permissions),
        })
    }
}
