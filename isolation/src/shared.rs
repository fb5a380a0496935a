//! Memory that two processes share, where neither can pull it from under the other.

use crate::{Access, Mapping};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::mm::{Advice, ProtFlags, madvise};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A shared mapping. The other side may change any byte at any time, so bytes only ever leave it as copies.
#[derive(Debug)]
pub struct Shared(Mapping);

impl Shared {
    /// Makes zeroed memory, and the descriptor from which another process can [`Shared::open`] it.
    pub fn create(bytes: usize) -> io::Result<(Shared, OwnedFd)> {
        let file = memfd_create(c"linguine", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, bytes as u64)?;
        // Shrinking the file would turn this side's next access into a SIGBUS.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Shared::open(&file)?, file))
    }

    /// Maps all of the memory behind a descriptor from [`Shared::create`].
    pub fn open(file: impl AsFd) -> io::Result<Shared> {
        Shared::open_for(file, Access::Write)
    }

    /// With [`Access::Read`], a write is a fault.
    pub(crate) fn open_for(file: impl AsFd, access: Access) -> io::Result<Shared> {
        let write = if access == Access::Write { ProtFlags::WRITE } else { ProtFlags::empty() };
        let bytes = fstat(&file)?.st_size as usize;
        Mapping::of_file(file.as_fd(), bytes, ProtFlags::READ | write).map(Shared)
    }

    /// Leaves the memory out of every process that this one forks.
    pub fn keep_from_children(&self) -> io::Result<()> {
        // SAFETY: the pages are this value's, and nothing changes for this process.
        Ok(unsafe { madvise(self.at(0, 0).cast(), self.0.range().len(), Advice::LinuxDontFork) }?)
    }

    /// The memory's addresses in this process.
    pub fn range(&self) -> Range<usize> {
        self.0.range()
    }

    /// The 64-bit word at a byte offset. Panics if it is outside the memory or misaligned.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: in bounds and aligned; the mapping lives as long as `self`; any bits are a valid value.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8).cast()) }
    }

    /// The 32-bit word at a byte offset. Panics if it is outside the memory or misaligned.
    #[inline]
    pub fn half_word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: as in `word`.
        unsafe { AtomicU32::from_ptr(self.at(offset, 4).cast()) }
    }

    /// Copies bytes in.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: in bounds, and no reference to these bytes exists. A racing writer can only garble them.
        unsafe { self.at(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// Copies `len` bytes out, to the end of `into`.
    #[inline]
    pub fn read(&self, offset: usize, len: usize, into: &mut Vec<u8>) {
        into.reserve(len);
        // SAFETY: the source is in bounds and always initialised, and the room was just reserved. A racing writer can
        // only garble the copy, which is all that anyone looks at.
        unsafe {
            into.as_mut_ptr().add(into.len()).copy_from_nonoverlapping(self.at(offset, len), len);
            into.set_len(into.len() + len);
        }
    }

    /// Copies bytes out, until `into` is full.
    #[inline]
    pub fn read_exact(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: as in `read`.
        unsafe { into.as_mut_ptr().copy_from_nonoverlapping(self.at(offset, into.len()), into.len()) }
    }

    /// Frees whole pages for both sides. They read as zeros afterwards.
    pub fn free(&self, pages: Range<usize>) -> io::Result<()> {
        // SAFETY: in bounds, and to this side it is just one more way for the bytes to change.
        Ok(unsafe { madvise(self.at(pages.start, pages.len()).cast(), pages.len(), Advice::LinuxRemove) }?)
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        let range = self.0.range();
        assert!(offset <= range.len() && len <= range.len() - offset);
        (range.start + offset) as *mut u8
    }
}
