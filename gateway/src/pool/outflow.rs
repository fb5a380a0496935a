//! What flows out of a noodle in one exchange, held until its reader takes it. Reading returns credit.

use super::Lane;
use billing::Outcome;
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, StatusCode};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use protocol::{CHUNK, Exchange};
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

/// Pieces smaller than this are joined while they wait, so that many tiny ones cost no more than their bytes.
const SMALL: usize = 4096;

/// A response's head, or why there is none.
pub type Answer = Result<(StatusCode, HeaderMap), Outcome>;

/// Which call on which noodle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub(super) noodle: u64,
    pub(super) call: u64,
}

/// The body was broken off.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the function didn't finish its body ({0})")]
pub struct Broken(pub Outcome);

#[derive(Default)]
pub(super) struct Pipe(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    source: Option<Source>,
    answer: Option<Answer>,
    pieces: VecDeque<Bytes>,
    /// The bytes after `pieces`.
    joined: BytesMut,
    /// The trailers, once the body is whole.
    end: Option<Result<HeaderMap, Broken>>,
    reader: Option<Waker>,
    is_abandoned: bool,
    is_paused: bool,
}

impl Pipe {
    pub fn set_source(&self, source: Option<Source>) {
        self.0.lock().source = source;
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.lock().is_abandoned
    }

    /// Whether the body still has both a writer and a reader.
    pub fn is_flowing(&self) -> bool {
        let contents = self.0.lock();
        contents.end.is_none() && !contents.is_abandoned
    }

    pub fn answer(&self, answer: Answer) {
        self.write(|contents| contents.answer = Some(answer));
    }

    pub fn pause(&self) {
        self.write(|contents| contents.is_paused = true);
    }

    pub fn push(&self, data: Bytes) {
        self.write(|contents| {
            if data.len() < SMALL && contents.has_data() {
                return contents.joined.extend_from_slice(&data);
            }
            if !contents.joined.is_empty() {
                contents.pieces.push_back(contents.joined.split().freeze());
            }
            contents.pieces.push_back(data);
        });
    }

    /// Ends the body, unless it has ended.
    pub fn end(&self, end: Result<HeaderMap, Broken>) {
        self.write(|contents| _ = contents.end.get_or_insert(end));
    }

    fn write(&self, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.0.lock();
        change(&mut contents);
        contents.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Contents {
    fn has_data(&self) -> bool {
        !self.pieces.is_empty() || !self.joined.is_empty()
    }

    fn wait<T>(&mut self, context: &Context<'_>) -> Poll<T> {
        self.reader = Some(context.waker().clone());
        Poll::Pending
    }
}

/// The reading end. Dropping a call's own response before it has ended cancels the call.
pub struct Outflow {
    pipe: Arc<Pipe>,
    lane: Arc<Lane>,
    exchange: Exchange,
    unacknowledged: usize,
    has_paused_at_break: bool,
}

impl Outflow {
    pub(super) fn new(pipe: Arc<Pipe>, lane: Arc<Lane>, exchange: Exchange) -> Outflow {
        Outflow { pipe, lane, exchange, unacknowledged: 0, has_paused_at_break: false }
    }

    pub fn lane(&self) -> &Arc<Lane> {
        &self.lane
    }

    /// Waits for a call's answer.
    pub fn poll_answer(&self, context: &Context<'_>) -> Poll<Answer> {
        let mut contents = self.pipe.0.lock();
        contents.answer.take().map_or_else(|| contents.wait(context), Poll::Ready)
    }

    /// Waits until the body has some bytes, or has ended.
    pub fn poll_start(&self, context: &Context<'_>) -> Poll<()> {
        let mut contents = self.pipe.0.lock();
        if contents.has_data() || contents.end.is_some() { Poll::Ready(()) } else { contents.wait(context) }
    }

    /// Whether a resumable call has been paused since this was last asked. Its reader is woken when it is.
    pub fn take_pause(&self) -> bool {
        std::mem::take(&mut self.pipe.0.lock().is_paused)
    }

    /// Lets a paused call run on.
    pub fn resume(&self) {
        let source = self.pipe.0.lock().source;
        source.into_iter().for_each(|source| self.lane.resume(source));
    }
}

impl Body for Outflow {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        let this = &mut *self;
        let mut contents = this.pipe.0.lock();
        if contents.has_data() {
            let data = contents.pieces.pop_front().unwrap_or_else(|| contents.joined.split().freeze());
            let source = contents.source.filter(|_| contents.end.is_none());
            drop(contents);
            this.unacknowledged += data.len();
            if let Some(source) = source.filter(|_| this.unacknowledged >= 2 * CHUNK) {
                this.lane.acknowledge(source, this.exchange, std::mem::take(&mut this.unacknowledged));
            }
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        match &mut contents.end {
            None => contents.wait(context),
            Some(Ok(trailers)) => {
                Poll::Ready((!trailers.is_empty()).then(|| Ok(Frame::trailers(std::mem::take(trailers)))))
            }
            Some(Err(broken)) if this.has_paused_at_break => Poll::Ready(Some(Err(*broken))),
            // hyper drops what it has buffered when a body fails, so it first gets a chance to send that.
            Some(Err(_)) => {
                this.has_paused_at_break = true;
                context.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        let contents = self.pipe.0.lock();
        !contents.has_data() && matches!(&contents.end, Some(Ok(trailers)) if trailers.is_empty())
    }

    /// Exact when the whole body is here, as a short call's is, so that it goes out with a length and in one write.
    fn size_hint(&self) -> SizeHint {
        let contents = self.pipe.0.lock();
        match &contents.end {
            Some(Ok(trailers)) if trailers.is_empty() => SizeHint::with_exact(
                (contents.pieces.iter().map(Bytes::len).sum::<usize>() + contents.joined.len()) as u64,
            ),
            _ => SizeHint::default(),
        }
    }
}

impl Drop for Outflow {
    fn drop(&mut self) {
        let mut contents = self.pipe.0.lock();
        if contents.end.is_none() {
            contents.is_abandoned = true;
            let source = contents.source;
            drop(contents);
            self.lane.abandon(source, self.exchange);
        }
    }
}
