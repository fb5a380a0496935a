//! One of the gateway's threads, with all that it needs to serve a call by itself.
//!
//! A connection stays on one shard, and so do its calls, the noodles that run them and their ledger records. Shards
//! share nothing that a short call has to lock.

use crate::Core;
use crate::activity::Calls;
use crate::metrics::{Histograms, Metrics};
use crate::pool::Lane;
use billing::{Ids, InvocationId, Ledger, Record, Writer};
use isolation::{Poller, clock};
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

/// How often waiting calls, idle noodles and the kernel's clocks are looked at.
const SWEEP: Duration = Duration::from_millis(100);
/// A lane that has only idle noodles is in one of this many sweeps.
const IDLE_SWEEPS: usize = 10;

#[repr(align(128))]
pub struct Shard {
    pub index: usize,
    pub runtime: Handle,
    books: Mutex<Books>,
    /// The lanes that have noodles or calls.
    lanes: Mutex<Vec<Arc<Lane>>>,
    /// Since when records have been waiting for a ledger that can't be written, or 0 if none are.
    unwritten_since: AtomicU64,
    has_worked: AtomicBool,
    worked: Notify,
    /// How many nanoseconds its latest call is likely to take, if that is short.
    expected: AtomicU64,
}

struct Books {
    ids: Ids,
    /// Gone once the gateway has shut down.
    writer: Option<Writer>,
    histograms: Histograms,
    calls: Calls,
}

impl Shard {
    pub fn start(index: usize, ledger: &Ledger, metrics: &Metrics) -> io::Result<Shard> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name(format!("shard-{index}")).spawn(move || {
            isolation::process::prefer_short_slices();
            runtime.block_on(std::future::pending::<()>());
        })?;
        let books = Mutex::new(Books {
            ids: Ids::new(),
            writer: Some(ledger.writer()),
            histograms: metrics.histograms(),
            calls: Calls::default(),
        });
        let (lanes, unwritten_since, has_worked, worked, expected) = Default::default();
        Ok(Shard { index, runtime: handle, books, lanes, unwritten_since, has_worked, worked, expected })
    }

    /// Starts the shard's own tasks.
    pub fn attend(&'static self, core: &'static Core) {
        self.spawn(self.linger(core));
        self.spawn(async move {
            for round in (0..IDLE_SWEEPS).cycle() {
                tokio::time::sleep(SWEEP).await;
                let is_due = |lane: &&Arc<Lane>| round == 0 || lane.is_active.load(Relaxed);
                let (due, now): (Vec<_>, _) =
                    (self.lanes.lock().iter().filter(is_due).cloned().collect(), clock::now());
                due.iter().for_each(|lane| lane.sweep(now));
                self.flush();
                if self.index == 0 {
                    core.budget.enforce(core);
                    core.turns.sweep(now);
                }
            }
        });
    }

    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runtime.spawn(task)
    }

    /// Notes that a call has moved, so that more is likely to happen soon.
    #[inline]
    pub fn note_work(&self) {
        if !self.has_worked.load(Relaxed) {
            self.has_worked.store(true, Relaxed);
            self.worked.notify_one();
        }
    }

    /// Has the thread poll for `nanos` longer after its next work, for the answer to a call.
    #[inline]
    pub fn expect(&self, nanos: u64) {
        self.expected.store(nanos, Relaxed);
    }

    /// Keeps the thread polling for a moment after any work, since waking it would cost more than a call does.
    async fn linger(&self, core: &Core) {
        let mut poller = Poller::default();
        loop {
            self.worked.notified().await;
            loop {
                if self.has_worked.swap(false, Relaxed) {
                    poller.succeed();
                    poller.start(Poller::ROUND_TRIP + self.expected.swap(0, Relaxed));
                }
                if !core.may_poll(clock::now()) || !poller.pause() {
                    break;
                }
                tokio::task::yield_now().await;
            }
        }
    }

    pub fn next_id(&self, unix_ns: u64) -> InvocationId {
        self.books.lock().ids.next(unix_ns)
    }

    /// Adds a call's record, or amends its `earlier` one. [`Shard::flush`] must follow before the thread sends anything.
    pub fn record(&self, earlier: Option<&Record<'_>>, record: &Record<'_>, is_final: bool) {
        let books = &mut *self.books.lock();
        if is_final {
            books.histograms.observe(record);
            books.calls.observe(record);
        }
        match (&mut books.writer, earlier) {
            (Some(writer), Some(earlier)) => writer.amend(earlier, record),
            (Some(writer), None) => writer.push(record),
            (None, _) => {}
        }
    }

    /// Puts the records in the ledger's file. If that fails, the ledger keeps them, retries, and has calls refused.
    pub fn flush(&self) {
        if let Some(writer) = &mut self.books.lock().writer {
            match (writer.flush(), self.unwritten_since.load(Relaxed)) {
                (Err(_), 0) => self.unwritten_since.store(clock::now(), Relaxed),
                (Ok(()), 1..) => self.unwritten_since.store(0, Relaxed),
                _ => {}
            }
        }
    }

    /// Whether a connection from `opened` may carry a response whose record isn't written. Later ones get only refusals.
    #[inline]
    pub fn may_owe_records(&self, opened: u64) -> bool {
        opened <= self.unwritten_since.load(Relaxed)
    }

    pub fn close_books(&self) {
        self.books.lock().writer = None;
    }

    pub fn publish_metrics(&self) {
        self.books.lock().histograms.publish();
    }

    pub fn take_calls(&self) -> Calls {
        std::mem::take(&mut self.books.lock().calls)
    }

    pub fn lanes(&self) -> Vec<Arc<Lane>> {
        self.lanes.lock().clone()
    }

    pub fn list(&self, lane: Arc<Lane>) {
        self.lanes.lock().push(lane);
    }

    pub fn unlist(&self, lane: &Lane) {
        self.lanes.lock().retain(|listed| !std::ptr::eq(&**listed, lane));
    }
}
