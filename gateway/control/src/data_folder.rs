//! The folder where a node keeps its files.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;
use tenant_sdk::client::write_private;

/// A data folder that no other server can use while this value lives.
pub struct DataFolder {
    root: PathBuf,
    _lock: File,
}

impl DataFolder {
    const SCRATCH: &str = "incoming";

    pub fn open(root: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {} as the data folder: choose another with --data", root.display());
        create_private_folder(root).with_context(unusable)?;
        let root = root.canonicalize()?;
        let lock = create_private_file(&root.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another server is using {}: stop it, or choose another folder with --data", root.display())
            }
            locked => locked.with_context(unusable)?,
        }
        let scratch = root.join(Self::SCRATCH);
        create_private_folder(&scratch)?;
        for left_by_a_crash in fs::read_dir(&scratch)? {
            fs::remove_file(left_by_a_crash?.path())?;
        }
        Ok(Self { root, _lock: lock })
    }

    /// Waits until the disk has room to start in. SQLite can't open a store without, and doesn't say why.
    pub async fn wait_for_room(&self) {
        const ROOM: u64 = 1 << 20;
        let lacks_room = || {
            let written = self.scratch_file().and_then(|mut file| io::copy(&mut io::repeat(1).take(ROOM), &mut file));
            let shortages = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded, ErrorKind::FileTooLarge];
            written.err().map(|error| error.kind()).filter(|kind| shortages.contains(kind))
        };
        if let Some(cause) = lacks_room() {
            tracing::error!("waiting to start until {} has room; free some space there: {cause}", self.root.display());
            while lacks_room().is_some() {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// A file that is deleted when it is dropped or at the next start, unless it is moved into place.
    pub fn scratch_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.path(Self::SCRATCH))
    }

    /// The line in the file `name`, if there is such a file.
    pub fn read(&self, name: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.path(name)) {
            Ok(text) => Ok(Some(text.trim().to_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", self.path(name).display())),
        }
    }

    pub fn write(&self, name: &str, line: &str) -> Result<()> {
        let path = self.path(name);
        write_private(&path, format!("{line}\n").as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(())
    }

    /// The line in the file `name`, which is first made of `bytes` random bytes in hex if it is missing.
    pub fn read_or_generate(&self, name: &str, bytes: usize) -> Result<String> {
        if let Some(line) = self.read(name)? {
            return Ok(line);
        }
        let line = crate::random_hex(bytes);
        self.write(name, &line)?;
        Ok(line)
    }
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file, creating it for its owner alone if it is missing.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}
