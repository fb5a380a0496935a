//! Routes that grow, dirty and examine linear memory.

use std::arch::wasm32;
use std::hint::black_box;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::compute::mix;

const PAGE: usize = 1 << 16;
const PAGES_IN_MIB: usize = 16;

/// 64 KiB of the initial memory that start as zeros.
static SCRATCH: [AtomicU64; 1 << 13] = [const { AtomicU64::new(0) }; 1 << 13];

pub fn pages() -> usize {
    wasm32::memory_size(0)
}

/// Pages straight from the host, which the allocator has never seen.
pub fn grow(pages: usize) -> Option<&'static mut [u8]> {
    let first = wasm32::memory_grow(0, pages);
    // SAFETY: the pages were just added to the memory, and nothing else refers to them.
    (first != usize::MAX).then(|| unsafe {
        &mut *ptr::slice_from_raw_parts_mut(ptr::with_exposed_provenance_mut(first * PAGE), pages * PAGE)
    })
}

fn grow_mib(mib: u64) -> Option<&'static mut [u8]> {
    grow(mib as usize * PAGES_IN_MIB)
}

pub fn grow_and_touch(mib: u64) -> Option<()> {
    grow_mib(mib).map(|grown| grown.iter_mut().step_by(4096).for_each(|byte| *byte = 1))
}

/// Grows until it is refused, then traps, as an allocator does.
pub fn hog() -> ! {
    while grow_and_touch(1).is_some() {}
    wasm32::unreachable()
}

/// Says whether the scratch area and `mib` of grown memory were all zeros, and fills both.
pub fn scribble(mib: u64) -> bool {
    let grown = grow_mib(mib).unwrap();
    let clean = grown.chunks(PAGE).all(|page| page.iter().fold(0, |bits, byte| bits | byte) == 0);
    black_box(grown).fill(0xa5);
    SCRATCH.iter().fold(clean, |clean, word| (word.swap(u64::MAX, Relaxed) == 0) & clean)
}

pub fn dirty(seed: u64) {
    black_box(&SCRATCH)[(seed >> 8) as usize % SCRATCH.len()].store(seed, Relaxed);
}

fn word_at(address: usize) -> u64 {
    // SAFETY: in WebAssembly a load either reads linear memory or traps, and a volatile one may be from anywhere.
    unsafe { ptr::with_exposed_provenance::<u64>(address).read_volatile() }
}

/// A hash of every word of linear memory.
pub fn digest() -> u64 {
    (8..pages() * PAGE).step_by(8).fold(0, |hash, address| match word_at(address) {
        0 => hash,
        word => mix(hash ^ word).wrapping_add(address as u64),
    })
}

pub fn read_past_the_end() -> u64 {
    word_at(pages() * PAGE)
}

/// Each turn of the loop is one `memory.fill`.
pub fn fill_forever(mib: u64) -> ! {
    let grown = grow_mib(mib).unwrap();
    loop {
        black_box(&mut *grown).fill(1);
    }
}

/// Each turn of the loop is one `memory.copy`.
pub fn copy_forever(mib: u64) -> ! {
    let grown = grow_mib(mib).unwrap();
    loop {
        black_box(&mut *grown).copy_within(1.., 0);
    }
}
