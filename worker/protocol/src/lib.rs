//! The messages between the gateway, its workers and their noodles.
//!
//! Depends only on `isolation`. The noodle trusts the gateway. The gateway trusts nothing here that a noodle wrote,
//! so every decoder takes any bytes at all.
#![forbid(unsafe_code)]

mod bucket;
pub mod channel;
pub mod head;
mod limits;
mod message;
mod orbit;
pub mod process;
pub mod shelf;

pub use bucket::{
    BucketError, BucketReply, BucketRequest, MAX_BUCKET_MESSAGE, MAX_KEY_BYTES, MAX_KEYS, MAX_VALUE_BYTES, Value,
};
pub use limits::Limits;
pub use message::*;
pub use orbit::Finding;
