//! Traces and the access log. Both are off by default, and then a request pays for one branch.
//!
//! A request carries a [`Watch`], which its call shares. When the last of them lets go, what it saw is queued for the
//! threads that write.

mod access;
mod context;
mod otlp;
mod queue;

pub use context::Context;

use crate::ingress::Client;
use crate::pool::Version;
use crate::{Core, Settings};
use billing::Record;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use parking_lot::Mutex;
use queue::Queue;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// A longer host or path is cut, so that the queues' memory is bounded.
const MOST_TEXT: usize = 512;

pub struct Telemetry {
    traces: Option<Queue>,
    access_log: Option<Queue>,
}

/// One request: a span, and a line of the access log.
#[derive(Clone)]
struct Event {
    kind: Kind,
    context: Option<Context>,
    start: SystemTime,
    duration: Duration,
    method: String,
    host: String,
    /// Without the query, which often holds secrets.
    path: String,
    client: Option<IpAddr>,
    status: Option<u16>,
    /// Why it got no response, or the platform's.
    error: Option<String>,
    /// The tenant, the function and the version.
    function: Option<(String, String, u32)>,
    /// Its call's record, if it ran, and the CPU time in that.
    call: Option<(Record<'static>, Duration)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Inbound,
    Outbound,
}

pub struct Watch {
    telemetry: &'static Telemetry,
    began: Instant,
    pub context: Option<Context>,
    event: Mutex<Event>,
}

impl Telemetry {
    /// `None` if the settings ask for neither.
    pub fn start(settings: &Settings, dropped: &prometheus::IntCounter) -> anyhow::Result<Option<Telemetry>> {
        let traces = settings.traces.as_ref().map(|traces| Queue::start("traces", otlp::sink(traces), dropped));
        let access_log =
            settings.access_log.as_ref().map(|path| Queue::start("access-log", access::sink(path)?, dropped));
        let (traces, access_log) = (traces.transpose()?, access_log.transpose()?);
        Ok((traces.is_some() || access_log.is_some()).then_some(Telemetry { traces, access_log }))
    }

    /// Waits until what has been queued is written.
    pub async fn flush(&self) {
        futures::future::join_all(self.traces.iter().chain(&self.access_log).map(Queue::flush)).await;
    }
}

/// Starts watching a request to a function, which `client` sent unless it came from inside.
#[inline]
pub fn inbound<B>(core: &'static Core, request: &mut Request<B>, client: Option<&Client>) -> Option<Arc<Watch>> {
    let watch = Watch::new(core, core.telemetry.as_ref()?, Kind::Inbound, request, None);
    let relayed = client.and_then(|client| client.behind(&core.settings.trusted_proxies, request.headers()));
    watch.event.lock().client = relayed.as_ref().or(client).map(|client| client.address);
    let watch = Arc::new(watch);
    request.extensions_mut().insert(watch.clone());
    Some(watch)
}

/// Starts watching a request that `version` makes, in a call that is traced as `call`.
pub fn outbound<B>(version: &Version, request: &mut Request<B>, call: Context) -> Option<Watch> {
    let watch = Watch::new(version.core, version.core.telemetry.as_ref()?, Kind::Outbound, request, Some(call));
    watch.name(version);
    Some(watch)
}

impl Watch {
    /// Makes the request's span the parent of whatever the request causes.
    fn new<B>(
        core: &Core,
        telemetry: &'static Telemetry,
        kind: Kind,
        request: &mut Request<B>,
        call: Option<Context>,
    ) -> Watch {
        let context =
            core.settings.traces.as_ref().map(|traces| Context::join(request.headers_mut(), call, traces.ratio));
        let host = request.uri().authority().map(|authority| authority.as_str());
        let cut = |text: &str| text[..text.floor_char_boundary(MOST_TEXT)].to_owned();
        let event = Event {
            kind,
            context,
            start: SystemTime::now(),
            duration: Duration::ZERO,
            method: cut(request.method().as_str()),
            host: cut(host.or_else(|| text(request.headers(), "host")).unwrap_or_default()),
            // What a function asks of others is its tenant's business.
            path: if kind == Kind::Inbound { cut(request.uri().path()) } else { String::new() },
            client: None,
            status: None,
            error: None,
            function: None,
            call: None,
        };
        Watch { telemetry, began: Instant::now(), context, event: Mutex::new(event) }
    }

    fn name(&self, version: &Version) {
        self.event.lock().function = Some((version.tenant.name.clone(), version.function.clone(), version.spec.number));
    }

    pub fn answered<B>(&self, response: &Response<B>) {
        self.ended(Some(response.status()), text(response.headers(), "linguine-error"));
    }

    pub fn ended(&self, status: Option<StatusCode>, error: Option<&str>) {
        let mut event = self.event.lock();
        (event.status, event.error) = (status.map(u16::from), error.map(Into::into));
    }

    pub fn recorded(&self, version: &Version, record: Record<'static>) {
        self.name(version);
        self.event.lock().call = Some((record, version.core.ledger.frequency().duration(record.cycles())));
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(HeaderValue::to_str)?.ok()
}

impl Drop for Watch {
    fn drop(&mut self) {
        let event = self.event.get_mut();
        event.duration = self.began.elapsed();
        let traces = self.telemetry.traces.iter().filter(|_| self.context.is_some_and(|context| context.is_sampled));
        let access_log = self.telemetry.access_log.iter().filter(|_| event.kind == Kind::Inbound);
        traces.chain(access_log).for_each(|queue| queue.push(event.clone()));
    }
}

impl Event {
    /// As in invocation records, or for an outbound request the name of its error.
    fn outcome(&self) -> &str {
        match (&self.call, &self.error, self.status) {
            (_, Some(error), _) => error,
            (Some((record, _)), None, _) => record.outcome.as_str(),
            (None, None, Some(_)) => "ok",
            (None, None, None) => "client-gone",
        }
    }
}
