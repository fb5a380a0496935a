//! Spending caps. A node prices what the store holds plus what it has yet to store, so a cap bites without waiting for
//! the store, and while the store is down.

use std::collections::{BTreeMap, BTreeSet};

use billing::{Invoice, Month, Tally, Terms};
use jiff::Timestamp;
use rust_decimal::Decimal;

use super::totals::{self, MonthsUsage};
use crate::error::Result;
use crate::store::Connection;

/// The caps, and what the store knew of the capped tenants' month when it was last read.
pub struct Caps {
    month: Month,
    caps: Vec<(String, Decimal)>,
    stored: BTreeMap<String, MonthsUsage>,
}

impl Caps {
    pub async fn read(db: &mut Connection) -> Result<Self> {
        let month = Month::of(Timestamp::now());
        let rows = sqlx::query_as::<_, (String, String)>("SELECT tenant, cap FROM subscriptions WHERE cap IS NOT NULL");
        let mut caps = Vec::new();
        for (tenant, cap) in rows.fetch_all(&mut *db).await? {
            caps.push((tenant, cap.parse().map_err(anyhow::Error::new)?));
        }
        let stored = if caps.is_empty() { BTreeMap::new() } else { totals::of_month(db, month, None).await? };
        Ok(Self { month, caps, stored })
    }

    /// Whether a new month has begun since they were read.
    pub fn have_lapsed(&self) -> bool {
        self.month != Month::of(Timestamp::now())
    }

    /// The tenants whose invoice for this month has reached their cap.
    pub fn reached(&self, terms: &BTreeMap<String, Vec<Terms>>, unstored: &Tally) -> BTreeSet<String> {
        let month = Month::of(Timestamp::now());
        let seconds = month.start().as_second()..month.end().as_second();
        let reached = self.caps.iter().filter(|(tenant, cap)| {
            let stored = self.stored.get(tenant).filter(|_| self.month == month).into_iter().flatten().copied();
            let unstored = unstored.windows_of(tenant).filter(|window| seconds.contains(&window.minute));
            let usage = stored.chain(unstored.map(|window| (window.priced_since, window.usage)));
            Invoice::new(tenant, month, terms.get(tenant).map_or(&[], Vec::as_slice), usage).total >= *cap
        });
        reached.map(|(tenant, _)| tenant.clone()).collect()
    }
}
