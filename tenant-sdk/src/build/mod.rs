//! Turns a project's folder into a standard `wasi:http` component, `dist/NAME.wasm`.
//!
//! The guest libraries are written to the project's `.linguine/`, where its editor and its tests find them too.
//! Progress and notes go to stderr.

mod files;
mod image;
mod javascript;
mod language;
mod python;
mod rust;
mod tools;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

pub use self::files::is_source;
pub(crate) use self::files::{unpack, write_if_changed};
use self::language::Entry;
pub use self::language::Language;
use crate::manifest::Manifest;

static GUEST: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/guest");

/// The outcome of a build.
#[derive(Debug)]
pub struct Built {
    pub manifest: Manifest,
    pub component: PathBuf,
    /// Whether the component was already up to date.
    pub fresh: bool,
}

/// Builds the project in `dir`. On failure, the last good component stays.
pub fn build(dir: &Path) -> Result<Built> {
    let manifest = Manifest::read(dir)?;
    let project = Project { dir: dir.canonicalize()?, manifest };
    let entry = Entry::find(&project)?;
    let component = dir.join("dist").join(format!("{}.wasm", project.manifest.name));
    let _lock = files::lock(&project.state().join("lock"))?;
    let changed = match entry {
        Entry::Component(path) => files::copy_if_changed(&path, &component),
        Entry::Rust(cargo_toml) => rust::build(&project, &cargo_toml, &component),
        Entry::JavaScript(main) => javascript::build(&project, &main, &component),
        Entry::Python(main) => python::build(&project, &main, &component),
    };
    let changed = changed.with_context(|| format!("cannot build {}", project.manifest.name))?;
    Ok(Built { manifest: project.manifest, component, fresh: !changed })
}

pub(crate) struct Project {
    /// An absolute path.
    pub(crate) dir: PathBuf,
    pub(crate) manifest: Manifest,
}

impl Project {
    /// The folder of the guest libraries and of what builds leave for the next one. It is safe to delete.
    fn state(&self) -> PathBuf {
        self.dir.join(".linguine")
    }

    /// Writes the guest library of `language` into the project.
    pub(crate) fn install_library(&self, language: Language) -> Result<()> {
        write_if_changed(&self.state().join(".gitignore"), b"*\n")?;
        let folders: &[&str] = match language {
            Language::Rust => &["rust", "wit"],
            Language::JavaScript | Language::TypeScript => {
                write_if_changed(&self.state().join("js/env.d.ts"), javascript::env_types(&self.manifest).as_bytes())?;
                write_if_changed(&self.state().join("js/linguine.d.ts"), guest_file("js/linguine.d.ts"))?;
                &["js/runtime"]
            }
            Language::Python => &["python"],
        };
        folders.iter().try_for_each(|name| unpack(guest_folder(name), &self.state().join(name)))
    }
}

fn guest_folder(path: &str) -> &'static Dir<'static> {
    GUEST.get_dir(path).expect("a folder under guest/")
}

fn guest_file(path: &str) -> &'static [u8] {
    GUEST.get_file(path).expect("a file under guest/").contents()
}
