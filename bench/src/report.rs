//! The table of results.

use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;

/// What a figure, or its ratio to the other contender's, should be.
#[derive(Clone, Copy)]
pub enum Goal {
    AtMost(f64),
    RatioAtLeast(f64),
    RatioAtMost(f64),
}

/// One of linguine's figures.
pub struct Row {
    measure: String,
    value: f64,
    unit: &'static str,
    other: Option<(&'static str, f64)>,
    goal: Option<Goal>,
    /// Requests that failed, or got the wrong answer.
    pub errors: u64,
    other_errors: u64,
    note: Option<&'static str>,
}

impl Row {
    pub fn new(measure: impl Into<String>, value: f64, unit: &'static str) -> Row {
        Row { measure: measure.into(), value, unit, other: None, goal: None, errors: 0, other_errors: 0, note: None }
    }

    /// The same figure, in the same unit, for another contender.
    pub fn beside(self, contender: &'static str, value: f64) -> Row {
        Row { other: Some((contender, value)), ..self }
    }

    pub fn goal(self, goal: impl Into<Option<Goal>>) -> Row {
        Row { goal: goal.into(), ..self }
    }

    /// The failed requests of linguine, and of the other contender.
    pub fn errors(self, errors: u64, other_errors: u64) -> Row {
        Row { errors, other_errors, ..self }
    }

    /// Makes missing its goal an error, which fails the run.
    pub fn required(self) -> Row {
        let is_missed = self.goal.is_some_and(|goal| !self.judge(goal).1);
        Row { errors: self.errors + u64::from(is_missed), ..self }
    }

    /// What a reader must know before quoting the figure.
    pub fn note(self, note: impl Into<Option<&'static str>>) -> Row {
        Row { note: note.into(), ..self }
    }

    fn ratio(&self) -> f64 {
        self.other.map_or(f64::NAN, |(_, other)| self.value / other)
    }

    fn judge(&self, goal: Goal) -> (String, bool) {
        match goal {
            Goal::AtMost(bound) => (format!("≤ {bound} {}", self.unit), self.value <= bound),
            Goal::RatioAtLeast(bound) => (format!("≥ {}×", figure(bound)), self.ratio() >= bound),
            Goal::RatioAtMost(bound) => (format!("≤ {}×", figure(bound)), self.ratio() <= bound),
        }
    }

    fn cells(&self, target: &str, notes: &[&str]) -> [String; 7] {
        let (goal, met) = self.goal.map(|goal| self.judge(goal)).unzip();
        let result = match (self.errors, self.other_errors, met) {
            (0, 0, Some(true)) => "met".into(),
            (0, 0, Some(false)) => "MISSED".into(),
            (0, 0, None) => String::new(),
            (errors, others, _) => format!("ERRORS: {errors}, and {others} beside"),
        };
        let mark = notes.iter().position(|&note| Some(note) == self.note).map(|index| format!(" [{}]", index + 1));
        [
            target.into(),
            self.measure.clone() + &mark.unwrap_or_default(),
            format!("{} {}", figure(self.value), self.unit),
            self.other.map(|(name, value)| format!("{name}: {}", figure(value))).unwrap_or_default(),
            self.other.map(|_| format!("{}×", figure(self.ratio()))).unwrap_or_default(),
            goal.unwrap_or_default(),
            result,
        ]
    }
}

/// Three significant digits, or all of a whole part that has more.
fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 5.0) as usize)
}

/// A Markdown table, then its notes.
pub fn table(rows: &[(&str, Row)]) -> String {
    let mut notes = Vec::new();
    for note in rows.iter().filter_map(|(_, row)| row.note) {
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(["", "Measure", "linguine", "Beside", "Ratio", "Target", "Result"]);
    table.add_rows(rows.iter().map(|(target, row)| row.cells(target, &notes)));
    let notes: String = notes.iter().zip(1..).map(|(note, number)| format!("\n[{number}] {note}")).collect();
    format!("{table}\n{notes}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(row: Row) -> String {
        row.cells("T1", &[])[6].clone()
    }

    #[test]
    fn a_target_is_met_only_on_its_side_of_the_bound_and_without_errors() {
        let row = |value| Row::new("speed", value, "req/s").beside("peer", 10.0).goal(Goal::RatioAtLeast(3.0));
        assert_eq!(result(row(30.0)), "met");
        assert_eq!(result(row(29.9)), "MISSED");
        assert_eq!([30.0, 29.9].map(|value| row(value).required().errors), [0, 1]);
        assert!(result(row(90.0).errors(1, 0)).starts_with("ERRORS"));
        assert!(result(row(90.0).errors(0, 1)).starts_with("ERRORS"));
        assert_eq!(result(Row::new("delay", f64::NAN, "µs").goal(Goal::AtMost(1.0))), "MISSED");
    }
}
