//! `linguine.toml`: a function's name, entry point and settings.
//!
//! Each value has a type that checks it, so flags and the admin API refuse just what the file does.

mod allow;
mod schedule;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::allow::AllowRule;
pub use self::schedule::Schedule;
pub use self::values::{EnvName, WarmupPath};
use crate::text_type::refuse;
use crate::units::{Size, Span};
use crate::{Invalid, Name, toml_file};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: Name,
    /// A source file, `MODULE:OBJECT` for Python, or a built `.wasm`. Guessed if absent.
    pub main: Option<String>,
    /// Whether anyone may call the function.
    #[serde(default = "yes")]
    pub public: bool,
    /// Whether a call that runs out of CPU is paused for a retry to carry on.
    #[serde(default)]
    pub resumable: bool,
    /// Requests that run at build time.
    #[serde(default)]
    pub warmup: Vec<WarmupPath>,
    #[serde(default)]
    pub cron: Vec<Schedule>,
    /// Where outbound requests may go.
    #[serde(default)]
    pub allow: Vec<AllowRule>,
    #[serde(default)]
    pub buckets: Vec<Name>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default, deserialize_with = "values::env")]
    pub env: BTreeMap<EnvName, String>,
}

/// The limits of one call. The tenant's defaults stand in for those left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    #[serde(default, deserialize_with = "values::time_limit")]
    pub cpu: Option<Span>,
    #[serde(default, deserialize_with = "values::time_limit")]
    pub wall: Option<Span>,
    #[serde(default, deserialize_with = "values::memory_limit")]
    pub memory: Option<Size>,
}

impl Limits {
    /// The shortest CPU or wall limit.
    pub const MIN_TIME: Span = Span(std::time::Duration::from_micros(100));
    /// The smallest memory limit: one WebAssembly page.
    pub const MIN_MEMORY: Size = Size(64 << 10);
}

fn yes() -> bool {
    true
}

impl Manifest {
    pub const FILE: &str = "linguine.toml";

    /// Reads the manifest of the project in `dir`.
    pub fn read(dir: &Path) -> Result<Self, Invalid> {
        let path = dir.join(Self::FILE);
        if !dir.is_dir() {
            refuse!("{} is not a folder: give a project's, or start one with `linguine new NAME`", dir.display());
        }
        if !path.exists() {
            let inside = dir.canonicalize().unwrap_or_default();
            if let Some(project) = inside.ancestors().find(|folder| folder.join(Self::FILE).exists()) {
                refuse!("{} does not exist: give the project's own folder, {}", path.display(), project.display());
            }
            refuse!(
                "{} does not exist: start a project with `linguine new NAME`, or create the file with the line \
                 name = \"my-function\"",
                path.display()
            );
        }
        toml_file::read(&path)
    }

    /// The manifest that has only a name.
    pub fn named(name: Name) -> Self {
        Self {
            name,
            main: None,
            public: true,
            resumable: false,
            warmup: Vec::new(),
            cron: Vec::new(),
            allow: Vec::new(),
            buckets: Vec::new(),
            limits: Limits::default(),
            env: BTreeMap::new(),
        }
    }
}
