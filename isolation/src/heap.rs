//! An allocator that works inside one reserved region, so that rollback can undo it.
//!
//! Its whole state is a static, which a rollback restores like any other memory. Blocks come in four sizes for each
//! doubling; a freed block goes on its size's list, and new ones are cut from the end of what is used. Blocks from
//! before the latest [`take_over`] or [`start_scratch`] are never reused, so freeing one writes nothing.

use crate::{Mapping, PAGE};
use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::io;
use std::ops::Range;

const SMALLEST: usize = 16;
const CLASSES: usize = 4 * 40;

struct Arena {
    /// The start of the blocks that may be reused.
    start: usize,
    /// Where the next new block is cut. Zero while the wrapped allocator is in charge.
    next: usize,
    /// How far `next` may go.
    limit: usize,
    end: usize,
    exhausted: fn() -> !,
    free: [*mut u8; CLASSES],
}

struct SingleThreaded(UnsafeCell<Arena>);

// SAFETY: nothing writes to the arena until `take_over`, whose caller promises a single thread.
unsafe impl Sync for SingleThreaded {}

static ARENA: SingleThreaded = SingleThreaded(UnsafeCell::new(Arena {
    start: 0,
    next: 0,
    limit: 0,
    end: 0,
    exhausted: std::process::abort,
    free: [std::ptr::null_mut(); CLASSES],
}));

/// A global allocator that is `A` until [`take_over`] is called.
#[derive(Debug)]
pub struct Allocator<A>(pub A);

/// From now on, allocates from a new region of `bytes`, and calls `exhausted` when that runs out.
///
/// # Safety
/// The process must have one thread, now and for good, and no signal handler may allocate while the code that it
/// interrupted is allocating.
pub unsafe fn take_over(bytes: usize, exhausted: fn() -> !) -> io::Result<()> {
    let Range { start, end } = Mapping::private(bytes)?.leak();
    let arena = Arena { start, next: start, limit: end, end, exhausted, free: [std::ptr::null_mut(); CLASSES] };
    // SAFETY: one thread, and it isn't allocating.
    unsafe { ARENA.0.get().write(arena) };
    Ok(())
}

/// Ends the part of the region that holds lasting data. Returns the rest: scratch that needs no restoring.
pub fn start_scratch() -> Range<usize> {
    with_arena(|arena| {
        arena.start = arena.next.next_multiple_of(PAGE);
        arena.next = arena.start;
        arena.free.fill(std::ptr::null_mut());
        arena.start..arena.end
    })
    .unwrap_or_default()
}

/// The bytes cut since the latest [`take_over`] or [`start_scratch`].
#[inline]
pub fn used() -> usize {
    with_arena(|arena| arena.next - arena.start).unwrap_or(0)
}

/// Treats the heap as exhausted once more than `bytes` are [used].
#[inline]
pub fn limit(bytes: usize) {
    with_arena(|arena| arena.limit = arena.start.saturating_add(bytes).min(arena.end));
}

#[inline(always)]
fn with_arena<R>(action: impl FnOnce(&mut Arena) -> R) -> Option<R> {
    let arena = ARENA.0.get();
    // SAFETY: before `take_over` this only reads. After it there is one thread, and no `action` re-enters.
    unsafe { ((*arena).next != 0).then(|| action(&mut *arena)) }
}

/// A layout's size class, and the size of that class's blocks.
#[inline]
fn class_of(layout: Layout) -> (usize, usize) {
    // Room to align within the block, and to keep the block's own address just before.
    let bytes = layout.size() + if layout.align() > SMALLEST { layout.align() } else { 0 };
    let shift = (bytes.max(4 * SMALLEST + 1) - 1).ilog2() as usize - 2;
    let steps = bytes.div_ceil(1 << shift);
    (4 * (shift - 4) + steps, steps << shift)
}

impl Arena {
    #[inline]
    fn allocate(&mut self, layout: Layout) -> Option<*mut u8> {
        let (class, size) = class_of(layout);
        let list = self.free.get_mut(class)?;
        let mut block = *list;
        if block.is_null() {
            block = self.next as *mut u8;
            self.next = Some(self.next + size).filter(|next| *next <= self.limit)?;
        } else {
            // SAFETY: a free block starts with the address of the next.
            *list = unsafe { block.cast::<*mut u8>().read() };
        }
        if layout.align() <= SMALLEST {
            return Some(block);
        }
        let aligned = (block as usize + 1).next_multiple_of(layout.align()) as *mut *mut u8;
        // SAFETY: blocks are aligned to `SMALLEST`, so at least that much of this one lies before `aligned`.
        unsafe { aligned.sub(1).write(block) };
        Some(aligned.cast())
    }

    /// # Safety
    /// As [`GlobalAlloc::dealloc`].
    #[inline]
    unsafe fn release(&mut self, pointer: *mut u8, layout: Layout) {
        if !self.owns(pointer) {
            return;
        }
        let list = &mut self.free[class_of(layout).0];
        // SAFETY: `allocate` made this block with this layout, and nobody uses it any more.
        unsafe {
            let block = if layout.align() <= SMALLEST { pointer } else { pointer.cast::<*mut u8>().sub(1).read() };
            block.cast::<*mut u8>().write(*list);
            *list = block;
        }
    }

    /// Whether a block can change its layout where it lies: within its class, or by growing into unused room.
    fn resize(&mut self, pointer: *mut u8, from: Layout, to: Layout) -> bool {
        let (old, new) = (pointer as usize + class_of(from).1, pointer as usize + class_of(to).1);
        let grows_at_end = from.align() <= SMALLEST && old == self.next && old < new && new <= self.limit;
        if self.owns(pointer) && grows_at_end {
            self.next = new;
        }
        self.owns(pointer) && (grows_at_end || old == new)
    }

    fn owns(&self, pointer: *mut u8) -> bool {
        (self.start..self.end).contains(&(pointer as usize))
    }
}

// SAFETY: blocks are disjoint, large and aligned enough, and stay put until they are freed. `A` sees only its own.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match with_arena(|arena| arena.allocate(layout).ok_or(arena.exhausted)) {
            Some(result) => result.unwrap_or_else(|exhausted| exhausted()),
            // SAFETY: the caller's promise.
            None => unsafe { self.0.alloc(layout) },
        }
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise, and without an arena every block is `A`'s.
        unsafe { with_arena(|arena| arena.release(pointer, layout)).unwrap_or_else(|| self.0.dealloc(pointer, layout)) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block and a valid size, and the new block is another one.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(size, layout.align());
            match with_arena(|arena| arena.resize(pointer, layout, new_layout)) {
                None => self.0.realloc(pointer, layout, size),
                Some(true) => pointer,
                Some(false) => {
                    let moved = self.alloc(new_layout);
                    moved.copy_from_nonoverlapping(pointer, layout.size().min(size));
                    self.dealloc(pointer, layout);
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_has_one_size_that_fits_and_wastes_at_most_a_quarter() {
        let mut sizes = std::collections::HashMap::new();
        for bytes in (1..5000).chain((12..34).flat_map(|shift| [(1 << shift) - 1, 1 << shift, (1 << shift) + 1])) {
            let (class, size) = class_of(Layout::from_size_align(bytes, 8).unwrap());
            assert!(size >= bytes && size <= bytes + (bytes / 4).max(SMALLEST), "{bytes} got {size}");
            assert!(size % SMALLEST == 0 && class < CLASSES);
            assert_eq!(*sizes.entry(class).or_insert(size), size, "class {class}");
        }
    }
}
