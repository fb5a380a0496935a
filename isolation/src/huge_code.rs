//! Putting a program's code on huge pages, so that its forks inherit it already mapped.
//!
//! A fork gets no page-table entries for file mappings, and takes a fault for every few pages of code that it runs.
//! That is half of a cold start, and mapping it all in advance costs more still. Anonymous huge pages are inherited,
//! at one entry for each 2 MiB, and spare the processor's TLB as well.

use crate::Mapping;
use crate::mapping::protect;
use crate::maps::Maps;
use crate::process::check;
use rustix::mm::{self, Advice, MprotectFlags, MremapFlags};
use std::io;

const HUGE_PAGE: usize = 2 << 20;

/// Replaces the program's code with a copy of itself. If that fails, as it does where the kernel is older than 6.1 or
/// has no huge page free, the code stays as it was.
///
/// # Safety
/// The process must have one thread, so that nothing is mapped where the copy was before its room is unmapped.
pub unsafe fn move_code_to_huge_pages() -> io::Result<()> {
    let here = move_code_to_huge_pages as *const () as usize;
    let code = Maps::open()?.read()?.into_iter().find(|area| area.range.contains(&here));
    let code = code.ok_or(io::ErrorKind::NotFound)?.range;
    let start = code.start.next_multiple_of(HUGE_PAGE);
    let len = code.end.saturating_sub(start) / HUGE_PAGE * HUGE_PAGE;
    let room = Mapping::private(len + HUGE_PAGE)?;
    let copy = room.range().start.next_multiple_of(HUGE_PAGE);
    // SAFETY: the copy lies in `room`, which nothing else uses. It replaces the code in one step and with the same
    // bytes, so whatever is running there, this function included, carries on.
    unsafe {
        mm::madvise(copy as *mut _, len, Advice::LinuxHugepage)?;
        (copy as *mut u8).copy_from_nonoverlapping(start as *const u8, len);
        check(libc::madvise(copy as *mut _, len, libc::MADV_COLLAPSE).into())?;
        protect(copy..copy + len, MprotectFlags::READ | MprotectFlags::EXEC)?;
        mm::mremap_fixed(copy as *mut _, len, len, MremapFlags::MAYMOVE, start as *mut _)?;
    }
    Ok(())
}
