//! The messages between the gateway, its workers and their noodles.

mod bucket;
mod limits;

pub use bucket::{BucketError, BucketReply, BucketRequest, MAX_KEY_BYTES, MAX_VALUE_BYTES};
pub use limits::Limits;
