//! Price plans. Every unit is a power of ten of what is metered, so that decimal arithmetic on them is exact.

use std::fmt;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Usage;

/// Bounds on a plan's numbers, under which no product overflows.
const LARGEST: i64 = 1_000_000_000;
const MOST_PLACES: u32 = 12;

/// What is charged for, in the unit that it is priced in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    BillionCycles,
    MillionRequests,
    MemoryGbSeconds,
    GbOut,
}

impl Item {
    pub const ALL: [Self; 4] = [Self::BillionCycles, Self::MillionRequests, Self::MemoryGbSeconds, Self::GbOut];

    pub fn quantity(self, usage: &Usage) -> Decimal {
        match self {
            Self::BillionCycles => Decimal::new(usage.cycles(), 9),
            Self::MillionRequests => Decimal::new(usage.invocations, 6),
            Self::MemoryGbSeconds => usage.memory_gb_seconds(),
            Self::GbOut => Decimal::new(usage.bytes_out, 9),
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A number for each [`Item`]; zero where none is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Items {
    #[schema(value_type = String)]
    pub billion_cycles: Decimal,
    #[schema(value_type = String)]
    pub million_requests: Decimal,
    #[schema(value_type = String)]
    pub memory_gb_seconds: Decimal,
    #[schema(value_type = String)]
    pub gb_out: Decimal,
}

impl Items {
    pub fn of(&self, item: Item) -> Decimal {
        match item {
            Item::BillionCycles => self.billion_cycles,
            Item::MillionRequests => self.million_requests,
            Item::MemoryGbSeconds => self.memory_gb_seconds,
            Item::GbOut => self.gb_out,
        }
    }
}

/// The default plan charges nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// An ISO 4217 code.
    #[serde(default = "default_currency")]
    pub currency: String,
    /// The places that the amount due is rounded to.
    #[serde(default = "default_decimals")]
    pub decimals: u32,
    /// Required, so that an empty file doesn't give everything away.
    pub prices: Items,
    /// The quantities that are free each month.
    #[serde(default)]
    pub free: Items,
}

fn default_currency() -> String {
    "USD".into()
}

fn default_decimals() -> u32 {
    2
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            currency: default_currency(),
            decimals: default_decimals(),
            prices: Items::default(),
            free: Items::default(),
        }
    }
}

/// A plan as the operator's listing shows it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedPlan {
    pub name: String,
    /// How many are on it.
    pub tenants: u64,
    #[serde(flatten)]
    pub plan: Plan,
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("the currency is {0:?}; use a three-letter code such as \"USD\"")]
    Currency(String),
    #[error("decimals is {0}; use 0 to {MOST_PLACES}")]
    Decimals(u32),
    #[error("{0} is out of range; use a number from 0 to {LARGEST} with at most {MOST_PLACES} decimal places")]
    Range(Decimal),
}

impl Plan {
    /// The plan with its currency in capitals, if its numbers make sense.
    pub fn checked(mut self) -> Result<Self, PlanError> {
        if self.currency.len() != 3 || !self.currency.bytes().all(|letter| letter.is_ascii_alphabetic()) {
            return Err(PlanError::Currency(self.currency));
        }
        self.currency.make_ascii_uppercase();
        if self.decimals > MOST_PLACES {
            return Err(PlanError::Decimals(self.decimals));
        }
        for number in Item::ALL.into_iter().flat_map(|item| [self.prices.of(item), self.free.of(item)]) {
            if number < Decimal::ZERO || number > LARGEST.into() || number.normalize().scale() > MOST_PLACES {
                return Err(PlanError::Range(number));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Plan, Box<dyn std::error::Error>> {
        Ok(toml::from_str::<Plan>(text)?.checked()?)
    }

    #[test]
    fn a_plan_reads_the_same_however_it_was_saved() {
        let clean =
            "currency = \"EUR\"\n[prices]\ngb_out = \"0.1\"\nbillion_cycles = \"0.0000007\"\n[free]\ngb_out = \"5\"";
        let typed = "\u{feff}currency = 'eur'\r\n[prices]\r\ngb_out = 0.10\r\nbillion_cycles = 7e-7\r\n[free]\r\ngb_out = 5\r\n";
        assert_eq!(read(typed).unwrap(), read(clean).unwrap());
        assert_eq!(read(typed).unwrap().prices.gb_out.to_string(), "0.1");
    }

    #[test]
    fn a_bad_plan_is_refused_with_its_cause() {
        for (text, cause) in [
            ("[prices]\nrequests = 1", "million_requests"),
            ("[prices]\ngb_out = -1", "-1 is out of range"),
            ("[prices]\ngb_out = \"0,5\"", "line 2"),
            ("[prices]\ngb_out = nan", "line 2"),
            ("[prices]\n[free]\ngb_out = 1e20", "out of range"),
            ("currency = \"$\"\n[prices]", "three-letter"),
            ("# nothing\n", "missing field `prices`"),
        ] {
            let error = read(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?} gave {error}");
        }
    }
}
