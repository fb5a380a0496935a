//! Numbered changes to what is served.

use serde::{Deserialize, Serialize};

use super::{Connection, Store, Transaction};
use crate::error::Result;

/// A node that is further behind than this many changes reads everything again.
const CHANGES_KEPT: i64 = 10_000;

/// What a change touched, and so what each node must read again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    Everything,
    /// A tenant's standing and limits, and so all its functions.
    Tenant(String),
    /// A function's versions, secrets and grants.
    Function(String, String),
    /// The tokens of a tenant, or those of none.
    Tokens(Option<String>),
    Routes,
}

/// A transaction that changes what is served. Only one is open at a time in a whole cluster, so what it reads of
/// other changes stays true until it ends.
pub struct Change {
    transaction: Transaction,
    number: i64,
    subjects: Vec<Subject>,
}

impl Store {
    pub async fn change(&self) -> Result<Change> {
        let mut transaction = self.write().await?;
        let next = sqlx::query_scalar("UPDATE change_counter SET last = last + 1 RETURNING last");
        Ok(Change { number: next.fetch_one(&mut *transaction).await?, transaction, subjects: Vec::new() })
    }
}

impl Change {
    pub fn db(&mut self) -> &mut Connection {
        &mut self.transaction
    }

    pub fn touch(&mut self, subject: Subject) {
        self.subjects.push(subject);
    }

    pub fn touch_function(&mut self, tenant: &str, name: &str) {
        self.touch(Subject::Function(tenant.to_owned(), name.to_owned()));
    }

    /// Makes the change durable, and returns its number and subjects. `Control::publish` also waits for the nodes.
    pub async fn commit(mut self, store: &Store) -> Result<(i64, Vec<Subject>)> {
        let record = sqlx::query("INSERT INTO changes VALUES ($1, $2)").bind(self.number);
        record.bind(serde_json::to_string(&self.subjects)?).execute(self.db()).await?;
        let forget = sqlx::query("DELETE FROM changes WHERE number <= $1").bind(self.number - CHANGES_KEPT);
        forget.execute(self.db()).await?;
        store.notify(self.db(), "change").await?;
        self.transaction.commit().await?;
        Ok((self.number, self.subjects))
    }

    /// The number of the latest change, and what has changed after the one numbered `applied`.
    pub async fn since(db: &mut Connection, applied: Option<i64>) -> Result<(i64, Vec<Subject>)> {
        let latest: i64 = sqlx::query_scalar("SELECT last FROM change_counter").fetch_one(&mut *db).await?;
        // A counter that went backwards is a database that was restored or failed over.
        let Some(applied) = applied.filter(|applied| (0..=CHANGES_KEPT).contains(&(latest - applied))) else {
            return Ok((latest, vec![Subject::Everything]));
        };
        let mut subjects = Vec::new();
        if applied < latest {
            let changes = sqlx::query_scalar::<_, String>("SELECT subjects FROM changes WHERE number > $1");
            for change in changes.bind(applied).fetch_all(db).await? {
                subjects.extend(serde_json::from_str::<Vec<Subject>>(&change)?);
            }
        }
        Ok((latest, subjects))
    }
}
