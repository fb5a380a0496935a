//! The name of a tenant, a function or a bucket.

use std::str::FromStr;

use crate::Invalid;
use crate::text_type::{checked_string, refuse};

/// Lower-case letters, digits and single hyphens, so that `NAME--TENANT` is one unambiguous DNS label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

checked_string!(Name, "a name of lower-case letters, digits and single hyphens");

impl Name {
    pub const MAX_LEN: usize = 30;

    /// The name of a function that is deployed from a file with this stem: hyphens stand for underscores.
    pub fn from_stem(stem: &str) -> Result<Self, Invalid> {
        stem.replace('_', "-").parse()
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let tidy = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
        if text.chars().count() > Self::MAX_LEN {
            refuse!("{text:.40?} is too long: a name has {} characters at most", Self::MAX_LEN);
        } else if tidy.is_empty() {
            refuse!("{text:?} is not a name: use lower-case letters, digits and single hyphens");
        } else if tidy != text {
            refuse!("{text:?} is not a name: use lower-case letters, digits and single hyphens, such as {tidy:?}");
        }
        Ok(Self(tidy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_single_dns_labels_without_the_tenant_separator() {
        for good in ["a", "7", "thumb-nail-2", &"a".repeat(30)] {
            assert_eq!(good.parse::<Name>().unwrap().as_str(), good);
        }
        for bad in ["", "-", "-a", "a-", "a--b", "A", "a.b", "a b", "é", "a\n", &"a".repeat(31)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_refused_name_comes_with_a_good_one() {
        assert!("My_App".parse::<Name>().unwrap_err().to_string().ends_with("\"my-app\""));
        assert_eq!(Name::from_stem("rust_hello").unwrap().as_str(), "rust-hello");
    }
}
