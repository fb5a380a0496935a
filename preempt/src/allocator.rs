//! An allocator that preemptible calls can share with their callers.

use crate::switch::uninterruptible;
use std::alloc::{GlobalAlloc, Layout};

/// Wraps an allocator so that no call is stopped inside it, holding its lock or with its lists half changed.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: linguine_preempt::Uninterruptible<std::alloc::System> =
///     linguine_preempt::Uninterruptible(std::alloc::System);
/// # fn main() {}
/// ```
pub struct Uninterruptible<A>(pub A);

// SAFETY: every request goes to the wrapped allocator unchanged, and sections neither allocate nor unwind.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Uninterruptible<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: our caller's promise is the one that the wrapped allocator asks for.
        uninterruptible(|| unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        uninterruptible(|| unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        uninterruptible(|| unsafe { self.0.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        uninterruptible(|| unsafe { self.0.dealloc(block, layout) })
    }
}
