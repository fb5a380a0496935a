//! Every limit that an operator can set, for everyone or for one tenant.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Invalid;
use crate::manifest::Limits;
use crate::text_type::refuse;
use crate::units::{Size, Span};

/// Declares each limit once, for both the struct of values and the struct of overrides.
macro_rules! limits {
    (
        always { $($(#[$doc:meta])* $name:ident: $type:ident = $default:expr,)* }
        optional { $($(#[$optional_doc:meta])* $optional:ident: $optional_type:ident,)* }
    ) => {
        /// The limits that hold for a tenant.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        pub struct TenantLimits {
            $($(#[$doc])* pub $name: $type,)*
            $($(#[$optional_doc])* pub $optional: Option<$optional_type>,)*
        }

        /// Limits that replace the defaults: the config file's `[limits]`, or one tenant's own.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        pub struct LimitOverrides {
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $name: Option<$type>,)*
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $optional: Option<$optional_type>,)*
        }

        impl Default for TenantLimits {
            fn default() -> Self {
                Self { $($name: $default,)* $($optional: None,)* }
            }
        }

        impl TenantLimits {
            fn overlay(&self, overrides: &LimitOverrides) -> Self {
                Self {
                    $($name: overrides.$name.unwrap_or(self.$name),)*
                    $($optional: overrides.$optional.or(self.$optional),)*
                }
            }
        }

        impl LimitOverrides {
            /// These overrides, with `others` wherever these are silent.
            pub fn or(&self, others: &Self) -> Self {
                Self { $($name: self.$name.or(others.$name),)* $($optional: self.$optional.or(others.$optional),)* }
            }

            /// Removes the override called `key`.
            pub fn unset(&mut self, key: &str) -> Result<(), Invalid> {
                match key {
                    $(stringify!($name) => self.$name = None,)*
                    $(stringify!($optional) => self.$optional = None,)*
                    _ => refuse!(
                        "{key:?} is not a limit: the limits are {}",
                        [$(stringify!($name),)* $(stringify!($optional),)*].join(", ")
                    ),
                }
                Ok(())
            }
        }
    };
}

const fn seconds(count: u64) -> Span {
    Span(Duration::from_secs(count))
}

limits! {
    always {
        /// A call's CPU time, unless its function sets another.
        cpu: Span = seconds(1),
        /// A call's wall time, unless its function sets another.
        wall: Span = seconds(30),
        /// A call's memory, unless its function sets another.
        memory: Size = Size(128 << 20),
        /// The most CPU time that a function can set.
        max_cpu: Span = seconds(30),
        /// The most wall time that a function can set.
        max_wall: Span = seconds(15 * 60),
        /// The most memory that a function can set.
        max_memory: Size = Size(1 << 30),
        request_body: Size = Size(100 << 20),
        /// Outbound requests of one call.
        outbound_requests: u32 = 50,
        /// Log output of one call.
        log_output: Size = Size(256 << 10),
        component: Size = Size(64 << 20),
        compile_time: Span = seconds(120),
        compile_memory: Size = Size(2 << 30),
        /// Calls in flight on one node.
        concurrency: u32 = 1024,
        functions: u32 = 1000,
        /// Versions kept of each function, besides the live ones.
        versions: u32 = 100,
        /// Bytes of components and buckets.
        storage: Size = Size(10 << 30),
        /// The tenant's share of the CPU when long calls compete.
        weight: u32 = 1,
    }
    optional {
        /// Calls a second on one node. Null is no limit.
        rate: u32,
        /// Memory of all the tenant's noodles on one node. Null is a quarter of the server's budget.
        total_memory: Size,
    }
}

impl TenantLimits {
    /// These limits with `overrides` applied. A raised default lifts its ceiling, and a lowered ceiling its default.
    pub fn with(&self, overrides: &LimitOverrides) -> Self {
        fn reconcile<T: Ord + Copy>(default: &mut T, ceiling: &mut T, ceiling_was_set: bool) {
            if ceiling_was_set {
                *default = (*default).min(*ceiling);
            } else {
                *ceiling = (*ceiling).max(*default);
            }
        }
        let mut limits = self.overlay(overrides);
        reconcile(&mut limits.cpu, &mut limits.max_cpu, overrides.max_cpu.is_some());
        reconcile(&mut limits.wall, &mut limits.max_wall, overrides.max_wall.is_some());
        reconcile(&mut limits.memory, &mut limits.max_memory, overrides.max_memory.is_some());
        limits
    }
}

impl LimitOverrides {
    /// Refuses values under which nothing could run, and a default above the ceiling given with it.
    pub fn check(&self) -> Result<(), Invalid> {
        check_pair("cpu", self.cpu, self.max_cpu, Limits::MIN_TIME)?;
        check_pair("wall", self.wall, self.max_wall, Limits::MIN_TIME)?;
        check_pair("memory", self.memory, self.max_memory, Limits::MIN_MEMORY)?;
        at_least("total_memory", self.total_memory, Limits::MIN_MEMORY)?;
        at_least("compile_time", self.compile_time, Limits::MIN_TIME)?;
        at_least("compile_memory", self.compile_memory, Limits::MIN_MEMORY)?;
        [("concurrency", self.concurrency), ("rate", self.rate), ("weight", self.weight)]
            .into_iter()
            .try_for_each(|(key, count)| at_least(key, count, 1))
    }
}

fn check_pair<T>(key: &str, default: Option<T>, ceiling: Option<T>, least: T) -> Result<(), Invalid>
where
    T: Ord + Copy + std::fmt::Display,
{
    at_least(key, default, least)?;
    at_least(&format!("max_{key}"), ceiling, default.unwrap_or(least))
}

fn at_least<T: Ord + std::fmt::Display>(key: &str, value: Option<T>, least: T) -> Result<(), Invalid> {
    match value {
        Some(value) if value < least => refuse!("the limit `{key}` is {value}: make it at least {least}"),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overrides(text: &str) -> LimitOverrides {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn a_default_never_ends_up_above_its_ceiling() {
        let raised = TenantLimits::default().with(&overrides("cpu = '1min'"));
        assert_eq!((raised.cpu, raised.max_cpu), (seconds(60), seconds(60)));
        let lowered = raised.with(&overrides("max_cpu = '2s'"));
        assert_eq!((lowered.cpu, lowered.max_cpu), (seconds(2), seconds(2)));
    }

    #[test]
    fn limits_that_contradict_each_other_or_stop_everything_are_refused() {
        for text in ["cpu = '2s'\nmax_cpu = '1s'", "wall = '0s'", "weight = 0", "rate = 0", "max_memory = '1B'"] {
            assert!(overrides(text).check().is_err(), "{text}");
        }
        assert_eq!(overrides("cpu = '1s'\nmax_cpu = '1s'\nfunctions = 0").check(), Ok(()));
    }
}
