//! Which headers cross between a client and a function, and what the platform adds.

use super::{Caller, MAX_HEADERS};
use crate::Settings;
use billing::InvocationId;
use http::header::{self, HeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use protocol::head;
use std::borrow::Cow;

const PREFIX: &str = "linguine-";
static INVOCATION: HeaderName = HeaderName::from_static("linguine-invocation");
static AUTHORIZATION: HeaderName = HeaderName::from_static("linguine-authorization");

/// The one host that a request names, with its port, if it is well formed.
pub fn authority(parts: &Parts) -> Option<&str> {
    let mut hosts = parts.headers.get_all(header::HOST).iter();
    let (host, second) = (hosts.next(), hosts.next());
    let is_missing = host.is_none() && parts.version < http::Version::HTTP_2;
    let authority = match parts.uri.authority() {
        _ if is_missing || second.is_some() => return None,
        Some(authority) => authority.as_str(),
        None => host?.to_str().ok()?,
    };
    let (name, port) = split_port(authority);
    let is_name = match name.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']').is_some_and(|address| address.parse::<std::net::Ipv6Addr>().is_ok()),
        None => !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)),
    };
    (is_name && authority.len() <= 261 && port.bytes().all(|byte| byte.is_ascii_digit())).then_some(authority)
}

pub fn split_port(authority: &str) -> (&str, &str) {
    authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((authority, ""))
}

/// An authority's host name as the directory knows it: in lower case, without a port or a final dot.
pub fn host(authority: &str) -> Cow<'_, str> {
    let name = split_port(authority).0;
    let name = name.strip_suffix('.').unwrap_or(name);
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) { name.to_ascii_lowercase().into() } else { name.into() }
}

/// The token that a client offers for a private function, with or without `Bearer`.
pub fn token(headers: &HeaderMap) -> Option<&str> {
    headers.get(&AUTHORIZATION)?.to_str().ok()?.rsplit(' ').next()
}

/// Encodes a request's head for its function. `None` if its headers are over the limit.
pub fn encode(
    into: &mut Vec<u8>,
    settings: &Settings,
    caller: &Caller<'_>,
    authority: &str,
    parts: &Parts,
) -> Option<()> {
    let size = |(name, value): (&HeaderName, &HeaderValue)| name.as_str().len() + value.len();
    let url_excess =
        parts.uri.path_and_query().map_or(0, |target| target.as_str().len().saturating_sub(settings.url_bytes));
    let method_excess = parts.method.as_str().len().saturating_sub(64);
    let bytes = parts.headers.iter().map(size).sum::<usize>() + url_excess + method_excess;
    if bytes > settings.header_bytes || parts.headers.len() > MAX_HEADERS {
        return None;
    }
    let client = if let Caller::Client(client) = caller { Some(client) } else { None };
    head::put_target(into, &parts.method, client.map_or("http", |client| client.scheme), authority, &parts.uri);
    let is_chunked = parts.headers.contains_key(header::TRANSFER_ENCODING);
    let is_passed = |name: &HeaderName| match name.as_str() {
        name if name.starts_with(PREFIX) => matches!(caller, Caller::Platform),
        name if name.starts_with("x-forwarded-") || name == "forwarded" || name == "x-real-ip" => client.is_none(),
        "content-length" => !is_chunked,
        name => !is_hop_by_hop(name) && name != "host",
    };
    head::put_headers(into, parts.headers.iter().filter(|(name, _)| is_passed(name)));
    into.extend_from_slice(client.map_or(&[], |client| &client.forwarded));
    Some(())
}

/// Whether a header is about one connection, and so never crosses the gateway.
fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection" | "keep-alive" | "proxy-connection" | "transfer-encoding" | "upgrade" | "http2-settings"
    )
}

fn strip(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let unwanted: Vec<_> = headers.keys().filter(|name| is_unwanted(name.as_str())).cloned().collect();
    unwanted.iter().for_each(|name| _ = headers.remove(name));
}

/// Removes the headers that no function may send, in a request or a response.
pub fn strip_from_function(headers: &mut HeaderMap) {
    strip(headers, |name| name.starts_with(PREFIX) || is_hop_by_hop(name));
}

/// Removes the headers of another server's response that are about its connection.
pub fn strip_for_function(headers: &mut HeaderMap) {
    let is_chunked = headers.contains_key(header::TRANSFER_ENCODING);
    strip(headers, |name| is_hop_by_hop(name) || (is_chunked && name == "content-length"));
}

/// Takes out of a function's response what it has no right to say.
pub fn vet(headers: &mut HeaderMap, domain: &str, authority: &str, complain: impl Fn(String)) {
    strip_from_function(headers);
    let too_wide =
        |cookie: &HeaderValue| cookie_domains(cookie).find(|scope| covers_others(scope, &host(authority), domain));
    let cookies = headers.get_all(header::SET_COOKIE);
    if cookies.iter().any(|cookie| too_wide(cookie).is_some()) {
        let cookies: Vec<_> = cookies.iter().cloned().collect();
        headers.remove(header::SET_COOKIE);
        for cookie in cookies {
            match too_wide(&cookie) {
                Some(scope) => complain(format!(
                    "a Set-Cookie header was dropped, because its Domain, {scope}, covers other functions' hosts"
                )),
                None => _ = headers.append(header::SET_COOKIE, cookie),
            }
        }
    }
}

/// A cookie's `Domain` attributes, as a browser reads them.
fn cookie_domains(cookie: &HeaderValue) -> impl Iterator<Item = String> {
    cookie.as_bytes().split(|byte| *byte == b';').skip(1).filter_map(|attribute| {
        let attribute = String::from_utf8_lossy(attribute);
        let (name, scope) = attribute.split_once('=')?;
        name.trim().eq_ignore_ascii_case("domain").then(|| scope.trim().trim_matches('.').to_ascii_lowercase())
    })
}

/// Whether a cookie for `scope`, set by `host`, would reach another function. Under the platform's domain every host is
/// a function of its own. A tenant's own domain is the tenant's business.
fn covers_others(scope: &str, host: &str, domain: &str) -> bool {
    let is_within =
        |inner: &str, outer: &str| inner.strip_suffix(outer).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    !scope.is_empty() && (is_within(domain, scope) || (is_within(scope, domain) && scope != host) || !scope.is_ascii())
}

/// Names the invocation in its response.
pub fn stamp(headers: &mut HeaderMap, id: InvocationId) {
    headers.insert(&INVOCATION, HeaderValue::from_bytes(&id.to_hex()).expect("hex digits are valid in a header"));
}
