//! A guest that calls `wasi:keyvalue` and `wasi:config`, one function for each route, with the query's `bucket`,
//! `key` and `value`. Something absent is a 404; an error is a 502 whose body names it. A list has an item a line.

use std::io::Write;
use std::time::Instant;

use routes::{Fallible, Query, describe};
use wasi::config::store as config;
use wasi::keyvalue::{atomics, batch, store};
use wasip2::http::types::{Fields, IncomingRequest, OutgoingBody, OutgoingResponse, ResponseOutparam};

wit_bindgen::generate!({ world: "storage", generate_all });

struct Storage;

wasip2::http::proxy::export!(Storage);

impl wasip2::exports::http::incoming_handler::Guest for Storage {
    fn handle(request: IncomingRequest, out: ResponseOutparam) {
        let target = request.path_with_query().unwrap();
        let (route, query) = Query::split(&target);
        let (status, bytes) = match answer(route, &query) {
            Ok(Some(bytes)) => (200, bytes),
            Ok(None) => (404, Vec::new()),
            Err(error) => (502, format!("failed: {error}").into()),
        };
        let response = OutgoingResponse::new(Fields::new());
        response.set_status_code(status).unwrap();
        let body = response.body().unwrap();
        ResponseOutparam::set(out, Ok(response));
        body.write().unwrap().write_all(&bytes).unwrap();
        OutgoingBody::finish(body, None).unwrap();
    }
}

fn answer(route: &str, query: &Query) -> Fallible<Option<Vec<u8>>> {
    match route {
        "config" => Ok(config::get(&query.text("key")).map_err(describe)?.map(Vec::from)),
        "config-all" => {
            let pairs = config::get_all().map_err(describe)?;
            Ok(list(pairs.iter().map(|(key, value)| format!("{key}={value}"))))
        }
        _ => store::open(&query.text("bucket")).and_then(|bucket| with_bucket(&bucket, route, query)).map_err(describe),
    }
}

fn with_bucket(bucket: &store::Bucket, route: &str, query: &Query) -> Result<Option<Vec<u8>>, store::Error> {
    let key = query.text("key");
    let keys: Vec<String> = query.texts("key").collect();
    // `times` repeats the value, to make large ones.
    let times = query.number("times").max(1) as usize;
    let mut values = query.all("value").map(|value| value.repeat(times));
    let done = |()| Some(Vec::new());
    Ok(match route {
        "get" => bucket.get(&key)?,
        "set" => done(bucket.set(&key, &values.next().unwrap_or_default())?),
        "set-then-get" => bucket.set(&key, &values.next().unwrap_or_default()).and_then(|()| bucket.get(&key))?,
        "delete" => done(bucket.delete(&key)?),
        "exists" => list([bucket.exists(&key)?.to_string()]),
        "keys" => list(all_keys(bucket, query.optional_number("cursor"), |_| Ok(()))?),
        "drain" => list(all_keys(bucket, None, |page| batch::delete_many(bucket, page))?),
        "increment" => list([atomics::increment(bucket, &key, query.optional_number("by").unwrap_or(1))?.to_string()]),
        "get-many" => list(batch::get_many(bucket, &keys)?.into_iter().map(|found| match found {
            Some((key, value)) => format!("{key}={}", String::from_utf8_lossy(&value)),
            None => "absent".into(),
        })),
        "set-many" => done(batch::set_many(bucket, &keys.into_iter().zip(values).collect::<Vec<_>>())?),
        "delete-many" => done(batch::delete_many(bucket, &keys)?),
        // Nanoseconds for `times` reads of a key, then for as many host calls that only return a field.
        "time-get" => {
            bucket.get(&key)?;
            let reads = time(times, || _ = bucket.get(&key));
            let response = OutgoingResponse::new(Fields::new());
            list([reads, time(times, || _ = response.status_code())])
        }
        _ => None,
    })
}

fn all_keys(
    bucket: &store::Bucket,
    mut cursor: Option<u64>,
    visit: impl Fn(&[String]) -> Result<(), store::Error>,
) -> Result<Vec<String>, store::Error> {
    let mut keys = Vec::new();
    loop {
        let page = bucket.list_keys(cursor)?;
        visit(&page.keys)?;
        keys.extend(page.keys);
        cursor = page.cursor;
        if cursor.is_none() {
            return Ok(keys);
        }
    }
}

fn time(times: usize, action: impl Fn()) -> String {
    let start = Instant::now();
    (0..times).for_each(|_| action());
    start.elapsed().as_nanos().to_string()
}

fn list(items: impl IntoIterator<Item = String>) -> Option<Vec<u8>> {
    Some(items.into_iter().collect::<Vec<_>>().join("\n").into())
}
