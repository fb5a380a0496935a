//! Stops a decompression bomb at its deadline, though the decompressor knows nothing of deadlines.

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};
use linguine_preempt::{Linger, launch};
use std::error::Error;
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_millis(2);
const MIB: usize = 1 << 20;

/// A raw deflate stream of `mebibytes` of zeros. A fully flushed block stands alone, so it can be repeated.
fn zeros(mebibytes: usize) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut block = Vec::with_capacity(MIB);
    Compress::new(Compression::best(), false).compress_vec(&vec![0; MIB], &mut block, FlushCompress::Full)?;
    Ok(block.repeat(mebibytes))
}

fn inflate(name: &str, input: &[u8]) -> Result<(), Box<dyn Error>> {
    // The caller owns all the memory, so cancelling leaks none.
    let mut inflater = Decompress::new(false);
    let mut output = vec![0; 1024 * MIB];
    let start = Instant::now();
    // SAFETY: the call neither allocates nor locks, and changes only plain bytes that are not read after a cancel.
    let linger = unsafe { launch(|| inflater.decompress(input, &mut output, FlushDecompress::Sync), DEADLINE) }?;
    let took = start.elapsed();
    match linger {
        Linger::Completion(status) => println!("{name}: {} bytes, finished in {took:.0?}: {:?}", input.len(), status?),
        Linger::Continuation(_cancelled) => println!("{name}: {} bytes, stopped after {took:.2?}", input.len()),
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut letter = Vec::with_capacity(100);
    Compress::new(Compression::best(), false).compress_vec(b"Dear reader,", &mut letter, FlushCompress::Finish)?;
    inflate("a letter", &letter)?;
    inflate("a bomb of 1 GiB", &zeros(1024)?)
}
