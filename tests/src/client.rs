//! An ordinary blocking HTTP client.

use std::fmt;

use bytes::Bytes;
use http::HeaderMap;
use reqwest::blocking::{Client, ClientBuilder, RequestBuilder};
use serde_json::Value;

use crate::PATIENCE;

/// The settings of a client that uses no proxy, follows no redirect and never retries.
pub fn client() -> ClientBuilder {
    // This fails only when a provider is installed already.
    let _ = provider().install_default();
    let builder = Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
    builder.redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never())
}

#[expect(deprecated, reason = "ring lacks post-quantum algorithms, which loopback tests don't need")]
pub(crate) fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A whole response.
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    /// Sends a request that must get a whole response.
    #[track_caller]
    pub fn to(request: RequestBuilder) -> Reply {
        Reply::try_to(request).expect("no whole response")
    }

    /// Sends a request. A broken body is an error.
    pub fn try_to(request: RequestBuilder) -> reqwest::Result<Reply> {
        let response = request.send()?;
        Ok(Reply { status: response.status().as_u16(), headers: response.headers().clone(), body: response.bytes()? })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The body, less trailing white space.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).trim_end().into()
    }

    /// The text of a response that must be a 200.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 200, "{self:?}");
        self.text()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("not JSON ({error}): {self:?}"))
    }

    /// The answer of a guest written in WebAssembly text.
    #[track_caller]
    pub fn number(&self) -> i64 {
        self.ok();
        i64::from_le_bytes(self.body[..].try_into().unwrap())
    }

    #[track_caller]
    pub fn invocation(&self) -> &str {
        self.header("linguine-invocation").expect("no linguine-invocation header")
    }

    /// Why the platform answered, if it did.
    pub fn outcome(&self) -> Option<&str> {
        self.header("linguine-error")
    }

    /// Checks that the platform answered, with a problem document.
    #[track_caller]
    pub fn assert_outcome(&self, status: u16, outcome: &str) {
        assert_eq!((self.status, self.outcome()), (status, Some(outcome)), "{self:?}");
        assert_eq!(self.header("content-type"), Some("application/problem+json"));
        assert_eq!(self.json()["status"], status);
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} {:?}", self.status, self.headers, self.body.slice(..self.body.len().min(500)))
    }
}
