//! `linguine new`: a project that builds and has a test.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};

use crate::Name;
use crate::build::{Language, Project, write_if_changed};
use crate::manifest::Manifest;

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/templates");

/// Writes the project `name` into `dir`, which must be new or empty.
pub fn create(dir: &Path, name: &Name, language: Language) -> Result<()> {
    ensure!(
        !dir.exists() || dir.read_dir().is_ok_and(|mut entries| entries.next().is_none()),
        "{} already exists: choose another name, or move it away",
        dir.display()
    );
    let folder = match language {
        Language::Rust => "rust",
        Language::JavaScript => "js",
        Language::TypeScript => "ts",
        Language::Python => "python",
    };
    let template = TEMPLATES.get_dir(folder).expect("a template for each language");
    write(template, template.path(), dir, name)?;
    Project { dir: dir.canonicalize()?, manifest: Manifest::read(dir)? }.install_library(language)
}

/// The command that runs a new project's test.
pub fn test_command(language: Language) -> &'static str {
    match language {
        Language::Rust => "cargo test",
        Language::JavaScript => "npm test",
        Language::TypeScript => "npm install && npm test",
        Language::Python => "python3 -m unittest",
    }
}

fn write(folder: &Dir<'_>, root: &Path, dir: &Path, name: &Name) -> Result<()> {
    for file in folder.files() {
        // `.in` hides a file that has blanks to fill in from the tools that would read it.
        let path = file.path().strip_prefix(root)?.to_string_lossy();
        let text = file.contents_utf8().context("a template is text")?.replace("@NAME@", name);
        write_if_changed(&dir.join(path.trim_end_matches(".in")), text.as_bytes())?;
    }
    folder.dirs().try_for_each(|inner| write(inner, root, dir, name))
}
