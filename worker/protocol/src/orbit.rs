//! What a noodle's orbits find out.

use serde::{Deserialize, Serialize};

/// An orbit's result. It is the noodle's word, and trusted no more than that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// Where the guest was when the call with this number ran out of time.
    PostMortem { call: u64, backtrace: String },
    /// The digest of the memory after a rollback, or `None` if that plainly differs from the snapshot.
    Audit(Option<u64>),
}
