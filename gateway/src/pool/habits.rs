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
}

impl Default for Habits {
    fn default() -> Habits {
        Habits { typical: 50_000, stalls: 0, kinds: Default::default() }
    }
}

impl Habits {
    /// Notes the CPU of a call whose handler returned. One outlier moves the estimates by little.
    pub fn note_cpu(&mut self, kind: Kind, nanos: u64) {
        self.typical = (7 * self.typical + nanos.clamp(2_000, 4 * self.typical).min(4 * ORDINARY)) / 8;
        let nanos = nanos.try_into().unwrap_or(u32::MAX);
        match &mut self.kinds[kind.slot()] {
            (known, least) if *known == kind => least.note(nanos),
            slot => *slot = (kind, Least(nanos)),
        }
    }

    /// Stops foreseeing anything of this kind, until some hundreds of its calls have been alike again.
    pub fn distrust(&mut self, kind: Kind) {
        self.kinds[kind.slot()] = (kind, Least(FLOOR));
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

    /// Whether a call like this one may be over so soon that long calls should make way for it.
    pub fn may_be_brief(&self, kind: Kind) -> bool {
        self.least(kind).map_or(self.is_ordinary(), |least| least < ORDINARY / 2)
    }

    /// The least CPU that recent calls of this kind have needed, if it is remembered.
    pub fn least(&self, kind: Kind) -> Option<u64> {
        let (known, least) = self.kinds[kind.slot()];
        (known == kind).then_some(least.0.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: u64 = 20_000;
    const LONG: u64 = 5_000_000;

    fn after(calls: impl IntoIterator<Item = (u32, u64)>) -> Habits {
        let mut habits = Habits::default();
        calls.into_iter().for_each(|(kind, nanos)| habits.note_cpu(Kind(kind), nanos));
        habits
    }

    #[test]
    fn one_kind_says_nothing_of_another() {
        let habits = after([(1, LONG), (2, SHORT)].repeat(1000));
        assert_eq!([1, 2, 3].map(|kind| habits.least(Kind(kind))), [Some(LONG), Some(SHORT), None]);
        assert_eq!(after((1..1000).map(|kind| (kind, LONG))).least(Kind(1)), None);
    }

    #[test]
    fn a_kind_that_is_sometimes_short_is_taken_to_be_short() {
        let calls = (1..1000).map(|index| (1, if index % 100 == 0 { SHORT } else { LONG }));
        assert!(after(calls).least(Kind(1)).unwrap() < 5 * SHORT);
    }
}
