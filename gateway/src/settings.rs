//! What the operator decides when the gateway starts.

use anyhow::Context;
use ipnet::IpNet;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

/// A worker only clones, which a few keep up with on any machine, and each holds a copy of the program's code.
const MOST_WORKERS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// The gateway's start-up settings.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where clients connect.
    pub listen: SocketAddr,
    /// Functions answer at `NAME.DOMAIN` and `NAME--TENANT.DOMAIN`.
    pub domain: String,
    /// The processes that clone noodles.
    pub workers: NonZeroUsize,
    /// The threads that serve connections.
    pub threads: NonZeroUsize,
    /// How long a call runs before it counts as long and has to take turns.
    pub quantum: Duration,
    /// Bytes that all noodles together may hold. Idle ones are evicted to stay under it.
    pub memory_budget: u64,
    /// The certificate chain and key for HTTPS.
    pub tls: Option<TlsFiles>,
    /// Private networks that outbound requests may reach.
    pub allow_private: Vec<IpNet>,
    /// The platform's other listeners, which outbound requests never reach.
    pub own_listeners: Vec<SocketAddr>,
    /// Proxies whose `Forwarded` and `X-Forwarded-*` headers are believed.
    pub trusted_proxies: Vec<IpNet>,
    /// Bytes in a request's headers.
    pub header_bytes: usize,
    /// Bytes in a request's URL.
    pub url_bytes: usize,
    /// How long a client may take to send a request's head, or stay idle between requests.
    pub header_timeout: Duration,
    /// How long a spare noodle stays idle before it is reaped.
    pub idle_timeout: Duration,
    /// How long a paused call waits for a retry, and a finished one's response is remembered.
    pub resumable_timeout: Duration,
    pub traces: Option<Traces>,
    /// The file that gets a line for each request, or `-` for stdout.
    pub access_log: Option<PathBuf>,
}

/// Where spans go.
#[derive(Clone, Debug)]
pub struct Traces {
    /// A collector that takes OTLP over HTTP.
    pub endpoint: url::Url,
    pub headers: http::HeaderMap,
    /// The share of new traces that are recorded, from 0 to 1.
    pub ratio: f64,
}

impl Traces {
    /// Checks an operator's settings. Each of `headers` is `NAME=VALUE`.
    pub fn new(endpoint: &str, headers: &[String], ratio: f64) -> anyhow::Result<Traces> {
        anyhow::ensure!((0.0..=1.0).contains(&ratio), "--trace-ratio is a share from 0 to 1, as in 0.01, not {ratio}");
        let endpoint = url::Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint.context("--otlp-endpoint needs an http or https URL, as in http://localhost:4318")?;
        let header = |text: &String| {
            let (name, value) = text.split_once('=')?;
            Some((name.trim().parse::<http::HeaderName>().ok()?, value.trim().parse().ok()?))
        };
        let headers = headers.iter().map(header).collect::<Option<_>>();
        Ok(Traces { endpoint, headers: headers.context("write each --otlp-header as NAME=VALUE")?, ratio })
    }
}

/// PEM files, read again when they change.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        Settings {
            listen: SocketAddr::from(([127, 0, 0, 1], 8080)),
            domain: "localhost".into(),
            workers: cores.min(MOST_WORKERS),
            threads: cores,
            quantum: Duration::from_micros(200),
            memory_budget: crate::machine::memory() / 2,
            tls: None,
            allow_private: Vec::new(),
            own_listeners: Vec::new(),
            trusted_proxies: Vec::new(),
            header_bytes: 64 << 10,
            url_bytes: 16 << 10,
            header_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(10),
            resumable_timeout: Duration::from_secs(300),
            traces: None,
            access_log: None,
        }
    }
}
