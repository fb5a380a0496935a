//! `wasi:keyvalue`: buckets, which the gateway keeps in the store. Warm keys are read from their shelves.

use super::{Host, exchange, reactor};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use isolation::domain::View;
use protocol::{BucketError, BucketReply, BucketRequest, MAX_BUCKET_MESSAGE, Up, Value, shelf};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use wasmtime::component::{ComponentType, Linker, Lower, Resource, ResourceType};

const VERSION: &str = "0.2.0-draft";

/// A handle's number is the bucket's place in the function's list, so it needs no table.
struct Bucket;
type Handle = Resource<Bucket>;

#[derive(ComponentType, Lower)]
#[component(variant)]
enum Error {
    #[component(name = "no-such-store")]
    NoSuchStore,
    #[component(name = "access-denied")]
    AccessDenied,
    #[component(name = "other")]
    Other(String),
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct KeyResponse {
    keys: Vec<String>,
    cursor: Option<u64>,
}

/// The last key before each cursor that the call has been given, by bucket and cursor.
pub type Bookmarks = BTreeMap<(u32, u64), String>;

/// The shelves of the function's first buckets, in order.
static SHELVES: OnceLock<Vec<View>> = OnceLock::new();

/// Maps the shelves, which must come before the snapshot, and closes their descriptors.
pub fn map_shelves(descriptors: Vec<OwnedFd>) -> std::io::Result<()> {
    let views = descriptors.into_iter().map(View::read_only).collect::<Result<_, _>>()?;
    SHELVES.get_or_init(|| views);
    Ok(())
}

pub fn add(linker: &mut Linker<Host>) -> wasmtime::Result<()> {
    let mut store = linker.instance(&format!("wasi:keyvalue/store@{VERSION}"))?;
    store.resource("bucket", ResourceType::host::<Bucket>(), |_, _| Ok(()))?;
    store.func_wrap("open", |store, (name,): (String,)| {
        let place = store.data().load.buckets.iter().position(|bucket| *bucket == name);
        Ok((place.map(|place| Handle::new_own(place as u32)).ok_or(Error::NoSuchStore),))
    })?;
    store.func_wrap("[method]bucket.get", |_, (bucket, key): (Handle, String)| Ok((get(&bucket, key),)))?;
    store.func_wrap("[method]bucket.exists", |_, (bucket, key): (Handle, String)| {
        Ok((get(&bucket, key).map(|value| value.is_some()),))
    })?;
    store.func_wrap("[method]bucket.set", |_, (bucket, key, value): (Handle, String, Vec<u8>)| {
        Ok((write(&bucket, [(key, Some(value))]),))
    })?;
    store.func_wrap("[method]bucket.delete", |_, (bucket, key): (Handle, String)| {
        Ok((write(&bucket, [(key, None)]),))
    })?;
    store.func_wrap("[method]bucket.list-keys", |mut store, (bucket, cursor): (Handle, Option<u64>)| {
        Ok((list(&mut store.data_mut().bookmarks, &bucket, cursor.unwrap_or(0)),))
    })?;

    let mut atomics = linker.instance(&format!("wasi:keyvalue/atomics@{VERSION}"))?;
    atomics.func_wrap("increment", |_, (bucket, key, delta): (Handle, String, u64)| {
        Ok((ask(&bucket, &BucketRequest::Increment { key, delta }, |reply| match reply {
            BucketReply::Number(number) => Some(number),
            _ => None,
        }),))
    })?;

    let mut batch = linker.instance(&format!("wasi:keyvalue/batch@{VERSION}"))?;
    batch.func_wrap("get-many", |_, (bucket, keys): (Handle, Vec<String>)| {
        let pair = |(key, value): (String, Option<Vec<u8>>)| Some((key, value?));
        Ok((get_many(&bucket, keys.clone()).map(|values| keys.into_iter().zip(values).map(pair).collect::<Vec<_>>()),))
    })?;
    batch.func_wrap("set-many", |_, (bucket, pairs): (Handle, Vec<(String, Vec<u8>)>)| {
        Ok((write(&bucket, pairs.into_iter().map(|(key, value)| (key, Some(value)))),))
    })?;
    batch.func_wrap("delete-many", |_, (bucket, keys): (Handle, Vec<String>)| {
        Ok((write(&bucket, keys.into_iter().map(|key| (key, None))),))
    })
}

fn get(bucket: &Handle, key: String) -> Result<Option<Vec<u8>>, Error> {
    Ok(get_many(bucket, vec![key])?.pop().flatten())
}

fn get_many(bucket: &Handle, keys: Vec<String>) -> Result<Vec<Option<Vec<u8>>>, Error> {
    // A value that was read while the function started would be frozen into its snapshot.
    let view = SHELVES.get().and_then(|shelves| shelves.get(bucket.rep() as usize)).filter(|_| exchange::is_in_call());
    if let Some(values) = view.and_then(|view| shelf::read(view, &keys)) {
        return Ok(values);
    }
    ask(bucket, &BucketRequest::Get(keys), |reply| match reply {
        BucketReply::Values(values) => Some(values.into_iter().map(|value| value.map(Value::into_vec)).collect()),
        _ => None,
    })
}

/// A cursor counts keys, so any call can use it. The call that got it carries on from its key instead, which takes no
/// longer for a later page, and misses nothing when earlier keys are deleted.
fn list(bookmarks: &mut Bookmarks, bucket: &Handle, cursor: u64) -> Result<KeyResponse, Error> {
    let after = bookmarks.get(&(bucket.rep(), cursor)).cloned();
    let skip = if after.is_some() { 0 } else { cursor };
    let (keys, has_more) = ask(bucket, &BucketRequest::List { after, skip }, |reply| match reply {
        BucketReply::Keys { keys, has_more } => Some((keys, has_more)),
        _ => None,
    })?;
    let cursor = has_more.then(|| cursor + keys.len() as u64);
    bookmarks.extend(cursor.map(|cursor| (bucket.rep(), cursor)).zip(keys.last().cloned()));
    Ok(KeyResponse { keys, cursor })
}

fn write(bucket: &Handle, changes: impl IntoIterator<Item = (String, Option<Vec<u8>>)>) -> Result<(), Error> {
    let changes = changes.into_iter().map(|(key, value)| (key, value.map(Value::from)));
    ask(bucket, &BucketRequest::Write(changes.collect()), |_| Some(()))
}

/// Sends a request to the gateway, and waits for the kind of reply that `pick` takes.
fn ask<T>(bucket: &Handle, request: &BucketRequest, pick: impl FnOnce(BucketReply) -> Option<T>) -> Result<T, Error> {
    let request = protocol::encode_large(request);
    if request.len() > MAX_BUCKET_MESSAGE {
        return Err(Error::Other(format!("a batch may hold {MAX_BUCKET_MESSAGE} bytes at the most")));
    }
    let body = Full::new(Bytes::from(request)).map_err(Into::into).boxed_unsync();
    let reply = exchange::open(|exchange| Up::Bucket(exchange, bucket.rep() as u16), &[], body)
        .map_err(|_| Error::Other("buckets can't be used while the function starts".into()))?;
    let reply = reactor::block_on(reply.collect()).ok().and_then(Result::ok);
    let unanswered = || Error::Other("the store didn't answer".into());
    match reply.and_then(|reply| protocol::decode(reply.to_bytes().into())).ok_or_else(unanswered)?.0 {
        Ok(reply) => pick(reply).ok_or_else(unanswered),
        Err(BucketError::AccessDenied) => Err(Error::AccessDenied),
        Err(BucketError::Other(cause)) => Err(Error::Other(cause)),
    }
}
