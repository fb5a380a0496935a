//! Operations on buckets.

use crate::pool::{Inlet, Outflow};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use protocol::{BucketError, BucketReply, BucketRequest, Failure, MAX_BUCKET_MESSAGE};

/// Runs an operation on the version's bucket with this number, and sends its result into the call.
pub async fn bucket(inlet: Inlet, number: u16, request: Outflow) {
    let Ok(request) = Limited::new(request, MAX_BUCKET_MESSAGE).collect().await else {
        return inlet.fail(Failure::Protocol);
    };
    let Some((request, _)) = protocol::decode(request.to_bytes().into()) else { return inlet.fail(Failure::Protocol) };
    let reply = protocol::encode_large(&operate(&inlet, number, request).await);
    inlet.forward(Full::new(Bytes::from(reply))).await;
}

async fn operate(inlet: &Inlet, number: u16, request: BucketRequest) -> Result<BucketReply, BucketError> {
    let version = inlet.version();
    let writes = matches!(request, BucketRequest::Write(_) | BucketRequest::Increment { .. });
    let grant = version.spec.buckets.get(usize::from(number)).filter(|grant| grant.writable || !writes);
    version.core.backend.bucket(&grant.ok_or(BucketError::AccessDenied)?.id, request).await
}
