//! wasmtime's settings, which the compiler and the noodles must share.

use crate::stacks;
use std::hash::{DefaultHasher, Hash, Hasher};
use wasmtime::{Config, Engine};

/// The address space behind each linear memory. All of it is reserved, so code needs no bounds checks.
pub const RESERVATION: usize = 4 << 30;

/// How a component is compiled and called. A compiled file ends with this, as one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// WASI 0.2 alone: plain calls, without the bookkeeping that concurrency adds to each host call.
    Plain,
    /// The component model's async features, which WASI 0.3 needs.
    Concurrent,
}

impl Flavour {
    pub const ALL: [Flavour; 2] = [Flavour::Plain, Flavour::Concurrent];

    /// There are no epochs and no fuel: a timer signal enforces time.
    pub fn config(self) -> Config {
        let mut config = Config::new();
        config
            .concurrency_support(self == Flavour::Concurrent)
            // A memory is its file's image, copied on write, and stays where it is, so that rollback can find it.
            .memory_init_cow(true)
            .memory_guaranteed_dense_image_size(64 << 20)
            .memory_reservation(RESERVATION as u64)
            .memory_may_move(false)
            // A lazy table would be filled in again by every call, since rollback empties it.
            .table_lazy_init(false)
            .async_stack_size(stacks::STACK_BYTES)
            // Nothing unwinds through guest code, and registering the tables would slow every cold start.
            .native_unwind_info(false);
        config
    }
}

/// Names everything that compiled code depends on besides the component: the engine's version, its settings and the
/// CPU's features.
pub fn fingerprint() -> String {
    let mut hasher = DefaultHasher::new();
    for flavour in Flavour::ALL {
        let engine = Engine::new(&flavour.config());
        engine.expect("the engine's settings are valid").precompile_compatibility_hash().hash(&mut hasher);
    }
    format!("{:016x}", hasher.finish())
}
