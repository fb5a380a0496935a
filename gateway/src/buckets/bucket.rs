//! Who may use a bucket now, and keeping its shelf true.
//!
//! A write takes its keys off the shelf before it starts. A value that was read goes on the shelf only if no write to
//! its key overlapped the read. So the shelf never holds a value that the store has replaced.

use super::Stock;
use foldhash::HashMap;
use isolation::domain::Grant;
use parking_lot::Mutex;
use protocol::{BucketError, shelf};
use std::io;
use std::sync::{Arc, Weak};

/// Writes are tracked for this many groups of keys, so that a busy counter doesn't keep other keys cold.
const STRIPES: usize = 32;

#[derive(Default)]
pub struct Bucket(Mutex<State>);

#[derive(Default)]
struct State {
    /// The functions that may read it, and whether each may write.
    rights: HashMap<String, bool>,
    /// It lasts while any noodle has it.
    stock: Weak<Stock>,
    /// Counts the writes that have ended.
    clock: u64,
    stripes: [Stripe; STRIPES],
}

#[derive(Clone, Copy, Default)]
struct Stripe {
    writers: u32,
    /// The clock when its last write ended.
    written: u64,
}

fn stripe_of(key: &str) -> usize {
    shelf::hash(key) % STRIPES
}

impl Bucket {
    pub(super) fn grant(&self, function: &str, may_write: bool) {
        self.0.lock().rights.insert(function.into(), may_write);
    }

    /// Nothing can unmap the function's view, so the shelf is abandoned. New noodles of the others get a new one.
    pub(super) fn revoke(&self, function: &str) {
        let mut state = self.0.lock();
        if state.rights.remove(function).is_some() {
            std::mem::take(&mut state.stock).upgrade().inspect(|stock| stock.abandon());
        }
    }

    /// The shelf for a noodle of `function`, unless it has lost its rights.
    pub(super) fn lend(
        &self,
        function: &str,
        make: impl FnOnce() -> io::Result<Stock>,
    ) -> io::Result<Option<(Arc<Stock>, Grant)>> {
        let mut state = self.0.lock();
        if !state.rights.contains_key(function) {
            return Ok(None);
        }
        let stock = state.stock.upgrade().map_or_else(|| make().map(Arc::new), Ok)?;
        state.stock = Arc::downgrade(&stock);
        let grant = stock.grant()?;
        Ok(Some((stock, grant)))
    }

    /// Notes that some write has ended without passing through here.
    pub(super) fn forget_all(&self) {
        let state = &mut *self.0.lock();
        state.clock += 1;
        state.stripes.iter_mut().for_each(|stripe| stripe.written = state.clock);
        state.stock.upgrade().inspect(|stock| stock.clear());
    }

    /// Comes before a read from the store.
    pub(super) fn read(&self, function: &str) -> Result<Reading<'_>, BucketError> {
        let state = self.0.lock();
        state
            .rights
            .get(function)
            .map(|_| Reading { bucket: self, began: state.clock })
            .ok_or(BucketError::AccessDenied)
    }

    /// Comes before a write to the store.
    pub(super) fn write<'a>(
        self: &Arc<Self>,
        function: &str,
        keys: impl Iterator<Item = &'a str>,
    ) -> Result<Writing, BucketError> {
        let mut state = self.0.lock();
        if state.rights.get(function) != Some(&true) {
            return Err(BucketError::AccessDenied);
        }
        let (stock, mut stripes) = (state.stock.upgrade(), [false; STRIPES]);
        for key in keys {
            stripes[stripe_of(key)] = true;
            stock.iter().for_each(|stock| stock.forget(key));
        }
        state.stripes.iter_mut().zip(stripes).for_each(|(stripe, is_written)| stripe.writers += u32::from(is_written));
        Ok(Writing { bucket: self.clone(), stripes })
    }
}

pub(super) struct Reading<'a> {
    bucket: &'a Bucket,
    began: u64,
}

impl Reading<'_> {
    pub fn shelve(self, keys: &[String], values: &[Option<protocol::Value>]) {
        let state = self.bucket.0.lock();
        let Some(stock) = state.stock.upgrade() else { return };
        for (key, value) in keys.iter().zip(values).filter(|(key, _)| self.is_current(&state, key)) {
            stock.put(key, value.as_ref().map(|value| &value[..]));
        }
    }

    fn is_current(&self, state: &State, key: &str) -> bool {
        let stripe = state.stripes[stripe_of(key)];
        stripe.writers == 0 && stripe.written <= self.began
    }
}

/// Lasts until the store has answered.
pub(super) struct Writing {
    bucket: Arc<Bucket>,
    stripes: [bool; STRIPES],
}

impl Drop for Writing {
    fn drop(&mut self) {
        let state = &mut *self.bucket.0.lock();
        state.clock += 1;
        for (stripe, _) in state.stripes.iter_mut().zip(self.stripes).filter(|(_, is_written)| *is_written) {
            *stripe = Stripe { writers: stripe.writers - 1, written: state.clock };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_overlaps_a_write_of_its_key_is_not_kept() {
        let bucket = Arc::new(Bucket::default());
        bucket.grant("f", true);
        let is_kept = |reading: &Reading<'_>, key| reading.is_current(&bucket.0.lock(), key);
        let other = ["b", "c", "d"].into_iter().find(|key| stripe_of(key) != stripe_of("a")).unwrap();

        let before = bucket.read("f").unwrap();
        let writing = bucket.write("f", ["a"].into_iter()).unwrap();
        let during = bucket.read("f").unwrap();
        assert!(!is_kept(&before, "a") && !is_kept(&during, "a") && is_kept(&during, other));
        drop(writing);
        let after = bucket.read("f").unwrap();
        assert!(!is_kept(&before, "a") && !is_kept(&during, "a") && is_kept(&after, "a"));
        bucket.forget_all();
        assert!(!is_kept(&after, "a") && !is_kept(&after, other));
    }
}
