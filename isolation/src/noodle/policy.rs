//! Which of its parent's mappings a noodle has, and with what permissions.

use crate::maps::Area;
use crate::{Access, PAGE};
use rustix::mm::MprotectFlags;
use std::io;
use std::ops::Range;

/// The mappings that a noodle keeps, before exceptions. Whichever is chosen, it also has a new stack, the program's
/// code and constants, and the C library's own variables, without which not even `memcpy` runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    All,
    /// No heap, statics or stacks.
    NoPrivateWritable,
    SharedOnly,
    None,
}

/// A choice of mappings, with exceptions. Each exception is a range of whole pages, and may be part of a mapping.
#[derive(Clone, Debug)]
pub struct Policy {
    keep: Keep,
    included: Vec<Range<usize>>,
    excluded: Vec<Range<usize>>,
    downgraded: Vec<(Range<usize>, Access)>,
}

/// One change to an address space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Unmap(Range<usize>),
    Protect(Range<usize>, MprotectFlags),
}

impl Policy {
    pub fn new(keep: Keep) -> Policy {
        Policy { keep, included: Vec::new(), excluded: Vec::new(), downgraded: Vec::new() }
    }

    /// Keeps these pages too.
    pub fn include(mut self, pages: Range<usize>) -> Policy {
        self.included.push(pages);
        self
    }

    /// Leaves these pages out, even if they are included.
    pub fn exclude(mut self, pages: Range<usize>) -> Policy {
        self.excluded.push(pages);
        self
    }

    /// Allows no more than `access` to these pages, if they are kept, and no execution. It never adds a permission.
    pub fn downgrade(mut self, pages: Range<usize>, access: Access) -> Policy {
        self.downgraded.push((pages, access));
        self
    }

    fn exceptions(&self) -> impl Iterator<Item = &Range<usize>> {
        self.included.iter().chain(&self.excluded).chain(self.downgraded.iter().map(|(pages, _)| pages))
    }

    /// Rounding would either expose a neighbour or take one away, so it is left to the caller.
    pub(super) fn check(&self) -> io::Result<()> {
        match self.exceptions().find(|pages| (pages.start | pages.end) % PAGE != 0 || pages.start > pages.end) {
            Some(pages) => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("{pages:#x?} is not a range of whole pages; put that data in a Mapping of its own"),
            )),
            None => Ok(()),
        }
    }

    /// What must be done to `areas`. `needed` counts as included.
    pub(super) fn steps(&self, areas: &[Area], needed: &[Range<usize>]) -> Vec<Step> {
        let mut cuts: Vec<usize> = self.exceptions().chain(needed).flat_map(|pages| [pages.start, pages.end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let mut steps = Vec::new();
        for area in areas.iter().filter(|area| !area.kernel) {
            let Range { mut start, end } = area.range;
            let inside = &cuts[cuts.partition_point(|cut| *cut <= start)..cuts.partition_point(|cut| *cut < end)];
            for &cut in inside.iter().chain([&end]) {
                steps.extend(self.step(area, start..cut, needed));
                start = cut;
            }
        }
        steps
    }

    /// No exception begins or ends inside `pages`.
    fn step(&self, area: &Area, pages: Range<usize>, needed: &[Range<usize>]) -> Option<Step> {
        let listed = |list: &[Range<usize>]| list.iter().any(|range| range.contains(&pages.start));
        let by_default = match self.keep {
            Keep::All => true,
            Keep::NoPrivateWritable => area.shared || !area.writable,
            Keep::SharedOnly => area.shared,
            Keep::None => false,
        };
        if listed(&self.excluded) || !(by_default || listed(&self.included) || listed(needed)) {
            return Some(Step::Unmap(pages));
        }
        let limits = self.downgraded.iter().filter(|(range, _)| range.contains(&pages.start));
        let most = limits.map(|(_, access)| *access).min()?;
        let mut permissions = MprotectFlags::empty();
        permissions.set(MprotectFlags::READ, area.readable);
        permissions.set(MprotectFlags::WRITE, area.writable && most == Access::Write);
        Some(Step::Protect(pages, permissions))
    }
}
