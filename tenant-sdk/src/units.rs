//! Times and sizes as people write them, in files and in flags. The unit is required; its case and spacing are free.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::Invalid;
use crate::text_type::{refuse, serde_as_text};

/// A length of time, such as `100us`, `50 ms` or `1m 30s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

/// A number of bytes, such as `64MiB` (2^20 each) or `64 MB` (10^6 each).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

serde_as_text!(Span, "a time with its unit, such as \"50ms\"");
serde_as_text!(Size, "a size with its unit, such as \"64MiB\"");

/// Lower case, with plain spaces for the no-break ones that come with pasted text.
fn tidy(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

fn is_bare_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let tidy = tidy(text).replace(['μ', 'µ'], "u");
        if is_bare_number(&tidy) {
            refuse!("{tidy} needs a unit: write \"{tidy}ms\" or \"{tidy}s\"");
        }
        match humantime::parse_duration(&tidy) {
            // Nanoseconds must fit in 64 bits wherever a time is stored.
            Ok(duration) if u64::try_from(duration.as_nanos()).is_ok() => Ok(Self(duration)),
            Ok(_) => refuse!("{text:?} is too long a time"),
            Err(_) => refuse!("{text:?} is not a time: write a number and us, ms, s, min, h or d, such as \"50ms\""),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SECOND: u128 = 1_000_000_000;
        let units = [("d", 86_400 * SECOND), ("h", 3_600 * SECOND), ("min", 60 * SECOND), ("s", SECOND)];
        let small = [("ms", 1_000_000), ("us", 1_000), ("ns", 1)];
        write_exactly(f, self.0.as_nanos(), &[units.as_slice(), &small].concat(), "0s")
    }
}

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let tidy = tidy(text);
        if is_bare_number(&tidy) {
            refuse!("{tidy} needs a unit: write \"{tidy}MiB\", or \"{tidy}B\" for bytes");
        }
        match tidy.parse::<bytesize::ByteSize>() {
            // The parser saturates, and stores hold signed numbers.
            Ok(size) if i64::try_from(size.0).is_ok() => Ok(Self(size.0)),
            Ok(_) => refuse!("{text:?} is too large a size"),
            Err(_) => {
                refuse!("{text:?} is not a size: write a number and B, KiB, MiB, GiB, KB, MB or GB, such as \"64MiB\"")
            }
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20)];
        let rest = [("GB", 1_000_000_000), ("MB", 1_000_000), ("KiB", 1 << 10), ("KB", 1_000), ("B", 1)];
        write_exactly(f, self.0.into(), &[binary.as_slice(), &rest].concat(), "0B")
    }
}

/// Writes `amount` in the first unit that divides it, so that the text reads back as the same value.
fn write_exactly(f: &mut fmt::Formatter<'_>, amount: u128, units: &[(&str, u128)], zero: &str) -> fmt::Result {
    match units.iter().find(|(_, factor)| amount > 0 && amount.is_multiple_of(*factor)) {
        Some((unit, factor)) => f.pad(&format!("{}{unit}", amount / factor)),
        None => f.pad(zero),
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        span.0
    }
}

impl From<Size> for u64 {
    fn from(size: Size) -> Self {
        size.0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn case_and_spacing_do_not_matter() {
        for text in ["50ms", "50 ms", "50MS", " 50\u{a0}Ms ", "0.05s", "50000µs", "50000 μs"] {
            assert_eq!(text.parse(), Ok(Span(Duration::from_millis(50))), "{text}");
        }
        for text in ["64MiB", "64mib", "64 MIB", "0.0625GiB"] {
            assert_eq!(text.parse(), Ok(Size(64 << 20)), "{text}");
        }
        assert_eq!("64MB".parse(), Ok(Size(64_000_000)));
    }

    #[test]
    fn a_number_without_its_unit_is_refused_with_the_fix() {
        assert!("50".parse::<Span>().unwrap_err().to_string().contains("\"50ms\""));
        assert!("64".parse::<Size>().unwrap_err().to_string().contains("\"64MiB\""));
    }

    #[test]
    fn nonsense_and_overflow_are_refused() {
        for text in ["", "ms", "-1s", "1,5s", "5 parsecs", "999999999999d", "99999999999999999999s"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
        for text in ["", "MiB", "-1MB", "1,5MB", "5 bits", "99999999999999999999GiB"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_shown_reads_back_the_same(amount in 0..1u64 << 20, shift in 0..20u32, zeros in 0..7u32) {
            let value = (amount << shift) * 10u64.pow(zeros);
            let span = Span(Duration::from_nanos(value));
            prop_assert_eq!(span.to_string().parse(), Ok(span));
            prop_assert_eq!(Size(value).to_string().parse(), Ok(Size(value)));
        }
    }
}
