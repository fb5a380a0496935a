//! One file of the ledger. A single writer appends to it, and once closed it is never written again.

use std::fmt;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::block::{self, Entry};
use super::index::Summary;
use crate::{Frequency, InvocationId};

pub const EXTENSION: &str = "ledger";
pub const INDEX_EXTENSION: &str = "index";

/// Segments are named the way invocations are: by the time of their making, and uniquely across nodes.
pub type SegmentId = InvocationId;

/// A stretch of a segment that can't be read. The records in it are lost; those around it are not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    pub file: PathBuf,
    pub bytes: Range<u64>,
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Range { start, end } = self.bytes;
        write!(
            formatter,
            "bytes {start} to {end} of {} are damaged, and their records are lost; check the disk",
            self.file.display()
        )
    }
}

pub struct Segment {
    pub id: SegmentId,
    pub path: PathBuf,
    length: AtomicU64,
    /// Set once the segment is closed, synced and indexed.
    pub summary: OnceLock<Summary>,
    pub damage: Mutex<Vec<Damage>>,
}

impl Segment {
    pub fn new(dir: &Path, id: SegmentId) -> Self {
        let path = dir.join(format!("{id}.{EXTENSION}"));
        Self { id, path, length: AtomicU64::new(0), summary: OnceLock::new(), damage: Mutex::default() }
    }

    /// How much has been written. It always ends at the end of a block.
    pub fn length(&self) -> u64 {
        self.length.load(Ordering::SeqCst)
    }

    pub fn set_length(&self, length: u64) {
        self.length.store(length, Ordering::SeqCst);
    }

    pub fn index_path(&self) -> PathBuf {
        self.path.with_extension(INDEX_EXTENSION)
    }

    /// Finds the length of a segment whose server stopped without sealing it.
    pub fn recover(&self) -> io::Result<()> {
        let (length, torn) = block::find_end(&std::fs::read(&self.path)?);
        if torn > 0 {
            tracing::warn!("dropped an unfinished write of {torn} bytes from the end of {}", self.path.display());
        }
        self.set_length(length as u64);
        Ok(())
    }

    /// Calls `visit` with each entry in `range`, its block's offset and its frequency. Reports what it can't read.
    #[inline]
    pub fn scan(&self, range: Range<u64>, mut visit: impl FnMut(u64, Frequency, &Entry<'_>)) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.report(range);
                return Ok(());
            }
            opened => opened?,
        };
        let present = file.metadata()?.len().clamp(range.start, range.end);
        if present < range.end {
            self.report(present..range.end);
        }
        let mut bytes = vec![0; (present - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start)?;
        for (place, block) in block::split(&bytes) {
            let place = range.start + place.start as u64..range.start + place.end as u64;
            let read = block.and_then(|block| {
                let mut rest = block.payload;
                while !rest.is_empty() {
                    let entry;
                    (entry, rest) = postcard::take_from_bytes(rest).ok()?;
                    visit(place.start, block.frequency, &entry);
                }
                Some(())
            });
            if read.is_none() {
                self.report(place);
            }
        }
        Ok(())
    }

    #[cold]
    fn report(&self, bytes: Range<u64>) {
        let mut known = self.damage.lock();
        if !known.iter().any(|known| known.bytes.start <= bytes.start && bytes.end <= known.bytes.end) {
            let damage = Damage { file: self.path.clone(), bytes };
            tracing::error!("{damage}");
            known.push(damage);
        }
    }
}
