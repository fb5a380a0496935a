//! What is known about one invocation. The order of fields and variants here is the ledger's format.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Cycles, InvocationId};

/// How a call ended. New outcomes go at the end: the ledger stores the position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// The function answered, with whatever status.
    #[default]
    Ok,
    NoSuchFunction,
    Unauthorized,
    TooLarge,
    OverQuota,
    Trap,
    NoResponse,
    MemoryLimit,
    Crashed,
    Overloaded,
    Suspended,
    Paused,
    CpuLimit,
    WallLimit,
    ClientGone,
}

impl Outcome {
    /// Every outcome, each at the index that `as usize` gives it.
    pub const ALL: [Self; 15] = [
        Self::Ok,
        Self::NoSuchFunction,
        Self::Unauthorized,
        Self::TooLarge,
        Self::OverQuota,
        Self::Trap,
        Self::NoResponse,
        Self::MemoryLimit,
        Self::Crashed,
        Self::Overloaded,
        Self::Suspended,
        Self::Paused,
        Self::CpuLimit,
        Self::WallLimit,
        Self::ClientGone,
    ];

    pub const fn is_error(self) -> bool {
        !matches!(self, Self::Ok | Self::Paused)
    }

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::NoSuchFunction => "no-such-function",
            Self::Unauthorized => "unauthorized",
            Self::TooLarge => "too-large",
            Self::OverQuota => "over-quota",
            Self::Trap => "trap",
            Self::NoResponse => "no-response",
            Self::MemoryLimit => "memory-limit",
            Self::Crashed => "crashed",
            Self::Overloaded => "overloaded",
            Self::Suspended => "suspended",
            Self::Paused => "paused",
            Self::CpuLimit => "cpu-limit",
            Self::WallLimit => "wall-limit",
            Self::ClientGone => "client-gone",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// One invocation, as the ledger holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record<'a> {
    pub id: InvocationId,
    /// The call that made this one, if a function did.
    pub parent: Option<InvocationId>,
    /// When the request arrived, in Unix nanoseconds.
    pub time: u64,
    pub version: u32,
    /// The HTTP status sent, or 0 if none was.
    pub status: u16,
    pub outcome: Outcome,
    pub guest_cycles: Cycles,
    pub host_cycles: Cycles,
    pub wall_ns: u64,
    /// Before the call started, cold start included.
    pub queued_ns: u64,
    /// Waiting on I/O, or asleep.
    pub waiting_ns: u64,
    /// Waiting for a turn on a core, or for a retry.
    pub paused_ns: u64,
    /// The peak.
    pub memory_bytes: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    // The names come last so that a whole block never ends in a zero byte, as a torn one does.
    pub tenant: &'a str,
    pub function: &'a str,
}

impl Record<'_> {
    #[inline]
    pub fn cycles(&self) -> Cycles {
        self.guest_cycles + self.host_cycles
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_outcome_has_one_name_and_its_own_index() {
        for (index, outcome) in Outcome::ALL.into_iter().enumerate() {
            assert_eq!(outcome as usize, index);
            assert_eq!(serde_json::to_value(outcome).unwrap(), outcome.as_str());
        }
    }
}
