//! Which language a project is in, and where its code starts.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};

use super::Project;
use crate::Invalid;
use crate::text_type::refuse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    JavaScript,
    TypeScript,
    Python,
}

impl FromStr for Language {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(match text.to_lowercase().as_str() {
            "rust" | "rs" => Self::Rust,
            "js" | "javascript" => Self::JavaScript,
            "ts" | "typescript" => Self::TypeScript,
            "python" | "py" => Self::Python,
            _ => refuse!("the languages are rust, js, ts and python"),
        })
    }
}

pub(super) enum Entry {
    Component(PathBuf),
    /// The package's `Cargo.toml`.
    Rust(PathBuf),
    JavaScript(PathBuf),
    /// `MODULE` or `MODULE:OBJECT`.
    Python(String),
}

/// The values of `main` that are tried, in order, when the manifest has none.
const GUESSES: [&str; 11] = [
    "Cargo.toml",
    "src/index.ts",
    "src/index.js",
    "src/index.tsx",
    "index.ts",
    "index.js",
    "index.mjs",
    "app.py",
    "main.py",
    "src/app.py",
    "app/__init__.py",
];

impl Entry {
    pub(super) fn find(project: &Project) -> Result<Self> {
        let guess = || GUESSES.into_iter().find(|guess| project.dir.join(guess).is_file());
        let Some(main) = project.manifest.main.as_deref().or_else(guess) else {
            bail!(
                "cannot tell where the code in {} starts: set `main` in linguine.toml, or add one of {}",
                project.dir.display(),
                GUESSES.join(", ")
            );
        };
        let main = main.trim().replace('\\', "/");
        let (file, object) = main.split_at(main.find(':').unwrap_or(main.len()));
        let path = project.dir.join(file);
        let entry = match path.extension().and_then(|extension| extension.to_str()) {
            Some("wasm") => Self::Component(path.clone()),
            Some("toml") => Self::Rust(path.clone()),
            Some("rs") => Self::Rust(project.dir.join("Cargo.toml")),
            Some("js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "tsx") => Self::JavaScript(path.clone()),
            _ => return python(project, file, object),
        };
        ensure!(path.is_file(), "`main` in linguine.toml is {main:?}, but {} is not a file", path.display());
        Ok(entry)
    }
}

/// Takes a module's dotted name or its file.
fn python(project: &Project, file: &str, object: &str) -> Result<Entry> {
    let stem = file.trim_start_matches("./").trim_end_matches(".py").trim_end_matches("/__init__").replace('.', "/");
    let candidates = ["", "src/"].map(|root| [format!("{root}{stem}.py"), format!("{root}{stem}/__init__.py")]);
    ensure!(
        candidates.as_flattened().iter().any(|candidate| project.dir.join(candidate).is_file()),
        "`main` in linguine.toml is \"{file}{object}\", but there is no {stem}.py: name a JavaScript or TypeScript \
         file, a Python MODULE:OBJECT, Cargo.toml or a .wasm file"
    );
    let in_src = stem.strip_prefix("src/").filter(|_| !project.dir.join("src/__init__.py").exists());
    Ok(Entry::Python(format!("{}{object}", in_src.unwrap_or(&stem).replace('/', "."))))
}
