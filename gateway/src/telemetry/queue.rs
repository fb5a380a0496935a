//! Hands events to a thread that writes them in batches. A request never waits for it: what doesn't fit is dropped.

use super::Event;
use prometheus::IntCounter;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;
use tokio::sync::oneshot;

const CAPACITY: usize = 32_768;
const BATCH: usize = 2048;
/// How long events gather after a batch that wasn't full, so that a request seldom has to wake the thread.
const GATHERING: Duration = Duration::from_millis(100);
/// How long a stopping server waits for the last batches.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub type Sink = Box<dyn FnMut(&[Event]) -> anyhow::Result<()> + Send>;

enum Message {
    Event(Box<Event>),
    /// Answered once all before it has been written.
    Flush(oneshot::Sender<()>),
}

pub struct Queue {
    sender: SyncSender<Message>,
    dropped: IntCounter,
}

impl Queue {
    pub fn start(name: &'static str, sink: Sink, dropped: &IntCounter) -> anyhow::Result<Queue> {
        let ((sender, receiver), lost) = (sync_channel(CAPACITY), dropped.clone());
        std::thread::Builder::new().name(name.into()).spawn(move || write(name, &receiver, sink, &lost))?;
        Ok(Queue { sender, dropped: dropped.clone() })
    }

    pub fn push(&self, event: Event) {
        if self.sender.try_send(Message::Event(Box::new(event))).is_err() {
            self.dropped.inc();
        }
    }

    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.sender.try_send(Message::Flush(done));
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, flushed).await;
    }
}

fn write(name: &str, receiver: &Receiver<Message>, mut sink: Sink, dropped: &IntCounter) {
    let mut was_failing = false;
    while let Ok(first) = receiver.recv() {
        let (mut batch, mut waiting) = (Vec::new(), Vec::new());
        for message in std::iter::once(first).chain(receiver.try_iter()).take(BATCH) {
            match message {
                Message::Event(event) => batch.push(*event),
                Message::Flush(done) => waiting.push(done),
            }
        }
        let written = if batch.is_empty() { Ok(()) } else { sink(&batch) };
        if let Err(error) = &written {
            dropped.inc_by(batch.len() as u64);
            (!was_failing).then(|| tracing::warn!("{name}: dropping entries until this is mended: {error:#}"));
        }
        was_failing = written.is_err();
        waiting.into_iter().for_each(|done| _ = done.send(()));
        if batch.len() < BATCH {
            std::thread::sleep(GATHERING);
        }
    }
}
