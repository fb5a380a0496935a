//! What a noodle's snapshot holds, and what a rollback gives back.

use super::port::{self, Usage};
use crate::engine::RESERVATION;
use crate::guest::Instance;
use anyhow::Result;
use isolation::maps::{Area, Maps};
use isolation::rollback::{Grown, Plan, Snapshot};
use isolation::{PAGE, heap, process};
use protocol::{Ending, Limits};
use rustix::process::Resource;
use std::io;
use std::ops::Range;

/// The heap that stays resident between calls, and what stays once the noodle is idle.
const BUSY_HEAP: usize = 8 << 20;
const IDLE_HEAP: usize = 64 << 10;
/// Zeroing isn't billed, so what a call grew by stays resident only as far as the call worked for longer than that takes.
const ZEROED_PER_NANOSECOND: usize = 4;

pub struct Memory {
    snapshot: Snapshot,
    /// The usage that every call starts from.
    start: Usage,
    scratch: Range<usize>,
    /// How much of the scratch heap may be resident.
    touched: usize,
    /// The bytes that starting the function took.
    base: usize,
}

impl Memory {
    /// Takes the snapshot. It holds the instance, unless that can't be shared between calls; each call then makes its own.
    pub fn snapshot(
        maps: Maps,
        kept: &[Range<usize>],
        instance: Instance,
        limits: &Limits,
    ) -> Result<(Memory, Option<*mut Instance>)> {
        let mut areas = maps.read()?;
        // Randomness must never be frozen into a snapshot.
        let growing =
            linear_memories(&areas).filter(|_| !crate::host::has_drawn_randomness() && !instance.has_suspended_task);
        let instance = if growing.is_some() {
            Some(Box::into_raw(Box::new(instance)))
        } else {
            drop(instance);
            port::with(|port| port.usage = Usage::default());
            areas = maps.read()?;
            None
        };
        drop(maps);
        let (growing, base) = (growing.unwrap_or_default(), heap::used());
        let scratch = heap::start_scratch();
        let kept = [kept, std::slice::from_ref(&scratch)].concat();
        // SAFETY: a noodle has one thread, its worker prepared it, and this runs once.
        let snapshot = unsafe {
            Snapshot::take(&Plan { areas: &areas, kept: &kept, growing: &growing, calls_map: instance.is_none() })
        }?;

        // Only code that has escaped its WebAssembly sandbox can reach this limit.
        let writable: usize = areas.iter().filter(|area| area.writable).map(|area| area.range.len()).sum();
        let stacks = kept.iter().filter(|range| **range != scratch).map(Range::len).sum::<usize>();
        let most = writable + snapshot.tracked_bytes() * 9 / 8 + stacks + limits.memory as usize + (8 << 20);
        process::limit(Resource::Data, most as u64)?;

        let mut memory = Memory { snapshot, start: port::with(|port| port.usage), scratch, touched: 0, base };
        drop((areas, kept, growing));
        // SAFETY: all that was allocated since the snapshot has been dropped.
        unsafe { memory.roll_back(Ending::Returned, 0) }?;
        Ok((memory, instance))
    }

    /// `cpu` is the nanoseconds that the call was billed for.
    ///
    /// # Safety
    /// Nothing that was made since the last rollback may be used again.
    #[inline]
    pub unsafe fn roll_back(&mut self, ending: Ending, cpu: u64) -> io::Result<()> {
        let usage = port::with(|port| std::mem::replace(&mut port.usage, self.start));
        // Growth is counted before it happens, so a call that was stopped or refused may not have had all of it.
        let (bytes, affordable) = (usage.linear - self.start.linear, ZEROED_PER_NANOSECOND * cpu as usize);
        let is_exact = ending == Ending::Returned && !usage.refused;
        let grown = if is_exact { Grown::Exactly { bytes, affordable } } else { Grown::AtMost(bytes) };
        self.touched = self.touched.max(heap::used());
        // SAFETY: the caller's promise.
        unsafe {
            self.snapshot.roll_back(grown)?;
            self.shrink_heap(BUSY_HEAP)
        }
    }

    pub fn is_worth_trimming(&self) -> bool {
        self.snapshot.is_worth_trimming() || self.touched > 4 * IDLE_HEAP
    }

    /// # Safety
    /// Nothing may have run or been allocated since the last rollback.
    pub unsafe fn trim(&mut self) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.snapshot.trim().and_then(|()| self.shrink_heap(IDLE_HEAP)) }
    }

    /// # Safety
    /// Nothing may be allocated in the scratch heap.
    unsafe fn shrink_heap(&mut self, keep: usize) -> io::Result<()> {
        if self.touched > keep {
            let end = self.scratch.start + self.touched.next_multiple_of(PAGE);
            self.touched = keep;
            // SAFETY: the caller's promise.
            unsafe { isolation::discard(self.scratch.start + keep..end) }?;
        }
        Ok(())
    }

    /// About how many bytes the noodle holds now, beyond a spare's.
    pub fn footprint(&self, usage: Usage) -> usize {
        self.base + self.snapshot.footprint(usage.linear - self.start.linear) + self.touched.max(heap::used())
    }

    pub fn as_snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn tracking_cost(&self) -> (u64, u64) {
        self.snapshot.tracking_cost()
    }
}

/// The accessible part of each linear memory, found by the reservation behind it. `None` if some reservation has no
/// such part yet, as a garbage-collected heap hasn't, so that its start is unknown.
fn linear_memories(areas: &[Area]) -> Option<Vec<Range<usize>>> {
    let (mut memories, mut reserved, mut writable) = (Vec::new(), 0, 0..0);
    for area in areas {
        if area.writable {
            writable = if writable.end == area.range.start { writable.start } else { area.range.start }..area.range.end;
        } else if !area.readable && area.range.len() >= RESERVATION / 2 && writable.end == area.range.start {
            reserved += writable.len() + area.range.len();
            memories.push(writable.clone());
        } else if !area.readable {
            reserved += area.range.len();
        }
    }
    (reserved / RESERVATION == memories.len()).then_some(memories)
}
