//! Pricing a tenant's month.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use rust_decimal::{Decimal, RoundingStrategy};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Item, Plan, Usage};

/// A calendar month in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Month(Date);

impl Month {
    pub fn of(time: Timestamp) -> Self {
        Self(Offset::UTC.to_datetime(time).date().first_of_month())
    }

    pub fn start(self) -> Timestamp {
        Offset::UTC.to_timestamp(self.0.into()).unwrap_or(Timestamp::MAX)
    }

    pub fn end(self) -> Timestamp {
        Self(self.0.saturating_add(1.month())).start()
    }
}

impl fmt::Display for Month {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:04}-{:02}", self.0.year(), self.0.month())
    }
}

impl FromStr for Month {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (year, month) = text.trim().split_once('-')?;
            Date::new(year.parse().ok().filter(|year| *year >= 1970)?, month.parse().ok()?, 1).ok()
        };
        parse().map(Self).ok_or_else(|| format!("{text:?} is not a month; write it as YYYY-MM, such as 2027-01"))
    }
}

impl From<Month> for String {
    fn from(month: Month) -> Self {
        month.to_string()
    }
}

impl TryFrom<String> for Month {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A plan as it stood when a tenant was put on it. It holds until the tenant's next terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub since: Timestamp,
    /// `None` when the tenant was taken off its plan.
    pub name: Option<String>,
    pub plan: Plan,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Invoice {
    pub tenant: String,
    #[schema(value_type = String)]
    pub month: Month,
    pub currency: String,
    pub lines: Vec<Line>,
    /// The exact sum of the lines.
    #[schema(value_type = String)]
    pub total: Decimal,
    /// The total, rounded once, half up.
    #[schema(value_type = String)]
    pub due: Decimal,
    /// Why usage may be missing.
    pub warnings: Vec<String>,
}

/// One item under one set of terms: `amount = (quantity - free) × price`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Line {
    pub plan: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    pub item: Item,
    #[schema(value_type = String)]
    pub quantity: Decimal,
    #[schema(value_type = String)]
    pub free: Decimal,
    #[schema(value_type = String)]
    pub price: Decimal,
    #[schema(value_type = String)]
    pub amount: Decimal,
}

impl Invoice {
    /// Prices a month's usage, each part of which comes with its [`crate::Window::priced_since`]. `terms` are the
    /// tenant's, oldest first.
    ///
    /// What was free under the month's earlier terms counts against the allowance of later ones, so that a change of
    /// plan neither reprices the past nor hands out a second allowance.
    pub fn new(tenant: &str, month: Month, terms: &[Terms], usage: impl IntoIterator<Item = (u64, Usage)>) -> Self {
        let unpriced = Terms { since: month.start(), name: None, plan: Plan::default() };
        let in_force = |nanos: i128| terms.iter().rfind(|it| it.since.as_nanosecond() <= nanos).unwrap_or(&unpriced);
        let mut periods: BTreeMap<Timestamp, (&Terms, Usage)> = BTreeMap::new();
        for (priced_since, part) in usage {
            let terms = in_force(month.start().as_nanosecond().max(priced_since.into()));
            periods.entry(terms.since.max(month.start())).or_insert((terms, Usage::default())).1 += part;
        }
        let mut given = [Decimal::ZERO; Item::ALL.len()];
        let mut lines = Vec::new();
        for (&since, (terms, usage)) in &periods {
            for (item, given) in Item::ALL.into_iter().zip(&mut given) {
                let (quantity, price) = (item.quantity(usage).normalize(), terms.plan.prices.of(item));
                let free = quantity.min(terms.plan.free.of(item) - *given).max(Decimal::ZERO).normalize();
                *given += free;
                let amount = ((quantity - free) * price).normalize();
                lines.push(Line { plan: terms.name.clone(), since, item, quantity, free, price, amount });
            }
        }
        let Plan { currency, decimals, .. } = in_force(month.end().as_nanosecond() - 1).plan.clone();
        let total = lines.iter().map(|line| line.amount).sum::<Decimal>().normalize();
        let mut due = total.round_dp_with_strategy(decimals, RoundingStrategy::MidpointAwayFromZero);
        due.rescale(decimals);
        Self { tenant: tenant.into(), month, currency, lines, total, due, warnings: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(since: &str, plan: &str) -> Terms {
        Terms { since: since.parse().unwrap(), name: Some("plan".into()), plan: toml::from_str(plan).unwrap() }
    }

    fn requests(terms: &Terms, invocations: i64) -> (u64, Usage) {
        (terms.since.as_nanosecond() as u64, Usage { invocations, ..Usage::default() })
    }

    fn march(terms: &[Terms], usage: &[(u64, Usage)]) -> Invoice {
        Invoice::new("acme", "2026-03".parse().unwrap(), terms, usage.to_vec())
    }

    #[test]
    fn every_item_is_priced_exactly_and_only_the_amount_due_is_rounded() {
        let plan = "currency = 'EUR'\n[prices]\nbillion_cycles = 0.1\nmillion_requests = 0.2\n\
                    memory_gb_seconds = 0.0000025\ngb_out = 0.07\n[free]\ngb_out = 1\nmemory_gb_seconds = 0.5";
        let usage = Usage {
            invocations: 3,
            guest_cycles: 2_000_000_001,
            host_cycles: 1_000_000_000,
            bytes_out: 1_500_000_000,
            memory_byte_ns: 2_500_000_000_000_000_000,
            ..Usage::default()
        };
        let invoice = march(&[terms("2026-01-10T00:00Z", plan)], &[(0, usage)]);
        let amounts: Vec<_> = invoice.lines.iter().map(|line| line.amount.to_string()).collect();
        assert_eq!(amounts, ["0.3000000001", "0.0000006", "0.000005", "0.035"]);
        assert_eq!(invoice.total.to_string(), "0.3350056001");
        assert_eq!((invoice.due.to_string().as_str(), invoice.currency.as_str()), ("0.34", "EUR"));
    }

    #[test]
    fn a_change_of_plan_neither_reprices_the_past_nor_repeats_the_allowance() {
        let all = [
            terms("2026-02-01T00:00Z", "[prices]\nmillion_requests = 1\n[free]\nmillion_requests = 2"),
            terms("2026-03-15T12:00:01Z", "[prices]\nmillion_requests = 10\n[free]\nmillion_requests = 3"),
            terms("2026-04-01T00:00Z", "currency = 'JPY'\n[prices]\nmillion_requests = 1000"),
        ];
        let before = march(&all[..1], &[requests(&all[0], 5_000_000)]);
        let after = march(&all, &[requests(&all[1], 4_000_000), requests(&all[0], 5_000_000)]);
        assert_eq!(after.lines[..4], before.lines);
        assert_eq!((before.total, after.total), (3.into(), 33.into()));
        assert_eq!(after.currency, "USD");
    }

    #[test]
    fn usage_from_before_a_tenants_first_plan_is_free() {
        let first = [terms("2026-03-15T00:00Z", "[prices]\nmillion_requests = 1")];
        let unpriced = (0, Usage { invocations: 7_000_000, ..Usage::default() });
        assert_eq!(march(&first, &[unpriced, requests(&first[0], 1_000_000)]).due.to_string(), "1.00");
    }

    #[test]
    fn the_largest_prices_and_quantities_do_not_overflow() {
        let plan = "[prices]\nbillion_cycles = '999999999.999999999999'\nmillion_requests = 1000000000";
        let invoice = march(&[terms("2026-01-01T00:00Z", plan)], &[(0, Usage::from_columns([i64::MAX; 10]))]);
        assert!(invoice.total > Decimal::from(i64::MAX));
    }

    #[test]
    fn months_are_whole_and_in_utc() {
        let month = Month::of("2028-03-01T00:30+01:00".parse().unwrap());
        assert_eq!(month, "2028-2".parse().unwrap());
        assert_eq!(month.end().as_second() - month.start().as_second(), 29 * 86_400);
        for bad in ["2028-13", "2028", "28-02", "2028-02-01"] {
            assert!(bad.parse::<Month>().unwrap_err().contains("YYYY-MM"));
        }
    }
}
