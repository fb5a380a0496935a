//! The way into a running call, for one exchange.

use super::{Lane, Lineage, Source, Version};
use crate::shard::Shard;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use protocol::{CHUNK, Exchange, Failure, MAX_HEAD, Part, head};
use std::pin::pin;
use std::sync::Arc;
use tokio::sync::Semaphore;

/// Whatever is sent after the call has ended goes nowhere.
pub struct Inlet {
    pub(super) lane: Arc<Lane>,
    pub(super) source: Source,
    pub(super) exchange: Exchange,
    pub(super) credit: Arc<Semaphore>,
    /// The lineage of any call that this one makes.
    pub lineage: Lineage,
    /// The call's span, if traces are on.
    pub trace: Option<crate::telemetry::Context>,
}

impl Inlet {
    pub fn version(&self) -> &Version {
        &self.lane.version
    }

    pub fn shard(&self) -> &'static Shard {
        self.lane.shard
    }

    /// Tells the tenant something about the call.
    pub fn log(&self, text: impl Into<String>) {
        self.version().explain(self.lineage.parent, text);
    }

    pub fn fail(&self, failure: Failure) {
        self.send(Part::Fail(failure), Bytes::new());
    }

    /// Sends a response, at the pace at which the call reads it.
    pub async fn respond<B: Body<Data = Bytes>>(&self, status: StatusCode, headers: &HeaderMap, body: B)
    where
        B::Error: Into<Failure>,
    {
        if self.send_headers(Part::Response(status.as_u16()), headers) {
            self.forward(body).await;
        }
    }

    /// Sends a body, at the pace at which the call reads it.
    pub async fn forward<B: Body<Data = Bytes>>(&self, body: B)
    where
        B::Error: Into<Failure>,
    {
        let mut body = pin!(body);
        loop {
            let frame = body.frame().await.map(|frame| frame.map_err(Into::into));
            let mut data = match frame.map(|frame| frame.map(|frame| frame.into_data())) {
                Some(Ok(Ok(data))) => data,
                Some(Ok(Err(trailers))) => {
                    self.send_headers(Part::End, &trailers.into_trailers().unwrap_or_default());
                    return;
                }
                Some(Err(failure)) => return self.fail(failure),
                None => return self.send(Part::End, Bytes::new()),
            };
            while !data.is_empty() {
                let piece = data.split_to(data.len().min(CHUNK));
                let Ok(credit) = self.credit.acquire_many(protocol::credit_for(piece.len()) as u32).await else {
                    return;
                };
                credit.forget();
                self.send(Part::Data, piece);
            }
        }
    }

    fn send_headers(&self, part: Part, headers: &HeaderMap) -> bool {
        let encoded = head::of_headers(headers);
        let fits = encoded.len() <= MAX_HEAD;
        if fits {
            self.send(part, encoded.into())
        } else {
            self.fail(Failure::HeadTooLarge)
        }
        fits
    }

    fn send(&self, part: Part, tail: Bytes) {
        self.lane.send(self.source, self.exchange, part, tail);
    }
}
