//! Keeping SQLite's write-ahead log short.
//!
//! SQLite starts the log over only at a moment when nobody reads. Reads that overlap without a break would let it fill
//! the disk, so here writers wait for them once it is long.

use std::path::PathBuf;
use std::time::Duration;

use sqlx::Row;

use super::Store;

/// The log is cut each time it has grown by this much.
const GROWTH: u64 = 64 << 20;
const PERIOD: Duration = Duration::from_millis(250);

/// `path` is the log's.
pub async fn keep_short(store: Store, path: PathBuf) {
    let length = || path.metadata().map_or(0, |file| file.len());
    let mut floor = 0;
    loop {
        tokio::time::sleep(PERIOD).await;
        floor = floor.min(length());
        if length() > floor + GROWTH {
            if let Err(error) = cut(&store).await {
                tracing::warn!("cannot shorten the store's log: {error}");
            }
            floor = length();
        }
    }
}

/// A reader that takes over a second, as a backup does, makes it leave the log as it is.
async fn cut(store: &Store) -> sqlx::Result<()> {
    let mut db = store.writer.acquire().await?;
    // One long attempt wouldn't do: it can wait for a place that new readers keep taking, unaware that they are new.
    for _ in 0..10 {
        let attempt = "PRAGMA busy_timeout = 100; PRAGMA wal_checkpoint(TRUNCATE)";
        let rows = sqlx::raw_sql(attempt).fetch_all(&mut *db).await;
        sqlx::raw_sql("PRAGMA busy_timeout = 5000").execute(&mut *db).await?;
        if rows?.last().is_some_and(|row| matches!(row.try_get::<i64, _>("busy"), Ok(0))) {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn the_log_is_cut_although_somebody_is_always_reading() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::embedded(&folder.path().join("store.db")).await.unwrap();
        let path = folder.path().join("store.db-wal");
        let run = async |sql| sqlx::raw_sql(sql).execute(&store.writer).await.unwrap();
        let read = async |store: &Store| {
            let mut snapshot = store.snapshot().await.unwrap();
            sqlx::raw_sql("SELECT COUNT(*) FROM filler").execute(&mut *snapshot).await.unwrap();
            snapshot
        };
        run("CREATE TABLE filler (bytes BLOB)").await;
        let mut reader = read(&store).await;
        while path.metadata().unwrap().len() <= GROWTH {
            run("INSERT INTO filler VALUES (zeroblob(8000000))").await;
            reader = read(&store).await;
        }

        tokio::spawn(keep_short(store.clone(), path.clone()));
        let relay = async {
            while path.metadata().unwrap().len() > 0 {
                reader = read(&store).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(90), relay).await.unwrap();
    }
}
