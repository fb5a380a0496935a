//! Requests on a bucket, and their replies.

use serde::{Deserialize, Serialize};

/// The most bytes in a key.
pub const MAX_KEY_BYTES: usize = 512;
/// The most bytes in a value.
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// The most bytes in an encoded request or reply, which bounds a batch.
pub const MAX_BUCKET_MESSAGE: usize = 16 << 20;

/// One operation on a bucket. Each is atomic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BucketRequest {
    /// Answered with [`BucketReply::Values`], one for each key.
    Get(Vec<String>),
    /// Sets each key, or deletes it where there is no value. Answered with [`BucketReply::Done`].
    Write(Vec<(String, Option<Vec<u8>>)>),
    /// Adds to a number kept as decimal text, which starts at 0. Answered with [`BucketReply::Number`].
    Increment { key: String, delta: u64 },
    /// Lists a page of keys in byte order, after skipping `skip`. Answered with [`BucketReply::Keys`].
    List { skip: u64 },
}

/// The answer to a [`BucketRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BucketReply {
    Values(Vec<Option<Vec<u8>>>),
    Done,
    Number(u64),
    /// `next` is the `skip` of the following page, if there is one.
    Keys {
        keys: Vec<String>,
        next: Option<u64>,
    },
}

/// Why a [`BucketRequest`] failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BucketError {
    AccessDenied,
    /// The cause, in words for the tenant.
    Other(String),
}
