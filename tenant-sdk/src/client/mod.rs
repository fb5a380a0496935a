//! A blocking client of the admin API.

mod credentials;

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
pub use reqwest::Method;
use reqwest::blocking::{RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use url::{Host, Url};

pub use self::credentials::{
    ADMIN_URL_FILE, Credentials, OPERATOR_TOKEN_FILE, default_data_folder, local_url, write_private,
};
use crate::Name;
use crate::api::{self, Deploy, Deployed, LogQuery, Logs, Page, Paging, Problem, Settings};

/// One server, one token and, for an operator, one chosen tenant. A refusal is an error that holds a [`Problem`].
#[derive(Clone)]
pub struct Client {
    http: reqwest::blocking::Client,
    url: Url,
    token: String,
    tenant: Option<Name>,
}

impl Client {
    /// `url` is the admin address, such as `http://127.0.0.1:8081`.
    pub fn new(url: &str, token: &str) -> Result<Self> {
        let url = parse_url(url)?;
        let token = token.trim().to_owned();
        ensure!(!token.is_empty(), "the token is empty: give one that `linguine token create` printed");
        ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "the token has stray characters: copy it again");
        // This fails only if a provider is installed already.
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but it is the one provider that is built"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A deploy may wait minutes for its compilation, so only connecting is timed.
        let mut http = reqwest::blocking::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .timeout(None)
            .redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            http = http.tls_certs_only([]);
        }
        if is_loopback(&url) {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, url, token, tenant: None })
    }

    /// Acts on `tenant` instead of the token's own.
    pub fn for_tenant(self, tenant: Option<Name>) -> Self {
        Self { tenant, ..self }
    }

    /// Starts a request for `path`, which is under `/api/v1`. Finish it with [`Self::send`] or [`Self::json`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}{}{path}", self.url.as_str().trim_end_matches('/'), api::PREFIX);
        self.http.request(method, url).bearer_auth(&self.token).query(&[("tenant", &self.tenant)])
    }

    /// Sends a request, and returns the response if it is a success.
    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().map_err(|error| {
            let error = anyhow::Error::new(error);
            let (url, cause) = (&self.url, error.root_cause());
            anyhow!("no answer from {url}: {cause}. Start `linguine serve`, or set LINGUINE_URL to its admin address")
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let foreign = response.headers().contains_key("linguine-error");
        match response.json::<Problem>() {
            Ok(problem) if !foreign => Err(problem.into()),
            _ => Err(anyhow!("{} answered {status}: check that it is a linguine server's admin address", self.url)),
        }
    }

    /// Sends a request, and reads the JSON that it is answered with.
    pub fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request)?.json().with_context(|| format!("{} did not answer as a linguine admin address", self.url))
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.json(self.request(Method::GET, path))
    }

    /// Sends JSON and reads JSON.
    pub fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: &impl Serialize) -> Result<T> {
        self.json(self.request(method, path).json(body))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.send(self.request(Method::DELETE, path)).map(drop)
    }

    /// Reads every page of a listing.
    pub fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let mut paging = Paging { after: None, limit: Some(Paging::MAX_LIMIT) };
        let mut items = Vec::new();
        loop {
            let page: Page<T> = self.json(self.request(Method::GET, path).query(&paging))?;
            items.extend(page.items);
            paging.after = page.next;
            if paging.after.is_none() {
                return Ok(items);
            }
        }
    }

    /// Makes the component at `path` the live version of `name`. It is uploaded only if the server lacks it.
    pub fn deploy(&self, name: &Name, path: &Path, settings: &Settings) -> Result<Deployed> {
        let open = || File::open(path).with_context(|| format!("cannot read {}", path.display()));
        let mut hash = Sha256::new();
        let bytes = io::copy(&mut open()?, &mut hash)?;
        let component = hex::encode(hash.finalize());
        let upload = format!("/components/{component}");
        let deploy = Deploy { component, bytes: Some(bytes), settings: settings.clone() };
        let attempt = || self.call(Method::POST, &format!("/functions/{name}/versions"), &deploy);
        match attempt() {
            Err(error) if error.downcast_ref::<Problem>().is_some_and(|problem| problem.status == 424) => {
                self.send(self.request(Method::PUT, &upload).body(open()?))?;
                attempt()
            }
            result => result,
        }
    }

    pub fn logs(&self, name: &Name, query: &LogQuery) -> Result<Logs> {
        self.json(self.request(Method::GET, &format!("/functions/{name}/logs")).query(query))
    }
}

fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.with_context(|| format!("{text:?} is not an admin URL: write one such as http://127.0.0.1:8081"))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}
