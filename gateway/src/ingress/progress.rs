//! Timing out a client that has stopped, but never one that is waiting for a function.

use bytes::{Buf, Bytes};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// How many times in each timeout progress is looked for. Making it touches no timer.
const LOOKS: u32 = 4;

/// Whether a connection, or one stream of it, is getting anywhere.
#[derive(Default)]
pub struct Progress {
    /// Responses that are waiting for their functions.
    pub calls: AtomicUsize,
    /// Whether anything has been sent since the last look.
    pub has_sent: AtomicBool,
}

impl Progress {
    /// Returns once nothing has been sent for about `timeout`, with no call to wait for. Reading doesn't count, so
    /// headers that trickle in gain nothing.
    pub async fn idle_for(&self, timeout: Duration) {
        let mut idle_looks = 0;
        while idle_looks < LOOKS {
            tokio::time::sleep(timeout / LOOKS).await;
            let is_active = self.has_sent.swap(false, Relaxed) || self.calls.load(Relaxed) > 0;
            idle_looks = if is_active { 0 } else { idle_looks + 1 };
        }
    }
}

tokio::task_local! {
    static STREAM: Arc<Progress>;
}

/// Runs HTTP/2's streams, and resets one whose client takes nothing for this long. Otherwise a busy connection could
/// hold unread responses for ever, long after their calls had ended.
#[derive(Clone)]
pub struct Streams(pub Duration);

impl Streams {
    /// Notes whether the current stream, if there is one, has to wait for more of its body. Returns its progress.
    pub fn note_poll(is_waiting: bool) -> Option<Arc<Progress>> {
        STREAM.try_with(Arc::clone).ok().inspect(|stream| {
            stream.calls.store(is_waiting.into(), Relaxed);
            stream.has_sent.store(true, Relaxed);
        })
    }
}

/// Part of a response's body. A slow client may take long over one, so each bit that it takes is its stream's progress.
pub struct Piece(pub Bytes, pub Option<Arc<Progress>>);

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.0.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.0
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
        self.1.iter().for_each(|stream| stream.has_sent.store(true, Relaxed));
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (progress, timeout) = (Arc::new(Progress { calls: 1.into(), has_sent: false.into() }), self.0);
        let stream = STREAM.scope(progress.clone(), stream);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = stream => {}
                () = progress.idle_for(timeout) => {}
            }
        });
    }
}
