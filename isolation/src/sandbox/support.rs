//! Which layers of the sandbox this kernel allows, found by trying each.

use super::{Sandbox, enter_namespaces_unprivileged};
use crate::process;
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
use rustix::process::{Pid, WaitOptions, waitpid};

pub fn seccomp() -> bool {
    Sandbox::for_task().is_ok_and(|sandbox| succeeds_in_child(|| seccompiler::apply_filter(&sandbox.0).is_ok()))
}

pub fn namespaces() -> bool {
    succeeds_in_child(|| enter_namespaces_unprivileged().unwrap_or(false))
}

pub fn landlock() -> bool {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.handle_access(AccessFs::from_all(ABI::V1)).and_then(Ruleset::create).is_ok()
}

fn succeeds_in_child(attempt: impl FnOnce() -> bool) -> bool {
    // SAFETY: each attempt only makes system calls, and so takes no lock.
    let child = unsafe { process::fork(|| i32::from(!attempt())) };
    let ended = child.ok().and_then(|pid| waitpid(Pid::from_raw(pid as i32), WaitOptions::empty()).ok()?);
    ended.is_some_and(|(_, status)| status.exit_status() == Some(0))
}
