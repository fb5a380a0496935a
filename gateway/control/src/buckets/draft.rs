//! What one transaction does to one tenant's entries. A key that is written many times is saved once.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use protocol::BucketReply;

use super::writer::Write;
use super::{Buckets, ENTRY_BYTES};
use crate::error::{Error, Result, refusal, refuse};
use crate::store::Connection;
use crate::tenants::Standing;

pub struct Draft<'a> {
    standing: Standing,
    /// `None` for a bucket that does not exist.
    buckets: BTreeMap<&'a str, Option<Entries<'a>>>,
}

/// New values by key, with `None` for a deletion.
type Changes<'a> = BTreeMap<&'a str, Option<Cow<'a, [u8]>>>;

#[derive(Default)]
struct Entries<'a> {
    changes: Changes<'a>,
    growth: i64,
}

pub fn gone() -> Error {
    refusal!(NOT_FOUND, "the bucket has been deleted")
}

impl<'a> Draft<'a> {
    pub fn new(standing: Standing) -> Self {
        Self { standing, buckets: BTreeMap::new() }
    }

    /// The outer error is the store's. The inner one refuses this write alone, which then changes nothing.
    pub async fn apply(&mut self, db: &mut Connection, id: &'a str, write: &'a Write) -> Result<Result<BucketReply>> {
        let entries = match self.buckets.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let exists = sqlx::query("SELECT id FROM buckets WHERE id = $1").bind(id);
                place.insert(exists.fetch_optional(&mut *db).await?.map(|_| Entries::default()))
            }
        };
        let Some(entries) = entries else { return Ok(Err(gone())) };
        let (changes, replaced, reply): (Changes<'a>, i64, _) = match write {
            Write::Set(pairs) => {
                let changes = pairs.iter().map(|(key, value)| (&**key, value.as_deref().map(Cow::from)));
                let (changes, mut replaced) = (Changes::from_iter(changes), 0);
                for key in changes.keys() {
                    replaced += size(key, entries.length(db, id, key).await?);
                }
                (changes, replaced, BucketReply::Done)
            }
            Write::Increment { key, delta } => {
                let old = entries.value(db, id, key).await?;
                let sum = match add(old.as_deref(), *delta) {
                    Ok(sum) => sum,
                    Err(refusal) => return Ok(Err(refusal)),
                };
                let changes = [(&**key, Some(sum.to_string().into_bytes().into()))].into();
                (changes, size(key, old.as_ref().map(Vec::len)), BucketReply::Number(sum))
            }
        };
        let written: i64 = changes.iter().map(|(key, value)| size(key, value.as_deref().map(<[u8]>::len))).sum();
        let growth = written - replaced;
        Ok(self.standing.check_room(growth).map(|()| {
            self.standing.stored = self.standing.stored.saturating_add_signed(growth);
            entries.growth += growth;
            entries.changes.extend(changes);
            reply
        }))
    }

    pub async fn save(self, db: &mut Connection, buckets: &Buckets, tenant: &str) -> Result<()> {
        for (id, entries) in self.buckets {
            let Some(Entries { changes, growth }) = entries else { continue };
            for (key, value) in changes {
                let write = match value {
                    Some(value) => sqlx::query(
                        "INSERT INTO entries (value, bucket, key) VALUES ($1, $2, $3)
                         ON CONFLICT (bucket, key) DO UPDATE SET value = excluded.value",
                    )
                    .bind(value.into_owned()),
                    None => sqlx::query("DELETE FROM entries WHERE bucket = $1 AND key = $2"),
                };
                write.bind(id).bind(key.as_bytes()).execute(&mut *db).await?;
            }
            buckets.note_change(db, tenant, id, growth).await?;
        }
        Ok(())
    }
}

impl Entries<'_> {
    async fn value(&self, db: &mut Connection, id: &str, key: &str) -> Result<Option<Vec<u8>>> {
        match self.changes.get(key) {
            Some(value) => Ok(value.as_deref().map(Vec::from)),
            None => super::value(db, id, key).await,
        }
    }

    /// The value's length, without reading it: the values that one batch replaces may add up to a gigabyte.
    async fn length(&self, db: &mut Connection, id: &str, key: &str) -> Result<Option<usize>> {
        if let Some(value) = self.changes.get(key) {
            return Ok(value.as_deref().map(<[u8]>::len));
        }
        let length = sqlx::query_scalar::<_, i64>(
            "SELECT CAST(length(value) AS BIGINT) FROM entries WHERE bucket = $1 AND key = $2",
        );
        Ok(length.bind(id).bind(key.as_bytes()).fetch_optional(db).await?.map(|length| length as usize))
    }
}

fn size(key: &str, length: Option<usize>) -> i64 {
    length.map_or(0, |length| ENTRY_BYTES + key.len() + length) as i64
}

fn add(value: Option<&[u8]>, delta: u64) -> Result<u64> {
    let Some(number) = str::from_utf8(value.unwrap_or(b"0")).ok().and_then(|text| text.trim().parse::<u64>().ok())
    else {
        refuse!(CONFLICT, "the key's value is not a whole number in decimal: delete the key, or use another");
    };
    number.checked_add(delta).ok_or_else(|| refusal!(CONFLICT, "the sum does not fit in 64 bits"))
}
