//! What nodes that share PostgreSQL tell each other: that they are alive, how far they have got, and what changed.
//!
//! Times here are the database's, so the nodes' clocks need not agree.

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::PgListener;
use tenant_sdk::api::Node;
use tokio::time::{sleep, timeout};

use super::Progress;
use crate::Control;
use crate::error::Result;
use crate::store::{self, CHANNEL};

const BEAT: Duration = Duration::from_millis(750);
/// A node or a connection that has been silent for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(5);
/// A node that died is listed for this long.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);

/// The other nodes. Just after the database restarts, all count as live until they have had time to say so.
pub async fn peers(control: &Control) -> Result<Vec<(Node, Progress)>> {
    if control.store.cluster_url().is_none() {
        return Ok(Vec::new());
    }
    let rows = sqlx::query_as::<_, (String, String, String, String, i64, bool, String)>(
        "SELECT id, host, address, release, started,
                GREATEST(seen, EXTRACT(EPOCH FROM pg_postmaster_start_time()) * 1e6) + $2 > EXTRACT(EPOCH FROM now()) * 1e6,
                progress
         FROM nodes WHERE id <> $1 ORDER BY id",
    );
    let rows = rows.bind(&control.node.id).bind(SILENCE.as_micros() as i64).fetch_all(control.store.reader()).await?;
    let peers = rows.into_iter().map(|(id, host, address, release, started, live, progress)| {
        Ok((Node { id, host, address, release, started: store::time(started), live }, serde_json::from_str(&progress)?))
    });
    peers.collect()
}

/// Records that this node is alive and how far it has got, so that changes wait for it.
pub async fn report(control: &Control) -> Result<()> {
    let node = control.describe_node();
    let progress = serde_json::to_string(&*control.node.progress.borrow())?;
    let report = sqlx::query(
        "WITH clock AS (SELECT CAST(EXTRACT(EPOCH FROM now()) * 1e6 AS BIGINT) AS now),
         forgotten AS (DELETE FROM nodes USING clock WHERE id <> $1 AND seen < clock.now - $7),
         reported AS (
             INSERT INTO nodes SELECT $1, $2, $3, $4, $5, clock.now, $6 FROM clock
             ON CONFLICT (id) DO UPDATE
             SET host = $2, address = $3, release = $4, started = $5, seen = excluded.seen, progress = $6)
         SELECT pg_notify($8, 'beat')",
    );
    let report = report.bind(node.id).bind(node.host).bind(node.address).bind(node.release).bind(control.node.started);
    // Not through the writers' connections, which may all be waiting for locks.
    report.bind(progress).bind(REMEMBERED.as_micros() as i64).bind(CHANNEL).execute(control.store.reader()).await?;
    Ok(())
}

/// Reports regularly and whenever this node gets further. Each beat also polls for changes, in case a notification
/// was lost.
pub async fn beat(control: Arc<Control>) {
    let mut progress = control.node.progress.subscribe();
    loop {
        // The follower reports an outage.
        let _ = timeout(SILENCE, report(&control)).await;
        if timeout(BEAT, progress.changed()).await.is_err() {
            control.node.wake.notify_one();
        }
    }
}

/// Takes this node off the list, so that changes stop waiting for it.
pub async fn leave(control: &Control) -> Result<()> {
    sqlx::query("DELETE FROM nodes WHERE id = $1").bind(&control.node.id).execute(control.store.reader()).await?;
    Ok(())
}

/// Acts on the other nodes' notifications, and connects again whenever they stop coming.
pub async fn listen(control: Arc<Control>) {
    while let Some(url) = control.store.cluster_url() {
        if let Err(error) = hear(&control, url).await {
            tracing::debug!("not hearing from the other nodes: {error:#}");
        }
        sleep(Duration::from_millis(250)).await;
    }
}

async fn hear(control: &Control, url: &str) -> anyhow::Result<()> {
    let mut listener = timeout(SILENCE, PgListener::connect(url)).await??;
    listener.eager_reconnect(false);
    timeout(SILENCE, listener.listen(CHANNEL)).await??;
    // Anything may have happened while nobody listened, even a failover to a database that had fewer changes.
    control.node.follower.lock().await.start_over();
    control.node.wake.notify_one();
    loop {
        // A node hears its own beats, from when it is ready.
        let notification = match timeout(SILENCE, listener.try_recv()).await {
            Err(_) if !control.node.is_ready() => continue,
            heard => heard??,
        };
        let Some(notification) = notification else { return Ok(()) };
        match notification.payload().split(' ').collect::<Vec<_>>()[..] {
            ["beat"] => {}
            ["change"] => control.node.wake.notify_one(),
            ["bucket", writer, _] if writer == control.node.id => {}
            ["bucket", _, id] => control.gateway.bucket_changed(id),
            _ => drop(control.node.messages.send(notification.payload().to_owned())),
        }
    }
}
