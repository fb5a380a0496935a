//! Resumable calls: one run for each key, which retries join, resume, or get the remembered response of.
//!
//! A task owns each run. It reads the response into memory, so a run outlives the request that began it, and a client
//! that leaves cancels nothing.

use super::Reply;
use crate::pool::{Call, Lane, Outflow, Permit, RequestBody};
use billing::{InvocationId, Outcome};
use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use protocol::{INLINE_BODY, head};
use sha2::{Digest, Sha256};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use tokio::sync::watch;

pub const KEY: &str = "idempotency-key";

/// The most bytes in the body of a resumable call's request, and of its response.
const MAX_BODY: usize = 8 << 20;
/// How many of a tenant's resumable calls may be unfinished at once.
const MAX_UNFINISHED: u64 = 64;
/// The bytes of responses that are remembered for a tenant. Past it, new runs are refused until some have expired.
const MAX_REMEMBERED: u64 = 64 << 20;
/// The bytes of requests that may be arriving for a tenant at once.
const MAX_ARRIVING: u64 = 128 << 20;
/// What remembering costs beyond a response's own bytes.
const OVERHEAD: usize = 2048;

type Key = [u8; 32];
type Answered = (InvocationId, Result<(StatusCode, HeaderMap, Reply), Outcome>);

/// A version's runs.
#[derive(Default)]
pub struct Runs(Mutex<HashMap<Key, (InvocationId, watch::Sender<Stage>)>>);

#[derive(Clone)]
enum Stage {
    Running,
    Paused,
    Done(Arc<(StatusCode, HeaderMap, Bytes)>),
    Failed(Outcome),
}

/// Begins, joins or resumes the request's run, and waits until it pauses or ends. An error is a refusal.
pub async fn run<B>(
    lane: &Arc<Lane>,
    permit: Permit,
    parts: &Parts,
    mut frame: Vec<u8>,
    body: B,
    make_call: impl FnOnce(Permit, Vec<u8>, usize, Option<RequestBody>) -> Box<Call>,
) -> Result<Answered, Outcome>
where
    B: Body<Data = Bytes> + Unpin,
{
    let version = &lane.version;
    let read = read_all(body, permit.body_limit.min(MAX_BODY as u64) as usize, &version.tenant.arriving_bytes);
    let body = tokio::time::timeout(version.spec.limits.wall, read).await.map_err(|_| Outcome::WallLimit)??;
    let key = key(parts, &body);
    let (id, mut stage) = {
        let mut runs = version.runs.0.lock();
        if let Some((id, stage)) = runs.get(&key) {
            stage.send_if_modified(|stage| matches!(stage, Stage::Paused).then(|| *stage = Stage::Running).is_some());
            (*id, stage.subscribe())
        } else {
            let tenant = &version.tenant;
            if tenant.unfinished_runs.load(Relaxed) >= MAX_UNFINISHED
                || tenant.remembered_bytes.load(Relaxed) >= MAX_REMEMBERED
            {
                return Err(Outcome::OverQuota);
            }
            tenant.unfinished_runs.fetch_add(1, Relaxed);
            let head_len = frame.len();
            let rest = (body.len() > INLINE_BODY).then(|| Full::new(body.clone()).map_err(Into::into).boxed_unsync());
            frame.extend_from_slice(if rest.is_some() { &[] } else { &body });
            let mut call = make_call(permit, frame, head_len, rest);
            call.is_resumable = true;
            let (id, (sender, stage)) = (call.id, watch::channel(Stage::Running));
            runs.insert(key, (id, sender.clone()));
            lane.shard.spawn(own(call.dispatch(), id, key, sender));
            (id, stage)
        }
    };
    drop(body);
    // Even if another retry has resumed the run by now, this one has seen it pause.
    if matches!(*stage.borrow_and_update(), Stage::Running) {
        let _ = stage.changed().await;
    }
    let answer = match stage.borrow().clone() {
        Stage::Running | Stage::Paused => Err(Outcome::Paused),
        Stage::Failed(outcome) => Err(outcome),
        Stage::Done(response) => Ok((response.0, response.1.clone(), Reply::Whole(Full::new(response.2.clone())))),
    };
    Ok((id, answer))
}

async fn read_all<B>(mut body: B, limit: usize, arriving: &AtomicU64) -> Result<Bytes, Outcome>
where
    B: Body<Data = Bytes> + Unpin,
{
    let (mut all, mut held) = (BytesMut::new(), Held::new(arriving, 0));
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(|_| Outcome::ClientGone)?.into_data().unwrap_or_default();
        if all.len() + data.len() > limit {
            return Err(Outcome::TooLarge);
        }
        if held.add(data.len() as u64) > MAX_ARRIVING {
            return Err(Outcome::OverQuota);
        }
        all.extend_from_slice(&data);
    }
    Ok(all.freeze())
}

/// Names a run. Whoever has other credentials, or asks anything else, gets a run of their own.
fn key(parts: &Parts, body: &[u8]) -> Key {
    let mut named = Vec::new();
    let host = super::headers::authority(parts).map(super::headers::host).unwrap_or_default();
    head::put_target(&mut named, &parts.method, "", &host, &parts.uri);
    for name in [header::HeaderName::from_static(KEY), header::AUTHORIZATION, header::COOKIE] {
        head::put_headers(&mut named, parts.headers.get_all(&name).iter().map(|value| (&name, value)));
    }
    Sha256::new().chain_update(Sha256::digest(named)).chain_update(body).finalize().into()
}

/// Sees a run through, remembers its response for a while, and then forgets it.
async fn own(outflow: Outflow, id: InvocationId, key: Key, stage: watch::Sender<Stage>) {
    let version = outflow.lane().version.clone();
    let (core, tenant) = (version.core, &version.tenant);
    let linger = || core.stopping.run_until_cancelled(tokio::time::sleep(core.settings.resumable_timeout));
    let mut reader = Reader { outflow, head: None, body: BytesMut::new() };
    let end = loop {
        match poll_fn(|context| reader.poll(context)).await {
            Stage::Paused => stage.send_replace(Stage::Paused),
            end => break end,
        };
        let mut retries = stage.subscribe();
        tokio::select! {
            _ = retries.wait_for(|stage| matches!(stage, Stage::Running)) => reader.outflow.resume(),
            _ = linger() => {
                version.explain(id, "the paused call was ended, because no retry came for it in time");
                break Stage::Failed(Outcome::Paused);
            }
        }
    };
    if matches!(end, Stage::Failed(Outcome::TooLarge)) {
        version.explain(id, format!("a resumable call's response may have {MAX_BODY} bytes at the most"));
    }
    drop(reader);
    tenant.unfinished_runs.fetch_sub(1, Relaxed);
    // A run that failed is forgotten at once, so that a retry begins again.
    if let Stage::Done(response) = &end {
        let bytes = (response.2.len() + head::of_headers(&response.1).len() + OVERHEAD) as u64;
        let _held = Held::new(&tenant.remembered_bytes, bytes);
        stage.send_replace(end.clone());
        linger().await;
    }
    version.runs.0.lock().remove(&key);
    stage.send_replace(end);
}

struct Reader {
    outflow: Outflow,
    head: Option<(StatusCode, HeaderMap)>,
    body: BytesMut,
}

impl Reader {
    /// Reads on until the call pauses or its response ends.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Stage> {
        match self.poll_end(context) {
            Poll::Pending if self.outflow.take_pause() => Poll::Ready(Stage::Paused),
            polled => polled.map(|end| end.unwrap_or_else(Stage::Failed)),
        }
    }

    fn poll_end(&mut self, context: &mut Context<'_>) -> Poll<Result<Stage, Outcome>> {
        if self.head.is_none() {
            self.head = Some(ready!(self.outflow.poll_answer(context))?);
        }
        while let Some(frame) = ready!(Pin::new(&mut self.outflow).poll_frame(context)) {
            self.body.extend_from_slice(&frame.map_err(|broken| broken.0)?.into_data().unwrap_or_default());
            if self.body.len() > MAX_BODY {
                return Poll::Ready(Err(Outcome::TooLarge));
            }
        }
        let (status, headers) = self.head.take().unwrap_or_default();
        Poll::Ready(Ok(Stage::Done(Arc::new((status, headers, Bytes::copy_from_slice(&self.body))))))
    }
}

/// Bytes that count toward a total until this is dropped.
struct Held<'a>(&'a AtomicU64, u64);

impl<'a> Held<'a> {
    fn new(total: &'a AtomicU64, bytes: u64) -> Held<'a> {
        total.fetch_add(bytes, Relaxed);
        Held(total, bytes)
    }

    /// Returns the new total.
    fn add(&mut self, bytes: u64) -> u64 {
        self.1 += bytes;
        self.0.fetch_add(bytes, Relaxed) + bytes
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}
