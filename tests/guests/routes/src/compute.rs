//! Routes that use up time, stack or the host's memory.

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Call, Sink, header, memory, reply};

/// One step of a linear congruential generator, with its high bits folded down.
pub fn mix(value: u64) -> u64 {
    let next = value.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    next ^ (next >> 29)
}

/// Pure computation: no host call and no memory.
pub fn spin(iterations: u64) -> u64 {
    (0..black_box(iterations)).fold(0, |value, _| mix(value))
}

/// Keeps nothing in linear memory, so the native stack is what overflows.
#[inline(never)]
pub fn recurse(depth: u32) -> u32 {
    static DEPTH: AtomicU32 = AtomicU32::new(0);
    if depth == u32::MAX {
        return 0;
    }
    DEPTH.store(depth, Ordering::Relaxed);
    let below = recurse(depth + 1);
    DEPTH.swap(below, Ordering::Relaxed).rotate_left(below)
}

/// Does a seeded mix of everything that changes guest or host state, to be interrupted anywhere in it.
pub async fn churn<C: Call>(call: &mut C, mut seed: u64, steps: u64) {
    let mut heap: Vec<Vec<u8>> = vec![Vec::new(); 16];
    let mut body = None;
    for _ in 0..steps {
        seed = mix(seed);
        let size = (seed >> 32) as usize % 4096;
        match seed % 16 {
            0..=2 => _ = black_box(spin(size as u64)),
            3..=5 => heap[size % 16] = vec![seed as u8; size * 4],
            6 | 7 => _ = C::leak_fields(&header("x-churn", &"v".repeat(size))),
            8 => _ = black_box(call.head()),
            9 => _ = black_box(C::random_bytes(size as u64)),
            10 => memory::dirty(seed),
            11 if size < 512 => _ = memory::grow(1).map(|page| page.fill(0xee)),
            12 if size < 512 => println!("churn {seed}"),
            13 => C::sleep(0).await,
            14 if size < 256 && body.is_none() => body = Some(call.respond(200, &Vec::new())),
            _ => match &mut body {
                Some(body) => _ = body.write(&heap[size % 16]).await,
                None => _ = black_box(std::time::Instant::now()),
            },
        }
    }
    _ = body.unwrap_or_else(|| call.respond(200, &Vec::new())).finish(None).await;
}

/// Asks the host for ever more, while the guest's own memory stays small.
pub async fn flood<C: Call>(call: &mut C, of: &str) {
    match of {
        "resources" => loop {
            C::leak_fields(&Vec::new());
        },
        "fields" => {
            let headers = header("x-flood", &"v".repeat(8192));
            loop {
                C::leak_fields(&headers);
            }
        }
        "empty-writes" => {
            let mut body = call.respond(200, &Vec::new());
            while body.write(b"").await.is_ok() {}
        }
        "random" => loop {
            std::mem::forget(C::random_bytes(u64::MAX));
        },
        _ => reply(call, 404, b"no such flood\n").await,
    }
}
