//! Checking a rollback by other means than those that did it. This reads every tracked page, so it is for an orbit.

use super::Snapshot;
use crate::PAGE;
use crate::mapping::protect;
use rustix::mm::MprotectFlags;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::slice;

impl Snapshot {
    /// Compares memory with the snapshot: each hot page must equal its saved copy, each other page must still be
    /// protected, and grown memory must be closed and zero. If so, returns a digest of all the tracked memory, which
    /// must be the same at every audit of one snapshot.
    ///
    /// # Safety
    /// It must run straight after a rollback, in a copy of the process that does nothing else afterwards.
    pub unsafe fn audit(&self) -> Option<u64> {
        let mut digest = DefaultHasher::new();
        for region in self.tracker.ranges() {
            // SAFETY: tracked memory is readable, and nothing else runs.
            digest.write(unsafe { bytes(region) });
        }
        // SAFETY: the caller's promise: nothing needs these pages any more.
        let sound = unsafe {
            self.tracker.hot_pages_are_unchanged()
                && self.tracker.cold_pages().all(|page| !is_writable(page))
                && self.growth.iter().all(|growth| is_closed_and_zero(growth.resident_range()))
        };
        sound.then(|| digest.finish())
    }
}

/// # Safety
/// The pages must be readable, and stay unchanged.
unsafe fn bytes<'a>(pages: Range<usize>) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(pages.start as *const u8, pages.len()) }
}

/// Asks the kernel to write there, which unlike a store of our own takes no fault.
///
/// # Safety
/// Nothing may rely on what the page holds.
unsafe fn is_writable(page: usize) -> bool {
    let status: isize;
    // SAFETY: the caller's promise. The C library's wrapper would write `errno`, and so heat a page.
    unsafe {
        std::arch::asm!("syscall", inlateout("rax") libc::SYS_clock_getres as isize => status,
            in("rdi") libc::CLOCK_MONOTONIC, in("rsi") page, out("rcx") _, out("r11") _, options(nostack));
    }
    status == 0
}

/// # Safety
/// Nothing may use the reserve that `pages` begins.
unsafe fn is_closed_and_zero(pages: Range<usize>) -> bool {
    // SAFETY: the caller's promise, and the pages are read only once they are readable.
    unsafe {
        (pages.start..pages.end + PAGE).step_by(PAGE).all(|page| !is_writable(page))
            && protect(pages.clone(), MprotectFlags::READ).is_ok()
            && bytes(pages).chunks(PAGE).all(|page| page == [0; PAGE])
    }
}
