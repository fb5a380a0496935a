//! What the gateway asks of the control plane while it serves.

use billing::InvocationId;
use bytes::Bytes;
use futures::future::BoxFuture;
use protocol::{BucketError, BucketReply, BucketRequest};

pub use protocol::Voice as LogSource;

/// The gateway's way to the store. No method may block: each runs on a thread that serves connections.
pub trait Backend: Send + Sync + 'static {
    /// Keeps a piece of a function's log.
    fn log(&self, entry: LogEntry<'_>);

    /// Whether `token` may call `tenant`'s private functions.
    fn authorizes(&self, tenant: &str, token: &str) -> bool;

    /// Runs a request on the bucket with this id. A write is durable when the future ends.
    fn bucket(&self, id: &str, request: BucketRequest) -> BoxFuture<'static, Result<BucketReply, BucketError>>;
}

/// Output of one call. It may hold several lines, any bytes, and no final newline.
#[derive(Debug)]
pub struct LogEntry<'a> {
    pub tenant: &'a str,
    pub function: &'a str,
    pub version: u32,
    pub invocation: InvocationId,
    pub source: LogSource,
    pub text: Bytes,
}
