//! The manifest's small checked values.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::Limits;
use crate::Invalid;
use crate::text_type::{checked_string, refuse};
use crate::units::{Size, Span};

/// The name of an environment variable or a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EnvName(String);

checked_string!(EnvName, "a variable's name, such as \"API_KEY\"");

impl FromStr for EnvName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if !starts_well || text.len() > 128 || !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            refuse!(
                "{text:?} is not a variable's name: use up to 128 letters, digits and underscores, with no digit \
                 first, such as \"API_KEY\""
            );
        }
        Ok(Self(text.to_owned()))
    }
}

/// The path and query of a `GET` request that runs at build time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WarmupPath(String);

checked_string!(WarmupPath, "a path, such as \"/health\"");

impl FromStr for WarmupPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !text.starts_with('/') || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            refuse!("{text:?} is not a path: start with a slash and percent-encode as in a URL, such as \"/health\"");
        }
        Ok(Self(text.to_owned()))
    }
}

/// A variable's value. Integers and booleans are taken as written; `1.10` would lose its zero, so it needs quotes.
struct EnvValue(String);

impl<'de> Deserialize<'de> for EnvValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) if text.contains('\0') => Err(D::Error::custom("a value cannot hold a NUL")),
            toml::Value::String(text) => Ok(Self(text)),
            value @ (toml::Value::Integer(_) | toml::Value::Boolean(_)) => Ok(Self(value.to_string())),
            toml::Value::Array(_) => {
                Err(D::Error::custom("a variable cannot be a list; if this is a setting, move it above [env]"))
            }
            value => Err(D::Error::custom(format!("expected a string, found a {}", value.type_str()))),
        }
    }
}

/// A variable's name in `[env]`, where a setting appended to the file would otherwise pass for a variable.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EnvKey(EnvName);

impl<'de> Deserialize<'de> for EnvKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = EnvName::deserialize(deserializer)?;
        if ["public", "resumable"].contains(&name.as_str()) {
            return Err(D::Error::custom(format!(
                "`{name}` is a setting, not a variable: move it above every [table]"
            )));
        }
        Ok(Self(name))
    }
}

pub(super) fn env<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<EnvName, String>, D::Error> {
    let table = BTreeMap::<EnvKey, EnvValue>::deserialize(deserializer)?;
    Ok(table.into_iter().map(|(name, value)| (name.0, value.0)).collect())
}

pub(super) fn time_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Span>, D::Error> {
    at_least(Limits::MIN_TIME, Deserialize::deserialize(deserializer)?)
}

pub(super) fn memory_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Size>, D::Error> {
    at_least(Limits::MIN_MEMORY, Deserialize::deserialize(deserializer)?)
}

fn at_least<T: Ord + Display, E: Error>(least: T, value: Option<T>) -> Result<Option<T>, E> {
    match value {
        Some(value) if value < least => Err(E::custom(format!("{value} is too small: the least is \"{least}\""))),
        value => Ok(value),
    }
}
