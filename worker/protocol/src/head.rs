//! HTTP heads as bytes: a row of fields, each after its length.
//!
//! A request's head is its method, scheme, authority and path, then the name and value of each header. A response's
//! head, and trailers, are only headers. Decoded values point into the frame.

use bytes::{Buf, Bytes};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};

/// More different names than wasmtime lets a guest set, and few enough that a map always has room for some more.
const MAX_NAMES: usize = 8192;

/// Appends one field.
#[inline]
pub fn put(into: &mut Vec<u8>, field: &[u8]) {
    into.extend_from_slice(&(field.len() as u32).to_le_bytes());
    into.extend_from_slice(field);
}

/// Appends what comes before a request's headers.
#[inline]
pub fn put_target(into: &mut Vec<u8>, method: &Method, scheme: &str, authority: &str, uri: &Uri) {
    let path = uri.path_and_query().map_or("/", PathAndQuery::as_str);
    for field in [method.as_str(), scheme, authority, path] {
        put(into, field.as_bytes());
    }
}

/// Appends headers.
#[inline]
pub fn put_headers<'a>(into: &mut Vec<u8>, headers: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>) {
    for (name, value) in headers {
        put(into, name.as_ref());
        put(into, value.as_bytes());
    }
}

/// Encodes headers by themselves.
#[inline]
pub fn of_headers(headers: &HeaderMap) -> Vec<u8> {
    let mut head = Vec::with_capacity(64 * headers.len());
    put_headers(&mut head, headers);
    head
}

/// Decodes a request's head.
#[inline]
pub fn request(mut head: Bytes) -> Option<Request<()>> {
    let mut request = Request::new(());
    *request.method_mut() = read(&mut head, |field| Method::from_bytes(field).ok())?;
    let mut uri = http::uri::Parts::default();
    uri.scheme = Some(read(&mut head, |field| field.try_into().ok())?);
    uri.authority = Some(Authority::from_maybe_shared(take(&mut head)?).ok()?);
    uri.path_and_query = Some(PathAndQuery::from_maybe_shared(take(&mut head)?).ok()?);
    *request.uri_mut() = Uri::from_parts(uri).ok()?;
    *request.headers_mut() = headers(head)?;
    Some(request)
}

/// Decodes headers.
#[inline]
pub fn headers(mut head: Bytes) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    while !head.is_empty() {
        if headers.keys_len() > MAX_NAMES {
            return None;
        }
        let name = read(&mut head, |field| HeaderName::from_bytes(field).ok())?;
        headers.try_append(name, HeaderValue::from_maybe_shared(take(&mut head)?).ok()?).ok()?;
    }
    Some(headers)
}

fn length(head: &mut Bytes) -> Option<usize> {
    Some(head.try_get_u32_le().ok()? as usize).filter(|len| *len <= head.len())
}

fn take(head: &mut Bytes) -> Option<Bytes> {
    length(head).map(|len| head.split_to(len))
}

fn read<T>(head: &mut Bytes, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let len = length(head)?;
    let value = parse(&head[..len]);
    head.advance(len);
    value
}
