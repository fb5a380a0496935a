//! From the ledger to money: the roll-up into the store, plans and caps, reports, and the export of usage.

mod caps;
mod export;
mod invocations;
mod plans;
mod reports;
mod rollup;
mod terms;
mod totals;
mod upkeep;

use std::sync::Arc;

use prometheus::{IntGauge, Registry};

pub use self::export::Export;
pub use self::plans::{settle_for, subscribe, subscription};
pub use self::rollup::settle;
pub use self::totals::cover;
use crate::Control;
use crate::api::Routes;
use crate::error::Result;

/// A node's state.
pub struct Accounts {
    rollup: tokio::sync::Mutex<rollup::Rollup>,
    rollup_failing: IntGauge,
    ledger_full: IntGauge,
    damaged_bytes: IntGauge,
    events_waiting: IntGauge,
}

impl Accounts {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| {
            let gauge = IntGauge::new(name, help)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        Ok(Self {
            rollup: Default::default(),
            rollup_failing: gauge("linguine_rollup_failing", "1 while the ledger cannot be rolled up into the store")?,
            ledger_full: gauge("linguine_ledger_full", "1 while calls are refused because the ledger has no room")?,
            damaged_bytes: gauge("linguine_ledger_damaged_bytes", "Bytes of the ledger found to be unreadable")?,
            events_waiting: gauge("linguine_export_events_waiting", "Usage events that have not been delivered yet")?,
        })
    }
}

pub fn routes() -> Routes {
    Routes::new().merge(invocations::routes()).merge(plans::routes()).merge(reports::routes())
}

/// Applies the spending caps, so that a restart lets no capped tenant through, and starts the background tasks.
pub async fn start(control: &Arc<Control>) -> anyhow::Result<()> {
    settle(control).await;
    if let Some(export) = &control.config.export {
        let receiver = export::Receiver::open(export)?;
        control.spawn(|control| export::run(control, receiver));
    }
    control.spawn(invocations::answer_searches);
    control.spawn(rollup::run);
    control.spawn(upkeep::expire);
    control.spawn(upkeep::verify);
    Ok(())
}

/// Hands the rest of the ledger over to the store, once the last call has ended.
pub async fn finish(control: &Arc<Control>) {
    if !rollup::settle_fully(control.clone()).await {
        tracing::warn!("some usage is only in this node's ledger: start it again with the same --data to bill that");
    }
    if let Err(error) = on_ledger(control, billing::Ledger::sync).await.and_then(|synced| Ok(synced?)) {
        tracing::error!("cannot sync the ledger: {error:#}");
    }
}

/// Runs a job that reads or writes the ledger's files, off the async threads.
async fn on_ledger<T: Send + 'static>(
    control: &Control,
    job: impl FnOnce(&billing::Ledger) -> T + Send + 'static,
) -> Result<T> {
    let ledger = control.ledger.clone();
    let (result, damage) = tokio::task::spawn_blocking(move || (job(&ledger), ledger.damage())).await?;
    control.accounts.damaged_bytes.set(damage.iter().map(|it| (it.bytes.end - it.bytes.start) as i64).sum());
    Ok(result)
}
