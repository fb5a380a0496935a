//! A tenant's share of the admin address, so that its requests hold up no other tenant's.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http::Method;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::{App, Caller};
use crate::error::{Result, refusal};

const MAX_REQUESTS: usize = 128;
/// How many of them may read at once, which takes one of the store's four connections or a thread, and megabytes.
const TURNS: usize = 2;

/// Each tenant's requests in progress, and its turns.
#[derive(Default)]
pub struct Shares(Mutex<HashMap<String, [Arc<Semaphore>; 2]>>);

/// A read's hold on one of its tenant's turns. The operator's reads need none.
#[derive(Clone, Default)]
pub struct Turn(Arc<Mutex<Option<OwnedSemaphorePermit>>>);

impl Turn {
    /// Lets another read have the turn while this one waits for something.
    pub async fn aside<T>(&self, waiting: impl Future<Output = T>) -> T {
        let turns = self.0.lock().take().map(|turn| turn.semaphore().clone());
        let result = waiting.await;
        if let Some(turns) = turns {
            self.take(turns).await;
        }
        result
    }

    async fn take(&self, turns: Arc<Semaphore>) {
        let turn = turns.acquire_owned().await;
        *self.0.lock() = turn.ok();
    }
}

/// A reply keeps its place until it has been sent or its client has gone, and its turn for at most the header timeout.
struct Unsent {
    bytes: Bytes,
    _holds: (OwnedSemaphorePermit, AbortOnDropHandle<()>),
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub async fn admit(control: App, caller: Caller, mut request: Request, next: Next) -> Result<Response> {
    let turn = Turn::default();
    request.extensions_mut().insert(turn.clone());
    let Some(tenant) = caller.tenant() else { return Ok(next.run(request).await) };
    let new = || [MAX_REQUESTS, TURNS].map(Semaphore::new).map(Arc::new);
    let [requests, turns] = control.shares.0.lock().entry(tenant.into()).or_insert_with(new).clone();
    let place = requests.try_acquire_owned().map_err(|_| {
        refusal!(
            TOO_MANY_REQUESTS,
            "the tenant has {MAX_REQUESTS} requests in progress: try again when some have ended"
        )
    })?;
    if request.method() != Method::GET && request.method() != Method::HEAD {
        return Ok(next.run(request).await);
    }
    turn.take(turns).await;
    // In a task of its own, since a query or a search goes on even if its client leaves.
    let read = tokio::spawn(async move {
        let (head, body) = next.run(request).await.into_parts();
        let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(anyhow::Error::new)?;
        let keeping = AbortOnDropHandle::new(tokio::spawn(async move {
            let _turn = turn;
            tokio::time::sleep(control.config.gateway.header_timeout).await;
        }));
        Ok(Response::from_parts(head, Body::from(Bytes::from_owner(Unsent { bytes, _holds: (place, keeping) }))))
    });
    read.await?
}
