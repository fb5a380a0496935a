//! The store: SQLite on one machine, PostgreSQL in a cluster, with each query written once.
//!
//! A query runs on both if it uses `$1` placeholders, binds only `i64`, text and bytes, and casts sums to `BIGINT`.

mod change;
pub mod journal;
pub mod schema;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyPool};
use url::Url;

pub use self::change::{Change, Subject};
use crate::data_folder::create_private_file;

pub type Connection = sqlx::AnyConnection;
pub type Transaction = sqlx::Transaction<'static, Any>;

/// The PostgreSQL channel on which nodes wake each other.
pub const CHANNEL: &str = "linguine";

#[derive(Clone)]
pub struct Store {
    reader: AnyPool,
    /// SQLite has one writer at a time, so there this is one connection, for which writers queue in order.
    writer: AnyPool,
    /// The URL of the PostgreSQL database.
    cluster: Option<String>,
}

impl Store {
    /// Opens the SQLite file at `path`, and brings its tables up to date.
    pub async fn embedded(path: &Path) -> anyhow::Result<Self> {
        // SQLite gives its journals the mode of this file.
        let is_new = create_private_file(path)?.metadata()?.len() == 0;
        let file = Url::from_file_path(path).ok().context("the store's path is not absolute")?;
        let url = format!("sqlite://{}", file.path());
        let pool = |size, setup: &'static str| {
            let options = AnyPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(Duration::from_secs(60))
                .test_before_acquire(false);
            let options = options.idle_timeout(None).max_lifetime(None).after_connect(move |connection, _| {
                Box::pin(async move { sqlx::raw_sql(setup).execute(connection).await.map(drop) })
            });
            options.connect(&url)
        };
        let unusable = || format!("cannot open the store {}", path.display());
        let format = if is_new {
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"
        } else {
            "PRAGMA journal_mode = WAL"
        };
        connect_once(&url, format).await.with_context(unusable)?;
        let writer = pool(1, "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216").await?;
        schema::migrate(&writer, false).await.with_context(unusable)?;
        Ok(Self { reader: pool(4, "PRAGMA query_only = ON").await?, writer, cluster: None })
    }

    /// Connects to the PostgreSQL database at `url`, and brings its tables up to date.
    pub async fn cluster(url: &str) -> anyhow::Result<Self> {
        let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
        ensure!(is_postgres, "--store takes a URL such as postgres://USER@HOST/DATABASE; leave it out for SQLite");
        // A node that freezes in a transaction must not keep its locks from the others.
        const SETUP: &str = "SET idle_in_transaction_session_timeout = '30s'; SET client_min_messages = warning";
        let pool = || {
            let options = AnyPoolOptions::new().max_connections(4).acquire_timeout(Duration::from_secs(3));
            options.after_connect(|connection, _| {
                Box::pin(async move { sqlx::raw_sql(SETUP).execute(connection).await.map(drop) })
            })
        };
        let unreachable = "cannot connect to PostgreSQL: check that it is running, and the URL given as --store";
        let first = tokio::time::timeout(Duration::from_secs(30), connect_once(url, SETUP));
        first.await.context(unreachable)?.context(unreachable)?;
        let (reader, writer) = (pool().connect_lazy(url)?, pool().connect_lazy(url)?);
        schema::migrate(&writer, true).await?;
        Ok(Self { reader, writer, cluster: Some(url.to_owned()) })
    }

    /// The URL of the PostgreSQL database, if other nodes may share this store.
    pub fn cluster_url(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    /// For single queries that only read.
    pub fn reader(&self) -> &AnyPool {
        &self.reader
    }

    /// For several queries that must see one state of the store.
    pub async fn snapshot(&self) -> sqlx::Result<Transaction> {
        let begin = if self.cluster.is_some() { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" } else { "BEGIN" };
        self.reader.begin_with(begin).await
    }

    /// For writes that change nothing of what is served. Other writers may wait until it ends, so keep it short.
    pub async fn write(&self) -> sqlx::Result<Transaction> {
        self.writer.begin().await
    }

    /// Tells the other nodes `message` when the transaction on `connection` commits.
    pub async fn notify(&self, connection: &mut Connection, message: &str) -> sqlx::Result<()> {
        if self.cluster.is_some() {
            sqlx::query("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(message).execute(connection).await?;
        }
        Ok(())
    }

    /// Gives the space of deleted rows back to the file system. PostgreSQL reuses it by itself.
    pub async fn shrink(&self) -> sqlx::Result<()> {
        if self.cluster.is_none() {
            sqlx::raw_sql("PRAGMA incremental_vacuum(16384)").execute(&self.writer).await?;
        }
        Ok(())
    }

    pub async fn close(&self) {
        self.reader.close().await;
        self.writer.close().await;
    }
}

/// Runs `sql` on a connection of its own. A pool would retry a failure until it timed out, and so hide the cause.
async fn connect_once(url: &str, sql: &'static str) -> sqlx::Result<()> {
    sqlx::any::install_default_drivers();
    let mut connection = <Connection as sqlx::Connection>::connect(url).await?;
    sqlx::raw_sql(sql).execute(&mut connection).await?;
    sqlx::Connection::close(connection).await
}

/// The present, as the store keeps times.
pub fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

/// The time `age` ago, as the store keeps times.
pub fn ago(age: Duration) -> i64 {
    now().saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX))
}

/// A time from the store.
pub fn time(microseconds: i64) -> Timestamp {
    Timestamp::from_microsecond(microseconds).unwrap_or_default()
}
