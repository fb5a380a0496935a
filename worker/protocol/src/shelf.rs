//! A *shelf* holds copies of a bucket's warm keys in a shared domain, which the gateway writes and noodles read.
//!
//! ```text
//! header    a sequence number, which is odd during a change, and the generation
//! index     sets of four slots, each a generation and a record's offset; slots of earlier generations are empty
//! records   the key's length and the room for a value; the value's length, ABSENT or STALE; the key; the value
//! ```
//!
//! A reader takes no lock. It believes what it copied only if the sequence number was even and stayed the same.

use crate::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
use isolation::domain::{Access, Domain, Grant, View};
use std::hash::BuildHasher;
use std::io;
use std::sync::atomic::{Ordering, fence};

const OFFSET_BITS: u32 = 24;
/// The size of a shelf's domain. Only the part in use takes memory.
pub const BYTES: usize = 1 << OFFSET_BITS;

const SEQUENCE: usize = 0;
const GENERATION: usize = 8;
const INDEX: usize = 64;
const SETS: usize = 8192;
const WAYS: usize = 4;
const RECORDS: usize = INDEX + SETS * WAYS * 8;
const RECORD_HEAD: usize = 16;

/// The bucket has no such key.
const ABSENT: u64 = u64::MAX - 1;
/// The record says nothing, but its room can be used again.
const STALE: u64 = u64::MAX;

/// How often a reader tries while the shelf is changing, before it asks the gateway.
const TRIES: usize = 64;
/// A larger batch goes to the gateway, which knows the store's limits.
const BATCH_KEYS: usize = 256;
const BATCH_BYTES: usize = 4 * MAX_VALUE_BYTES;

/// The same in every process.
pub fn hash(key: &str) -> usize {
    foldhash::quality::FixedState::default().hash_one(key) as usize
}

/// The values of `keys` as they all were at one moment, if every one is on the shelf.
pub fn read(view: &View, keys: &[impl AsRef<str>]) -> Option<Vec<Option<Vec<u8>>>> {
    if keys.len() > BATCH_KEYS {
        return None;
    }
    for _ in 0..TRIES {
        let sequence = view.load(SEQUENCE);
        fence(Ordering::Acquire);
        let is_steady = || {
            fence(Ordering::Acquire);
            sequence.is_multiple_of(2) && view.load(SEQUENCE) == sequence
        };
        let mut room = BATCH_BYTES;
        let values = keys.iter().map(|key| {
            let (key, record) = (key.as_ref(), find(view, key.as_ref())?.1);
            let length = match view.load(record + 8) {
                ABSENT => return Some(None),
                // A length from the middle of a change must not be allocated.
                length if length == STALE || !is_steady() => return None,
                length => length as usize,
            };
            room = room.checked_sub(length)?;
            let mut value = vec![0; length];
            view.read(record + RECORD_HEAD + key.len(), &mut value);
            Some(Some(value))
        });
        let values = values.collect();
        if is_steady() {
            return values;
        }
        std::hint::spin_loop();
    }
    None
}

fn slots(key: &str) -> impl Iterator<Item = usize> {
    let set = INDEX + hash(key) % SETS * WAYS * 8;
    (0..WAYS).map(move |way| set + way * 8)
}

/// The offset of the record in a slot, unless the slot is empty.
fn occupant(view: &View, slot: usize) -> Option<usize> {
    let word = view.load(slot);
    (word >> OFFSET_BITS == view.load(GENERATION)).then_some(word as usize % BYTES)
}

/// A key's slot and record. It stays in bounds even during a change.
fn find(view: &View, key: &str) -> Option<(usize, usize)> {
    let mut stored = [0; MAX_KEY_BYTES];
    let stored = stored.get_mut(..key.len())?;
    slots(key).filter_map(|slot| Some((slot, occupant(view, slot)?))).find(|(_, record)| {
        record + RECORD_HEAD + key.len() <= BYTES && view.load(*record) as u32 as usize == key.len() && {
            view.read(record + RECORD_HEAD, stored);
            stored == key.as_bytes()
        }
    })
}

/// The owner's side.
pub struct Shelf {
    domain: Domain,
    /// Where the next record goes.
    end: usize,
}

impl Shelf {
    pub fn new() -> io::Result<Shelf> {
        let shelf = Shelf { domain: Domain::new(BYTES)?, end: RECORDS };
        shelf.store(GENERATION, 1);
        Ok(shelf)
    }

    /// The right to read it.
    pub fn grant(&self) -> io::Result<Grant> {
        self.domain.grant(Access::Read)
    }

    /// Notes a key's value, or that it has none. `may_fill` says whether the shelf may take that many bytes in all;
    /// if not, it starts again from empty.
    pub fn put(&mut self, key: &str, value: Option<&[u8]>, mut may_fill: impl FnMut(usize) -> bool) {
        let bytes = value.unwrap_or_default();
        if key.len() > MAX_KEY_BYTES || bytes.len() > MAX_VALUE_BYTES {
            return;
        }
        let view = self.domain.view();
        let found = find(view, key);
        let roomy = found.map(|(_, record)| record).filter(|record| (view.load(*record) >> 32) as usize >= bytes.len());
        let size = (RECORD_HEAD + key.len() + bytes.len()).next_multiple_of(16);
        let mut fits = |start: usize| start + size <= BYTES && may_fill(start + size);
        if roomy.is_none() && !fits(self.end) {
            if !fits(RECORDS) {
                return self.forget(key);
            }
            self.clear();
        }
        let record = roomy.unwrap_or(self.end);
        self.change(|| {
            if roomy.is_none() {
                self.store(record, ((size - RECORD_HEAD - key.len()) << 32 | key.len()) as u64);
                self.write(record + RECORD_HEAD, key.as_bytes());
                let slot = found.map_or_else(|| self.vacancy(key), |(slot, _)| slot);
                self.store(slot, self.domain.view().load(GENERATION) << OFFSET_BITS | record as u64);
            }
            self.write(record + RECORD_HEAD + key.len(), bytes);
            self.store(record + 8, value.map_or(ABSENT, |value| value.len() as u64));
        });
        self.end += if roomy.is_none() { size } else { 0 };
    }

    /// An empty slot for a key, or else the one with the oldest record.
    fn vacancy(&self, key: &str) -> usize {
        slots(key).min_by_key(|slot| occupant(self.domain.view(), *slot)).expect("a set has slots")
    }

    pub fn forget(&mut self, key: &str) {
        if let Some((_, record)) = find(self.domain.view(), key) {
            self.change(|| self.store(record + 8, STALE));
        }
    }

    /// Forgets every key.
    pub fn clear(&mut self) {
        if std::mem::replace(&mut self.end, RECORDS) > RECORDS {
            self.change(|| self.store(GENERATION, self.domain.view().load(GENERATION) + 1));
        }
    }

    fn change(&self, make: impl FnOnce()) {
        let sequence = self.domain.view().load(SEQUENCE);
        self.store(SEQUENCE, sequence + 1);
        fence(Ordering::Release);
        make();
        fence(Ordering::Release);
        self.store(SEQUENCE, sequence + 2);
    }

    fn store(&self, offset: usize, word: u64) {
        self.domain.view().store(offset, word).expect("an owner may write");
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.domain.view().write(offset, bytes).expect("an owner may write");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::HashMap;

    fn shelf() -> (Shelf, View) {
        let shelf = Shelf::new().unwrap();
        let view = shelf.grant().unwrap().open().unwrap();
        (shelf, view)
    }

    #[test]
    fn a_reader_sees_values_and_absences_until_they_are_forgotten() {
        let (mut shelf, view) = shelf();
        shelf.put("a", Some(b"1"), |_| true);
        shelf.put("", Some(b""), |_| true);
        shelf.put("c", None, |_| true);
        assert_eq!(read(&view, &["a", "", "c"]), Some(vec![Some(b"1".into()), Some(vec![]), None]));
        assert_eq!(read(&view, &["a", "d"]), None);
        shelf.forget("a");
        assert_eq!((read(&view, &["a"]), read(&view, &["c"])), (None, Some(vec![None])));
        shelf.clear();
        assert_eq!(read(&view, &["c"]), None);
    }

    #[test]
    fn a_key_that_keeps_changing_takes_no_more_room() {
        let (mut shelf, _) = shelf();
        for count in 0..10_000 {
            shelf.forget("count");
            shelf.put("count", Some(count.to_string().as_bytes()), |_| true);
        }
        assert_eq!(shelf.end, RECORDS + 32);
    }

    #[test]
    fn a_full_shelf_starts_again_and_mixes_up_no_keys() {
        let (mut shelf, view) = shelf();
        let keys = || (0..100_000).map(|number| number.to_string());
        let value = |key: &str| key.repeat(40).into_bytes();
        keys().for_each(|key| shelf.put(&key, Some(&value(&key)), |_| true));
        let warm: Vec<_> = keys().filter_map(|key| Some((read(&view, &[&key])?, key))).collect();
        assert!(warm.len() > 10_000 && warm.iter().all(|(values, key)| *values == [Some(value(key))]));
    }

    #[test]
    fn a_reader_never_sees_half_of_a_change() {
        let (mut shelf, view) = shelf();
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| {
                for value in std::iter::repeat_with(|| read(&view, &["key"])?.pop()?).flatten().take(20_000) {
                    assert!(value == vec![value[0]; 64 * value[0] as usize]);
                }
            });
            for byte in (1..=255).cycle().take_while(|_| !reader.is_finished()) {
                shelf.put("key", Some(&vec![byte; 64 * byte as usize]), |end| end < RECORDS + 100_000);
                std::thread::yield_now();
            }
        });
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn a_shelf_holds_only_the_latest_values_in_the_room_that_it_is_given(
            steps in prop::collection::vec(("[a-d]", prop::option::of(prop::collection::vec(any::<u8>(), 0..300))), 0..200),
        ) {
            let ((mut shelf, view), mut latest) = (shelf(), HashMap::new());
            for (key, value) in steps {
                shelf.put(&key, value.as_deref(), |end| end <= RECORDS + 256);
                prop_assert!(shelf.end <= RECORDS + 256);
                prop_assert!(read(&view, &[&key]).is_some() || value.as_ref().is_some_and(|value| value.len() > 200));
                latest.insert(key, value);
                for (key, value) in &latest {
                    prop_assert!(read(&view, &[key]).is_none_or(|values| values[0] == *value));
                }
            }
        }
    }
}
