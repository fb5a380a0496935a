//! From a client's connection to a call, and from the call's answer back to HTTP.

mod client;
mod connection;
mod headers;
mod listener;
mod progress;
mod reply;
mod resumable;
mod upload;

pub use client::Client;
pub use headers::{split_port, strip_for_function, strip_from_function};
pub use listener::Listener;
pub use reply::{Reply, status_of};
pub use resumable::Runs;

use crate::directory::Function;
use crate::pool::{Call, Kind, Lane, Lineage, Permit};
use crate::shard::Shard;
use crate::{Core, Settings, telemetry};
use billing::Outcome;
use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body::Body;
use protocol::MAX_HEAD;
use std::future::poll_fn;
use std::sync::Arc;

/// The most headers in a request. It is hyper's own limit: any other makes it allocate and clear 64 bytes for each
/// possible header at every request.
const MAX_HEADERS: usize = 100;

/// Refuses limits under which a request's head might not fit in a frame.
pub fn check_limits(settings: &Settings) -> anyhow::Result<()> {
    let most = MAX_HEAD - 8 * MAX_HEADERS - 4096;
    let asked = settings.header_bytes.saturating_add(settings.url_bytes);
    anyhow::ensure!(
        asked <= most,
        "the limits for a request's headers and URL may add up to {most} bytes, not {asked}"
    );
    Ok(())
}

/// Who is calling.
pub enum Caller<'a> {
    Client(&'a Client),
    /// linguine itself, which may call private functions, and whose `linguine-*` headers are believed.
    Platform,
    /// Another function of the same tenant, which may call private ones too.
    Function(Lineage),
}

/// Answers a client's request.
async fn serve(
    core: &'static Core,
    shard: &'static Shard,
    client: &Client,
    request: Request<hyper::body::Incoming>,
) -> Response<Reply> {
    let (parts, body) = request.into_parts();
    let Some(authority) = headers::authority(&parts) else { return reply::bad_request() };
    if parts.uri.path_and_query().is_some_and(|target| target.as_str().len() > core.settings.url_bytes) {
        return reply::refusal(core, Outcome::TooLarge, Some(StatusCode::URI_TOO_LONG));
    }
    let lane = core.directory.find(shard, &core.settings.domain, &headers::host(authority), parts.uri.path());
    let relayed = client.behind(&core.settings.trusted_proxies, &parts.headers);
    invoke(core, lane, Caller::Client(relayed.as_ref().unwrap_or(client)), authority, &parts, body).await
}

/// Calls a function from inside, at the host name that a client would use.
pub async fn call_from_inside<B>(
    core: &'static Core,
    shard: &'static Shard,
    function: Option<Arc<Function>>,
    caller: Caller<'_>,
    mut request: Request<B>,
) -> Response<Reply>
where
    B: Body<Data = Bytes> + Unpin + Send + 'static,
{
    let watch = telemetry::inbound(core, &mut request, None);
    let lane = function.map(|function| function.pick().lane(shard).clone());
    let (parts, body) = request.into_parts();
    let label = lane.as_ref().map(|lane| crate::directory::label(&lane.version.tenant.name, &lane.version.function));
    let authority = parts
        .uri
        .authority()
        .map_or_else(|| format!("{}.{}", label.unwrap_or_default(), core.settings.domain), ToString::to_string);
    let response = invoke(core, lane, caller, &authority, &parts, body).await;
    watch.inspect(|watch| watch.answered(&response));
    response
}

async fn invoke<B>(
    core: &'static Core,
    lane: Option<Arc<Lane>>,
    caller: Caller<'_>,
    authority: &str,
    parts: &Parts,
    body: B,
) -> Response<Reply>
where
    B: Body<Data = Bytes> + Unpin + Send + 'static,
{
    let refuse = |outcome| reply::refusal(core, outcome, None);
    let Some(lane) = lane else {
        let is_open = core.is_open.load(std::sync::atomic::Ordering::Relaxed);
        return refuse(if is_open { Outcome::NoSuchFunction } else { Outcome::Overloaded });
    };
    let version = &lane.version;
    let refuse = |outcome| {
        version.tenant.count_refusal(outcome);
        refuse(outcome)
    };
    if !version.spec.public && matches!(caller, Caller::Client(_)) {
        let token = headers::token(&parts.headers);
        if !token.is_some_and(|token| core.backend.authorizes(&version.tenant.name, token)) {
            return refuse(Outcome::Unauthorized);
        }
    }
    let mut frame = Vec::with_capacity(512);
    let Some(()) = headers::encode(&mut frame, &core.settings, &caller, authority, parts) else {
        return reply::refusal(core, Outcome::TooLarge, Some(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE));
    };
    let upload_len = body.size_hint().lower();
    let permit = match Permit::ask(&lane) {
        Ok(permit) if upload_len > permit.body_limit => return refuse(Outcome::TooLarge),
        Ok(permit) => permit,
        Err(outcome) => return refuse(outcome),
    };
    let lineage = if let Caller::Function(lineage) = caller { Some(lineage) } else { None };
    let make_call = |permit, frame, head_len, rest| {
        let mut call = Call::new(permit, frame, head_len);
        (call.kind, call.upload_len) = (Kind::of(parts, upload_len), upload_len);
        (call.rest, call.lineage, call.is_head) = (rest, lineage, parts.method == Method::HEAD);
        call.watch = parts.extensions.get().cloned();
        call
    };
    let (id, answer) = if version.spec.resumable && parts.headers.contains_key(resumable::KEY) {
        match Box::pin(resumable::run(&lane, permit, parts, frame, body, make_call)).await {
            Ok(answered) => answered,
            Err(outcome) => return refuse(outcome),
        }
    } else {
        let head_len = frame.len();
        let rest = upload::start(&mut frame, body).await;
        if (frame.len() - head_len) as u64 > permit.body_limit {
            return refuse(Outcome::TooLarge);
        }
        let call = make_call(permit, frame, head_len, rest);
        let (id, outflow) = (call.id, call.dispatch());
        let answer = poll_fn(|context| outflow.poll_answer(context)).await;
        (id, answer.map(|(status, headers)| (status, headers, Reply::Streamed(outflow))))
    };
    let mut response = match answer {
        Ok((status, mut headers, body)) => {
            headers::vet(&mut headers, &core.settings.domain, authority, |complaint| version.explain(id, complaint));
            let mut response = Response::new(if parts.method == Method::HEAD { Reply::Unsized } else { body });
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            response
        }
        Err(outcome) => reply::problem(outcome, None),
    };
    headers::stamp(response.headers_mut(), id);
    response
}
