//! Undoing the growth of a mapping into the reserve behind it.
//!
//! Tracking grown pages one fault at a time would be ruinous, and they were all zeros anyway. So they are zeroed and
//! closed. Up to a point they stay resident, because the next call will likely grow again, and a fault costs ten
//! times what zeroing a page does.

use crate::PAGE;
use crate::mapping::{discard, protect};
use rustix::mm::MprotectFlags;
use std::io;
use std::ops::Range;

/// Growth up to this size is zeroed without asking the kernel which pages were touched.
const SMALL: usize = 256 << 10;
/// The most that stays resident, unless two calls in a row have grown by more.
const KEPT: usize = 32 << 20;
/// How many calls in a row may grow by much less than what is resident.
const SMALLER_CALLS: u32 = 16;

#[derive(Debug)]
pub(super) struct Growth {
    start: usize,
    /// Pages this far from the start may be resident. They hold zeros.
    resident: usize,
    last_grown: usize,
    smaller_calls: u32,
}

impl Growth {
    pub(super) fn new(start: usize) -> Growth {
        Growth { start, resident: 0, last_grown: 0, smaller_calls: 0 }
    }

    /// No more than `affordable` bytes are zeroed, if that is over [`KEPT`].
    ///
    /// # Safety
    /// Nothing may use the reserve, and exactly its first `grown` bytes must have been opened.
    #[inline]
    pub(super) unsafe fn undo(&mut self, grown: usize, affordable: usize) -> io::Result<()> {
        self.smaller_calls = if self.is_large() && grown < self.resident / 2 { self.smaller_calls + 1 } else { 0 };
        let kept = KEPT.max(grown.min(affordable / PAGE * PAGE).min(std::mem::replace(&mut self.last_grown, grown)));
        // SAFETY: the caller's promise.
        unsafe {
            if self.smaller_calls >= SMALLER_CALLS {
                self.release(0)?;
            }
            if grown == 0 {
                return Ok(());
            }
            self.resident = self.resident.max(grown);
            if grown <= SMALL {
                (self.start as *mut u8).write_bytes(0, grown);
            } else {
                self.release(kept)?;
                let end = self.start + grown.min(kept);
                (self.start..end).step_by(KEPT).try_for_each(|at| zero_touched(at..end.min(at + KEPT)))?;
            }
            protect(self.start..self.start + grown, MprotectFlags::empty())
        }
    }

    /// As [`Growth::undo`], without touching a page, for when it isn't known which were opened.
    ///
    /// # Safety
    /// Nothing may use the reserve, and at most its first `grown` bytes may have been opened.
    pub(super) unsafe fn close(&mut self, grown: usize) -> io::Result<()> {
        if grown == 0 {
            return Ok(());
        }
        self.resident = self.resident.max(grown);
        // SAFETY: the caller's promise.
        unsafe { self.release(0).and_then(|()| protect(self.start..self.start + grown, MprotectFlags::empty())) }
    }

    /// Gives back all but the first `keep` bytes.
    ///
    /// # Safety
    /// Nothing may use the reserve.
    pub(super) unsafe fn release(&mut self, keep: usize) -> io::Result<()> {
        if self.resident > keep {
            // SAFETY: the caller's promise.
            unsafe { discard(self.start + keep..self.start + self.resident) }?;
            self.resident = keep;
        }
        Ok(())
    }

    pub(super) fn resident_range(&self) -> Range<usize> {
        self.start..self.start + self.resident
    }

    pub(super) fn is_large(&self) -> bool {
        self.resident > SMALL
    }

    pub(super) fn resident(&self) -> usize {
        self.resident
    }
}

/// Zeroes up to [`KEPT`] bytes of whole pages, without making more of them resident.
///
/// # Safety
/// The pages must be open and unused.
unsafe fn zero_touched(range: Range<usize>) -> io::Result<()> {
    let mut pages = [0u8; KEPT / PAGE];
    let pages = &mut pages[..range.len() / PAGE];
    // SAFETY: there is a byte for each page.
    crate::process::check(unsafe { libc::mincore(range.start as *mut _, range.len(), pages.as_mut_ptr()) }.into())?;
    let mut at = range.start;
    for run in pages.chunk_by(|a, b| (a ^ b) & 1 == 0) {
        let len = run.len() * PAGE;
        // SAFETY: the caller's promise. A page that isn't resident may be in swap, so it is discarded.
        unsafe { if run[0] & 1 == 1 { (at as *mut u8).write_bytes(0, len) } else { discard(at..at + len)? } }
        at += len;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mapping;

    #[test]
    fn growth_is_zeroed_and_stays_resident_only_if_it_is_repeated_and_affordable() {
        const GROWN: usize = 2 * KEPT + 3 * PAGE;
        let reserve = Mapping::reserved(GROWN).unwrap();
        let mut growth = Growth::new(reserve.range().start);
        let residents = [usize::MAX, usize::MAX, KEPT + PAGE + 7, 7, 0].map(|affordable| {
            reserve.open(reserve.range()).unwrap();
            // SAFETY: the whole reserve has just been opened, and only this test uses it.
            unsafe {
                let pages = std::slice::from_raw_parts_mut(reserve.range().start as *mut [u8; PAGE], GROWN / PAGE);
                assert!(pages.iter().all(|page| *page == [0; PAGE]));
                pages.fill([1; PAGE]);
                growth.undo(GROWN, affordable).unwrap();
            }
            growth.resident()
        });
        assert_eq!(residents, [KEPT, GROWN, KEPT + PAGE, KEPT, KEPT]);
    }
}
