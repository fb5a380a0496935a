//! Every limit that holds for one call.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What one call may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Time on a CPU, in guest and host code.
    pub cpu: Duration,
    /// Time from the request's arrival to the end of the call.
    pub wall: Duration,
    /// Bytes of linear memory, tables and host memory together.
    pub memory: u64,
    /// Outbound requests, those to the tenant's own functions included.
    pub outbound_requests: u32,
    /// Bytes of stdout and stderr that are kept.
    pub log_bytes: u32,
}

impl Limits {
    /// The CPU time in which a function must start. A tiny limit for calls needn't fit a language's runtime.
    pub fn start_cpu(&self) -> Duration {
        self.cpu.max(Duration::from_secs(3))
    }

    /// The wall time in which a function must start.
    pub fn start_wall(&self) -> Duration {
        self.wall.max(Duration::from_secs(30))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            cpu: Duration::from_secs(1),
            wall: Duration::from_secs(30),
            memory: 128 << 20,
            outbound_requests: 50,
            log_bytes: 256 << 10,
        }
    }
}
