//! Noodles: tasks with an address space of their own, a sandbox, queues in shared memory, and rollback.
//!
//! This crate knows nothing of WebAssembly and depends on no other part of linguine. A process that uses it trusts
//! the kernel, and nothing that a noodle can write: whatever comes out of shared memory is copied, then checked.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("noodles need Linux on x86-64");

mod bell;
pub mod clock;
pub mod domain;
pub mod heap;
mod huge_code;
mod mapping;
pub mod maps;
pub mod noodle;
pub mod orbit;
mod poller;
pub mod process;
pub mod ring;
pub mod rollback;
pub mod sandbox;
mod shared;
pub mod socket;

pub use bell::Bell;
pub use domain::Access;
pub use huge_code::move_code_to_huge_pages;
pub use mapping::{Mapping, PAGE, discard};
pub use poller::Poller;
pub use shared::Shared;

// The model check compiles the bell against other atomics.
use std::sync::atomic;
