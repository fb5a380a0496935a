//! What a path on the command line stands for: a built component, or a project to build.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tenant_sdk::Name;
use tenant_sdk::manifest::Manifest;

pub struct Project {
    pub manifest: Manifest,
    pub component: PathBuf,
}

/// Builds the project in a folder, or takes a file as a component named by its stem. `name` replaces either's name.
pub fn load(path: &Path, name: Option<Name>) -> Result<Project> {
    let advice = || format!("cannot read {}: give a .wasm file or a project's folder", path.display());
    let folder = match path.metadata().with_context(advice)?.is_dir() {
        true => Some(path),
        false if path.ends_with(Manifest::FILE) => {
            path.parent().map(|parent| if parent == "" { ".".as_ref() } else { parent })
        }
        false => None,
    };
    if let Some(folder) = folder {
        let built = tenant_sdk::build::build(folder)?;
        let name = name.unwrap_or(built.manifest.name.clone());
        return Ok(Project { manifest: Manifest { name, ..built.manifest }, component: built.component });
    }
    let from_stem = || Name::from_stem(&path.file_stem().unwrap_or_default().to_string_lossy());
    let advice = || format!("cannot name a function after {}: rename it, or deploy it with --name", path.display());
    let name = name.map_or_else(from_stem, Ok).with_context(advice)?;
    Ok(Project { manifest: Manifest::named(name), component: path.to_owned() })
}
