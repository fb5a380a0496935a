//! An owned range of the address space.

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

/// The bytes in a page.
pub const PAGE: usize = 4096;

/// Pages that are unmapped on drop.
#[derive(Debug)]
pub struct Mapping(Range<usize>);

impl Mapping {
    /// Private, zeroed, writable pages, which cost nothing until they are touched.
    pub fn private(bytes: usize) -> io::Result<Mapping> {
        Mapping::anonymous(bytes, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// Addresses that can't be read or written until [`Mapping::open`] says so.
    pub fn reserved(bytes: usize) -> io::Result<Mapping> {
        Mapping::anonymous(bytes, ProtFlags::empty())
    }

    fn anonymous(bytes: usize, access: ProtFlags) -> io::Result<Mapping> {
        let (bytes, flags) = (bytes.next_multiple_of(PAGE), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mm::mmap_anonymous(std::ptr::null_mut(), bytes, access, flags) }? as usize;
        Ok(Mapping(start..start + bytes))
    }

    pub(crate) fn of_file(file: BorrowedFd<'_>, bytes: usize, access: ProtFlags) -> io::Result<Mapping> {
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mm::mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, file, 0) }? as usize;
        Ok(Mapping(start..start + bytes))
    }

    /// The mapping's addresses.
    pub fn range(&self) -> Range<usize> {
        self.0.clone()
    }

    /// Makes whole pages of this mapping readable and writable.
    pub fn open(&self, pages: Range<usize>) -> io::Result<()> {
        assert!(self.0.start <= pages.start && pages.end <= self.0.end);
        // SAFETY: the pages are this mapping's, and adding access invalidates nothing.
        unsafe { protect(pages, MprotectFlags::READ | MprotectFlags::WRITE) }
    }

    /// Keeps the pages mapped for the rest of the process's life.
    pub fn leak(self) -> Range<usize> {
        std::mem::ManuallyDrop::new(self).range()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are this value's, and every borrow of them ends with it.
        let _ = unsafe { mm::munmap(self.0.start as *mut _, self.0.len()) };
    }
}

/// # Safety
/// Nothing may use the pages in a way that `access` forbids, unless a fault handler expects it.
pub(crate) unsafe fn protect(pages: Range<usize>, access: MprotectFlags) -> io::Result<()> {
    // SAFETY: the caller's promise.
    Ok(unsafe { mm::mprotect(pages.start as *mut _, pages.len(), access) }?)
}

/// Gives private pages back to the kernel. They read as zeros, or as their file, afterwards.
///
/// # Safety
/// Nothing may rely on what the pages hold.
pub unsafe fn discard(pages: Range<usize>) -> io::Result<()> {
    // SAFETY: the caller's promise.
    Ok(unsafe { mm::madvise(pages.start as *mut _, pages.len(), Advice::LinuxDontNeed) }?)
}
