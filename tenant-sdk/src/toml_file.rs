//! Reads a TOML file that a person wrote. An error shows the line and, where there is one, the likely fix.
//!
//! Give the target type `#[serde(deny_unknown_fields)]`, so that a misspelt key is caught.

use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;

use crate::Invalid;
use crate::text_type::refuse;

/// Reads and checks the file at `path`.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Invalid> {
    let origin = path.display().to_string();
    match std::fs::read_to_string(path) {
        Ok(text) => parse(&text, &origin),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            refuse!("{origin} is not UTF-8 text: save it again with the UTF-8 encoding")
        }
        Err(error) => refuse!("cannot read {origin}: {error}"),
    }
}

/// Checks `text`, which errors call `origin`.
pub fn parse<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T, Invalid> {
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map_err(|error| {
        // An empty span at the start stands for the whole file, as when a key is missing.
        let Some(span) = error.span().filter(|span| span.end > 0 || !error.message().starts_with("missing")) else {
            return Invalid(format!("{origin}: {}", error.message().replace("field", "key")));
        };
        let line_start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        let (title, help) = explain(error.message(), line);
        // The renderer makes the title and the line safe to print, but not the help, which quotes the line.
        let help = help.map(|help| help.replace(char::is_control, " "));
        let snippet = Snippet::source(text).path(origin).annotation(AnnotationKind::Primary.span(span));
        let report = Level::ERROR.no_name().primary_title(title).element(snippet);
        Invalid(Renderer::plain().render(&[report.elements(help.map(|help| Level::HELP.message(help)))]))
    })
}

/// Turns the parser's message about `line` into a title and a fix.
fn explain(message: &str, line: &str) -> (String, Option<String>) {
    if message.starts_with("unknown field") {
        // serde quotes the unknown key, then each known one.
        let mut keys = message.split('`').skip(1).step_by(2);
        let unknown = keys.next().unwrap_or_default();
        return (format!("unknown key `{unknown}`"), Some(suggest(unknown, &keys.collect::<Vec<_>>())));
    }
    let (key, value) = line.split_once('=').map_or((line, ""), |(key, value)| (key.trim(), value.trim()));
    let value = value.split(" #").next().unwrap_or_default().trim();
    let help = if line.contains(['“', '”', '‘', '’']) {
        Some("replace the curly quotes with straight ones".to_owned())
    } else if line.contains('\u{a0}') {
        Some("the line has a no-break space: type a plain one".to_owned())
    } else if message.contains("expected a sequence") {
        Some(format!("write a list: {key} = [{value}]"))
    } else if message.contains("expected a boolean") || ["true", "false"].contains(&value.to_lowercase().as_str()) {
        Some("write true or false, in lower case and without quotes".to_owned())
    } else if message.contains("expected u32") || message.contains("expected a nonzero") {
        Some("write a whole number, without quotes or a unit".to_owned())
    } else if !value.is_empty() && !value.contains(['"', '\'', '[', '{']) && needs_quotes(message) {
        Some(format!("put the value in quotes: {key} = \"{value}\""))
    } else if value.is_empty() && line.contains(':') {
        Some("write KEY = VALUE, not KEY: VALUE".to_owned())
    } else {
        None
    };
    (message.to_owned(), help)
}

fn needs_quotes(message: &str) -> bool {
    ["quoted", "expected a string", "invalid float", "invalid boolean", "newline"].iter().any(|s| message.contains(s))
}

fn suggest(unknown: &str, known: &[&str]) -> String {
    let unknown = unknown.to_lowercase();
    let scored = known.iter().map(|key| (strsim::jaro_winkler(&unknown, key), key));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, key)) if score > 0.8 => format!("did you mean `{key}`?"),
        _ => format!(
            "the keys here are {}; a key belongs to the nearest [table] above it",
            known.iter().map(|key| format!("`{key}`")).collect::<Vec<_>>().join(", ")
        ),
    }
}
