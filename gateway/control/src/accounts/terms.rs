//! The history of each tenant's prices.

use std::collections::BTreeMap;

use billing::{Month, Plan, Terms};
use jiff::Timestamp;

use super::totals;
use crate::error::{Result, refuse};
use crate::store::{self, Connection};

/// Changes whenever anyone's terms do.
pub async fn revision(db: &mut Connection) -> Result<i64> {
    Ok(sqlx::query_scalar("SELECT COALESCE(MAX(revision), 0) FROM terms").fetch_one(db).await?)
}

type Row = (String, i64, Option<String>, String);

fn by_tenant(rows: Vec<Row>) -> Result<BTreeMap<String, Vec<Terms>>> {
    let mut all: BTreeMap<String, Vec<Terms>> = BTreeMap::new();
    for (tenant, since, name, plan) in rows {
        all.entry(tenant).or_default().push(Terms {
            since: store::time(since),
            name,
            plan: serde_json::from_str(&plan)?,
        });
    }
    Ok(all)
}

/// Each tenant's terms, oldest first.
pub async fn of_everyone(db: &mut Connection) -> Result<BTreeMap<String, Vec<Terms>>> {
    by_tenant(sqlx::query_as("SELECT tenant, since, name, plan FROM terms ORDER BY tenant, since").fetch_all(db).await?)
}

pub async fn of(db: &mut Connection, tenant: &str) -> Result<Vec<Terms>> {
    let rows = sqlx::query_as("SELECT tenant, since, name, plan FROM terms WHERE tenant = $1 ORDER BY since");
    Ok(by_tenant(rows.bind(tenant).fetch_all(db).await?)?.remove(tenant).unwrap_or_default())
}

/// Prices a tenant's calls by `plan` from now on, or by none. `db` must be a change's, so that no other interleaves.
pub async fn set(db: &mut Connection, tenant: &str, plan: Option<(&str, &Plan)>) -> Result<()> {
    let history = of(db, tenant).await?;
    let current = history.last();
    if current.and_then(|terms| Some((terms.name.as_deref()?, &terms.plan))) == plan {
        return Ok(());
    }
    let Plan { currency, decimals, .. } = current.map(|terms| terms.plan.clone()).unwrap_or_default();
    let free = Plan { currency, decimals, ..Plan::default() };
    let (name, plan) = plan.map_or((None, &free), |(name, plan)| (Some(name), plan));
    let revision = revision(db).await? + 1;
    let month = Month::of(Timestamp::now());
    let mut since = store::now().max(current.map_or(0, |terms| terms.since.as_microsecond() + 1));

    // An invoice has one currency. A month that has no usage yet can start over in another.
    let was_priced = current.is_some_and(|terms| terms.name.is_some() || terms.since > month.start());
    if was_priced && plan.currency != free.currency {
        if !totals::of_month(db, month, Some(tenant)).await?.is_empty() {
            let (old, new) = (&free.currency, &plan.currency);
            refuse!(
                CONFLICT,
                "{tenant} has usage in {old} in {month}, and an invoice has one currency: run `linguine tenant set \
                 {tenant} --plan none` as the month ends, and put it on the {new} plan in the next"
            );
        }
        since = month.start().as_microsecond();
        let void = sqlx::query("DELETE FROM terms WHERE tenant = $1 AND since >= $2");
        void.bind(tenant).bind(since).execute(&mut *db).await?;
    }
    let insert = sqlx::query("INSERT INTO terms VALUES ($1, $2, NULLIF($3, ''), $4, $5)").bind(tenant).bind(since);
    insert.bind(name.unwrap_or_default()).bind(serde_json::to_string(plan)?).bind(revision).execute(db).await?;
    Ok(())
}
