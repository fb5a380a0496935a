//! Shared domains: memory with one owner, which grants others the right to read it, or to read and write it.
//!
//! A domain is a memfd, and a grant is a descriptor for it. The kernel won't map a read-only descriptor for writing or
//! let `mprotect` make it so, and so the holder's page tables enforce the grant. That holds for any holder that can't
//! open files, as no sandboxed noodle can.

use crate::{PAGE, Shared};
use rustix::fs::{Mode, SealFlags, fchmod, fcntl_get_seals};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

/// What a holder may do with some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    /// Reading too.
    Write,
}

/// The owner's side of a domain.
#[derive(Debug)]
pub struct Domain {
    grant: Grant,
    view: View,
}

impl Domain {
    /// Makes a zeroed domain of at least `bytes`.
    pub fn new(bytes: usize) -> io::Result<Domain> {
        let (_, write) =
            Shared::create(bytes.max(1).checked_next_multiple_of(PAGE).ok_or(io::ErrorKind::OutOfMemory)?)?;
        // Another user's process that can open files still can't reopen its descriptor for writing.
        fchmod(&write, Mode::RUSR)?;
        let read = File::open(format!("/proc/self/fd/{}", write.as_raw_fd()))?.into();
        let grant = Grant { read, write: Some(write) };
        Ok(Domain { view: grant.open()?, grant })
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn grant(&self, access: Access) -> io::Result<Grant> {
        self.grant.pass_on(access)
    }

    /// Revokes every grant, and all that was passed on from one. Grant again to those who should stay.
    ///
    /// Nothing can unmap another process's memory, so the contents move to a new domain and the old one is emptied.
    /// Old views read zeros, and what is written through them reaches neither the owner nor a new holder.
    pub fn revoke(&mut self) -> io::Result<()> {
        let bytes = self.view.range().len();
        let moved = Domain::new(bytes)?;
        let mut page = [0; PAGE];
        for offset in (0..bytes).step_by(PAGE) {
            self.view.read(offset, &mut page);
            if page != [0; PAGE] {
                moved.view.write(offset, &page)?;
            }
        }
        std::mem::replace(self, moved).view.memory.free(0..bytes)
    }
}

/// The right to map a domain. None of its methods allocates.
#[derive(Debug)]
pub struct Grant {
    pub(crate) read: OwnedFd,
    /// Beside the other, because a holder in a sandbox can't turn one kind of descriptor into another.
    pub(crate) write: Option<OwnedFd>,
}

impl Grant {
    pub fn access(&self) -> Access {
        if self.write.is_some() { Access::Write } else { Access::Read }
    }

    /// Makes a grant for someone else. Asking for more than this one has is `PermissionDenied`.
    pub fn pass_on(&self, access: Access) -> io::Result<Grant> {
        let write = match access {
            Access::Read => None,
            Access::Write => Some(self.write.as_ref().ok_or(io::ErrorKind::PermissionDenied)?.try_clone()?),
        };
        Ok(Grant { read: self.read.try_clone()?, write })
    }

    /// Maps the domain.
    pub fn open(&self) -> io::Result<View> {
        // The grant may have come from a noodle, which must not be able to shrink the file under the view.
        if !fcntl_get_seals(self)?.contains(SealFlags::SHRINK) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let view = View { memory: Shared::open_for(self, self.access())?, access: self.access() };
        // A child must get it by a grant, not by inheritance.
        view.memory.keep_from_children()?;
        Ok(view)
    }
}

/// The descriptor with all of the grant's rights.
impl AsFd for Grant {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.write.as_ref().unwrap_or(&self.read).as_fd()
    }
}

/// A domain as one holder has it mapped. A writer may change any byte at any time, so bytes only leave it as copies.
#[derive(Debug)]
pub struct View {
    memory: Shared,
    access: Access,
}

impl View {
    /// Maps a grant's descriptor for reading. It must have come straight from an owner that the caller trusts.
    pub fn read_only(descriptor: impl AsFd) -> io::Result<View> {
        Ok(View { memory: Shared::open_for(descriptor, Access::Read)?, access: Access::Read })
    }

    /// Reads a word in one piece, with no ordering. Panics if it is outside the domain or misaligned.
    #[inline]
    pub fn load(&self, offset: usize) -> u64 {
        self.memory.word(offset).load(Relaxed)
    }

    /// Writes a word as [`View::load`] reads it, or is `PermissionDenied`.
    #[inline]
    pub fn store(&self, offset: usize, word: u64) -> io::Result<()> {
        self.writable().map(|memory| memory.word(offset).store(word, Relaxed))
    }

    fn writable(&self) -> io::Result<&Shared> {
        (self.access == Access::Write).then_some(&self.memory).ok_or(io::ErrorKind::PermissionDenied.into())
    }

    /// Copies bytes out. Panics if they aren't all in the domain.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        self.memory.read_exact(offset, into);
    }

    /// Copies bytes in, or is `PermissionDenied`. Panics if they aren't all in the domain.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.writable().map(|memory| memory.write(offset, bytes))
    }

    /// The view's addresses.
    pub fn range(&self) -> Range<usize> {
        self.memory.range()
    }
}
