//! The cycle meter, the ledger, prices and exports.
//!
//! Depends on no other crate of this workspace. It trusts its caller's records, and checks everything that it reads
//! back from disk.

#![deny(unsafe_code)]

mod cycles;
mod id;
mod ledger;
mod record;

pub use cycles::{Cycles, Frequency};
pub use id::{BadId, Ids, InvocationId};
pub use ledger::{Damage, Ledger, Writer};
pub use record::{Outcome, Record};
