//! Group commit: the writes that arrive during one commit share the next, and so its wait for the disk.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use protocol::{BucketReply, Value};
use tokio::sync::{Notify, oneshot};

use super::Buckets;
use super::draft::{Draft, gone};
use crate::error::{Error, Result, refuse};
use crate::tenants;

/// The weight of one transaction, and of one tenant's waiting writes.
const GROUP_WEIGHT: usize = 4 << 20;
const BACKLOG_WEIGHT: usize = 128 << 20;
/// Writing a key takes about as long as writing this many bytes.
const KEY_WEIGHT: usize = 8 << 10;

pub enum Write {
    Set(Vec<(String, Option<Value>)>),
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
                entries.iter().map(|(_, value)| KEY_WEIGHT + value.as_deref().map_or(0, Vec::len)).sum()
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
        let mut draft = Draft::new(standing);
        for job in jobs {
            results.push(draft.apply(&mut db, &job.bucket, &job.write).await?);
        }
        draft.save(&mut db, buckets, tenant).await?;
    }
    db.commit().await?;
    Ok(results)
}
