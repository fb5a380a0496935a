//! What a path on the command line stands for: a built component, or a project to build.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tenant_sdk::Name;
use tenant_sdk::manifest::Manifest;

use crate::output;

/// The extensions of files that are given in place of their project by mistake.
const SOURCES: [&str; 5] = ["rs", "js", "ts", "py", "toml"];

pub struct Project {
    pub manifest: Manifest,
    pub component: PathBuf,
}

/// Builds the project in a folder, or takes a file as a component named by its stem. `name` replaces either's name.
pub fn load(path: &Path, name: Option<Name>) -> Result<Project> {
    let advice = || format!("cannot read {}: give a .wasm file or a project's folder", path.display());
    let folder = match path.metadata().with_context(advice)?.is_dir() {
        true => Some(path),
        false if path.ends_with(Manifest::FILE) => path.parent().and_then(project_folder),
        false => None,
    };
    if let Some(folder) = folder {
        let built = tenant_sdk::build::build(folder)?;
        let name = name.unwrap_or(built.manifest.name.clone());
        return Ok(Project { manifest: Manifest { name, ..built.manifest }, component: built.component });
    }
    if let Some(folder) = path.ancestors().skip(1).take(2).find_map(project_folder) {
        let (file, folder) = (path.display(), folder.display());
        let is_source = path.extension().is_some_and(|found| SOURCES.iter().any(|source| found == *source));
        ensure!(!is_source, "{file} is source code: give its project's folder, {folder}");
        if path.parent().is_some_and(|parent| parent.ends_with("dist")) {
            output::warn(&[format!(
                "{file} goes without its manifest's settings: give the folder {folder} to use them"
            )])?;
        }
    }
    let from_stem = || Name::from_stem(&path.file_stem().unwrap_or_default().to_string_lossy());
    let advice = || format!("cannot name a function after {}: rename it, or deploy it with --name", path.display());
    let name = name.map_or_else(from_stem, Ok).with_context(advice)?;
    Ok(Project { manifest: Manifest::named(name), component: path.to_owned() })
}

/// `folder`, if it has a manifest. The parent of a bare file name is empty, and means this one.
fn project_folder(folder: &Path) -> Option<&Path> {
    Some(if folder == "" { ".".as_ref() } else { folder }).filter(|folder: &&Path| folder.join(Manifest::FILE).exists())
}
