//! What a Rust function gets from linguine, beside `wstd`: config, secrets, buckets, outbound HTTP and cron.
//!
//! It runs inside the tenant's component, depends only on WASI, and is trusted by nobody.

#![deny(unsafe_code)]

#[cfg(feature = "buckets")]
mod bucket;

use std::fmt::{self, Debug, Display};
use std::str::FromStr;

#[cfg(feature = "buckets")]
pub use bucket::Bucket;
use wstd::http::{Body, Client, HeaderMap, Request, Response};

/// Why a call into the platform failed.
pub struct Error(String);

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same as `Display`, so that `unwrap` logs a sentence.
impl Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Reads a variable of the manifest's `[env]`, or a secret, as any type that parses from text.
pub fn config<T: FromStr<Err: Display>>(name: &str) -> Result<T, Error> {
    let text = std::env::var(name).map_err(|_| {
        Error(format!("{name} is not set: add it to [env] in linguine.toml, or use `linguine secret set`"))
    })?;
    text.parse().map_err(|error| Error(format!("{name} is not a valid {}: {error}", std::any::type_name::<T>())))
}

/// Reads a secret.
pub fn secret(name: &str) -> Result<Secret, Error> {
    config(name).map(Secret)
}

/// A value that stays out of logs: it has no `Display`, and its `Debug` hides it.
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Sends a request to an origin in the manifest's `allow` list. It follows no redirects.
pub async fn fetch(request: Request<impl Into<Body>>) -> Result<Response<Body>, Error> {
    let host = request.uri().host().unwrap_or_default().to_owned();
    Client::new().send(request).await.map_err(|error| Error(format!("the request to {host} failed: {error:#}")))
}

/// Carries on with `work` after the response has been sent, within the call's limits.
pub fn wait_until(work: impl Future<Output = ()> + 'static) {
    wstd::runtime::spawn(work).detach();
}

/// The schedule that sent this request, if cron did. The platform removes the header from clients' requests.
pub fn cron(headers: &HeaderMap) -> Option<&str> {
    headers.get("linguine-cron")?.to_str().ok()
}
