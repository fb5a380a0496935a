//! The parameters of a request.

use percent_encoding::percent_decode_str;

/// A query string's pairs, percent-decoded, in order.
pub struct Query {
    pub pairs: Vec<(String, Vec<u8>)>,
}

impl Query {
    /// Splits a request target into its first path segment and its query.
    pub fn split(target: &str) -> (&str, Query) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let pairs = pairs.map(|(name, value)| (name.into(), percent_decode_str(value).collect())).collect();
        (path.split('/').nth(1).unwrap_or_default(), Query { pairs })
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.pairs.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.as_slice())
    }

    pub fn texts(&self, name: &str) -> impl Iterator<Item = String> {
        self.all(name).map(|value| String::from_utf8_lossy(value).into_owned())
    }

    pub fn text(&self, name: &str) -> String {
        self.texts(name).next().unwrap_or_default()
    }

    pub fn optional_number(&self, name: &str) -> Option<u64> {
        self.texts(name).next().map(|text| text.parse().unwrap())
    }

    pub fn number(&self, name: &str) -> u64 {
        self.optional_number(name).unwrap_or_default()
    }

    /// A number of milliseconds, in nanoseconds.
    pub fn millis(&self, name: &str) -> u64 {
        self.number(name).saturating_mul(1_000_000)
    }
}
