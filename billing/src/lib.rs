//! The cycle meter, the ledger, prices and exports.
//!
//! Depends on no other crate of this workspace. It trusts its caller's records, and checks everything that it reads
//! back from disk.

#![deny(unsafe_code)]

mod cycles;
pub mod export;
mod id;
mod invoice;
mod ledger;
mod meter;
mod plan;
mod record;
mod usage;

pub use cycles::{Cycles, Frequency};
pub use id::{BadId, Ids, InvocationId};
pub use invoice::{Invoice, Line, Month, Terms};
pub use ledger::{
    Advance, Cursors, Damage, Findings, Invocation, Ledger, Retention, Search, SegmentId, Tally, Window, Writer,
};
pub use meter::{Meter, Reading, Side};
pub use plan::{Item, Items, NamedPlan, Plan, PlanError};
pub use record::{Outcome, Record};
pub use usage::{Usage, UsageReport, UsageRow};
