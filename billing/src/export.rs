//! Usage in other programs' formats: CSV for spreadsheets, and CloudEvents for metering services.

use jiff::{SignedDuration, Timestamp};
use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::Usage;

/// A header of `columns`, then those fields of each JSON object.
pub fn csv(columns: &[&str], rows: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = columns.iter().map(|column| column.to_string()).collect();
    let rows = rows.into_iter().map(|row| columns.iter().map(|column| cell(&row[column])).collect::<Vec<_>>());
    for row in std::iter::once(header).chain(rows) {
        writer.write_record(row).expect("the rows are of one length, and a vector has room");
    }
    writer.into_inner().expect("a vector has room")
}

/// Text that a spreadsheet would run as a formula gets a leading apostrophe.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if is_formula(text) => format!("'{text}"),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn is_formula(text: &str) -> bool {
    let trimmed = text.trim_start_matches(|letter: char| letter.is_whitespace() || letter.is_control());
    trimmed.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) && Decimal::from_str_exact(text).is_err()
}

/// A CloudEvent (1.0, JSON format) for usage in the minute from `start`. Its figures add to those of any other event
/// for the same minute, and a receiver drops repeats by `id`.
pub fn cloud_event(id: &str, tenant: &str, function: &str, start: Timestamp, usage: &Usage) -> Value {
    json!({
        "specversion": "1.0",
        "type": "linguine.usage",
        "source": "linguine",
        "id": id,
        "subject": tenant,
        "time": start,
        "datacontenttype": "application/json",
        "data": {
            "function": function,
            "window_start": start,
            "window_end": start + SignedDuration::from_mins(1),
            "invocations": usage.invocations,
            "errors": usage.errors,
            "cycles": usage.cycles(),
            "cpu_ns": usage.cpu_ns,
            "memory_gb_seconds": usage.memory_gb_seconds(),
            "bytes_in": usage.bytes_in,
            "bytes_out": usage.bytes_out,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers() {
        let rows = [
            json!({"name": "=1+1", "amount": "-0.5"}),
            json!({"name": " \t@SUM(A1)", "amount": -2}),
            json!({"name": "-2+3,\"x\"\ny"}),
        ];
        let text = String::from_utf8(csv(&["name", "amount"], rows)).unwrap();
        assert_eq!(text, "name,amount\n'=1+1,-0.5\n' \t@SUM(A1),-2\n\"'-2+3,\"\"x\"\"\ny\",\n");
        assert_eq!(csv(&["name"], []), b"name\n");
    }
}
