//! The ledger's own thread, which does all that may wait for the disk: syncing, sealing, and asking again for space.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::writer::Unsealed;
use super::{Shared, index};

/// Half of the second that a power cut may lose; the other half is for the disk.
const SYNC_EVERY: Duration = Duration::from_millis(500);

pub fn run(shared: &Shared) {
    let stopping = || shared.stopping.load(Ordering::SeqCst);
    let mut failing = false;
    while !stopping() {
        if !shared.dirty.load(Ordering::SeqCst) {
            std::thread::park();
            continue;
        }
        let due = Instant::now() + SYNC_EVERY;
        while !stopping() && Instant::now() < due {
            std::thread::park_timeout(due.saturating_duration_since(Instant::now()));
        }
        shared.dirty.store(false, Ordering::SeqCst);
        let tended = tend(shared);
        // A disk that can't sync can't bill.
        match (std::mem::replace(&mut failing, tended.is_err()), tended) {
            (false, Err(error)) => shared.lose_room(&error),
            (true, Ok(())) => shared.regain_room(),
            _ => {}
        }
        if !shared.has_room() {
            shared.dirty.store(true, Ordering::SeqCst);
        }
    }
}

/// Makes all that has been flushed durable, and seals the segments that have been closed.
pub fn tend(shared: &Shared) -> io::Result<()> {
    let _alone = shared.tending.lock();
    shared.tails.lock().retain(|tail| {
        let mut tail = tail.lock();
        if tail.starved {
            tail.provision(shared);
        }
        tail.starved || !tail.retired
    });
    let unsealed = shared.unsealed.lock().clone();
    let mut tended = Ok(());
    for one in unsealed {
        let closed = one.closed.load(Ordering::SeqCst);
        tended = tended.and(sync(shared, &one).and_then(|()| if closed { seal(shared, &one) } else { Ok(()) }));
    }
    tended
}

fn sync(shared: &Shared, unsealed: &Unsealed) -> io::Result<()> {
    let (length, synced) = (unsealed.segment.length(), unsealed.synced.load(Ordering::Relaxed));
    if length > synced {
        unsealed.file.sync_data()?;
        if synced == 0 {
            shared.folder.sync_all()?;
        }
        unsealed.synced.store(length, Ordering::Relaxed);
    }
    Ok(())
}

/// Gives back the unused space, and writes the index.
fn seal(shared: &Shared, unsealed: &Arc<Unsealed>) -> io::Result<()> {
    let segment = &unsealed.segment;
    if segment.length() == 0 {
        shared.remove(segment)?;
    } else {
        unsealed.file.set_len(segment.length())?;
        let summary = match index::write(segment) {
            // The records are safe without it, so it can wait.
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
                shared.wake_keeper();
                return Ok(());
            }
            summary => summary?,
        };
        segment.summary.get_or_init(|| summary);
    }
    shared.unsealed.lock().retain(|other| !Arc::ptr_eq(other, unsealed));
    Ok(())
}
