//! Inserting a table's rows many at a time, since each statement is a trip to the store and back.

use sqlx::AssertSqlSafe;

use super::archive::Value;
use crate::error::Result;
use crate::store::Connection;

/// A statement is sent once it binds this many values, or this many bytes.
const VALUES: usize = 500;
const BYTES: usize = 1 << 20;

pub struct Batch {
    /// The table, and its list of columns.
    target: String,
    /// Each row's placeholders.
    rows: Vec<String>,
    values: Vec<Value>,
    bytes: usize,
}

impl Batch {
    /// The names must be plain identifiers.
    pub fn new(table: &str, columns: &[String]) -> Self {
        Self {
            target: format!("{table} (\"{}\")", columns.join("\", \"")),
            rows: Vec::new(),
            values: Vec::new(),
            bytes: 0,
        }
    }

    pub async fn push(&mut self, db: &mut Connection, row: Vec<Value>) -> Result<()> {
        let places = row.into_iter().map(|value| {
            self.bytes += match &value {
                // PostgreSQL wants a bound null to have its column's type, which the backup does not say.
                Value::Null => return "NULL".to_owned(),
                Value::Integer(_) => 0,
                Value::Text(text) => text.len(),
                Value::Blob(bytes) => bytes.len(),
            };
            self.values.push(value);
            format!("${}", self.values.len())
        });
        let places = places.collect::<Vec<_>>().join(", ");
        self.rows.push(format!("({places})"));
        if self.values.len() >= VALUES || self.bytes >= BYTES { self.flush(db).await } else { Ok(()) }
    }

    pub async fn flush(&mut self, db: &mut Connection) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let sql = format!("INSERT INTO {} VALUES {} ON CONFLICT DO NOTHING", self.target, self.rows.join(", "));
        let query = self.values.drain(..).fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
            Value::Null => query,
            Value::Integer(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Blob(bytes) => query.bind(bytes),
        });
        (self.rows, self.bytes) = (Vec::new(), 0);
        query.execute(db).await?;
        Ok(())
    }
}
