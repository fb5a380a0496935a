//! The calling process's mappings, as the kernel lists them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

/// One mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    pub range: Range<usize>,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    /// No file stands behind it, so a discarded page reads as zeros.
    pub anonymous: bool,
    /// The kernel's own, such as the vDSO, which may be impossible to unmap.
    pub kernel: bool,
}

/// The list, kept open so that it can be read from inside a sandbox. It stays the opener's after a fork.
#[derive(Debug)]
pub struct Maps(File);

impl Maps {
    pub fn open() -> io::Result<Maps> {
        File::open("/proc/self/maps").map(Maps)
    }

    /// Every mapping, in order of address.
    pub fn read(&self) -> io::Result<Vec<Area>> {
        let (mut areas, mut buffer) = (Vec::with_capacity(64), [0; 4096]);
        let (mut offset, mut held) = (0, 0);
        loop {
            let read = self.0.read_at(&mut buffer[held..], offset)?;
            match (read, held) {
                (0, 0) => return Ok(areas),
                // Whoever took the list for whole would overlook the mappings after that one.
                (0, _) => return Err(rustix::io::Errno::NAMETOOLONG.into()),
                _ => {}
            }
            offset += read as u64;
            let filled = held + read;
            let whole = buffer[..filled].iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            for line in buffer[..whole].split_inclusive(|byte| *byte == b'\n') {
                areas.push(parse(line).ok_or_else(|| io::Error::other("/proc/self/maps has an unknown format"))?);
            }
            buffer.copy_within(whole..filled, 0);
            held = filled - whole;
        }
    }
}

impl AsFd for Maps {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Reads `START-END rwxp OFFSET DEVICE INODE [NAME]`.
fn parse(line: &[u8]) -> Option<Area> {
    let mut fields = line.split(u8::is_ascii_whitespace);
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let &[read, write, execute, sharing] = fields.next()? else { return None };
    Some(Area {
        range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
        readable: read == b'r',
        writable: write == b'w',
        executable: execute == b'x',
        shared: sharing == b's',
        anonymous: fields.nth(2)? == b"0",
        kernel: fields.find(|field| !field.is_empty()).is_some_and(|name| name.starts_with(b"[v")),
    })
}
