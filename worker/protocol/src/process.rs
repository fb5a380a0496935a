//! How the gateway starts its own binary as a worker or a compiler, and what it says to a worker.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A process started under this name is a worker. Its standard input is a socket for [`Order`]s and [`Notice`]s.
pub const WORKER: &str = "linguine-worker";

/// A process started under this name compiles the component on its standard input to its standard output. Its
/// arguments are the gateway's pid, then its limits: seconds of CPU, and bytes of memory.
pub const COMPILER: &str = "linguine-compiler";
/// A compiler's exit code when the component is at fault. Its standard error says why.
pub const REFUSED: i32 = 65;

/// From the gateway to a worker. Noodles go by the gateway's numbers, since a pid may be used again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Comes with three descriptors: the channel's memory, the gateway's eventfd, and a socket on which the noodle
    /// will be sent its function's compiled file.
    Clone(u64),
    Kill(u64),
}

/// From a worker to the gateway.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// The worker is sandboxed and takes orders.
    Ready,
    Cloned {
        noodle: u64,
        pid: u32,
    },
    /// One of the noodle's orbits has ended. Comes with a socket that holds its [`crate::Finding`], if it left one.
    Landed {
        noodle: u64,
    },
    /// The noodle has ended, or couldn't be made. `status` is as `wait` gives it.
    Ended {
        noodle: u64,
        status: Option<i32>,
        cpu: Duration,
    },
}
