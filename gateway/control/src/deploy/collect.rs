//! Frees what is no longer needed: uploads that were never deployed, compiled code of components that are gone, and
//! old log entries.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::components;
use crate::error::Result;
use crate::{Control, store};

/// How often to look, and how long an upload waits for its deploy.
const PERIOD: Duration = Duration::from_secs(600);
/// How long a burst of deletions may go on, or a deleted function's last calls, before looking.
const SETTLE: Duration = Duration::from_secs(1);

pub async fn run(control: Arc<Control>) {
    let mut pause = PERIOD;
    loop {
        let _ = timeout(pause, control.artifacts.collect.notified()).await;
        sleep(SETTLE).await;
        // On a full disk the store can't be written, which is when deleting files matters most.
        let (rows, files) = (free_rows(&control).await, free_files(&control).await);
        let is_left = rows.and(files).unwrap_or_else(|error| {
            tracing::warn!("cannot free unused files and rows: {error:#}");
            true
        });
        pause = match is_left {
            true if pause == PERIOD => SETTLE,
            true => (pause * 2).min(PERIOD),
            false => PERIOD,
        };
    }
}

async fn free_rows(control: &Control) -> Result<()> {
    let abandoned = sqlx::query_as::<_, (String, String)>(
        "SELECT tenant, hash FROM components WHERE uploaded < $1
         AND NOT EXISTS (SELECT 1 FROM versions WHERE tenant = components.tenant AND component = hash)",
    );
    for (tenant, hash) in abandoned.bind(store::ago(PERIOD)).fetch_all(control.store.reader()).await? {
        components::discard(control, &tenant, &hash).await?;
    }
    crate::logs::expire(control).await?;
    Ok(control.store.shrink().await?)
}

/// Returns whether something had to stay because it is still in use.
async fn free_files(control: &Arc<Control>) -> Result<bool> {
    // While the follower is held, no function starts to use a file between the listing and the deleting.
    let _follower = control.node.follower.lock().await;
    let stored = sqlx::query_as::<_, (String, String)>("SELECT tenant, hash FROM components");
    let stored = stored.fetch_all(control.store.reader()).await?;
    let wanted: HashSet<_> = stored.iter().map(|(tenant, hash)| control.artifacts.path(tenant, hash)).collect();
    let control = control.clone();
    let sweep = move || control.artifacts.sweep(&wanted, || control.gateway.artifacts_in_use());
    Ok(tokio::task::spawn_blocking(sweep).await??)
}
