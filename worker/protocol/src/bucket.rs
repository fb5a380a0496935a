//! Requests on a bucket, and their replies.

use serde::{Deserialize, Serialize};

/// The most bytes in a key.
pub const MAX_KEY_BYTES: usize = 512;
/// The most bytes in a value.
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// The most keys in a batch, and in a page of a listing.
pub const MAX_KEYS: usize = 1000;
/// The most bytes in an encoded request or reply, which bounds a batch.
pub const MAX_BUCKET_MESSAGE: usize = 16 << 20;

/// Bytes that are encoded in one copy, where a plain vector's would be one by one.
pub type Value = serde_bytes::ByteBuf;

/// One operation on a bucket. Each is atomic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BucketRequest {
    /// Answered with [`BucketReply::Values`], one for each key.
    Get(Vec<String>),
    /// Sets each key, or deletes it where there is no value. Answered with [`BucketReply::Done`].
    Write(Vec<(String, Option<Value>)>),
    /// Adds to a number kept as decimal text, which starts at 0. Answered with [`BucketReply::Number`].
    Increment { key: String, delta: u64 },
    /// Lists a page of keys in byte order, from `skip` keys past `after`. Answered with [`BucketReply::Keys`].
    List { after: Option<String>, skip: u64 },
}

/// How an encoded [`BucketRequest`] begins, if it is a batch.
#[derive(Deserialize)]
enum Batch {
    Get(usize),
    Write(usize),
}

impl BucketRequest {
    /// Counts the keys first, since millions of empty ones fit in a message.
    pub fn decode(message: &[u8]) -> Result<BucketRequest, BucketError> {
        if let Ok(Batch::Get(keys) | Batch::Write(keys)) = postcard::from_bytes(message)
            && keys > MAX_KEYS
        {
            return Err(BucketError::Other(format!("a batch holds at most {MAX_KEYS} keys: split it")));
        }
        postcard::from_bytes(message).map_err(|error| BucketError::Other(error.to_string()))
    }
}

/// The answer to a [`BucketRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BucketReply {
    Values(Vec<Option<Value>>),
    Done,
    Number(u64),
    Keys { keys: Vec<String>, has_more: bool },
}

/// Why a [`BucketRequest`] failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BucketError {
    AccessDenied,
    /// The cause, in words for the tenant.
    Other(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_batch_of_too_many_keys_is_refused() {
        let batches =
            |keys| [BucketRequest::Get(vec!["k".into(); keys]), BucketRequest::Write(vec![("k".into(), None); keys])];
        let others = [
            BucketRequest::Increment { key: "k".repeat(5000), delta: 1 },
            BucketRequest::List { after: None, skip: 5000 },
        ];
        for request in batches(MAX_KEYS).into_iter().chain(others) {
            assert_eq!(BucketRequest::decode(&crate::encode_large(&request)), Ok(request));
        }
        for request in batches(MAX_KEYS + 1) {
            let refusal = BucketRequest::decode(&crate::encode_large(&request));
            assert!(matches!(refusal, Err(BucketError::Other(cause)) if cause.contains("at most 1000 keys")));
        }
    }
}
