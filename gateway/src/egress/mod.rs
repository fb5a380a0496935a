//! What a call asks of the world: outbound requests, and calls to its tenant's other functions. Each runs as a task
//! that ends with the call.

mod address;
mod connect;
mod connections;
mod origin;
mod upload;

pub use connections::Connections;

use crate::ingress::{self, Caller};
use crate::pool::{Inlet, Outflow};
use crate::telemetry::{self, Watch};
use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body::Body;
use http_body_util::{BodyExt, StreamBody};
use origin::Origin;
use protocol::{Failure, Timeouts};
use std::time::Duration;
use upload::Upload;

/// The most calls that may be above one that a function makes.
const MAX_DEPTH: u8 = 8;

/// Why a request failed: a code for the guest, and words for its tenant's log.
#[derive(Debug)]
struct Setback(Failure, String);

/// Makes a call's request, and sends the response into the call.
pub async fn request(inlet: Inlet, mut request: Request<Outflow>, timeouts: Timeouts) {
    let Some(origin) = Origin::of(request.uri()).filter(|_| request.method() != Method::CONNECT) else {
        inlet
            .log("an outbound request failed: it needs an http or https URL without a user name, and can't be CONNECT");
        return inlet.fail(Failure::InvalidUri);
    };
    ingress::strip_from_function(request.headers_mut());
    let watch = inlet.trace.and_then(|call| telemetry::outbound(inlet.version(), &mut request, call).map(Box::new));
    let errand = Errand { inlet, timeouts, watch };
    let result = match origin.function() {
        Some(name) => errand.call_function(name, request).await,
        None => errand.call_server(&origin, request).await,
    };
    if let Err(Setback(failure, cause)) = result {
        errand.watch.inspect(|watch| watch.ended(None, Some(&cause)));
        errand.inlet.log(format!("a request to {origin} failed: {cause}"));
        errand.inlet.fail(failure);
    }
}

/// One request, on its way.
struct Errand {
    inlet: Inlet,
    timeouts: Timeouts,
    watch: Option<Box<Watch>>,
}

impl Errand {
    /// The callee is admitted like any call. Admission refuses and never waits, so a chain can't deadlock on a quota.
    async fn call_function(&self, name: &str, request: Request<Outflow>) -> Result<(), Setback> {
        let (inlet, version) = (&self.inlet, self.inlet.version());
        if inlet.lineage.depth > MAX_DEPTH {
            return Err(Setback(Failure::Loop, format!("calls between functions may be {MAX_DEPTH} deep at the most")));
        }
        let function = version.core.directory.function(&version.tenant.name, name);
        if function.is_none() {
            inlet.log(format!("a request to {name}.internal got a 404: the tenant has no function of that name"));
        }
        let caller = Caller::Function(inlet.lineage);
        let called = ingress::call_from_inside(version.core, inlet.shard(), function, caller, request);
        self.relay(self.first_byte(called).await?).await;
        Ok(())
    }

    async fn call_server(&self, origin: &Origin, request: Request<Outflow>) -> Result<(), Setback> {
        let (version, host) = (self.inlet.version(), origin.host.to_string());
        if !version.spec.allow.iter().any(|rule| rule.permits(origin.is_https, &host, origin.port)) {
            let advice = format!("it isn't allowed. Add \"{origin}\" to `allow` in linguine.toml");
            return Err(Setback(Failure::Denied, advice));
        }
        version.core.metrics.outbound_requests.inc();
        let mut request = upload::frame(request).await?;
        let authority = origin.authority().try_into().expect("a parsed host and a port are ASCII");
        request.headers_mut().insert(header::HOST, authority);
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();

        let pool = version.tenant.connections.on(version.core, self.inlet.shard());
        loop {
            let late = || Setback(Failure::ConnectionTimeout, "its connect timeout passed".into());
            let mut connection = within(self.timeouts.connect, pool.connection(origin)).await.ok_or_else(late)??;
            // A server may close an idle connection just as a request sets out.
            let spare = if connection.is_reused { Upload::repeat(&request) } else { None };
            let mut error = match self.first_byte(connection.sender.try_send_request(request)).await? {
                Ok(mut response) => {
                    ingress::strip_for_function(response.headers_mut());
                    self.relay(response).await;
                    pool.keep(connection).await;
                    return Ok(());
                }
                Err(error) => error,
            };
            let unsent = error.take_message().filter(|_| connection.is_reused);
            let error = error.into_error();
            request = unsent.or(spare.filter(|_| !error.is_parse())).ok_or_else(|| Setback::from(error))?;
        }
    }

    /// Sends a response into the call.
    async fn relay<B: Body<Data = Bytes> + Unpin>(&self, response: Response<B>) {
        let (head, body) = response.into_parts();
        self.watch.iter().for_each(|watch| watch.ended(Some(head.status), None));
        let frames = futures::stream::unfold(body, |mut body| async move {
            let frame = match within(self.timeouts.between_bytes, body.frame()).await {
                Some(frame) => frame?.map_err(|_| Failure::ConnectionTerminated),
                None => Err(Failure::ReadTimeout),
            };
            Some((frame, body))
        });
        self.inlet.respond(head.status, &head.headers, StreamBody::new(frames)).await;
    }

    async fn first_byte<T>(&self, response: impl Future<Output = T>) -> Result<T, Setback> {
        let late = || Setback(Failure::ReadTimeout, "its first-byte timeout passed".into());
        within(self.timeouts.first_byte, response).await.ok_or_else(late)
    }
}

/// Runs `work` under one of the guest's timeouts. Without one, the call's wall limit is the only bound.
async fn within<T>(timeout: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    match timeout {
        None => Some(work.await),
        Some(Duration::ZERO) => None,
        Some(timeout) => tokio::time::timeout(timeout, work).await.ok(),
    }
}

impl From<hyper::Error> for Setback {
    fn from(error: hyper::Error) -> Setback {
        let failure =
            if error.is_parse() || error.is_user() { Failure::Protocol } else { Failure::ConnectionTerminated };
        Setback(failure, format!("{:#}", anyhow::Error::new(error)))
    }
}
