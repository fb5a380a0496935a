//! The table of totals: adding to it, and summing any stretch of time from as few rows as possible.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use billing::{Month, Usage, Window};
use serde::Deserialize;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};
use utoipa::ToSchema;

use crate::error::Result;
use crate::store::{self, Connection};

/// After this, totals remain by hour and by month only.
pub const MINUTES_KEPT: Duration = Duration::from_hours(48);
/// The grain of the minutes that wait for export.
pub const UNEXPORTED: &str = "unexported";
pub const MINUTE: i64 = 60_000_000;
const HOUR: i64 = 60 * MINUTE;
const ROWS_A_STATEMENT: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Grain {
    Minute,
    Hour,
    Month,
}

impl Grain {
    /// Coarsest first.
    const ALL: [Self; 3] = [Self::Month, Self::Hour, Self::Minute];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Month => "month",
        }
    }

    /// The minute, hour or month that `time` is in.
    pub fn around(self, time: i64) -> Range<i64> {
        let fixed = |length: i64| time - time.rem_euclid(length)..time - time.rem_euclid(length) + length;
        match self {
            Self::Minute => fixed(MINUTE),
            Self::Hour => fixed(HOUR),
            Self::Month => {
                let month = Month::of(store::time(time));
                month.start().as_microsecond()..month.end().as_microsecond()
            }
        }
    }

    fn floor(self, time: i64) -> i64 {
        self.around(time).start
    }

    fn ceil(self, time: i64) -> i64 {
        self.around(time - 1).end
    }

    /// The finest grain that is still whole at `time`.
    pub fn finest_at(time: i64) -> Self {
        if time < store::ago(MINUTES_KEPT) { Self::Hour } else { Self::Minute }
    }
}

/// Tiles a stretch with rows of the coarsest `grains` that fit. The last of them takes what is left, overhang and all.
fn tile(grains: &[Grain], times: Range<i64>) -> Vec<(Grain, Range<i64>)> {
    match grains {
        _ if times.is_empty() => Vec::new(),
        [] => Vec::new(),
        [finest] => vec![(*finest, finest.floor(times.start)..finest.ceil(times.end))],
        [grain, finer @ ..] => {
            let whole = grain.ceil(times.start)..grain.floor(times.end);
            if whole.is_empty() {
                return tile(finer, times);
            }
            let (before, after) = (tile(finer, times.start..whole.start), tile(finer, whole.end..times.end));
            [before, vec![(*grain, whole)], after].concat()
        }
    }
}

/// The rows whose sum is the usage in `times`, widened to the minutes that it touches, or long ago to the hours.
pub fn cover(times: Range<i64>) -> Vec<(Grain, Range<i64>)> {
    let (start, end) = (Grain::finest_at(times.start).floor(times.start), Grain::finest_at(times.end).ceil(times.end));
    tile(&Grain::ALL, start..end)
}

/// Applies `each` to the name of every column of a [`Usage`], and joins the results with commas.
pub fn columns(each: impl Fn(&str) -> String) -> String {
    Usage::COLUMNS.map(each).join(", ")
}

/// The columns of a [`Usage`], each summed.
pub fn sums() -> String {
    columns(|name| format!("CAST(SUM({name}) AS BIGINT)"))
}

/// Reads a [`Usage`] from a row's last columns.
pub fn usage_in(row: &AnyRow) -> Result<Usage> {
    let mut values = [0; Usage::COLUMNS.len()];
    for (value, index) in values.iter_mut().rev().zip((0..row.len()).rev()) {
        *value = row.try_get(index)?;
    }
    Ok(Usage::from_columns(values))
}

/// Text as an SQL literal, for statements with too many values to bind.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Adds `windows` to the totals of every grain, and with `export` to the minutes that wait for export.
pub async fn add(db: &mut Connection, windows: Vec<Window<'_>>, export: bool) -> Result<()> {
    // Sorted, so that nodes lock rows in one order; merged, since a statement may change a row only once.
    let mut rows: BTreeMap<_, Usage> = BTreeMap::new();
    for Window { tenant, function, minute, priced_since, usage } in windows {
        let minute = minute * 1_000_000;
        let grains = Grain::ALL.map(|grain| (grain.as_str(), grain.floor(minute)));
        for (grain, start) in grains.into_iter().chain(export.then_some((UNEXPORTED, minute))) {
            *rows.entry((grain, start, tenant, function, priced_since / 1000)).or_default() += usage;
        }
    }
    let mut values = Vec::new();
    for ((grain, start, tenant, function, priced_since), usage) in rows {
        let (tenant, function) = (literal(tenant), literal(function));
        let amounts = usage.to_columns().map(|amount| amount.to_string()).join(", ");
        values.push(format!("('{grain}', {start}, {tenant}, {function}, {priced_since}, {amounts})"));
    }
    let additions = columns(|name| format!("{name} = usage.{name} + excluded.{name}"));
    for values in values.chunks(ROWS_A_STATEMENT) {
        let statement = format!(
            "INSERT INTO usage VALUES {} ON CONFLICT (grain, start, tenant, function, priced_since) \
             DO UPDATE SET {additions}",
            values.join(", ")
        );
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut *db).await?;
    }
    Ok(())
}

/// A tenant's usage in a month, each part with the time that it has been priced since, in nanoseconds.
pub type MonthsUsage = Vec<(u64, Usage)>;

/// The month's usage of one tenant, or else of each that has a cap.
pub async fn of_month(
    db: &mut Connection,
    month: Month,
    tenant: Option<&str>,
) -> Result<BTreeMap<String, MonthsUsage>> {
    let tenants = tenant.map_or("SELECT tenant FROM subscriptions WHERE cap IS NOT NULL".into(), literal);
    let query = format!(
        "SELECT tenant, priced_since, {} FROM usage WHERE grain = 'month' AND start = $1 AND tenant IN ({tenants}) \
         GROUP BY tenant, priced_since",
        sums()
    );
    let mut usage: BTreeMap<String, MonthsUsage> = BTreeMap::new();
    for row in sqlx::query(AssertSqlSafe(query)).bind(month.start().as_microsecond()).fetch_all(db).await? {
        let priced_since = row.try_get::<i64, _>(1)? as u64 * 1000;
        usage.entry(row.try_get(0)?).or_default().push((priced_since, usage_in(&row)?));
    }
    Ok(usage)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> i64 {
        format!("{time}Z").parse::<jiff::Timestamp>().unwrap().as_microsecond()
    }

    #[test]
    fn a_stretch_is_tiled_without_gap_or_overlap_by_the_coarsest_rows() {
        assert_eq!(
            tile(&Grain::ALL, at("2026-01-31T22:58:30")..at("2026-04-01T02:00:01")),
            [
                (Grain::Minute, at("2026-01-31T22:58")..at("2026-01-31T23:00")),
                (Grain::Hour, at("2026-01-31T23:00")..at("2026-02-01T00:00")),
                (Grain::Month, at("2026-02-01T00:00")..at("2026-04-01T00:00")),
                (Grain::Hour, at("2026-04-01T00:00")..at("2026-04-01T02:00")),
                (Grain::Minute, at("2026-04-01T02:00")..at("2026-04-01T02:01")),
            ]
        );
    }

    #[test]
    fn a_stretch_whose_minutes_have_expired_widens_to_hours() {
        let hours = at("2020-05-05T10:00")..at("2020-05-05T12:00");
        assert_eq!(cover(at("2020-05-05T10:10")..at("2020-05-05T11:10")), [(Grain::Hour, hours)]);
    }
}
