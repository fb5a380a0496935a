//! Buckets: a tenant's named sets of keys and values, and which functions may open them.
//!
//! A bucket's id is `TENANT/RANDOM`, so that one made again under an old name shares nothing with the old one.

mod api;
mod draft;
mod writer;

use protocol::{BucketReply, BucketRequest, MAX_KEY_BYTES, MAX_KEYS, MAX_VALUE_BYTES, Value};
use tenant_sdk::Name;
use tenant_sdk::api::TenantLimits;

pub use self::api::routes;
pub use self::writer::run;
use self::writer::{Queue, Write};
use crate::Control;
use crate::error::{Result, refuse};
use crate::store::{Change, Connection, Store};

const MAX_BUCKETS: i64 = 10_000;
/// What an entry counts toward its tenant's storage, besides its key and value.
const ENTRY_BYTES: usize = 64;
/// Bytes of values in one request or reply.
const MAX_BATCH_BYTES: usize = 16 << 20;

pub struct Buckets {
    store: Store,
    node: String,
    limits: TenantLimits,
    queue: Queue,
}

impl Buckets {
    pub fn new(store: Store, node: String, limits: TenantLimits) -> Self {
        Self { store, node, limits, queue: Queue::default() }
    }

    /// Runs a request. A write is durable on return.
    pub async fn run(&self, id: &str, request: BucketRequest) -> Result<BucketReply> {
        match request {
            BucketRequest::Get(keys) => self.get(id, &keys).await.map(BucketReply::Values),
            BucketRequest::Write(entries) => {
                check_keys(entries.iter().map(|(key, _)| key))?;
                let sizes = entries.iter().map(|(_, value)| value.as_deref().map_or(0, Vec::len));
                if sizes.clone().any(|size| size > MAX_VALUE_BYTES) {
                    refuse!(PAYLOAD_TOO_LARGE, "a value holds at most 1MiB: split it over several keys");
                }
                check_batch(sizes.sum())?;
                self.queue.submit(id, Write::Set(entries)).await
            }
            BucketRequest::Increment { key, delta } => {
                check_keys([&key].into_iter())?;
                self.queue.submit(id, Write::Increment { key, delta }).await
            }
            BucketRequest::List { after, skip } => {
                check_keys(after.iter())?;
                let mut keys = self.keys(id, after.as_deref(), skip, MAX_KEYS as i64 + 1).await?;
                let has_more = keys.len() > MAX_KEYS;
                keys.truncate(MAX_KEYS);
                Ok(BucketReply::Keys { keys, has_more })
            }
        }
    }

    async fn get(&self, id: &str, keys: &[String]) -> Result<Vec<Option<Value>>> {
        check_keys(keys.iter())?;
        if let [key] = keys {
            return Ok(vec![value(&mut *self.store.reader().acquire().await?, id, key).await?.map(Value::from)]);
        }
        let (mut db, mut values, mut bytes) = (self.store.snapshot().await?, Vec::new(), 0);
        for key in keys {
            let value = value(&mut db, id, key).await?;
            bytes += value.as_ref().map_or(0, Vec::len);
            check_batch(bytes)?;
            values.push(value.map(Value::from));
        }
        Ok(values)
    }

    /// Up to `count` keys in byte order, from `skip` keys past `after`.
    async fn keys(&self, id: &str, after: Option<&str>, skip: u64, count: i64) -> Result<Vec<String>> {
        let first = after.map(|key| [key.as_bytes(), &[0]].concat()).unwrap_or_default();
        let keys = sqlx::query_scalar::<_, Vec<u8>>(
            "SELECT key FROM entries WHERE bucket = $1 AND key >= $2 ORDER BY key LIMIT $3 OFFSET $4",
        );
        let keys = keys.bind(id).bind(first).bind(count).bind(skip.min(1 << 62) as i64);
        Ok(keys.fetch_all(self.store.reader()).await?.iter().map(|key| String::from_utf8_lossy(key).into()).collect())
    }

    /// Counts what a transaction adds to a bucket, and tells the other nodes, when it commits, that their copies of the
    /// bucket's keys are stale.
    async fn note_change(&self, db: &mut Connection, tenant: &str, id: &str, growth: i64) -> Result<()> {
        if growth != 0 {
            let grow = sqlx::query("UPDATE buckets SET bytes = bytes + $2 WHERE id = $1");
            grow.bind(id).bind(growth).execute(&mut *db).await?;
            crate::tenants::add_stored(db, &self.limits, tenant, growth).await?;
        }
        Ok(self.store.notify(db, &format!("bucket {} {id}", self.node)).await?)
    }
}

async fn value(db: &mut Connection, id: &str, key: &str) -> Result<Option<Vec<u8>>> {
    let value = sqlx::query_scalar("SELECT value FROM entries WHERE bucket = $1 AND key = $2");
    Ok(value.bind(id).bind(key.as_bytes()).fetch_optional(db).await?)
}

fn check_keys<'a>(mut keys: impl Iterator<Item = &'a String>) -> Result<()> {
    if keys.any(|key| key.len() > MAX_KEY_BYTES) {
        refuse!(PAYLOAD_TOO_LARGE, "a key holds at most {MAX_KEY_BYTES} bytes: use a shorter one");
    }
    Ok(())
}

fn check_batch(bytes: usize) -> Result<()> {
    if bytes > MAX_BATCH_BYTES {
        refuse!(PAYLOAD_TOO_LARGE, "a batch holds at most 16MiB of values: split it");
    }
    Ok(())
}

async fn find(db: &mut Connection, tenant: &str, name: &str) -> Result<Option<String>> {
    let id = sqlx::query_scalar("SELECT id FROM buckets WHERE tenant = $1 AND name = $2");
    Ok(id.bind(tenant).bind(name).fetch_optional(db).await?)
}

/// The id of a bucket, which is made if it does not exist.
async fn create(change: &mut Change, tenant: &str, name: &str) -> Result<String> {
    if let Some(id) = find(change.db(), tenant, name).await? {
        return Ok(id);
    }
    let count = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM buckets WHERE tenant = $1").bind(tenant);
    if count.fetch_one(change.db()).await? >= MAX_BUCKETS {
        refuse!(
            CONFLICT,
            "a tenant has at most {MAX_BUCKETS} buckets: delete some with `linguine kv delete NAME --all`"
        );
    }
    let id = format!("{tenant}/{}", crate::random_hex(8));
    let insert = sqlx::query("INSERT INTO buckets (id, tenant, name) VALUES ($1, $2, $3)");
    insert.bind(&id).bind(tenant).bind(name).execute(change.db()).await?;
    Ok(id)
}

async fn owner(db: &mut Connection, id: &str) -> Result<Option<String>> {
    let owner = sqlx::query_scalar("SELECT function FROM grants WHERE bucket = $1 AND access = 'own'");
    Ok(owner.bind(id).fetch_optional(db).await?)
}

async fn set_access(change: &mut Change, tenant: &str, function: &str, id: &str, access: &str) -> Result<()> {
    let grant = sqlx::query(
        "INSERT INTO grants VALUES ($1, $2, $3, $4) ON CONFLICT (tenant, function, bucket) DO UPDATE SET access = $4",
    );
    grant.bind(tenant).bind(function).bind(id).bind(access).execute(change.db()).await?;
    Ok(())
}

/// Makes a function the owner of those buckets in its manifest that have none. Returns a warning for each of the
/// others that it has not been granted.
pub async fn declare(change: &mut Change, tenant: &str, function: &str, buckets: &[Name]) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for name in buckets {
        let id = create(change, tenant, name).await?;
        let granted = sqlx::query("SELECT access FROM grants WHERE tenant = $1 AND function = $2 AND bucket = $3");
        if granted.bind(tenant).bind(function).bind(&id).fetch_optional(change.db()).await?.is_some() {
            continue;
        }
        match owner(change.db(), &id).await? {
            None => set_access(change, tenant, function, &id, "own").await?,
            Some(owner) => warnings.push(format!(
                "the bucket {name} belongs to {owner}, so {function} cannot open it until you run `linguine kv grant \
                 {name} {function}`, with --write if it writes"
            )),
        }
    }
    Ok(warnings)
}

/// Has the gateway forget what it has read of any bucket.
pub async fn all_changed(control: &Control, db: &mut Connection) -> Result<()> {
    for id in sqlx::query_scalar::<_, String>("SELECT id FROM buckets").fetch_all(db).await? {
        control.gateway.bucket_changed(&id);
    }
    Ok(())
}
