//! The store's tables, and the migrations that make them.

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, AssertSqlSafe, SqlSafeStr};

/// In order. A released migration never changes. Columns are `BIGINT`, `TEXT` or `BLOB`, and a table comes after
/// those that it refers to.
pub const MIGRATIONS: &[(&str, &str)] = &[
    ("platform", include_str!("../../migrations/0001_platform.sql")),
    ("billing", include_str!("../../migrations/0002_billing.sql")),
    ("dashboard", include_str!("../../migrations/0003_dashboard.sql")),
];

/// Tables about the running nodes, which mean nothing in another place or at another time.
const TRANSIENT: [&str; 5] = ["change_counter", "changes", "findings", "history", "nodes"];

/// Applies the migrations that the store lacks. On PostgreSQL, a lock makes nodes that start together take turns.
pub async fn migrate(pool: &AnyPool, postgres: bool) -> anyhow::Result<()> {
    let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, sql), number)| {
        // Text sorts by its bytes in both stores, so that ranges and pages agree.
        let sql = match postgres {
            true => sql.replace(" BLOB", " BYTEA").replace(" TEXT", " TEXT COLLATE \"C\""),
            false => sql.to_owned(),
        };
        Migration::new(number, name.into(), MigrationType::Simple, AssertSqlSafe(sql).into_sql_str(), false)
    });
    let migrator = Migrator::with_migrations(migrations.collect());
    match migrator.run_direct(None, &mut *pool.acquire().await?, false).await {
        Err(MigrateError::VersionMissing(_)) => anyhow::bail!("a newer linguine has used this store: upgrade this one"),
        result => Ok(result?),
    }
}

/// The tables that a backup holds, each after those that it refers to.
pub fn lasting_tables() -> Vec<&'static str> {
    let definitions = MIGRATIONS.iter().flat_map(|(_, sql)| sql.split("CREATE TABLE ").skip(1));
    definitions.filter_map(|rest| rest.split([' ', '(']).next()).filter(|name| !TRANSIENT.contains(name)).collect()
}
