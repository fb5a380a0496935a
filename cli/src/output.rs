//! What goes to the terminal. Text from a server or a function stays text: no control character gets through.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::Serialize;

/// The reader of stdout has gone.
#[derive(Debug, thiserror::Error)]
#[error("stdout was closed")]
pub struct Closed;

/// Whether a character could drive a terminal, or reorder the text around it.
fn is_control(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, escaped: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_control(c) { safe.push_str(&escaped(c)) } else { safe.push(c) });
    safe
}

/// `text` with its control characters written as escapes, apart from newlines and tabs.
pub fn printable(text: &str) -> String {
    escape(text, |c| c.escape_default().collect())
}

/// Writes bytes to stdout as they are.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
        result => Ok(result?),
    }
}

pub fn line(text: impl Display) -> Result<()> {
    bytes(printable(&format!("{text}\n")).as_bytes())
}

/// Prints a value on one line.
pub fn json(value: &impl Serialize) -> Result<()> {
    line(escape(&serde_json::to_string(value)?, |c| format!("\\u{:04x}", u32::from(c))))
}

/// Tells the user something on stderr, apart from the command's result.
pub fn note(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stderr(), "{}", printable(&text.to_string()))?)
}

pub fn warn(warnings: &[String]) -> Result<()> {
    warnings.iter().try_for_each(|warning| note(format_args!("warning: {warning}")))
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(headings);
    table.add_rows(rows.map(|row| row.map(|cell| printable(&cell).replace('\n', "\\n"))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A time in UTC, to the second.
pub fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// A number of bytes, rounded.
pub fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

/// Shows on stderr that something is under way, until it is dropped: a spinner on a terminal, and otherwise a line.
pub fn progress(message: String) -> ProgressBar {
    let style = indicatif::ProgressStyle::with_template("{spinner} {msg} {elapsed}").expect("the template is valid");
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(printable(&message));
    if spinner.is_hidden() {
        let _ = note(message);
    } else {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner.with_finish(indicatif::ProgressFinish::AndClear)
}

/// Reads a value that must not be shown or kept in the shell's history: a line typed unseen, or all of a pipe.
pub fn ask_hidden(prompt: &str) -> Result<String> {
    use std::io::IsTerminal;
    if io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        terminal.write_str(prompt)?;
        return Ok(terminal.read_secure_line()?);
    }
    let text = anyhow::Context::context(io::read_to_string(io::stdin()), "cannot read UTF-8 text from stdin")?;
    // An editor or `echo` adds these, and nobody means them.
    let text = text.trim_start_matches('\u{feff}');
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_direction_overrides_are_shown_not_obeyed() {
        let shown = super::printable("é\t\x1b[2J\r\u{9b}\u{202e}\n");
        assert_eq!(shown, "é\t\\u{1b}[2J\\r\\u{9b}\\u{202e}\n");
    }
}
