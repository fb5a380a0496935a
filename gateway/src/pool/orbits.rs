//! What the gateway does with the findings of a noodle's orbits.

use super::Lane;
use super::lane::State;
use billing::InvocationId;
use protocol::Finding;
use std::collections::VecDeque;

/// A post-mortem comes within moments, or never.
const AWAITED: usize = 16;

/// What a finding is matched against.
#[derive(Default)]
pub struct Orbits {
    /// The number and id of the latest calls that ran out of time. Each may have one post-mortem.
    timed_out: VecDeque<(u64, InvocationId)>,
    /// The first audit's digest, which every later one must equal.
    digest: Option<u64>,
}

impl Orbits {
    pub fn expect_post_mortem(&mut self, call: u64, invocation: InvocationId) {
        self.timed_out.truncate(AWAITED - 1);
        self.timed_out.push_front((call, invocation));
    }
}

impl Lane {
    #[cold]
    pub(super) fn on_finding(&self, state: &mut State, id: u64, finding: Finding) {
        let Some(orbits) = state.noodles.get_mut(&id).map(|noodle| &mut noodle.orbits) else { return };
        let (version, metrics) = (&self.version, &self.version.core.metrics);
        match finding {
            Finding::PostMortem { call, backtrace } => {
                let place = orbits.timed_out.iter().position(|(number, _)| *number == call);
                if let Some((_, invocation)) = place.and_then(|place| orbits.timed_out.remove(place))
                    && !backtrace.is_empty()
                {
                    version.explain(invocation, format!("when it was stopped, the function was in:\n{backtrace}"));
                }
            }
            Finding::Audit(Some(digest)) if *orbits.digest.get_or_insert(digest) == digest => {
                metrics.rollback_audits.inc()
            }
            Finding::Audit(_) => {
                metrics.rollback_audits.inc();
                metrics.rollback_audit_failures.inc();
                let reason = "the function's noodle was retired because its memory differed from its snapshot";
                tracing::error!(tenant = version.tenant.name, function = version.function, "{reason}");
                self.lose(state, id, reason, None);
            }
        }
    }
}
