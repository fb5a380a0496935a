//! The hot pages, and what each held at the snapshot.

use super::Room;
use crate::PAGE;
use crate::mapping::{discard, protect};
use rustix::mm::MprotectFlags;
use std::cell::Cell;
use std::io;
use std::ops::Range;

type Line = [u64; 8];
type Page = [Line; PAGE / size_of::<Line>()];
static ZEROS: Page = [[0; _]; _];

/// Up to this many hot pages, a fault opens one page, unless the call is writing its way through memory. Beyond, it
/// opens ever more, which bounds both the faults of a large call and the mappings that the kernel splits a region into.
const SINGLE_PAGES: usize = 2048;
const LARGEST_CHUNK: usize = 512;

/// A stretch of tracked memory.
#[derive(Clone, Debug)]
pub(super) struct Region {
    range: Range<usize>,
    anonymous: bool,
    /// Rollback's own code doesn't use it, so its pages may be wrong for a moment.
    disposable: bool,
    /// The number of its first page among all tracked pages.
    first_page: usize,
}

impl Region {
    pub(super) fn new(range: Range<usize>, anonymous: bool, disposable: bool) -> Region {
        Region { range, anonymous, disposable, first_page: 0 }
    }
}

#[derive(Clone, Copy, Debug)]
struct Hot {
    address: usize,
    /// The page's saved copy, or null if it held zeros.
    saved: *const Page,
}

/// Shared with the fault handler. That only runs when a protected page is written, which neither this code nor any
/// signal's handler does while the state is half changed.
#[derive(Debug)]
pub(super) struct Tracker {
    regions: &'static [Region],
    pages: usize,
    /// A bit for each tracked page: whether it is hot.
    is_hot: *mut u64,
    hot: *mut Hot,
    hot_len: Cell<usize>,
    saved: *mut Page,
    saved_len: Cell<usize>,
    /// The pages that the latest faults opened, each just after the one before.
    sweep: Cell<(usize, usize)>,
    faults: Cell<u64>,
    ticks: Cell<u64>,
    has_avx2: bool,
}

impl Tracker {
    pub(super) fn room_for(regions: &[Region]) -> usize {
        let pages: usize = regions.iter().map(|region| region.range.len() / PAGE).sum();
        pages * (PAGE + size_of::<Hot>() + 1) + 2 * PAGE
    }

    pub(super) fn new(room: &mut Room, regions: &[Region]) -> &'static Tracker {
        let mut pages = 0;
        let regions = room.place(regions.iter().map(|region| {
            let first_page = pages;
            pages += region.range.len() / PAGE;
            Region { first_page, ..region.clone() }
        }));
        let place = room.take::<Tracker>(1, align_of::<Tracker>());
        let tracker = Tracker {
            regions,
            pages,
            is_hot: room.take(pages.div_ceil(64), 8),
            hot: room.take(pages, 8),
            hot_len: Cell::new(0),
            saved: room.take(pages, PAGE),
            saved_len: Cell::new(0),
            sweep: Cell::new((0, 0)),
            faults: Cell::new(0),
            ticks: Cell::new(0),
            has_avx2: std::arch::is_x86_feature_detected!("avx2"),
        };
        // SAFETY: the room is this value's alone, and is never unmapped.
        unsafe {
            place.write(tracker);
            &*place
        }
    }

    /// # Safety
    /// The fault handler must know this tracker, and no page may be hot.
    pub(super) unsafe fn protect_all(&self) -> io::Result<()> {
        // SAFETY: the handler makes each page writable again when it is written.
        self.regions.iter().try_for_each(|region| unsafe { protect(region.range.clone(), MprotectFlags::READ) })
    }

    /// Handles a write fault. Returns false if `address` isn't in a page that this tracker protects.
    pub(super) fn heat(&self, address: usize) -> bool {
        let Some(region) = self.region_of(address) else { return false };
        if self.bit(region, address).is_set() {
            return false;
        }
        let hot = self.hot_len.get();
        let (page, (swept_from, swept_to)) = (address - address % PAGE, self.sweep.get());
        let swept_from = if page == swept_to { swept_from } else { page };
        let scattered = if hot < SINGLE_PAGES { 1 } else { hot / 256 };
        let chunk = PAGE * scattered.max((page - swept_from) / PAGE / 8).next_power_of_two().min(LARGEST_CHUNK);
        let start = address - address % chunk;
        let pages = start.max(region.range.start)..(start + chunk).min(region.range.end);
        self.sweep.set((swept_from, pages.end));
        pages.clone().step_by(PAGE).for_each(|page| self.save(region, page));
        // SAFETY: the pages were writable at the snapshot, and are saved.
        unsafe { protect(pages, MprotectFlags::READ | MprotectFlags::WRITE) }.is_ok()
    }

    fn save(&self, region: &Region, address: usize) {
        let bit = self.bit(region, address);
        if bit.is_set() {
            return;
        }
        bit.set(true);
        // SAFETY: a tracked page is readable, and each is saved once, so both arrays have room.
        unsafe {
            let (page, mut saved) = (address as *const Page, std::ptr::null_mut());
            if *page != ZEROS {
                saved = self.saved.add(self.saved_len.replace(self.saved_len.get() + 1));
                page.copy_to_nonoverlapping(saved, 1);
            }
            self.hot.add(self.hot_len.replace(self.hot_len.get() + 1)).write(Hot { address, saved });
        }
    }

    /// Copies every hot page back.
    ///
    /// # Safety
    /// As [`super::Snapshot::roll_back`].
    #[inline(never)]
    pub(super) unsafe fn restore(&self) {
        #[target_feature(enable = "avx2")]
        unsafe fn with_wide_registers(pages: &[Hot]) {
            for hot in pages {
                // SAFETY: the caller's promise.
                unsafe { hot.restore() };
            }
        }
        // SAFETY: the caller's promise, and the processor has the instructions that are used.
        unsafe {
            if self.has_avx2 {
                with_wide_registers(self.hot())
            } else {
                self.hot().iter().for_each(|hot| hot.restore())
            }
        }
    }

    /// Restores every hot page and protects it again, giving back the memory that it can.
    ///
    /// # Safety
    /// As [`super::Snapshot::roll_back`].
    #[cold]
    pub(super) unsafe fn cool(&self) -> io::Result<()> {
        // A signal's handler may write `errno` while the lists are half changed. Its page must be hot by then.
        // SAFETY: this thread's `errno`, which nothing is about to read.
        unsafe { libc::__errno_location().write_volatile(0) };
        for run in self.hot().chunk_by(|a, b| a.address + PAGE == b.address && self.same_region(a, b)) {
            let region = self.region_of(run[0].address).expect("a hot page is tracked");
            if region.disposable {
                // SAFETY: nothing uses the region now, and what it must hold is saved.
                unsafe { discard(run[0].address..run[0].address + run.len() * PAGE) }?;
            }
            for hot in run {
                let zeroed = region.disposable && region.anonymous && hot.saved.is_null();
                if !zeroed {
                    // SAFETY: the caller's promise.
                    unsafe { hot.restore() };
                }
                self.bit(region, hot.address).set(false);
            }
        }
        self.hot_len.set(0);
        let saved = self.saved as usize;
        // SAFETY: no page is hot, so no saved copy is needed.
        unsafe {
            discard(saved..saved + self.saved_len.replace(0) * PAGE)?;
            self.protect_all()
        }
    }

    /// Whether, in a sample of the hot pages, three in four are as they were.
    pub(super) fn is_mostly_unchanged(&self) -> bool {
        let sample = self.hot().iter().step_by(self.hot_len.get() / 64 + 1);
        sample.clone().filter(|hot| hot.is_unchanged()).count() * 4 >= sample.count() * 3
    }

    pub(super) fn hot_pages_are_unchanged(&self) -> bool {
        self.hot().iter().all(Hot::is_unchanged)
    }

    pub(super) fn cold_pages(&self) -> impl Iterator<Item = usize> {
        let cold = move |region| move |page: &usize| !self.bit(region, *page).is_set();
        self.regions.iter().flat_map(move |region| region.range.clone().step_by(PAGE).filter(cold(region)))
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.regions.iter().map(|region| region.range.clone())
    }

    pub(super) fn hot_pages(&self) -> usize {
        self.hot_len.get()
    }

    pub(super) fn tracked_pages(&self) -> usize {
        self.pages
    }

    pub(super) fn footprint(&self) -> usize {
        (self.hot_len.get() + self.saved_len.get()) * PAGE
    }

    pub(super) fn cost(&self) -> (u64, u64) {
        (self.faults.get(), self.ticks.get())
    }

    pub(super) fn count_fault(&self, ticks: u64) {
        self.faults.set(self.faults.get() + 1);
        self.ticks.set(self.ticks.get() + ticks);
    }

    fn hot(&self) -> &[Hot] {
        // SAFETY: the first `hot_len` entries are written, and the handler only appends.
        unsafe { std::slice::from_raw_parts(self.hot, self.hot_len.get()) }
    }

    fn region_of(&self, address: usize) -> Option<&Region> {
        let after = self.regions.partition_point(|region| region.range.start <= address);
        self.regions[..after].last().filter(|region| region.range.contains(&address))
    }

    fn same_region(&self, a: &Hot, b: &Hot) -> bool {
        self.region_of(a.address).is_some_and(|region| region.range.contains(&b.address))
    }

    fn bit(&self, region: &Region, address: usize) -> Bit<'_> {
        let page = region.first_page + (address - region.range.start) / PAGE;
        // SAFETY: there is a bit for each tracked page, and one thread.
        Bit(unsafe { &*self.is_hot.add(page / 64).cast::<Cell<u64>>() }, 1 << (page % 64))
    }
}

impl Hot {
    /// Writes only the cache lines that differ. Most don't, and a line that is only read is cheaper to evict.
    ///
    /// # Safety
    /// As [`super::Snapshot::roll_back`].
    #[inline(always)]
    unsafe fn restore(&self) {
        // SAFETY: a hot page is writable, its saved copy lies elsewhere, and nothing else runs.
        let (page, saved) = unsafe { (&mut *(self.address as *mut Page), self.saved.as_ref().unwrap_or(&ZEROS)) };
        for (line, saved) in page.iter_mut().zip(saved) {
            if line.iter().zip(saved).fold(0, |bits, (now, then)| bits | (now ^ then)) != 0 {
                *line = *saved;
            }
        }
    }

    fn is_unchanged(&self) -> bool {
        // SAFETY: both pages are readable, and nothing else runs.
        unsafe { *(self.address as *const Page) == *self.saved.as_ref().unwrap_or(&ZEROS) }
    }
}

struct Bit<'a>(&'a Cell<u64>, u64);

impl Bit<'_> {
    fn is_set(&self) -> bool {
        self.0.get() & self.1 != 0
    }

    fn set(&self, on: bool) {
        self.0.set(if on { self.0.get() | self.1 } else { self.0.get() & !self.1 });
    }
}
