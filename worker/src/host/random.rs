//! All three `wasi:random` interfaces, from a generator that the gateway seeds for each call.

use super::Host;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use wasmtime::Result;
use wasmtime::component::Linker;

/// The most bytes for one request, as in wasmtime.
const MAX_BYTES: u64 = wasmtime_wasi::random::DEFAULT_MAX_SIZE;

thread_local! {
    static SEED: Cell<[u8; 32]> = const { Cell::new([0; 32]) };
    /// Made when it is first needed, which for most calls is never.
    static GENERATOR: ManuallyDrop<RefCell<Option<Box<StdRng>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

pub fn seed(seed: [u8; 32]) {
    SEED.set(seed);
    GENERATOR.with(|generator| generator.take());
}

/// Whether anything has been drawn since the last seeding. An instance that draws as it starts can't be kept.
pub fn has_drawn() -> bool {
    GENERATOR.with(|generator| generator.borrow().is_some())
}

fn draw<T>(action: impl FnOnce(&mut StdRng) -> T) -> T {
    GENERATOR
        .with(|generator| action(generator.borrow_mut().get_or_insert_with(|| Box::new(StdRng::from_seed(SEED.get())))))
}

pub fn add(linker: &mut Linker<Host>, version: &str, seed_function: &str) -> Result<()> {
    for (interface, prefix) in [("random", "get-random"), ("insecure", "get-insecure-random")] {
        let mut random = linker.instance(&format!("wasi:random/{interface}@{version}"))?;
        random.func_wrap(&format!("{prefix}-u64"), |_, (): ()| Ok((draw(Rng::next_u64),)))?;
        random.func_wrap(&format!("{prefix}-bytes"), |_, (len,): (u64,)| {
            wasmtime::ensure!(len <= MAX_BYTES, "the function asked for {len} random bytes; the most is {MAX_BYTES}");
            let mut bytes = vec![0; len as usize];
            draw(|generator| generator.fill_bytes(&mut bytes));
            Ok((bytes,))
        })?;
    }
    let mut seed = linker.instance(&format!("wasi:random/insecure-seed@{version}"))?;
    seed.func_wrap(seed_function, |_, (): ()| Ok((draw(|generator| (generator.next_u64(), generator.next_u64())),)))
}
