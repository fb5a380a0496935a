//! Reading the start of a request's body, so that a small one travels with its head.

use crate::pool::RequestBody;
use bytes::Bytes;
use futures::StreamExt;
use http_body::Body;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use protocol::{Failure, INLINE_BODY};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

/// How long a small body is waited for. After that the call starts without it, as it does for a large one.
const WAIT: Duration = Duration::from_millis(2);

/// Appends a small body to `frame`, or as much as has come. Returns the rest, if there is any.
pub async fn start<B>(frame: &mut Vec<u8>, body: B) -> Option<RequestBody>
where
    B: Body<Data = Bytes> + Unpin + Send + 'static,
{
    if body.is_end_stream() {
        return None;
    }
    let small = body.size_hint().exact().filter(|len| *len <= INLINE_BODY as u64);
    let is_small = small.is_some();
    frame.reserve(small.unwrap_or(0) as usize);
    let mut body = body.map_err(|_| Failure::ConnectionTerminated);
    let mut room = if is_small { INLINE_BODY } else { 0 };
    // The connection reads a body after the first poll. Even for a large one, that poll sends `100 Continue`.
    let mut deadline = pin!(async {
        if is_small {
            tokio::task::yield_now().await;
            tokio::time::sleep(WAIT).await;
        }
    });
    let left_over = poll_fn(|context| {
        while let Poll::Ready(next) = Pin::new(&mut body).poll_frame(context) {
            let Some(next) = next else { return Poll::Ready(None) };
            let Some(data) = next.as_ref().ok().and_then(|next| next.data_ref()).filter(|data| data.len() <= room)
            else {
                return Poll::Ready(Some(Some(next)));
            };
            room -= data.len();
            frame.extend_from_slice(data);
            if body.is_end_stream() {
                return Poll::Ready(None);
            }
        }
        deadline.as_mut().poll(context).map(|()| Some(None))
    });
    Some(match left_over.await? {
        None => body.boxed_unsync(),
        next => StreamBody::new(futures::stream::iter(next).chain(BodyStream::new(body))).boxed_unsync(),
    })
}
