//! The stacks of WASI 0.3's tasks, cut from one reservation, since a noodle may map nothing after its snapshot.

use crate::noodle::port;
use isolation::{Mapping, PAGE};
use std::io;
use std::ops::Range;
use std::sync::Mutex;
use wasmtime::{StackCreator, StackMemory};

/// The size of each stack. Guest code may use half; the rest is for the host calls and signal frames on top of it.
pub const STACK_BYTES: usize = 1 << 20;
const GUARD_BYTES: usize = 16 * PAGE;
const SLOT_BYTES: usize = GUARD_BYTES + STACK_BYTES;
/// How many tasks of one call can be suspended in the middle of a function at once.
const SLOTS: usize = 256;

/// Which stacks are in use. A rollback restores it, and so frees those of an abandoned call.
static TAKEN: Mutex<[bool; SLOTS]> = Mutex::new([false; SLOTS]);

#[derive(Debug)]
pub struct Stacks(Mapping);

impl Stacks {
    pub fn reserve() -> io::Result<Stacks> {
        Mapping::reserved(SLOTS * SLOT_BYTES).map(Stacks)
    }

    pub fn range(&self) -> Range<usize> {
        self.0.range()
    }
}

fn taken() -> std::sync::MutexGuard<'static, [bool; SLOTS]> {
    TAKEN.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

// SAFETY: each stack is writable, page-aligned, above an inaccessible guard, and has one owner until it is dropped.
unsafe impl StackCreator for Stacks {
    fn new_stack(&self, size: usize, zeroed: bool) -> wasmtime::Result<Box<dyn StackMemory>> {
        wasmtime::ensure!(size <= STACK_BYTES && !zeroed, "the engine wants another kind of stack");
        let slot = taken().iter().position(|taken| !taken);
        let Some(slot) = slot else { wasmtime::bail!("more than {SLOTS} tasks are suspended at once") };
        let stack = Stack { slot, start: self.range().start + slot * SLOT_BYTES + GUARD_BYTES };
        taken()[slot] = true;
        // A stack stays open across rollbacks, so the count of open ones must too.
        port::with(|port| -> io::Result<()> {
            if slot == port.open_stacks {
                self.0.open(stack.range())?;
                port.open_stacks += 1;
            }
            Ok(())
        })?;
        Ok(Box::new(stack))
    }
}

struct Stack {
    slot: usize,
    start: usize,
}

// SAFETY: as above.
unsafe impl StackMemory for Stack {
    fn top(&self) -> *mut u8 {
        self.range().end as *mut u8
    }

    fn range(&self) -> Range<usize> {
        self.start..self.start + STACK_BYTES
    }

    fn guard_range(&self) -> Range<*mut u8> {
        (self.start - GUARD_BYTES) as *mut u8..self.start as *mut u8
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        taken()[self.slot] = false;
    }
}
