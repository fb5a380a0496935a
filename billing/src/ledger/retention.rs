//! Deleting old records, but only those that the store's totals already include.

use std::io;
use std::time::Duration;

use super::{Cursors, Ledger, SegmentId, unix_ns};

/// A quiet writer's segment is closed at this age, so that its records can expire.
const LONGEST_OPEN: Duration = Duration::from_secs(24 * 60 * 60);

/// Records go, oldest first, when either limit is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

impl Retention {
    /// Long enough to dispute last month's invoice, and about 60 million records.
    pub const DEFAULT: Self = Self { age: Duration::from_hours(45 * 24), bytes: 4 << 30 };
}

impl Ledger {
    /// Deletes the sealed segments that are past `retention` and wholly rolled up. Returns them once they are gone for
    /// good, so that their cursors can go too.
    pub fn prune(&self, retention: Retention, rolled_up: &Cursors) -> io::Result<Vec<SegmentId>> {
        let shared = &self.shared;
        let ago = |age: Duration| unix_ns().saturating_sub(age.as_nanos().try_into().unwrap_or(u64::MAX));
        let tails = shared.tails.lock().clone();
        for tail in tails {
            // This needs space, so on a full disk it must not stand in the way of the deletions that free some.
            if let Err(error) = tail.lock().rotate_if_made_before(shared, ago(retention.age.min(LONGEST_OPEN))) {
                tracing::debug!("could not close an old segment: {error}");
            }
        }
        let segments = shared.segments();
        let mut total: u64 = segments.iter().map(|segment| segment.length()).sum();
        let mut removed = Vec::new();
        for segment in segments {
            let Some(summary) = segment.summary.get() else { continue };
            let counted = rolled_up.get(&segment.id).is_some_and(|&position| position >= segment.length());
            if counted && (total > retention.bytes || summary.newest < ago(retention.age)) {
                let _alone = shared.reading.write();
                shared.remove(&segment)?;
                total -= segment.length();
                removed.push(segment.id);
            }
        }
        if !removed.is_empty() {
            // A segment that came back after a power cut, without its cursor, would be billed again.
            shared.folder.sync_all()?;
        }
        Ok(removed)
    }
}
