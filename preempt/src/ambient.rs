//! The state that belongs to a thread but that a call and its caller must each see as their own.

use std::arch::asm;

/// `errno` and the floating-point modes. The stack switch saves the general registers, and the kernel all the rest.
#[derive(Clone, Copy)]
pub(crate) struct Ambient {
    errno: i32,
    sse_control: u32,
    x87_control: u16,
}

impl Ambient {
    #[inline]
    pub(crate) fn save() -> Ambient {
        let (mut sse_control, mut x87_control) = (0u32, 0u16);
        // SAFETY: the instructions write only the two locals, and `errno` is always readable.
        let errno = unsafe {
            asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &mut sse_control, in(reg) &mut x87_control, options(nostack));
            *libc::__errno_location()
        };
        Ambient { errno, sse_control, x87_control }
    }

    /// Writes only what changed: loading a control register is slow, and `errno`'s page may be tracked for writes.
    #[inline]
    pub(crate) fn restore(self) {
        let found = Ambient::save();
        if found.errno != self.errno {
            // SAFETY: `errno` is this thread's own.
            unsafe { *libc::__errno_location() = self.errno };
        }
        if (found.sse_control, found.x87_control) != (self.sse_control, self.x87_control) {
            // SAFETY: these are the modes that the code we return to was running with.
            unsafe {
                asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &self.sse_control, in(reg) &self.x87_control, options(nostack));
            }
        }
    }
}
