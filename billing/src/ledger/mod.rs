//! The ledger: a folder of append-only, checksummed segments that hold one record for each invocation.
//!
//! Each [`Writer`] appends to a segment of its own. A full segment is closed, and the keeper thread seals it by
//! writing its index. After a crash, the segments that were open are cut at their last whole block and sealed, never
//! appended to, so a place in a segment means the same thing for good.

mod block;
mod index;
mod keeper;
mod retention;
mod search;
mod segment;
mod tally;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{JoinHandle, Thread};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::{Mutex, RwLock};

pub use self::retention::Retention;
pub use self::search::{Findings, Invocation, Search};
use self::segment::Segment;
pub use self::segment::{Damage, SegmentId};
pub use self::tally::{Advance, Cursors, Tally, Window};
pub use self::writer::Writer;
use self::writer::{Tail, Unsealed};
use crate::Frequency;

pub struct Ledger {
    shared: Arc<Shared>,
    keeper: Option<JoinHandle<()>>,
    _lock: File,
}

/// What the ledger, its writers and its keeper share.
struct Shared {
    dir: PathBuf,
    /// The same, kept open so that syncing it needs no free descriptor.
    folder: File,
    frequency: Frequency,
    segments: Mutex<BTreeMap<SegmentId, Arc<Segment>>>,
    unsealed: Mutex<Vec<Arc<Unsealed>>>,
    tails: Mutex<Vec<Arc<Mutex<Tail>>>>,
    /// How many reasons there are to refuse calls.
    shortages: AtomicUsize,
    /// The next amendment's revision. It starts at the time, so it rises across restarts too.
    revision: AtomicU64,
    /// The keeper has work.
    dirty: AtomicBool,
    stopping: AtomicBool,
    keeper: OnceLock<Thread>,
    tending: Mutex<()>,
    /// Held to read segments, and exclusively to delete one.
    reading: RwLock<()>,
}

impl Ledger {
    /// Opens the ledger in `dir`, making it if need be. A write that a crash left unfinished is dropped; other damage
    /// is logged, and listed by [`Self::damage`].
    pub fn open(dir: impl AsRef<Path>) -> io::Result<Self> {
        let dir = dir.as_ref();
        Self::load(dir).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot open the ledger in {}: {error}", dir.display()))
        })
    }

    fn load(dir: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let lock = lock(dir)?;
        let shared = Arc::new(Shared {
            dir: dir.to_owned(),
            folder: File::open(dir)?,
            frequency: Frequency::measure(),
            segments: Mutex::default(),
            unsealed: Mutex::default(),
            tails: Mutex::default(),
            shortages: AtomicUsize::new(0),
            revision: AtomicU64::new(unix_ns()),
            dirty: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
            keeper: OnceLock::new(),
            tending: Mutex::default(),
            reading: RwLock::default(),
        });
        // An index whose segment is missing counts too, so that the loss is reported.
        let mut ids = BTreeSet::new();
        for file in dir.read_dir()? {
            let path = file?.path();
            if path.extension().is_some_and(|it| it == segment::EXTENSION || it == segment::INDEX_EXTENSION) {
                ids.extend(path.file_stem().and_then(|stem| stem.to_str()?.parse::<SegmentId>().ok()));
            }
        }
        ids.into_iter().try_for_each(|id| shared.adopt(Segment::new(dir, id)))?;
        // A full disk must not stop the server from starting: the keeper tries again.
        shared.dirty.fetch_or(keeper::tend(&shared).is_err(), Ordering::SeqCst);
        let keeper = std::thread::Builder::new().name("ledger".into()).spawn({
            let shared = shared.clone();
            move || keeper::run(&shared)
        })?;
        shared.keeper.get_or_init(|| keeper.thread().clone());
        Ok(Self { shared, keeper: Some(keeper), _lock: lock })
    }

    /// This machine's counter frequency, which every new block records.
    pub fn frequency(&self) -> Frequency {
        self.shared.frequency
    }

    pub fn writer(&self) -> Writer {
        Writer::new(self.shared.clone())
    }

    /// False while the disk can't take more calls' records. Those of the calls in flight still fit.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.shared.has_room()
    }

    /// Makes every flushed record durable now, rather than within a second.
    pub fn sync(&self) -> io::Result<()> {
        keeper::tend(&self.shared)
    }

    /// Oldest first.
    pub fn segments(&self) -> Vec<SegmentId> {
        self.shared.segments.lock().keys().copied().collect()
    }

    /// Reads a segment through, so that damage is found before anyone asks for the records.
    pub fn verify(&self, segment: SegmentId) -> io::Result<()> {
        let _reading = self.shared.reading.read();
        let segment = self.shared.segments.lock().get(&segment).cloned();
        segment.map_or(Ok(()), |segment| segment.scan(0..segment.length(), |_, _, _| ()))
    }

    /// The damage that has been come across since the ledger was opened.
    pub fn damage(&self) -> Vec<Damage> {
        self.shared.segments().iter().flat_map(|segment| segment.damage.lock().clone()).collect()
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::SeqCst);
        if let Some(keeper) = self.keeper.take() {
            keeper.thread().unpark();
            let _ = keeper.join();
        }
        if let Err(error) = self.sync() {
            tracing::error!("the ledger's last sync failed: {error}");
        }
    }
}

impl Shared {
    /// Oldest first.
    fn segments(&self) -> Vec<Arc<Segment>> {
        self.segments.lock().values().cloned().collect()
    }

    /// Takes in a segment that an earlier run left.
    fn adopt(&self, segment: Segment) -> io::Result<()> {
        let segment = Arc::new(segment);
        if let Some(summary) = index::read_summary(&segment.index_path()) {
            segment.set_length(summary.bytes.end);
            segment.summary.get_or_init(|| summary);
        } else if !segment.path.try_exists()? {
            tracing::error!("{} is missing, and its records are lost", segment.path.display());
            return Ok(());
        } else {
            segment.recover()?;
            let file = File::options().write(true).open(&segment.path)?;
            self.unsealed.lock().push(Unsealed::new(segment.clone(), file, true));
        }
        self.segments.lock().insert(segment.id, segment);
        Ok(())
    }

    fn remove(&self, segment: &Segment) -> io::Result<()> {
        for path in [&segment.index_path(), &segment.path] {
            unless_missing(std::fs::remove_file(path))?;
        }
        self.segments.lock().remove(&segment.id);
        Ok(())
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.shortages.load(Ordering::Relaxed) == 0
    }

    fn lose_room(&self, cause: &io::Error) {
        if self.shortages.fetch_add(1, Ordering::Relaxed) == 0 {
            let dir = self.dir.display();
            tracing::error!("refusing calls until the ledger in {dir} can be written; free some space there: {cause}");
        }
        self.wake_keeper();
    }

    fn regain_room(&self) {
        if self.shortages.fetch_sub(1, Ordering::Relaxed) == 1 {
            tracing::info!("the ledger has room again");
        }
    }

    #[inline]
    fn wake_keeper(&self) {
        // Reading first keeps the cache line shared between writers.
        if !self.dirty.load(Ordering::SeqCst) {
            self.dirty.store(true, Ordering::SeqCst);
            self.keeper.get().inspect(|keeper| keeper.unpark());
        }
    }
}

/// Keeps a second server out, which would take the first one's open segments for the remains of a crash.
fn lock(dir: &Path) -> io::Result<File> {
    let file = File::open(dir)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("another server is using it; stop that one, or pick other --data"),
        TryLockError::Error(error) => error,
    })?;
    Ok(file)
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn unix_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
