//! Preemptible calls: run a function on the caller's own thread, with a timeout good to microseconds.
//!
//! [`launch`] returns the function's result or, if time ran out or it called [`pause`], a [`Continuation`] that can be
//! resumed or dropped. The function needs no cooperation: it runs on a stack of its own, and a timer signal switches
//! away from it at whatever instruction it has reached.
//!
//! ```
//! use preempt::Linger;
//! use std::time::Duration;
//! # use linguine_preempt as preempt;
//!
//! // SAFETY: the function shares nothing with its caller and owns nothing.
//! let runaway = unsafe { preempt::launch::<()>(|| loop { std::hint::spin_loop() }, Duration::from_micros(100)) }?;
//! assert!(matches!(runaway, Linger::Continuation(_)));
//! # std::io::Result::Ok(())
//! ```
//!
//! This crate depends on nothing else in the project. It trusts the code that it runs: it isolates time, not memory.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("preemptible calls need Linux on x86-64");

mod allocator;
mod ambient;
mod call;
mod cleanup;
mod future;
mod stack;
mod switch;
mod thread;
mod timer;

pub use allocator::Uninterruptible;
pub use call::{Continuation, Linger, launch, launch_on};
pub use cleanup::on_cancel;
pub use future::{Preemptible, uninterrupted};
pub use stack::Stack;
pub use switch::{Registers, pause, uninterruptible};
pub use thread::{prepare_thread, quiet_timer};
pub use timer::SIGNAL;
