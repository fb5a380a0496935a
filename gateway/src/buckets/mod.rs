//! Buckets as calls use them. The store has the truth, and each bucket's warm keys are copied to a [`protocol::shelf`]
//! that its functions' noodles read by themselves.

mod bucket;
mod stock;

pub use bucket::Bucket;
pub use stock::Stock;

use crate::pool::{Inlet, Outflow, Version};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use http_body_util::{BodyExt, Full, Limited};
use isolation::domain::Grant;
use parking_lot::Mutex;
use protocol::{BucketError, BucketReply, BucketRequest, Failure, MAX_BUCKET_MESSAGE};
use std::io;
use std::sync::{Arc, Weak};
use stock::Allowance;

/// A noodle gets the shelves of this many of its buckets, since each costs the gateway descriptors.
const MOST_SHELVES: usize = 8;

/// The buckets that some version may open.
pub struct Buckets {
    by_id: Mutex<HashMap<String, Weak<Bucket>>>,
    allowance: Allowance,
}

impl Buckets {
    pub fn new(memory_budget: u64) -> Buckets {
        Buckets { by_id: Mutex::default(), allowance: Allowance::new(memory_budget) }
    }

    pub fn open(&self, id: &str) -> Arc<Bucket> {
        let mut by_id = self.by_id.lock();
        by_id.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            if by_id.len() == by_id.capacity() {
                by_id.retain(|_, bucket| bucket.strong_count() > 0);
                let live = by_id.len();
                by_id.reserve(live);
            }
            let bucket = Arc::default();
            by_id.insert(id.into(), Arc::downgrade(&bucket));
            bucket
        })
    }

    pub fn changed(&self, id: &str) {
        let bucket = self.by_id.lock().get(id).and_then(Weak::upgrade);
        bucket.inspect(|bucket| bucket.forget_all());
    }
}

/// Gives a function the rights of its `new` versions, and revokes what only its `old` ones had.
pub fn regrant<'a>(old: impl Iterator<Item = &'a Version>, new: impl Iterator<Item = &'a Version>) {
    let mut kept = HashSet::default();
    for version in new {
        for (grant, bucket) in version.spec.buckets.iter().zip(&version.buckets) {
            bucket.grant(&version.function, grant.writable);
            kept.insert(&grant.id);
        }
    }
    for version in old {
        let lost = version.spec.buckets.iter().zip(&version.buckets).filter(|(grant, _)| !kept.contains(&grant.id));
        lost.for_each(|(_, bucket)| bucket.revoke(&version.function));
    }
}

/// The shelves for a new noodle, in the order of its buckets, with the right to read each.
pub fn shelves(version: &Version) -> io::Result<(Vec<Arc<Stock>>, Vec<Grant>)> {
    let lend = |bucket: &Arc<Bucket>| bucket.lend(&version.function, || Stock::new(version)).transpose();
    version.buckets.iter().take(MOST_SHELVES).map_while(lend).collect()
}

/// Runs an operation on the version's bucket with this number, and sends its result into the call.
pub async fn serve(inlet: Inlet, number: u16, request: Outflow) {
    let Ok(request) = Limited::new(request, MAX_BUCKET_MESSAGE).collect().await else {
        return inlet.fail(Failure::Protocol);
    };
    let reply = protocol::encode_large(&operate(inlet.version(), number.into(), request.to_bytes()).await);
    inlet.forward(Full::new(Bytes::from(reply))).await;
}

async fn operate(version: &Version, number: usize, message: Bytes) -> Result<BucketReply, BucketError> {
    let request = BucketRequest::decode(&message)?;
    drop(message);
    let (grant, bucket) =
        version.spec.buckets.iter().zip(&version.buckets).nth(number).ok_or(BucketError::AccessDenied)?;
    version.core.metrics.bucket_requests.inc();
    let store = |request| version.core.backend.bucket(&grant.id, request);
    let turn = || version.tenant.bucket_reads.clone().acquire_owned();
    let writing = match &request {
        BucketRequest::Write(changes) => {
            bucket.write(&version.function, changes.iter().map(|(key, _)| key.as_str()))?
        }
        BucketRequest::Increment { key, .. } => bucket.write(&version.function, [key.as_str()].into_iter())?,
        BucketRequest::List { .. } => {
            let turn = turn().await;
            bucket.read(&version.function)?;
            return holding(turn, store(request)).await;
        }
        BucketRequest::Get(keys) => {
            let (turn, reading) = (turn().await, bucket.read(&version.function)?);
            let reply = holding(turn, store(request.clone())).await?;
            if let BucketReply::Values(values) = &reply {
                reading.shelve(keys, values);
            }
            return Ok(reply);
        }
    };
    holding(writing, store(request)).await
}

/// The store may go on after the call has ended. Until it answers, a write's keys must stay off the shelf, and a read
/// must keep its turn.
async fn holding(
    held: impl Send + 'static,
    answer: impl Future<Output = Result<BucketReply, BucketError>> + Send + 'static,
) -> Result<BucketReply, BucketError> {
    let answer = tokio::spawn(async move {
        let _held = held;
        answer.await
    });
    answer.await.unwrap_or_else(|error| Err(BucketError::Other(error.to_string())))
}
