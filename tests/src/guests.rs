//! The components that tests deploy. Their sources are in `tests/guests`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

/// A guest written in Rust.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guest {
    /// The routes of `tests/guests/routes` on WASI 0.2.
    P2,
    /// The same routes on WASI 0.3.
    P3,
    /// Calls `wasi:keyvalue` and `wasi:config`.
    Storage,
}

impl Guest {
    /// The file's stem, and so the function's name when it is served from the command line.
    pub fn name(self) -> &'static str {
        match self {
            Guest::P2 => "p2",
            Guest::P3 => "p3",
            Guest::Storage => "storage",
        }
    }

    /// The component's file. The first use in a process brings all of them up to date.
    pub fn path(self) -> PathBuf {
        static BUILT: LazyLock<PathBuf> = LazyLock::new(|| build_wasm(&repository().join("tests/guests")));
        BUILT.join(self.name()).with_extension("wasm")
    }
}

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A folder that lasts between runs, beside the binary in cargo's target folder.
pub fn cache_folder(name: &str) -> PathBuf {
    let folder = crate::binary().with_file_name("harness").join(name);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Builds a cargo workspace for `wasm32-wasip2`, and returns the folder that holds its components. Cargo's own lock
/// makes concurrent callers take turns.
pub fn build_wasm(workspace: &Path) -> PathBuf {
    let target = cache_folder("wasm");
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--locked", "--target", "wasm32-wasip2", "--target-dir"]).arg(&target);
    crate::run(cargo.current_dir(workspace)).ok();
    target.join("wasm32-wasip2/release")
}

/// A component written in WebAssembly text: `guest` is the fields of a core module, as `tests/guests/wat/component.wat`
/// describes, and `imports` is any further imports of the component. Returns its file, `NAME.wasm`.
pub fn wat_component(name: &str, imports: &str, guest: &str) -> PathBuf {
    let text = include_str!("../guests/wat/component.wat").replace(";; IMPORTS", imports).replace(";; GUEST", guest);
    let bytes = wat::parse_str(text).unwrap();
    let folder = cache_folder(&format!("wat/{}", hex::encode(&Sha256::digest(&bytes)[..8])));
    // Renamed into place, since another test may be reading the same component.
    let file = tempfile::NamedTempFile::new_in(&folder).unwrap();
    fs::write(&file, bytes).unwrap();
    let path = folder.join(name).with_extension("wasm");
    file.persist(&path).unwrap();
    path
}

/// The component made from `tests/guests/wat/NAME.wat`.
pub fn wat_guest(name: &str) -> PathBuf {
    let source = repository().join("tests/guests/wat").join(name).with_extension("wat");
    wat_component(name, "", &fs::read_to_string(source).unwrap())
}
