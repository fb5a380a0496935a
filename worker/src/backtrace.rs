//! Where a guest was when its call was stopped. This trusts registers and stacks that were left at an arbitrary
//! instruction, so it runs in an orbit, where a crash costs only the backtrace.

use preempt::Registers;
use std::fmt::Write;
use std::iter::successors;
use wasmtime::component::Component;
use wasmtime::{AsContext, WasmBacktrace};
use wasmtime_environ::demangle_function_name_or_index;

const MAX_FRAMES: usize = 20;
const MAX_NAME: usize = 300;

/// A function's name, if the component has names, and its index in its module.
type Frame = (Option<String>, u32);

/// One line for each of the guest's frames, innermost first.
///
/// # Safety
/// The call's stack must be as it was left, and `stopped` must be that call's registers.
pub unsafe fn describe(component: &Component, store: impl AsContext, stopped: Option<Registers>) -> String {
    let code = component.text().as_ptr_range();
    let frames: Vec<Frame> = match stopped.filter(|at| code.contains(&(at.instruction as *const u8))) {
        // SAFETY: the caller's promise.
        Some(at) => unsafe { walk(component, at) },
        // wasmtime notes where the guest left off whenever it calls the host, and only then.
        None => {
            let captured = WasmBacktrace::force_capture(store);
            captured.frames().iter().map(|frame| (frame.func_name().map(String::from), frame.func_index())).collect()
        }
    };
    let mut text = String::new();
    for (depth, (name, index)) in frames.iter().take(MAX_FRAMES).enumerate() {
        let mut line = String::new();
        let _ = demangle_function_name_or_index(&mut line, name.as_deref(), *index as usize);
        let _ = writeln!(text, "{depth:>4}: {}", &line[..line.floor_char_boundary(MAX_NAME)]);
    }
    text
}

/// Follows the frame pointers, which compiled guest code always keeps.
///
/// # Safety
/// As [`describe`].
unsafe fn walk(component: &Component, at: Registers) -> Vec<Frame> {
    let text = component.text();
    let offset = |address: usize| address.checked_sub(text.as_ptr().addr()).filter(|offset| *offset < text.len());
    let caller = |&(_, frame): &(usize, usize)| {
        // Just inside the outermost function, the register is still the host's and may hold anything.
        if frame.checked_sub(at.stack)? >= crate::stacks::STACK_BYTES {
            return None;
        }
        // SAFETY: a frame pointer points to the caller's, which lies below the return address.
        let [outer, returns_to] = unsafe { (frame as *const [usize; 2]).read_unaligned() };
        // A call may be its function's last instruction.
        Some((offset(returns_to.wrapping_sub(1))?, outer))
    };
    let innermost = offset(at.instruction).map(|offset| (offset, at.frame));
    let offsets: Vec<usize> = successors(innermost, caller).take(2 * MAX_FRAMES).map(|(offset, _)| offset).collect();

    // Trampolines are not among the functions, and drop out.
    let mut frames = vec![None; offsets.len()];
    for function in component.functions() {
        let body = function.offset..function.offset + function.len;
        for (frame, _) in frames.iter_mut().zip(&offsets).filter(|(_, offset)| body.contains(offset)) {
            *frame = Some((function.name.clone(), function.index.as_u32()));
        }
    }
    frames.into_iter().flatten().collect()
}
