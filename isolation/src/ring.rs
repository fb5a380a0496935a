//! A queue of frames in shared memory, from one producer to one consumer.
//!
//! Positions count bytes and only grow; a position's place in the buffer is its remainder by the capacity. A frame is
//! its length as a 64-bit word, then its bytes, padded to a whole word. Each side keeps its own position in private
//! memory and checks the other's, so a lying peer gets [`Corrupt`] and nothing else.
//!
//! A consumer either always [pops](Consumer::pop) or always [claims](Consumer::claim). Claiming trusts the producer,
//! and lets it [recall](Producer::recall) the frames that are still waiting.

use crate::{PAGE, Shared};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// The bytes that a ring's two shared positions take: a cache line each.
pub const CURSOR_BYTES: usize = 128;
const WORD: u64 = 8;

/// The other side broke the ring's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// Where a ring lies in its shared memory.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The offset of [`CURSOR_BYTES`] zeroed bytes.
    pub cursors: usize,
    /// The buffer's offset.
    pub buffer: usize,
    /// The buffer's size, a power of two.
    pub capacity: usize,
}

impl Layout {
    /// The most bytes in one frame.
    pub const fn max_frame(&self) -> usize {
        self.capacity - WORD as usize
    }

    fn tail(&self) -> usize {
        self.cursors
    }

    fn head(&self) -> usize {
        self.cursors + CURSOR_BYTES / 2
    }

    fn offset(&self, position: u64) -> usize {
        self.buffer + (position as usize & (self.capacity - 1))
    }

    /// The one or two stretches of memory that hold `len` bytes from `position` on.
    fn stretches(&self, position: u64, len: usize) -> [Range<usize>; 2] {
        let start = self.offset(position);
        let first = len.min(self.buffer + self.capacity - start);
        [start..start + first, self.buffer..self.buffer + len - first]
    }

    fn free_all_but_first_page(&self, memory: &Shared) {
        // Failing only keeps the pages.
        let _ = memory.free(self.buffer + PAGE..self.buffer + self.capacity);
    }
}

fn frame_size(len: u64) -> u64 {
    WORD + len.next_multiple_of(WORD)
}

/// The writing end.
#[derive(Debug)]
pub struct Producer {
    memory: Arc<Shared>,
    layout: Layout,
    tail: u64,
    published: u64,
    /// The consumer's position when last looked at.
    head: u64,
}

impl Producer {
    pub fn new(memory: Arc<Shared>, layout: Layout) -> Producer {
        assert!(layout.capacity.is_power_of_two());
        Producer { memory, layout, tail: 0, published: 0, head: 0 }
    }

    /// Writes one frame made of `parts`, unless there is no room. The consumer sees it once it is published.
    #[inline]
    pub fn push(&mut self, parts: &[&[u8]]) -> Result<bool, Corrupt> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        if !self.has_room(len)? {
            return Ok(false);
        }
        self.memory.word(self.layout.offset(self.tail)).store(len as u64, Relaxed);
        let mut position = self.tail + WORD;
        for part in parts {
            let [first, second] = self.layout.stretches(position, part.len());
            self.memory.write(first.start, &part[..first.len()]);
            if !second.is_empty() {
                self.memory.write(second.start, &part[first.len()..]);
            }
            position += part.len() as u64;
        }
        self.tail += frame_size(len as u64);
        Ok(true)
    }

    /// Whether a frame of `len` bytes fits now.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> Result<bool, Corrupt> {
        let needed = (self.tail + frame_size(len as u64)).saturating_sub(self.layout.capacity as u64);
        Ok(self.head >= needed || self.consumed()? >= needed)
    }

    /// Shows the consumer all that was pushed. Returns whether any of it is new.
    #[inline]
    pub fn publish(&mut self) -> bool {
        let news = self.published != self.tail;
        if news {
            self.memory.word(self.layout.tail()).store(self.tail, Release);
            self.published = self.tail;
        }
        news
    }

    /// The position after the last frame pushed.
    pub fn position(&self) -> u64 {
        self.tail
    }

    /// The position after the last frame that the consumer has taken.
    pub fn consumed(&mut self) -> Result<u64, Corrupt> {
        self.believe(self.memory.word(self.layout.head()).load(Acquire))
    }

    /// Takes back every frame that the consumer hasn't claimed, and returns the position after the last that it has.
    pub fn recall(&mut self) -> Result<u64, Corrupt> {
        let claimed = self.memory.word(self.layout.head()).swap(self.tail, AcqRel);
        self.publish();
        let claimed = self.believe(claimed);
        self.head = self.tail;
        claimed
    }

    /// Frees the buffer's pages. The ring must be empty, or its frames of no more interest.
    pub fn free_pages(&mut self) {
        self.layout.free_all_but_first_page(&self.memory);
    }

    fn believe(&mut self, head: u64) -> Result<u64, Corrupt> {
        if !(self.head..=self.published).contains(&head) {
            return Err(Corrupt);
        }
        self.head = head;
        Ok(head)
    }
}

/// The reading end.
#[derive(Debug)]
pub struct Consumer {
    memory: Arc<Shared>,
    layout: Layout,
    head: u64,
}

impl Consumer {
    pub fn new(memory: Arc<Shared>, layout: Layout) -> Consumer {
        assert!(layout.capacity.is_power_of_two());
        Consumer { memory, layout, head: 0 }
    }

    /// Whether a frame seems to be waiting. One that was recalled does, until the next claim.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.waiting() > 0
    }

    /// How many bytes seem to be waiting.
    #[inline]
    pub fn waiting(&self) -> u64 {
        self.memory.word(self.layout.tail()).load(Acquire).saturating_sub(self.head)
    }

    /// Copies out the next frame, if there is one.
    #[inline]
    pub fn pop(&mut self) -> Result<Option<Vec<u8>>, Corrupt> {
        let frame = self.copy(self.head, self.memory.word(self.layout.tail()).load(Acquire))?;
        if let Some(frame) = &frame {
            self.head += frame_size(frame.len() as u64);
            self.memory.word(self.layout.head()).store(self.head, Release);
        }
        Ok(frame)
    }

    /// As [`Consumer::pop`], on a ring whose producer may recall frames.
    #[inline]
    pub fn claim(&mut self) -> Result<Option<Vec<u8>>, Corrupt> {
        let cursor = self.memory.word(self.layout.head());
        loop {
            let head = cursor.load(Acquire);
            // A recall moves the head before the tail, so the head may be ahead for a moment.
            let frame = self.copy(head, self.memory.word(self.layout.tail()).load(Acquire).max(head));
            let next = match &frame {
                Ok(None) => {
                    self.head = head;
                    return frame;
                }
                Ok(Some(frame)) => head + frame_size(frame.len() as u64),
                Err(Corrupt) => head,
            };
            // If the head has moved, the frame was recalled, and what was copied may be anything.
            if cursor.compare_exchange(head, next, AcqRel, Relaxed).is_ok() {
                self.head = next;
                return frame;
            }
        }
    }

    /// The position after the last frame taken.
    pub fn position(&self) -> u64 {
        self.head
    }

    /// Frees the buffer's pages. The ring must be empty, and its producer known to be idle.
    pub fn free_pages(&mut self) {
        self.layout.free_all_but_first_page(&self.memory);
    }

    #[inline]
    fn copy(&self, head: u64, tail: u64) -> Result<Option<Vec<u8>>, Corrupt> {
        let waiting = tail.wrapping_sub(head);
        if waiting == 0 {
            return Ok(None);
        }
        if waiting > self.layout.capacity as u64 || !head.is_multiple_of(WORD) {
            return Err(Corrupt);
        }
        let len = self.memory.word(self.layout.offset(head)).load(Relaxed);
        if len > waiting || frame_size(len) > waiting {
            return Err(Corrupt);
        }
        let mut frame = Vec::with_capacity(len as usize);
        for stretch in self.layout.stretches(head + WORD, len as usize) {
            self.memory.read(stretch.start, stretch.len(), &mut frame);
        }
        Ok(Some(frame))
    }
}
