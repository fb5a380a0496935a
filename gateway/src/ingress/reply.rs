//! The bodies of responses, and the answers that the platform gives when a function doesn't.

use crate::Core;
use crate::pool::{Broken, Outflow};
use billing::Outcome;
use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use std::pin::Pin;
use std::task::{Context, Poll};

pub enum Reply {
    Streamed(Outflow),
    Whole(Full<Bytes>),
    /// The answer to `HEAD`: no body, and no claim that a `GET` would have none.
    Unsized,
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        match self.get_mut() {
            Reply::Streamed(body) => Pin::new(body).poll_frame(context),
            Reply::Whole(body) => Pin::new(body).poll_frame(context).map_err(|never| match never {}),
            Reply::Unsized => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Reply::Streamed(body) => body.is_end_stream(),
            Reply::Whole(body) => body.is_end_stream(),
            Reply::Unsized => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Reply::Streamed(body) => body.size_hint(),
            Reply::Whole(body) => body.size_hint(),
            Reply::Unsized => SizeHint::default(),
        }
    }
}

/// The status that the platform answers with for an outcome, if it answers.
pub fn status_of(outcome: Outcome) -> Option<StatusCode> {
    describe(outcome).map(|(status, _)| status)
}

/// Nothing here reveals a function's insides. Those go to its tenant's log.
fn describe(outcome: Outcome) -> Option<(StatusCode, &'static str)> {
    Some(match outcome {
        Outcome::Ok | Outcome::ClientGone => return None,
        Outcome::NoSuchFunction => (StatusCode::NOT_FOUND, "No function answers at this host name and path."),
        Outcome::Unauthorized => (StatusCode::UNAUTHORIZED, "This function needs a token in linguine-authorization."),
        Outcome::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "The request is over a limit of size."),
        Outcome::OverQuota => {
            (StatusCode::TOO_MANY_REQUESTS, "The function's tenant is over a quota. Try again later.")
        }
        Outcome::Trap => (StatusCode::INTERNAL_SERVER_ERROR, "The function failed."),
        Outcome::NoResponse => (StatusCode::INTERNAL_SERVER_ERROR, "The function ended without a response."),
        Outcome::MemoryLimit => (StatusCode::INTERNAL_SERVER_ERROR, "The function ran out of memory."),
        Outcome::Crashed => (StatusCode::BAD_GATEWAY, "The function's process ended during the call."),
        Outcome::Overloaded => {
            (StatusCode::SERVICE_UNAVAILABLE, "The server can't take this call now. Try again later.")
        }
        Outcome::Suspended => (StatusCode::SERVICE_UNAVAILABLE, "The function is suspended."),
        Outcome::Paused => {
            (StatusCode::SERVICE_UNAVAILABLE, "The call is paused. Send the same request to continue it.")
        }
        Outcome::CpuLimit => (StatusCode::GATEWAY_TIMEOUT, "The function reached its limit of CPU time."),
        Outcome::WallLimit => (StatusCode::GATEWAY_TIMEOUT, "The function reached its limit of wall time."),
    })
}

/// Answers a request that no function will run for.
pub fn refusal(core: &Core, outcome: Outcome, status: Option<StatusCode>) -> Response<Reply> {
    core.metrics.refused(outcome);
    problem(outcome, status)
}

pub fn problem(outcome: Outcome, status: Option<StatusCode>) -> Response<Reply> {
    let (usual, detail) = describe(outcome).unwrap_or((StatusCode::BAD_REQUEST, "The request was broken off."));
    let mut response = document(status.unwrap_or(usual), outcome.as_str(), detail);
    let (name, value) = match outcome {
        Outcome::OverQuota | Outcome::Overloaded => (header::RETRY_AFTER, "1"),
        Outcome::Paused => (header::RETRY_AFTER, "0"),
        Outcome::Unauthorized => (header::WWW_AUTHENTICATE, "Linguine"),
        _ => return response,
    };
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

pub fn bad_request() -> Response<Reply> {
    let mut response =
        document(StatusCode::BAD_REQUEST, "bad-request", "The request must have exactly one valid Host.");
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}

fn document(status: StatusCode, outcome: &'static str, detail: &str) -> Response<Reply> {
    let title = status.canonical_reason();
    let body = serde_json::json!({ "title": title, "status": status.as_u16(), "detail": detail, "outcome": outcome });
    let mut response = Response::new(Reply::Whole(format!("{body}\n").into()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert("linguine-error", HeaderValue::from_static(outcome));
    response
}
