//! Putting a whole address space back as it was.
//!
//! A snapshot write-protects every private, writable mapping but the stack. The first write to a page faults, and the
//! handler saves the page and makes it *hot*: writable, and copied back at every rollback. Steady calls therefore take
//! no fault and no system call. Memory that a call opens at the end of a [growing](Plan::growing) mapping isn't
//! tracked; it is zeroed and closed again. What must survive a rollback lives on the stack or in a [kept](Plan::kept)
//! range.
//!
//! The kernel can't write to a protected page, so a system call's results must go to the stack or to a kept range.

mod audit;
mod faults;
mod growth;
mod tracker;

pub(crate) use faults::leave_restartable_sequences;
pub use faults::{prepare, unblock_signals};

use crate::maps::Area;
use crate::{Mapping, PAGE};
use growth::Growth;
use std::io;
use std::ops::Range;
use tracker::{Region, Tracker};

/// The most mappings of each kind that a snapshot can hold.
const MAX_AREAS: usize = 256;
/// Above this many hot pages, each rollback checks whether calls still write them.
const WATCHED_PAGES: usize = 768;
/// Above this many, they are given back when the noodle goes idle.
const IDLE_PAGES: usize = 2048;
/// Above this many, they are given back straight after the call that wrote them.
const MOST_PAGES: usize = 8192;
/// How many calls in a row may leave most of a watched set unchanged, at first.
const SPARSE_CALLS: u32 = 8;
/// How often a small set is learnt afresh, so that the pages of rare calls drop out of it.
const RELEARN_CALLS: u32 = 1 << 14;

/// What a snapshot should treat specially.
#[derive(Debug)]
pub struct Plan<'a> {
    /// All of the process's mappings.
    pub areas: &'a [Area],
    /// Whole pages that are neither protected nor restored.
    pub kept: &'a [Range<usize>],
    /// Writable memory, each followed by an inaccessible reserve that calls open from its start. Only the code that is
    /// rolled back may use it.
    pub growing: &'a [Range<usize>],
    /// Whether calls map memory, which rollback then unmaps.
    pub calls_map: bool,
}

/// How many bytes a call opened after the growing mappings, in all.
#[derive(Clone, Copy, Debug)]
pub enum Grown {
    /// Up to `affordable` of them may be zeroed rather than given back, which makes the next such call faster.
    Exactly { bytes: usize, affordable: usize },
    /// It may have been stopped, or refused, on the way to opening some of them.
    AtMost(usize),
}

/// The address space as it was. There is at most one in a process, and it must live on the stack.
#[derive(Debug)]
pub struct Snapshot {
    tracker: &'static Tracker,
    growth: &'static mut [Growth],
    gaps: &'static [Range<usize>],
    calls: u32,
    sparse_calls: u32,
    /// How many of those it takes to drop the set.
    patience: u32,
}

impl Snapshot {
    /// Takes the snapshot.
    ///
    /// # Safety
    /// The process must have one thread, must have called [`prepare`], and must not have a snapshot yet.
    pub unsafe fn take(plan: &Plan<'_>) -> io::Result<Snapshot> {
        if plan.areas.len() > MAX_AREAS {
            return Err(io::Error::other("too many mappings for a snapshot"));
        }
        let on_stack = &raw const plan as usize;
        let stack =
            plan.areas.iter().find(|area| area.range.contains(&on_stack)).map_or(0..0, |area| area.range.clone());
        let mut kept = [plan.kept, &[stack.clone(), faults::signal_stack()]].concat();
        kept.sort_by_key(|range| range.start);

        let mut regions = Vec::with_capacity(32);
        for area in plan.areas.iter().filter(|area| area.writable && !area.shared) {
            let disposable = plan.growing.iter().any(|memory| memory.contains(&area.range.start));
            regions
                .extend(without(area.range.clone(), &kept).map(|range| Region::new(range, area.anonymous, disposable)));
        }
        let mut room = Room::new(&regions)?;
        let own = room.range.clone();
        let mut mapped: Vec<_> = plan.areas.iter().map(|area| area.range.clone()).chain([own]).collect();
        mapped.sort_by_key(|range| range.start);
        // The stack needs room to grow, and the kernel maps nothing there.
        let below_stack = PAGE * 16..stack.start.saturating_sub(64 << 20);
        let gaps = room.place(without(below_stack, &mapped).filter(|_| plan.calls_map));
        let growth = room.place(plan.growing.iter().map(|memory| Growth::new(memory.end)));
        let tracker = Tracker::new(&mut room, &regions);
        // SAFETY: the caller's promise. What this function has allocated is freed after this point, and so is restored
        // as still allocated, which only wastes it.
        unsafe { faults::track(tracker) }?;
        Ok(Snapshot { tracker, growth, gaps, calls: 0, sparse_calls: 0, patience: SPARSE_CALLS })
    }

    /// Puts the address space back.
    ///
    /// # Safety
    /// Nothing that outlives this call may point to, or own, anything made or changed since the snapshot. After an
    /// error the process must end.
    #[inline]
    pub unsafe fn roll_back(&mut self, grown: Grown) -> io::Result<()> {
        // SAFETY: the caller's promise covers all of these.
        unsafe {
            match (grown, &mut *self.growth) {
                (Grown::Exactly { bytes, affordable }, [only]) => only.undo(bytes, affordable)?,
                (Grown::Exactly { bytes, .. } | Grown::AtMost(bytes), all) => {
                    all.iter_mut().try_for_each(|one| one.close(bytes))?
                }
            }
            for gap in self.gaps {
                rustix::mm::munmap(gap.start as *mut _, gap.len())?;
            }
            if self.has_outgrown_its_use() {
                (self.calls, self.sparse_calls) = (0, 0);
                return self.tracker.cool();
            }
            self.tracker.restore();
        }
        Ok(())
    }

    fn has_outgrown_its_use(&mut self) -> bool {
        let hot = self.tracker.hot_pages();
        self.calls += 1;
        if self.calls == 1 {
            // An interpreter writes many pages back to what they held. If the set is as large again straight after it
            // was dropped, it is in use however unchanged it looks.
            self.patience = if hot < WATCHED_PAGES { SPARSE_CALLS } else { (8 * self.patience).min(RELEARN_CALLS) };
        }
        if (WATCHED_PAGES..=MOST_PAGES).contains(&hot) && self.patience < RELEARN_CALLS {
            self.sparse_calls = if self.tracker.is_mostly_unchanged() { self.sparse_calls + 1 } else { 0 };
        }
        hot > MOST_PAGES || self.sparse_calls >= self.patience || self.calls >= RELEARN_CALLS
    }

    /// Whether [`Snapshot::trim`] would give much back.
    pub fn is_worth_trimming(&self) -> bool {
        self.tracker.hot_pages() > IDLE_PAGES || self.growth.iter().any(Growth::is_large)
    }

    /// Gives back the memory that is held only to make the next call fast.
    ///
    /// # Safety
    /// As [`Snapshot::roll_back`], which must have been called since the last call ran.
    pub unsafe fn trim(&mut self) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.growth.iter_mut().try_for_each(|growth| growth.release(0))?;
            if self.tracker.hot_pages() > IDLE_PAGES { self.tracker.cool() } else { Ok(()) }
        }
    }

    /// The bytes held by hot pages, their saved copies, and growth: `grown` now, or what is kept from earlier calls.
    #[inline]
    pub fn footprint(&self, grown: usize) -> usize {
        self.tracker.footprint() + grown.max(self.growth.iter().map(Growth::resident).sum())
    }

    /// How many write faults there have been, and the time-stamp ticks spent in their handler.
    #[inline]
    pub fn tracking_cost(&self) -> (u64, u64) {
        self.tracker.cost()
    }

    /// The bytes that the snapshot tracks. Its saved copies can take as many again.
    pub fn tracked_bytes(&self) -> usize {
        self.tracker.tracked_pages() * PAGE
    }
}

/// The parts of `range` outside `holes`, which are sorted by their start.
fn without(range: Range<usize>, holes: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    let (mut start, end) = (range.start, range.end);
    holes.iter().cloned().chain(std::iter::once(end..end)).filter_map(move |hole| {
        let part = start..hole.start.min(end);
        start = start.max(hole.end);
        (!part.is_empty()).then_some(part)
    })
}

/// The snapshot's own memory, mapped after the list of mappings was read, and so never tracked.
struct Room {
    range: Range<usize>,
    next: usize,
}

impl Room {
    fn new(regions: &[Region]) -> io::Result<Room> {
        let lists = 4 * MAX_AREAS * size_of::<Region>();
        let range = Mapping::private(lists + Tracker::room_for(regions))?.leak();
        Ok(Room { next: range.start, range })
    }

    fn place<T>(&mut self, items: impl Iterator<Item = T>) -> &'static mut [T] {
        let (start, mut len) = (self.take::<T>(0, align_of::<T>()), 0);
        for item in items {
            // SAFETY: `take` hands out each address once, in order, aligned and in bounds.
            unsafe { self.take::<T>(1, align_of::<T>()).write(item) };
            len += 1;
        }
        // SAFETY: `len` values were just written from `start` on, in memory that is never unmapped.
        unsafe { std::slice::from_raw_parts_mut(start, len) }
    }

    /// Zeroed room for `count` values.
    fn take<T>(&mut self, count: usize, align: usize) -> *mut T {
        let start = self.next.next_multiple_of(align);
        self.next = start + count * size_of::<T>();
        assert!(self.next <= self.range.end);
        start as *mut T
    }
}
