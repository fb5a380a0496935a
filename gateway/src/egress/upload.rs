//! An outbound request's body, and the headers that say where it ends.

use super::Setback;
use crate::pool::Outflow;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Request};
use http_body::{Body, Frame};
use protocol::Failure;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

/// How long a request that states no length waits to learn whether it has a body.
const WAIT: Duration = Duration::from_millis(20);

/// A body that is exactly as long as its head says, or fails.
#[derive(Default)]
pub struct Upload {
    body: Option<Outflow>,
    /// How many more bytes its `content-length` promises.
    owed: Option<u64>,
}

/// Chooses between no body, a length and chunks.
pub async fn frame(request: Request<Outflow>) -> Result<Request<Upload>, Setback> {
    let (mut head, body) = request.into_parts();
    let mut lengths = head.headers.get_all(CONTENT_LENGTH).iter();
    let stated = match (lengths.next().map(|length| length.to_str().ok()?.parse().ok()), lengths.next()) {
        (Some(None), _) | (_, Some(_)) => {
            return Err(Setback(Failure::Protocol, "its content-length isn't one number".into()));
        }
        (stated, _) => stated.flatten(),
    };
    let has_started =
        stated.is_some() || tokio::time::timeout(WAIT, poll_fn(|context| body.poll_start(context))).await.is_ok();
    let owed = stated.or(body.size_hint().exact());
    let is_bodiless = match head.method {
        Method::GET | Method::HEAD => owed == Some(0) || !has_started,
        Method::POST | Method::PUT | Method::PATCH => false,
        _ => owed == Some(0),
    };
    match owed {
        _ if is_bodiless => return Ok(Request::from_parts(head, Upload::default())),
        Some(length) => head.headers.insert(CONTENT_LENGTH, length.into()),
        None => head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    };
    Ok(Request::from_parts(head, Upload { body: Some(body), owed }))
}

impl Upload {
    /// A copy of a request, if sending it twice does no harm.
    pub fn repeat(request: &Request<Upload>) -> Option<Request<Upload>> {
        (request.method().is_idempotent() && request.body().body.is_none()).then(|| {
            let mut copy = Request::default();
            (*copy.method_mut(), *copy.uri_mut(), *copy.headers_mut()) =
                (request.method().clone(), request.uri().clone(), request.headers().clone());
            copy
        })
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, &'static str>>> {
        const MISMATCH: &str = "its body's length differs from its content-length";
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let mut frame =
            ready!(Pin::new(body).poll_frame(context)).transpose().map_err(|_| "its body was left unfinished")?;
        frame.iter_mut().filter_map(Frame::trailers_mut).for_each(crate::ingress::strip_from_function);
        if let Some(owed) = &mut self.owed {
            match frame.as_ref().and_then(Frame::data_ref) {
                Some(data) => *owed = owed.checked_sub(data.len() as u64).ok_or(MISMATCH)?,
                None if *owed > 0 => return Poll::Ready(Some(Err(MISMATCH))),
                None => {}
            }
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_none() || self.owed == Some(0)
    }
}
