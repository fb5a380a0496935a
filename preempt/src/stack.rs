//! The stacks that calls run on, and each thread's pool of them.

use crate::switch::uninterruptible;
use crate::thread::PAGE;
use corosensei::stack::{DefaultStack, MIN_STACK_SIZE, STACK_ALIGNMENT, Stack as _, StackPointer};
use std::cell::RefCell;
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;

/// As for a thread of the standard library. Only the pages that a call touches take memory.
const POOLED_BYTES: usize = 2 << 20;
const POOLED_STACKS: usize = 16;

thread_local! {
    static POOL: RefCell<Vec<Stack>> = const { RefCell::new(Vec::new()) };
}

/// A stack for [`launch_on`](crate::launch_on), with a guard page below it.
pub struct Stack(DefaultStack);

impl Stack {
    /// Maps a stack of at least `bytes`. Leave room for a signal's frame, which takes up to 12 KiB.
    pub fn new(bytes: usize) -> io::Result<Stack> {
        if bytes > isize::MAX as usize {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        DefaultStack::new(bytes).map(Stack)
    }

    /// The stack's writable addresses, without the guard page.
    pub fn range(&self) -> Range<usize> {
        self.0.limit().get() + PAGE..self.0.base().get()
    }
}

enum Source<'a> {
    Lent(PhantomData<&'a mut Stack>),
    Pooled(ManuallyDrop<Stack>),
}

/// A stack in use by one call.
pub(crate) struct Lease<'a> {
    source: Source<'a>,
    base: StackPointer,
    limit: StackPointer,
}

impl<'a> Lease<'a> {
    #[inline]
    pub(crate) fn of(stack: &'a mut Stack) -> Lease<'a> {
        Lease { base: stack.0.base(), limit: stack.0.limit(), source: Source::Lent(PhantomData) }
    }

    #[inline]
    pub(crate) fn pooled() -> io::Result<Lease<'a>> {
        let spare = uninterruptible(|| POOL.try_with(|pool| pool.borrow_mut().pop()));
        let stack = spare.ok().flatten().map_or_else(|| Stack::new(POOLED_BYTES), Ok)?;
        Ok(Lease { base: stack.0.base(), limit: stack.0.limit(), source: Source::Pooled(ManuallyDrop::new(stack)) })
    }

    /// Sets aside room for a `T` at the top of the stack.
    #[inline]
    pub(crate) fn reserve<T>(&mut self) -> *mut T {
        let address = self.base.get().saturating_sub(size_of::<T>()) & !(align_of::<T>().max(STACK_ALIGNMENT) - 1);
        let floor = self.limit.get() + PAGE + MIN_STACK_SIZE;
        self.base = StackPointer::new(address).filter(|base| base.get() >= floor).expect("the stack is too small");
        address as *mut T
    }
}

// SAFETY: the bounds are those of a guarded stack that the lease holds, and `reserve` keeps it aligned and big enough.
unsafe impl corosensei::stack::Stack for Lease<'_> {
    #[inline]
    fn base(&self) -> StackPointer {
        self.base
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        self.limit
    }
}

impl Drop for Lease<'_> {
    #[inline]
    fn drop(&mut self) {
        let Source::Pooled(stack) = &mut self.source else { return };
        // SAFETY: this is the last use of the field.
        let stack = unsafe { ManuallyDrop::take(stack) };
        // A full pool, or one that has gone with its thread, lets the stack be unmapped.
        let _ = uninterruptible(|| {
            POOL.try_with(|pool| {
                let mut pool = pool.borrow_mut();
                if pool.len() < POOLED_STACKS {
                    pool.push(stack);
                }
            })
        });
    }
}
