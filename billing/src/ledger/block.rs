//! The ledger's format: a file is a run of checksummed blocks, each of which can be read without the others.
//!
//! ```text
//! "LGR1" | CRC-32 of the rest: u32 | the payload's length: u32 | the counter's hertz: u64 | payload
//! ```
//!
//! Integers in the header are little-endian. A segment's payloads are runs of [`Entry`] in postcard's encoding.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Frequency, Record};

const MAGIC: &[u8; 4] = b"LGR1";
pub const HEADER: usize = 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry<'a> {
    #[serde(borrow)]
    pub amends: Option<Amendment<'a>>,
    #[serde(borrow)]
    pub record: Record<'a>,
}

/// Takes back an earlier record, as a reversal does in bookkeeping, so that totals are a plain sum over entries.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Amendment<'a> {
    /// Of the entries with one id, the highest revision is the record.
    pub revision: u64,
    #[serde(borrow)]
    pub earlier: Record<'a>,
}

/// Fills in the header, for which the first [`HEADER`] bytes of `block` were left free.
pub fn finish(block: &mut [u8], frequency: Frequency) {
    let length = u32::try_from(block.len() - HEADER).expect("a batch is far smaller than 4 GiB");
    block[..4].copy_from_slice(MAGIC);
    block[8..12].copy_from_slice(&length.to_le_bytes());
    block[12..HEADER].copy_from_slice(&frequency.0.to_le_bytes());
    let checksum = crc32fast::hash(&block[8..]);
    block[4..8].copy_from_slice(&checksum.to_le_bytes());
}

pub struct Block<'a> {
    pub frequency: Frequency,
    pub payload: &'a [u8],
}

impl<'a> Block<'a> {
    /// The whole, undamaged block that `bytes` starts with.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let block = bytes.get(..declared_size(bytes)?)?;
        let hertz = u64::from_le_bytes(*block[12..].first_chunk()?);
        let intact = block[4..8] == crc32fast::hash(&block[8..]).to_le_bytes() && hertz > 0;
        intact.then(|| Self { frequency: Frequency(hertz), payload: &block[HEADER..] })
    }

    pub fn size(&self) -> usize {
        HEADER + self.payload.len()
    }
}

#[inline]
fn declared_size(bytes: &[u8]) -> Option<usize> {
    let length = bytes.strip_prefix(MAGIC)?.get(4..)?.first_chunk()?;
    Some(HEADER + u32::from_le_bytes(*length) as usize)
}

/// Splits `bytes` into blocks and the damaged stretches between them, each with its place.
pub fn split(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, Option<Block<'_>>)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        let block = Block::parse(bytes.get(start..).filter(|rest| !rest.is_empty())?);
        end = match &block {
            Some(block) => start + block.size(),
            None => (start + 1..bytes.len()).find(|&at| Block::parse(&bytes[at..]).is_some()).unwrap_or(bytes.len()),
        };
        Some((start..end, block))
    })
}

/// Where the data ends in a segment that was being written when its server died. Returns the length to keep, and the
/// size of the unfinished write after it. Anything else that is unreadable is kept, to be reported as damage.
pub fn find_end(bytes: &[u8]) -> (usize, usize) {
    let written = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let end = split(bytes).filter(|(_, block)| block.is_some()).last().map_or(0, |(place, _)| place.end);
    let tail = &bytes[end..written.max(end)];
    let torn = match declared_size(tail) {
        Some(size) => tail.len() < size,
        None => tail.len() < HEADER,
    };
    if torn { (end, tail.len()) } else { (written, 0) }
}
