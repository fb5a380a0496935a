//! Outbound HTTP, which the gateway makes on the guest's behalf.

use super::exchange::{self, Inbound};
use super::{Host, P2};
use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone};
use http::{HeaderName, Request, Response};
use http_body_util::BodyExt;
use protocol::{Failure, MAX_HEAD, Timeouts, Up, head};
use std::pin::Pin;
use wasmtime::component::{Linker, Resource, ResourceType};
use wasmtime_wasi::p2::Pollable;
use wasmtime_wasi_http::p2::bindings::http::types::{DnsErrorPayload, ErrorCode, Scheme};
use wasmtime_wasi_http::p2::body::HostIncomingBody;
use wasmtime_wasi_http::p2::types::{HostIncomingResponse, HostOutgoingRequest};
use wasmtime_wasi_http::{DEFAULT_FORBIDDEN_HEADERS, Error, FieldMap, RequestOptions, WasiBody, WasiHttpHooks};

type Transmission = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub struct Hooks {
    /// One more than the requests that the call may still make: the gateway refuses the last, and logs why.
    pub left: u32,
}

impl Hooks {
    fn send(&mut self, request: Request<WasiBody>, options: Option<RequestOptions>) -> Result<Inbound, Failure> {
        let (parts, body) = request.into_parts();
        let (scheme, authority) = parts.uri.scheme_str().zip(parts.uri.authority()).ok_or(Failure::InvalidUri)?;
        let mut encoded = Vec::new();
        head::put_target(&mut encoded, &parts.method, scheme, authority.as_str(), &parts.uri);
        head::put_headers(&mut encoded, &parts.headers);
        if encoded.len() > MAX_HEAD {
            return Err(Failure::HeadTooLarge);
        }
        self.left = self.left.checked_sub(1).ok_or(Failure::TooManyRequests)?;
        let options = options.unwrap_or_default();
        let timeouts = Timeouts {
            connect: options.connect_timeout,
            first_byte: options.first_byte_timeout,
            between_bytes: options.between_bytes_timeout,
        };
        exchange::open(|exchange| Up::Request(exchange, timeouts), &encoded, body)
    }
}

/// WASI 0.3 sends through here.
impl WasiHttpHooks for Hooks {
    fn is_forbidden_header(&mut self, name: &HeaderName) -> bool {
        // The default allocates at every call.
        static FORBIDDEN: [HeaderName; 9] = DEFAULT_FORBIDDEN_HEADERS;
        FORBIDDEN.contains(name)
    }

    fn set_host_header(&mut self) -> bool {
        false
    }

    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Transmission,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Transmission), Error>> + Send> {
        let sent = self.send(request, options);
        Box::new(async move {
            let response = sent.map_err(error_code)?.response().await.map_err(error_code)?;
            // One that is ready at once keeps the library from spawning a tokio task for it.
            Ok((response.map(BodyExt::boxed_unsync), Box::new(async { Ok(()) }) as Transmission))
        })
    }
}

/// WASI 0.2's `future-incoming-response`. The library's own holds a tokio task.
struct Pending(MaybeDone<BoxFuture<'static, Result<Response<Inbound>, Failure>>>);

#[wasmtime_wasi::async_trait]
impl Pollable for Pending {
    async fn ready(&mut self) {
        if !matches!(self.0, MaybeDone::Gone) {
            (&mut self.0).await;
        }
    }
}

pub fn add(linker: &mut Linker<Host>) -> wasmtime::Result<()> {
    type Arguments = (Resource<HostOutgoingRequest>, Option<Resource<RequestOptions>>);
    let mut handler = linker.instance(&format!("wasi:http/outgoing-handler@{P2}"))?;
    handler.func_wrap("handle", |mut store, (request, options): Arguments| {
        let host = store.data_mut();
        let options = options.map(|options| host.table.delete(options)).transpose()?;
        let sent = convert(host.table.delete(request)?)
            .and_then(|request| host.hooks.send(request, options).map_err(error_code));
        Ok((match sent {
            Ok(reply) => Ok(host.table.push(Pending(MaybeDone::Future(reply.response().boxed())))?),
            Err(code) => Err(code),
        },))
    })?;

    let mut types = linker.instance(&format!("wasi:http/types@{P2}"))?;
    types.resource("future-incoming-response", ResourceType::host::<Pending>(), super::drop_resource::<Pending>)?;
    types.func_wrap("[method]future-incoming-response.subscribe", |mut store, (pending,): (Resource<Pending>,)| {
        Ok((wasmtime_wasi::p2::subscribe(&mut store.data_mut().table, pending)?,))
    })?;
    types.func_wrap("[method]future-incoming-response.get", |mut store, (pending,): (Resource<Pending>,)| {
        let host = store.data_mut();
        let pending = host.table.get_mut(&pending)?;
        if pending.ready().now_or_never().is_none() {
            return Ok((None,));
        }
        Ok((Some(match Pin::new(&mut pending.0).take_output() {
            None => Err(()),
            Some(Err(failure)) => Ok(Err(error_code(failure))),
            Some(Ok(response)) => {
                let (parts, body) = response.into_parts();
                let headers = FieldMap::new_immutable(&mut host.hooks, parts.headers);
                let body = Some(HostIncomingBody::new(body.boxed_unsync()));
                Ok(Ok(host.table.push(HostIncomingResponse { status: parts.status.as_u16(), headers, body })?))
            }
        }),))
    })
}

fn convert(request: HostOutgoingRequest) -> Result<Request<WasiBody>, ErrorCode> {
    let scheme = match request.scheme {
        Some(Scheme::Http) => "http",
        Some(Scheme::Https) | None => "https",
        Some(Scheme::Other(_)) => return Err(ErrorCode::HttpProtocolError),
    };
    let path = request.path_with_query.filter(|path| !path.is_empty()).unwrap_or_else(|| "/".into());
    let uri = http::Uri::builder().scheme(scheme).authority(request.authority.unwrap_or_default()).path_and_query(path);
    let mut converted = Request::new(request.body.unwrap_or_default());
    *converted.method_mut() = request.method.try_into().map_err(|_| ErrorCode::HttpRequestMethodInvalid)?;
    *converted.uri_mut() = uri.build().map_err(|_| ErrorCode::HttpRequestUriInvalid)?;
    *converted.headers_mut() = request.headers.into();
    Ok(converted)
}

pub fn error_code(failure: Failure) -> ErrorCode {
    match failure {
        Failure::Denied => ErrorCode::HttpRequestDenied,
        Failure::InvalidUri => ErrorCode::HttpRequestUriInvalid,
        Failure::Dns => ErrorCode::DnsError(DnsErrorPayload { rcode: None, info_code: None }),
        Failure::AddressProhibited => ErrorCode::DestinationIpProhibited,
        Failure::DestinationNotFound => ErrorCode::DestinationNotFound,
        Failure::ConnectionRefused => ErrorCode::ConnectionRefused,
        Failure::ConnectionTerminated => ErrorCode::ConnectionTerminated,
        Failure::ConnectionTimeout => ErrorCode::ConnectionTimeout,
        Failure::ReadTimeout => ErrorCode::ConnectionReadTimeout,
        Failure::TooManyRequests => ErrorCode::ConnectionLimitReached,
        Failure::Tls => ErrorCode::TlsProtocolError,
        Failure::Certificate => ErrorCode::TlsCertificateError,
        Failure::BodyTooLarge => ErrorCode::HttpRequestBodySize(None),
        Failure::HeadTooLarge => ErrorCode::HttpRequestHeaderSectionSize(None),
        Failure::Loop => ErrorCode::LoopDetected,
        Failure::Protocol => ErrorCode::HttpProtocolError,
    }
}
