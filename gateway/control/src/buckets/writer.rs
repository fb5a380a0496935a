//! Group commit: the writes that arrive during one commit share the next, and so its wait for the disk.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use protocol::BucketReply;
use tokio::sync::{Notify, oneshot};

use super::Buckets;
use crate::error::{Error, Result, refusal, refuse};
use crate::store::Connection;
use crate::tenants::{self, Standing};

/// What an entry counts toward its tenant's storage, besides its key and value.
const ENTRY_BYTES: usize = 64;
/// The weight of one transaction, and of one tenant's waiting writes.
const GROUP_WEIGHT: usize = 4 << 20;
const BACKLOG_WEIGHT: usize = 128 << 20;
/// Writing a key takes about as long as writing this many bytes.
const KEY_WEIGHT: usize = 8 << 10;

pub enum Write {
    Set(Vec<(String, Option<Vec<u8>>)>),
    Increment { key: String, delta: u64 },
}

struct Job {
    bucket: String,
    write: Write,
    weight: usize,
    reply: oneshot::Sender<Result<BucketReply>>,
}

#[derive(Default)]
struct Backlog {
    tenant: String,
    jobs: VecDeque<Job>,
    weight: usize,
}

/// Waiting writes. Tenants take turns, so that one's backlog does not delay the others.
#[derive(Default)]
pub struct Queue {
    backlogs: Mutex<VecDeque<Backlog>>,
    filled: Notify,
}

impl Queue {
    pub async fn submit(&self, bucket: &str, write: Write) -> Result<BucketReply> {
        let (reply, answer) = oneshot::channel();
        let weight = match &write {
            Write::Set(entries) => {
                entries.iter().map(|(_, value)| KEY_WEIGHT + value.as_ref().map_or(0, Vec::len)).sum()
            }
            Write::Increment { .. } => KEY_WEIGHT,
        };
        self.push(Job { bucket: bucket.to_owned(), write, weight, reply })?;
        answer.await.context("the bucket writer has stopped")?
    }

    fn push(&self, job: Job) -> Result<()> {
        let tenant = job.bucket.split('/').next().unwrap_or_default();
        let mut backlogs = self.backlogs.lock();
        let place = backlogs.iter().position(|backlog| backlog.tenant == tenant).unwrap_or_else(|| {
            backlogs.push_back(Backlog { tenant: tenant.to_owned(), ..Backlog::default() });
            backlogs.len() - 1
        });
        let backlog = &mut backlogs[place];
        if backlog.weight >= BACKLOG_WEIGHT {
            refuse!(TOO_MANY_REQUESTS, "too many of the tenant's writes are waiting for the store: try again shortly");
        }
        backlog.weight += job.weight;
        backlog.jobs.push_back(job);
        self.filled.notify_one();
        Ok(())
    }

    /// The next transaction's jobs, by tenant.
    fn take(&self) -> BTreeMap<String, Vec<Job>> {
        let (mut backlogs, mut group, mut weight) = (self.backlogs.lock(), BTreeMap::<_, Vec<_>>::new(), 0);
        while weight < GROUP_WEIGHT
            && let Some(mut backlog) = backlogs.pop_front()
        {
            let Some(job) = backlog.jobs.pop_front() else { continue };
            backlog.weight -= job.weight;
            // The write of a call that has ended was never acknowledged.
            if !job.reply.is_closed() {
                weight += job.weight;
                group.entry(backlog.tenant.clone()).or_default().push(job);
            }
            backlogs.push_back(backlog);
        }
        group
    }
}

pub async fn run(buckets: Arc<Buckets>) {
    loop {
        let group = buckets.queue.take();
        if group.is_empty() {
            buckets.queue.filled.notified().await;
            continue;
        }
        let committed = commit(&buckets, &group).await;
        let replies = group.into_values().flatten().map(|job| job.reply);
        match committed {
            Ok(results) => replies.zip(results).for_each(|(reply, result)| drop(reply.send(result))),
            Err(error) => {
                let (status, cause) = error.disclose();
                replies.for_each(|reply| drop(reply.send(Err(Error::Refused(status, cause.clone())))));
            }
        }
    }
}

/// Runs the jobs in one transaction. One that is refused changes nothing, and leaves the others unharmed.
async fn commit(buckets: &Buckets, group: &BTreeMap<String, Vec<Job>>) -> Result<Vec<Result<BucketReply>>> {
    let (mut db, mut results) = (buckets.store.write().await?, Vec::new());
    // Every node locks tenants in order of name, so none waits for another in a circle.
    for (tenant, jobs) in group {
        let standing = match tenants::add_stored(&mut db, &buckets.limits, tenant, 0).await {
            Err(Error::Refused(http::StatusCode::NOT_FOUND, _)) => {
                results.extend(jobs.iter().map(|_| Err(gone())));
                continue;
            }
            standing => standing?,
        };
        let mut draft = Draft { standing, buckets: BTreeMap::new() };
        for job in jobs {
            draft.read(&mut db, job).await?;
            results.push(draft.apply(job));
        }
        draft.save(&mut db, buckets, tenant).await?;
    }
    db.commit().await?;
    Ok(results)
}

fn gone() -> Error {
    refusal!(NOT_FOUND, "the bucket has been deleted")
}

/// The entries of one tenant that a transaction touches. A key written many times is read and saved once.
struct Draft<'a> {
    standing: Standing,
    /// `None` for a bucket that does not exist.
    buckets: BTreeMap<&'a str, Option<Entries<'a>>>,
}

#[derive(Default)]
struct Entries<'a> {
    values: BTreeMap<&'a str, Option<Vec<u8>>>,
    changed: std::collections::BTreeSet<&'a str>,
    growth: i64,
}

fn size(key: &str, value: &Option<Vec<u8>>) -> i64 {
    value.as_ref().map_or(0, |value| ENTRY_BYTES + key.len() + value.len()) as i64
}

impl<'a> Draft<'a> {
    /// Reads what `job` will replace.
    async fn read(&mut self, db: &mut Connection, job: &'a Job) -> Result<()> {
        if let Entry::Vacant(place) = self.buckets.entry(&job.bucket) {
            let exists = sqlx::query("SELECT id FROM buckets WHERE id = $1").bind(&job.bucket);
            place.insert(exists.fetch_optional(&mut *db).await?.map(|_| Entries::default()));
        }
        let Some(Some(entries)) = self.buckets.get_mut(job.bucket.as_str()) else { return Ok(()) };
        let keys = match &job.write {
            Write::Set(pairs) => pairs.iter().map(|(key, _)| key).collect(),
            Write::Increment { key, .. } => vec![key],
        };
        for key in keys {
            if let Entry::Vacant(place) = entries.values.entry(key) {
                place.insert(super::value(db, &job.bucket, key).await?);
            }
        }
        Ok(())
    }

    fn apply(&mut self, job: &'a Job) -> Result<BucketReply> {
        let entries = self.buckets.get_mut(job.bucket.as_str()).and_then(Option::as_mut).ok_or_else(gone)?;
        let (new, reply): (BTreeMap<&str, _>, _) = match &job.write {
            Write::Set(pairs) => {
                (pairs.iter().map(|(key, value)| (&**key, value.clone())).collect(), BucketReply::Done)
            }
            Write::Increment { key, delta } => {
                let sum = add(entries.values[key.as_str()].as_deref(), *delta)?;
                ([(key.as_str(), Some(sum.to_string().into_bytes()))].into(), BucketReply::Number(sum))
            }
        };
        let growth = new.iter().map(|(key, value)| size(key, value) - size(key, &entries.values[key])).sum();
        self.standing.check_room(growth)?;
        self.standing.stored = self.standing.stored.saturating_add_signed(growth);
        entries.growth += growth;
        entries.changed.extend(new.keys());
        entries.values.extend(new);
        Ok(reply)
    }

    async fn save(self, db: &mut Connection, buckets: &Buckets, tenant: &str) -> Result<()> {
        for (id, entries) in self.buckets {
            let Some(Entries { mut values, changed, growth }) = entries else { continue };
            for key in changed {
                let write = match values.remove(key).flatten() {
                    Some(value) => sqlx::query(
                        "INSERT INTO entries (value, bucket, key) VALUES ($1, $2, $3)
                         ON CONFLICT (bucket, key) DO UPDATE SET value = excluded.value",
                    )
                    .bind(value),
                    None => sqlx::query("DELETE FROM entries WHERE bucket = $1 AND key = $2"),
                };
                write.bind(id).bind(key.as_bytes()).execute(&mut *db).await?;
            }
            if growth != 0 {
                let grow = sqlx::query("UPDATE buckets SET bytes = bytes + $2 WHERE id = $1");
                grow.bind(id).bind(growth).execute(&mut *db).await?;
                tenants::add_stored(db, &buckets.limits, tenant, growth).await?;
            }
            buckets.announce(db, id).await?;
        }
        Ok(())
    }
}

fn add(value: Option<&[u8]>, delta: u64) -> Result<u64> {
    let Some(number) = str::from_utf8(value.unwrap_or(b"0")).ok().and_then(|text| text.trim().parse::<u64>().ok())
    else {
        refuse!(CONFLICT, "the key's value is not a whole number in decimal: delete the key, or use another");
    };
    number.checked_add(delta).ok_or_else(|| refusal!(CONFLICT, "the sum does not fit in 64 bits"))
}
