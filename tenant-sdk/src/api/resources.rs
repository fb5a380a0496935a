//! Secrets, buckets and routes.

use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text_type::{checked_string, refuse};
use crate::{Invalid, Name};

/// A secret, without its value: that is never shown again.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Secret {
    pub name: String,
    #[schema(value_type = String, format = DateTime)]
    pub updated: Timestamp,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretValue {
    pub value: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Bucket {
    pub name: String,
    /// The function that first named it in a manifest.
    pub owner: Option<String>,
    pub bytes: u64,
    pub grants: Vec<Grant>,
}

/// Another function's access to a bucket.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub function: Name,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    None,
    Read,
    /// Reading and writing.
    Write,
}

/// A custom host and path prefix for a function.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub pattern: RoutePattern,
    pub function: Name,
}

/// A DNS name in lower-case ASCII.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostName(String);

checked_string!(HostName, "a host name, such as \"example.com\"");

impl HostName {
    /// Whether this is `domain` or one of its subdomains.
    pub fn is_within(&self, domain: &str) -> bool {
        self.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }
}

impl FromStr for HostName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_label = |label: &str| {
            (1..=63).contains(&label.len()) && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        match url::Host::parse(text.trim().trim_end_matches('.')) {
            Ok(url::Host::Domain(name)) if name.len() <= 253 && name.split('.').all(is_label) => Ok(Self(name)),
            _ => refuse!("{text:?} is not a host name: write one such as example.com, with no scheme, port or `*`"),
        }
    }
}

/// `HOST/PREFIX`, where the prefix is whole path segments and may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoutePattern {
    pub host: HostName,
    /// Starts with a slash, and ends with one only if that is all of it.
    pub prefix: String,
}

crate::text_type::serde_as_text!(RoutePattern, "a host and an optional path prefix, such as \"example.com/api\"");

impl FromStr for RoutePattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bare = text.trim().trim_start_matches("https://").trim_start_matches("http://");
        let (host, path) = bare.split_once('/').unwrap_or((bare, ""));
        let path = path.trim_end_matches('*').trim_end_matches('/');
        if path.len() > 255 || !path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#*".contains(&byte)) {
            refuse!("{text:?} has a bad prefix: use a percent-encoded path of up to 255 bytes, with no query or `*`");
        }
        Ok(Self { host: host.parse()?, prefix: format!("/{path}") })
    }
}

impl std::fmt::Display for RoutePattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.host, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_has_one_spelling() {
        for text in ["shop.example/api", "https://Shop.Example./api/", "shop.example/api/*"] {
            assert_eq!(text.parse::<RoutePattern>().unwrap().to_string(), "shop.example/api");
        }
        assert_eq!("bücher.example".parse::<RoutePattern>().unwrap().to_string(), "xn--bcher-kva.example/");
        for text in ["", "/api", "a.example:80", "*.example", "127.0.0.1", "a..example", "a.example/x?y", "a.example/é"]
        {
            assert!(text.parse::<RoutePattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_domain_covers_whole_labels_only() {
        let within = |host: &str| host.parse::<HostName>().unwrap().is_within("shop.example");
        assert!(within("shop.example") && within("a.b.shop.example"));
        assert!(!within("myshop.example") && !within("example"));
    }
}
