//! What a version's calls have been like lately, from which its lane foresees the next. All times are in nanoseconds.

use http::request::Parts;
use std::hash::BuildHasher;

/// Calls that usually take less than this are short, even if they take more than a quantum.
const ORDINARY: u64 = 1_500_000;
/// How many kinds of request are remembered.
const KINDS: usize = 32;
/// No call is taken to have needed less.
const FLOOR: u32 = 10_000;

/// Requests with one method, one target and bodies of about one size, which are likely to cost about the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kind(u32);

impl Kind {
    pub fn of(request: &Parts, body_len: u64) -> Kind {
        let traits = (&request.method, request.uri.path(), request.uri.query(), body_len.leading_zeros());
        Kind(foldhash::fast::FixedState::default().hash_one(traits) as u32)
    }

    fn slot(self) -> usize {
        self.0 as usize % KINDS
    }
}

/// The least CPU that some calls have needed. It falls at once, and takes some hundreds of calls to rise far.
#[derive(Clone, Copy, Default)]
struct Least(u32);

impl Least {
    fn note(&mut self, nanos: u32) {
        self.0 = nanos.min(self.0.saturating_add(self.0 / 64)).max(FLOOR);
    }
}

pub(super) struct Habits {
    typical: u64,
    /// The share that blocked or ran long, out of 256.
    stalls: u32,
    kinds: [(Kind, Least); KINDS],
    /// For the calls whose kind wasn't among those, as when each target has an id in it.
    others: Least,
}

impl Default for Habits {
    fn default() -> Habits {
        Habits { typical: 50_000, stalls: 0, kinds: Default::default(), others: Least::default() }
    }
}

impl Habits {
    /// Notes the CPU of a call whose handler returned. One outlier moves the estimates by little.
    pub fn note_cpu(&mut self, kind: Kind, nanos: u64) {
        self.typical = (7 * self.typical + nanos.clamp(2_000, 4 * self.typical).min(4 * ORDINARY)) / 8;
        let nanos = nanos.try_into().unwrap_or(u32::MAX);
        match &mut self.kinds[kind.slot()] {
            (known, least) if *known == kind => least.note(nanos),
            slot => {
                *slot = (kind, Least(nanos));
                self.others.note(nanos);
            }
        }
    }

    pub fn note_stall(&mut self, stalled: bool) {
        self.stalls = self.stalls * 3 / 4 + if stalled { 64 } else { 0 };
    }

    pub fn typical(&self) -> u64 {
        self.typical
    }

    pub fn is_ordinary(&self) -> bool {
        self.typical < ORDINARY
    }

    pub fn tends_to_stall(&self) -> bool {
        self.stalls > 128
    }

    /// The CPU after which a call becomes long.
    pub fn patience(&self, quantum: u64) -> u64 {
        if self.is_ordinary() { quantum.max(3 * self.typical) } else { quantum }
    }

    /// Whether every recent call like this one took enough CPU to become long now.
    pub fn foresees_long(&self, kind: Kind, quantum: u64) -> bool {
        self.least(kind) > self.patience(quantum)
    }

    /// Whether a call like this one may be over so soon that long calls should make way for it.
    pub fn may_be_brief(&self, kind: Kind) -> bool {
        self.least(kind) < ORDINARY / 2
    }

    fn least(&self, kind: Kind) -> u64 {
        let (known, least) = self.kinds[kind.slot()];
        if known == kind { least.0 } else { self.others.0 }.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUANTUM: u64 = 200_000;
    const SHORT: u64 = 20_000;
    const LONG: u64 = 5_000_000;

    fn after(calls: impl IntoIterator<Item = (u32, u64)>) -> Habits {
        let mut habits = Habits::default();
        calls.into_iter().for_each(|(kind, nanos)| habits.note_cpu(Kind(kind), nanos));
        habits
    }

    #[test]
    fn a_long_kind_says_nothing_of_a_short_one_or_a_new_one() {
        let habits = after([(1, LONG), (2, SHORT)].repeat(1000));
        assert_eq!([1, 2, 3].map(|kind| habits.foresees_long(Kind(kind), QUANTUM)), [true, false, false]);
        assert!(!after([(1, LONG); 1000]).foresees_long(Kind(2), QUANTUM));
    }

    #[test]
    fn a_kind_that_is_sometimes_short_is_not_foreseen_as_long() {
        let calls = (0..1000).map(|index| (1, if index % 100 == 0 { SHORT } else { LONG }));
        assert!(!after(calls).foresees_long(Kind(1), QUANTUM));
    }

    #[test]
    fn a_new_kind_is_foreseen_as_long_once_hundreds_of_new_ones_were() {
        assert!(!after((1..100).map(|kind| (kind, LONG))).foresees_long(Kind(1000), QUANTUM));
        assert!(after((1..500).map(|kind| (kind, LONG))).foresees_long(Kind(1000), QUANTUM));
    }
}
