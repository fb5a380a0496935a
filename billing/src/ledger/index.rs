//! The file beside a sealed segment that says where in it to look. It is derived, and is rebuilt if lost.
//!
//! A segment is cut into at most 64 chunks, so the chunks that hold a function's calls are one 64-bit mask.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::block::{self, Block, HEADER};
use super::segment::Segment;
use crate::{Frequency, Record};

/// A stretch of a segment, and the times that the records in it span.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub bytes: Range<u64>,
    pub oldest: u64,
    pub newest: u64,
}

impl Summary {
    fn empty(bytes: Range<u64>) -> Self {
        Self { bytes, oldest: u64::MAX, newest: 0 }
    }

    /// Covers the id's time too, so that a record is found by its id alone.
    fn cover(&mut self, record: &Record<'_>) {
        self.oldest = self.oldest.min(record.time).min(record.id.time());
        self.newest = self.newest.max(record.time).max(record.id.time());
    }
}

#[derive(Serialize, Deserialize)]
struct Index<'a> {
    chunks: Vec<Summary>,
    /// Tenant, function and mask.
    #[serde(borrow)]
    functions: Vec<(&'a str, &'a str, u64)>,
}

/// Indexes a closed segment. The file is two blocks: the whole segment's summary, which is read at start, and the rest.
pub fn write(segment: &Segment) -> io::Result<Summary> {
    let length = segment.length();
    let chunk_size = length.div_ceil(u64::BITS.into());
    let mut whole = Summary::empty(0..length);
    let mut chunks = vec![whole.clone()];
    let mut masks: HashMap<String, HashMap<String, u64>> = HashMap::default();
    segment.scan(0..length, |offset, _, entry| {
        let (record, mut last) = (&entry.record, chunks.len() - 1);
        if offset - chunks[last].bytes.start >= chunk_size {
            chunks[last].bytes.end = offset;
            chunks.push(Summary::empty(offset..length));
            last += 1;
        }
        whole.cover(record);
        chunks[last].cover(record);
        match masks.get_mut(record.tenant).and_then(|functions| functions.get_mut(record.function)) {
            Some(mask) => *mask |= 1 << last,
            None => drop(masks.entry(record.tenant.into()).or_default().insert(record.function.into(), 1 << last)),
        }
    })?;
    let functions = masks
        .iter()
        .flat_map(|(tenant, functions)| functions.iter().map(|(name, mask)| (tenant.as_str(), name.as_str(), *mask)))
        .collect();
    std::fs::write(segment.index_path(), [encode(&whole), encode(&Index { chunks, functions })].concat())?;
    Ok(whole)
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(value, vec![0; HEADER]).expect("a vector has room");
    block::finish(&mut bytes, Frequency(1));
    bytes
}

/// The chunks that hold calls of any function that `wanted` accepts, by tenant and name. `None` if the index is lost.
pub fn chunks(segment: &Segment, wanted: impl Fn(&str, &str) -> bool) -> Option<Vec<Summary>> {
    let bytes = std::fs::read(segment.index_path()).ok()?;
    let body = Block::parse(&bytes[Block::parse(&bytes)?.size()..])?;
    let Index { chunks, functions } = postcard::from_bytes(body.payload).ok()?;
    let mask = functions.iter().filter(|(tenant, name, _)| wanted(tenant, name)).fold(0, |all, (.., mask)| all | mask);
    Some(chunks.into_iter().zip(0..u64::BITS).filter(|(_, bit)| mask >> bit & 1 == 1).map(|(chunk, _)| chunk).collect())
}

pub fn read_summary(path: &Path) -> Option<Summary> {
    const LONGEST: u64 = HEADER as u64 + 40;
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(LONGEST).read_to_end(&mut bytes).ok()?;
    postcard::from_bytes(Block::parse(&bytes)?.payload).ok()
}
