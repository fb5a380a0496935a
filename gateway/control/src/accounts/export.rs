//! Exporting closed minutes of usage as CloudEvents.
//!
//! One transaction turns a minute's unexported usage into an event, id and all. The event stays in the store until the
//! receiver has taken it, so every retry sends the same bytes. Usage that comes late makes another event.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use billing::Ids;
use sqlx::{AssertSqlSafe, Row};
use url::Url;

use super::totals::{self, MINUTE, UNEXPORTED};
use crate::error::Result;
use crate::{Control, store};

/// A minute closes this long after its end, by when most of its calls have been rolled up.
const GRACE: Duration = Duration::from_secs(5);
const BATCH: usize = 100;
const SEND_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a node has events to itself. After that another takes it for dead.
const CLAIM: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Where usage events go.
#[derive(Clone)]
pub enum Export {
    /// Appended, one a line.
    File(PathBuf),
    /// Posted in batches, with the token as a bearer's.
    Webhook { url: Url, token: Option<String> },
}

impl Export {
    pub fn webhook(url: &str, token: Option<String>) -> anyhow::Result<Self> {
        let url = Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.context("--export-url is not a URL: write one such as https://example.com/events")?;
        Ok(Self::Webhook { url, token: token.map(|token| token.trim().to_owned()) })
    }
}

pub enum Receiver {
    File(PathBuf),
    Webhook { client: reqwest::Client, url: Url, token: Option<String> },
}

impl Receiver {
    /// Finds what it can of a mistake in the settings now, rather than at the first event.
    pub fn open(export: &Export) -> anyhow::Result<Self> {
        match export.clone() {
            Export::File(path) => {
                append(&path, &[]).with_context(|| format!("cannot write --export-file {}", path.display()))?;
                Ok(Self::File(path))
            }
            Export::Webhook { url, token } => {
                // This fails only if a provider is installed already.
                let _ = Arc::unwrap_or_clone(gateway::tls::provider()).install_default();
                // A redirect would turn the POST into a GET, whose success would lose the events.
                let client =
                    reqwest::Client::builder().timeout(SEND_TIMEOUT).redirect(reqwest::redirect::Policy::none());
                let client = if url.scheme() == "http" { client.tls_certs_only([]).no_proxy() } else { client };
                Ok(Self::Webhook { client: client.build()?, url, token })
            }
        }
    }

    async fn send(&self, events: Vec<String>) -> anyhow::Result<()> {
        match self {
            Self::File(path) => {
                let path = path.clone();
                tokio::task::spawn_blocking(move || append(&path, &events)).await??;
            }
            Self::Webhook { client, url, token } => {
                let mut request = client.post(url.clone()).header("content-type", "application/cloudevents-batch+json");
                if let Some(token) = token {
                    request = request.bearer_auth(token);
                }
                let response = request.body(format!("[{}]", events.join(","))).send().await;
                // The URL may hold a secret.
                let status = response.map_err(reqwest::Error::without_url)?.status();
                ensure!(status.is_success(), "the receiver answered {status}");
            }
        }
        Ok(())
    }
}

/// Opens the file each time, so that it can be rotated by renaming.
fn append(path: &Path, lines: &[String]) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let mut last = *b"\n";
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    // A line that a crash or a full disk cut short must not spoil the next.
    let start = if last == *b"\n" { "" } else { "\n" };
    file.write_all(lines.iter().fold(start.to_owned(), |text, line| text + line + "\n").as_bytes())?;
    file.sync_data()
}

pub async fn run(control: Arc<Control>, receiver: Receiver) {
    let mut backoff = Duration::ZERO;
    loop {
        match export(&control, &receiver).await {
            Ok(()) => backoff = Duration::ZERO,
            Err(error) => {
                backoff = (backoff * 2).clamp(Duration::from_millis(500), LONGEST_BACKOFF);
                tracing::warn!("cannot export usage, and will try again in {backoff:?}: {error:#}");
            }
        }
        let waiting = sqlx::query_scalar("SELECT COUNT(*) FROM events").fetch_one(control.store.reader()).await;
        waiting.into_iter().for_each(|waiting| control.accounts.events_waiting.set(waiting));
        tokio::time::sleep(if backoff.is_zero() { POLL } else { backoff }).await;
    }
}

async fn export(control: &Control, receiver: &Receiver) -> Result<()> {
    while close_a_minute(control).await? {}
    while deliver_a_batch(control, receiver).await? {}
    Ok(())
}

/// Makes events of the oldest closed minute. Returns whether there was one.
async fn close_a_minute(control: &Control) -> Result<bool> {
    let statement = format!(
        "DELETE FROM usage WHERE grain = $1 AND start <= $2 AND start = (SELECT MIN(start) FROM usage WHERE grain = $1) \
         RETURNING start, tenant, function, {}",
        totals::columns(str::to_owned)
    );
    let mut db = control.store.write().await?;
    let closed = sqlx::query(AssertSqlSafe(statement)).bind(UNEXPORTED).bind(store::ago(GRACE) - MINUTE);
    let (rows, mut ids) = (closed.fetch_all(&mut *db).await?, Ids::new());
    for row in &rows {
        let (start, tenant, function): (i64, String, String) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        let id = ids.next(store::now() as u64 * 1000).to_string();
        let event = billing::export::cloud_event(&id, &tenant, &function, store::time(start), &totals::usage_in(row)?);
        sqlx::query("INSERT INTO events VALUES ($1, $2, 0)").bind(id).bind(event.to_string()).execute(&mut *db).await?;
    }
    db.commit().await?;
    Ok(!rows.is_empty())
}

/// Returns whether there was a batch.
async fn deliver_a_batch(control: &Control, receiver: &Receiver) -> Result<bool> {
    // Alone, a node can only meet its own claims from before a restart.
    let claim_for = if control.store.cluster_url().is_some() { CLAIM.as_micros() as i64 } else { 0 };
    let claim = sqlx::query_as::<_, (String, String)>(
        "UPDATE events SET due = $1 + $2 WHERE due <= $1
         AND id IN (SELECT id FROM events WHERE due <= $1 ORDER BY id LIMIT $3) RETURNING id, event",
    );
    let mut db = control.store.write().await?;
    let mut batch = claim.bind(store::now()).bind(claim_for).bind(BATCH as i64).fetch_all(&mut *db).await?;
    db.commit().await?;
    if batch.is_empty() {
        return Ok(false);
    }
    batch.sort_unstable();
    let (ids, events): (Vec<_>, Vec<_>) = batch.into_iter().map(|(id, event)| (totals::literal(&id), event)).unzip();
    let sent = receiver.send(events).await;
    let action = if sent.is_ok() { "DELETE FROM events" } else { "UPDATE events SET due = 0" };
    let mut db = control.store.write().await?;
    sqlx::raw_sql(AssertSqlSafe(format!("{action} WHERE id IN ({})", ids.join(", ")))).execute(&mut *db).await?;
    db.commit().await?;
    Ok(sent.map(|()| true)?)
}
