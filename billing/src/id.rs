//! Ids that sort by time and need no coordination.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// 64 bits of Unix time in nanoseconds, then 64 that look random. Two collide only if they are made in the same
/// nanosecond, and then with a chance of 2⁻⁶⁴.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InvocationId([u8; 16]);

impl InvocationId {
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    /// When the id was made, in Unix nanoseconds.
    #[inline]
    pub fn time(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    #[inline]
    pub fn to_hex(self) -> [u8; 32] {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.0, &mut digits).expect("two digits for each byte");
        digits
    }
}

impl fmt::Display for InvocationId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for InvocationId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("an invocation id is 32 hexadecimal digits, as in a response's linguine-invocation header")]
pub struct BadId;

impl FromStr for InvocationId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| BadId)
    }
}

impl Serialize for InvocationId {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { self.0.serialize(serializer) }
    }
}

impl<'de> Deserialize<'de> for InvocationId {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            Deserialize::deserialize(deserializer).map(Self)
        }
    }
}

/// Makes ids; each thread has its own. The counter is hashed under a secret key, so that two ids don't tell how many
/// calls came between them.
#[derive(Default)]
pub struct Ids {
    key: RandomState,
    counter: u64,
}

impl Ids {
    pub fn new() -> Self {
        Self::default()
    }

    #[inline]
    pub fn next(&mut self, unix_ns: u64) -> InvocationId {
        self.counter += 1;
        InvocationId((u128::from(unix_ns) << 64 | u128::from(self.key.hash_one(self.counter))).to_be_bytes())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn ids_differ_across_generators_within_one_nanosecond() {
        let mut generators = [Ids::new(), Ids::new()];
        let ids: HashSet<_> = (0..10_000).map(|n| generators[n % 2].next(7)).collect();
        assert_eq!(ids.len(), 10_000);
    }

    #[test]
    fn ids_sort_by_time_and_survive_being_written_out() {
        let mut ids = Ids::new();
        let (early, late) = (ids.next(255), ids.next(256));
        assert!(early < late);
        assert_eq!(late.time(), 256);
        assert_eq!(late.to_string().as_bytes(), late.to_hex());
        assert_eq!(late.to_string().to_uppercase().parse::<InvocationId>().unwrap(), late);
        assert!("abc".parse::<InvocationId>().is_err());
    }
}
