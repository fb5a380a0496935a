//! Appending records, always into space that the disk has already promised.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::block::{self, Amendment, Entry, HEADER};
use super::segment::Segment;
use super::{Shared, unix_ns};
use crate::{Ids, Record};

/// A writer moves to a new segment at this length.
const SEGMENT_BYTES: u64 = 8 << 20;
/// The space that a writer holds for the calls in flight when the disk fills: over 10,000 records.
const RESERVE_BYTES: u64 = 1 << 20;

/// Appends to segments of its own, so that threads don't wait for each other.
pub struct Writer {
    shared: Arc<Shared>,
    /// Locked by another thread only to recover from a full disk, or to close an old segment.
    tail: Arc<Mutex<Tail>>,
    /// Room for a header, then the entries since the last flush.
    batch: Vec<u8>,
    /// Whether the last flush failed.
    behind: bool,
}

impl Writer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let tail = Arc::new(Mutex::new(Tail::default()));
        shared.tails.lock().push(tail.clone());
        tail.lock().provision(&shared);
        Self { shared, tail, batch: vec![0; HEADER], behind: false }
    }

    /// Buffers a call's record until the next [`Self::flush`].
    pub fn push(&mut self, record: &Record<'_>) {
        self.buffer(&Entry { amends: None, record: *record });
    }

    /// Buffers a replacement for `earlier`, which must be the call's latest record, written through any writer. The
    /// call keeps its id, time and names.
    pub fn amend(&mut self, earlier: &Record<'_>, now: &Record<'_>) {
        let revision = self.shared.revision.fetch_add(1, Ordering::Relaxed);
        let Record { id, time, tenant, function, .. } = *earlier;
        let record = Record { id, time, tenant, function, ..*now };
        self.buffer(&Entry { amends: Some(Amendment { revision, earlier: *earlier }), record });
    }

    fn buffer(&mut self, entry: &Entry<'_>) {
        // Encoding into a slice is several times as fast as growing a vector field by field.
        match postcard::to_slice(entry, &mut [0; 256]) {
            Ok(bytes) => self.batch.extend_from_slice(bytes),
            Err(_) => self.batch.extend(postcard::to_stdvec(entry).expect("a vector has room")),
        }
    }

    /// Hands the buffered records to the kernel in one write, after which they outlive this process. If that fails,
    /// they are kept, and both the next flush and the ledger's own thread try again.
    pub fn flush(&mut self) -> io::Result<()> {
        let block: &[u8] = if self.batch.len() > HEADER {
            block::finish(&mut self.batch, self.shared.frequency);
            &self.batch
        } else if self.behind {
            &[]
        } else {
            return Ok(());
        };
        let written = self.tail.lock().append(&self.shared, block);
        self.batch.truncate(HEADER);
        self.behind = written.is_err();
        self.shared.wake_keeper();
        written
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Err(error) = self.flush() {
            tracing::error!("the ledger could not write its last records: {error}");
        }
        let mut tail = self.tail.lock();
        tail.retired = true;
        tail.provision(&self.shared);
    }
}

/// A segment that isn't sealed yet.
pub struct Unsealed {
    pub segment: Arc<Segment>,
    pub file: File,
    pub synced: AtomicU64,
    /// Nothing more will be written to it.
    pub closed: AtomicBool,
}

impl Unsealed {
    pub fn new(segment: Arc<Segment>, file: File, closed: bool) -> Arc<Self> {
        Arc::new(Self { segment, file, synced: AtomicU64::new(0), closed: AtomicBool::new(closed) })
    }
}

/// Where one writer's records go.
#[derive(Default)]
pub struct Tail {
    current: Option<Arc<Unsealed>>,
    allocated: u64,
    /// Blocks that the disk refused.
    backlog: Vec<u8>,
    /// Whether this tail is a reason for the ledger to have no room.
    pub starved: bool,
    /// Its writer is gone.
    pub retired: bool,
}

impl Tail {
    fn append(&mut self, shared: &Shared, block: &[u8]) -> io::Result<()> {
        if !self.backlog.is_empty() || self.write(block).is_err() {
            self.backlog.extend_from_slice(block);
            let written = self.write_backlog(shared);
            if let Err(error) = &written {
                self.set_starved(shared, Some(error));
            }
            return written;
        }
        // While the disk is full, asking it again is left to the ledger's thread.
        if !self.starved {
            self.provision(shared);
        }
        Ok(())
    }

    fn write(&self, blocks: &[u8]) -> io::Result<()> {
        let Unsealed { segment, file, .. } = self.current.as_deref().ok_or(io::ErrorKind::NotFound)?;
        let length = segment.length();
        file.write_all_at(blocks, length)?;
        segment.set_length(length + blocks.len() as u64);
        Ok(())
    }

    /// Retries in the same place, over whatever part of the failed write got through, so that nothing is there twice.
    fn write_backlog(&mut self, shared: &Shared) -> io::Result<()> {
        if !self.backlog.is_empty() {
            if self.current.is_none() {
                self.rotate(shared)?;
            }
            self.write(&self.backlog)?;
            self.backlog = Vec::new();
        }
        Ok(())
    }

    /// Writes what is overdue and restores the reserve. The ledger has no room for as long as this fails.
    pub fn provision(&mut self, shared: &Shared) {
        let provided = self.write_backlog(shared).and_then(|()| self.reserve(shared));
        self.set_starved(shared, provided.as_ref().err());
    }

    fn reserve(&mut self, shared: &Shared) -> io::Result<()> {
        if self.retired {
            self.close(shared);
            return Ok(());
        }
        let Some(current) = &self.current else { return self.rotate(shared) };
        let length = current.segment.length();
        if self.allocated >= length + RESERVE_BYTES {
            return Ok(());
        }
        let current = current.clone();
        // A new segment takes a descriptor. While there is none, this one grows on.
        if length >= SEGMENT_BYTES && self.rotate(shared).is_ok() {
            return Ok(());
        }
        match allocate(&current.file, self.allocated.max(length), length + 2 * RESERVE_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => self.rotate(shared),
            allocated => allocated.map(|end| self.allocated = end),
        }
    }

    /// Moves to a new segment if the current one holds records and was made before `time`.
    pub fn rotate_if_made_before(&mut self, shared: &Shared, time: u64) -> io::Result<()> {
        let old = self.current.as_ref().is_some_and(|it| it.segment.id.time() < time && it.segment.length() > 0);
        if old && self.backlog.is_empty() { self.rotate(shared) } else { Ok(()) }
    }

    fn rotate(&mut self, shared: &Shared) -> io::Result<()> {
        let segment = Arc::new(Segment::new(&shared.dir, Ids::new().next(unix_ns())));
        let file = File::create_new(&segment.path)?;
        self.allocated = allocate(&file, 0, 2 * RESERVE_BYTES).inspect_err(|_| {
            // An empty segment that can't be removed now is removed at the next start.
            let _ = std::fs::remove_file(&segment.path);
        })?;
        self.close(shared);
        let next = Unsealed::new(segment.clone(), file, false);
        shared.segments.lock().insert(segment.id, segment);
        shared.unsealed.lock().push(next.clone());
        self.current = Some(next);
        Ok(())
    }

    fn close(&mut self, shared: &Shared) {
        if let Some(current) = self.current.take() {
            current.closed.store(true, Ordering::SeqCst);
            shared.wake_keeper();
        }
    }

    fn set_starved(&mut self, shared: &Shared, cause: Option<&io::Error>) {
        match (std::mem::replace(&mut self.starved, cause.is_some()), cause) {
            (false, Some(cause)) => shared.lose_room(cause),
            (true, None) => shared.regain_room(),
            _ => {}
        }
    }
}

/// Has the disk promise the bytes from `start` to `end`, and returns `end`.
fn allocate(file: &File, start: u64, end: u64) -> io::Result<u64> {
    match fallocate(file, FallocateFlags::empty(), start, end - start) {
        Err(Errno::OPNOTSUPP) => file.write_all_at(&vec![0; (end - start) as usize], start)?,
        allocated => allocated?,
    }
    Ok(end)
}
