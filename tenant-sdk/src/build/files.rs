//! The file operations of a build. They leave unchanged files alone, so that other tools' caches stay valid.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::Dir;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

/// Whether a path inside `project` is the tenant's own work: not hidden, and not made by a tool.
pub fn is_source(project: &Path, path: &Path) -> bool {
    let Ok(inside) = path.strip_prefix(project) else { return false };
    let mut so_far = project.to_owned();
    inside.components().enumerate().all(|(depth, part)| {
        so_far.push(part);
        let Component::Normal(name) = part else { return true };
        let name = name.to_string_lossy();
        let hidden = name.starts_with('.') && name != ".well-known" || name.ends_with('~');
        let generated = ["node_modules", "__pycache__"].contains(&&*name)
            || depth == 0 && ["dist", "target"].contains(&&*name)
            || so_far.join("pyvenv.cfg").exists();
        !hidden && !generated
    })
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Replaces a file in one step. Returns whether its content changed.
pub(crate) fn write_if_changed(path: &Path, content: &[u8]) -> Result<bool> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(false);
    }
    let write = || -> Result<bool> {
        let folder = path.parent().context("no folder")?;
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
        file.write_all(content)?;
        file.persist(path)?;
        Ok(true)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn copy_if_changed(from: &Path, to: &Path) -> Result<bool> {
    write_if_changed(to, &read(from)?)
}

/// Writes an embedded folder's content into `target`.
pub(crate) fn unpack(folder: &Dir<'_>, target: &Path) -> Result<()> {
    for entry in folder.entries() {
        let path = target.join(entry.path().strip_prefix(folder.path())?);
        match entry {
            include_dir::DirEntry::Dir(inner) => unpack(inner, &path)?,
            include_dir::DirEntry::File(file) => _ = write_if_changed(&path, file.contents())?,
        }
    }
    Ok(())
}

/// Makes `folder` exist and be empty.
pub(super) fn clear(folder: &Path) -> Result<()> {
    let removed = if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) };
    removed.and_then(|()| fs::create_dir_all(folder)).with_context(|| format!("cannot empty {}", folder.display()))
}

/// Waits for any other build that holds the lock at `path`.
pub(super) fn lock(path: &Path) -> Result<File> {
    let take = || -> Result<File> {
        fs::create_dir_all(path.parent().context("no folder")?)?;
        let file = File::create(path)?;
        if file.try_lock().is_err() {
            eprintln!("Waiting for another build to release {}", path.display());
            file.lock()?;
        }
        Ok(file)
    };
    take().with_context(|| format!("cannot lock {}", path.display()))
}

/// A digest of the inputs of a step.
#[derive(Clone, Default)]
pub(super) struct Inputs(Sha256);

impl Inputs {
    pub(super) fn with(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.update((bytes.as_ref().len() as u64).to_le_bytes());
        self.0.update(bytes);
        self
    }

    /// Adds the names and content of the files at or under `path`, which need not exist.
    pub(super) fn with_files(mut self, path: &Path) -> Result<Self> {
        let walk = WalkDir::new(path).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.file_name() != "__pycache__").filter(|_| path.exists()) {
            let entry = entry?;
            if entry.path().is_file() {
                self = self.with(entry.path().strip_prefix(path)?.as_os_str().as_encoded_bytes());
                self = self.with(read(entry.path())?);
            }
        }
        Ok(self)
    }

    pub(super) fn hex(self) -> String {
        hex::encode(self.0.finalize())
    }
}

/// A file that records the inputs with which a step last succeeded.
pub(super) struct Stamp(pub(super) PathBuf);

impl Stamp {
    /// Runs `step` unless it last ran with the same inputs, which it may itself change. Returns whether it ran.
    pub(super) fn once(&self, inputs: impl Fn() -> Result<Inputs>, step: impl FnOnce() -> Result<()>) -> Result<bool> {
        if fs::read_to_string(&self.0).ok() == Some(inputs()?.hex()) {
            return Ok(false);
        }
        write_if_changed(&self.0, b"")?;
        step()?;
        write_if_changed(&self.0, inputs()?.hex().as_bytes())
    }
}
