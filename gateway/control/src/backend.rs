//! The control plane as the gateway sees it.

use std::sync::Arc;

use futures::future::BoxFuture;
use protocol::{BucketError, BucketReply, BucketRequest};

use crate::buckets::Buckets;
use crate::logs::Buffer;
use crate::tokens::Tokens;

pub struct Backend {
    pub tokens: Arc<Tokens>,
    pub logs: Arc<Buffer>,
    pub buckets: Arc<Buckets>,
    /// The store's work stays off the threads that serve connections.
    pub runtime: tokio::runtime::Handle,
}

impl gateway::Backend for Backend {
    fn log(&self, entry: gateway::LogEntry<'_>) {
        self.logs.push(&entry);
    }

    fn authorizes(&self, tenant: &str, token: &str) -> bool {
        self.tokens.identify(token).is_some_and(|caller| caller.manages(tenant))
    }

    fn bucket(&self, id: &str, request: BucketRequest) -> BoxFuture<'static, Result<BucketReply, BucketError>> {
        let (buckets, id) = (self.buckets.clone(), id.to_owned());
        let task = self.runtime.spawn(async move { buckets.run(&id, request).await });
        let task = tokio_util::task::AbortOnDropHandle::new(task);
        Box::pin(async move {
            let reply = task.await.unwrap_or_else(|error| Err(error.into()));
            reply.map_err(|error| BucketError::Other(error.disclose().1))
        })
    }
}
