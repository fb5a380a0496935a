//! The server's settings, as flags, variables and keys of the config file.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use billing::Retention;
use clap::builder::BoolishValueParser;
use control::{Config, Export};
use gateway::{Settings, TlsFiles, Traces};
use ipnet::IpNet;
use serde::Deserialize;
use tenant_sdk::api::{HostName, LimitOverrides, TenantLimits};
use tenant_sdk::units::{Size, Span};
use tenant_sdk::{client, toml_file};
use url::Url;

#[derive(Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Where functions answer [default: 127.0.0.1:8080]
    #[arg(long, env = "LINGUINE_LISTEN", value_name = "ADDR")]
    pub listen: Option<Address>,
    /// Where the admin API, the metrics and the dashboard answer [default: 127.0.0.1:8081]
    #[arg(long, env = "LINGUINE_ADMIN", value_name = "ADDR")]
    pub admin: Option<Address>,
    /// Functions answer at NAME.DOMAIN and NAME--TENANT.DOMAIN [default: the host of --public-url, or localhost]
    #[arg(long, env = "LINGUINE_DOMAIN", value_name = "NAME")]
    pub domain: Option<HostName>,
    /// How clients reach the domain through a proxy, for the URLs that commands print
    #[arg(long, env = "LINGUINE_PUBLIC_URL", value_name = "URL")]
    #[serde(alias = "public-url")]
    pub public_url: Option<String>,
    /// A PostgreSQL URL, to be one node of a cluster [default: SQLite in the data folder]
    #[arg(long, env = "LINGUINE_STORE", value_name = "URL", hide_env_values = true)]
    pub store: Option<String>,

    /// A call's CPU time, unless its function sets another [default: 1s]
    #[arg(long, env = "LINGUINE_CPU", value_name = "TIME")]
    pub cpu: Option<Span>,
    /// A call's wall time, unless its function sets another [default: 30s]
    #[arg(long, env = "LINGUINE_WALL", value_name = "TIME")]
    pub wall: Option<Span>,
    /// A call's memory, unless its function sets another [default: 128MiB]
    #[arg(long, env = "LINGUINE_MEMORY", value_name = "SIZE")]
    pub memory: Option<Size>,

    /// The certificate chain for HTTPS on both addresses, in PEM; read again when it changes
    #[arg(long, env = "LINGUINE_TLS_CERT", value_name = "FILE")]
    #[serde(alias = "tls-cert")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "LINGUINE_TLS_KEY", value_name = "FILE")]
    #[serde(alias = "tls-key")]
    pub tls_key: Option<PathBuf>,
    /// Allow plain HTTP on an admin address that is not loopback, because a proxy provides TLS
    #[arg(long, env = "LINGUINE_ADMIN_BEHIND_PROXY", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(alias = "admin-behind-proxy")]
    pub admin_behind_proxy: Option<bool>,
    /// A private network that outbound requests may reach; repeat it for more
    #[arg(long, env = "LINGUINE_ALLOW_PRIVATE", value_name = "CIDR", value_delimiter = ',')]
    #[serde(alias = "allow-private")]
    pub allow_private: Option<Vec<Network>>,
    /// A proxy whose Forwarded and X-Forwarded-* headers are believed; repeat it for more
    #[arg(long, env = "LINGUINE_TRUSTED_PROXY", value_name = "CIDR", value_delimiter = ',')]
    #[serde(alias = "trusted-proxy")]
    pub trusted_proxy: Option<Vec<Network>>,

    /// Processes that start noodles [default: one for each core, up to 4]
    #[arg(long, env = "LINGUINE_WORKERS", value_name = "N")]
    pub workers: Option<NonZeroUsize>,
    /// Threads that serve connections [default: one for each core]
    #[arg(long, env = "LINGUINE_THREADS", value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// How long a call runs before it has to take turns [default: 200us]
    #[arg(long, env = "LINGUINE_QUANTUM", value_name = "TIME")]
    pub quantum: Option<Span>,
    /// Memory of all noodles together; idle ones are evicted to stay under it [default: half of the machine's, or of the cgroup's]
    #[arg(long, env = "LINGUINE_MEMORY_BUDGET", value_name = "SIZE")]
    #[serde(alias = "memory-budget")]
    pub memory_budget: Option<Size>,
    /// How long a spare noodle stays idle before it ends [default: 10s]
    #[arg(long, env = "LINGUINE_IDLE_TIMEOUT", value_name = "TIME")]
    #[serde(alias = "idle-timeout")]
    pub idle_timeout: Option<Span>,
    /// How long a paused call, or a finished one's response, waits for a retry [default: 5min]
    #[arg(long, env = "LINGUINE_RESUMABLE_TIMEOUT", value_name = "TIME")]
    #[serde(alias = "resumable-timeout")]
    pub resumable_timeout: Option<Span>,
    /// How long a client may take over a request's head, or stay idle [default: 30s]
    #[arg(long, env = "LINGUINE_HEADER_TIMEOUT", value_name = "TIME")]
    #[serde(alias = "header-timeout")]
    pub header_timeout: Option<Span>,
    /// The most that a request's headers may hold [default: 64KiB]
    #[arg(long, env = "LINGUINE_HEADER_SIZE", value_name = "SIZE")]
    #[serde(alias = "header-size")]
    pub header_size: Option<Size>,
    /// The most that a request's URL may hold [default: 16KiB]
    #[arg(long, env = "LINGUINE_URL_SIZE", value_name = "SIZE")]
    #[serde(alias = "url-size")]
    pub url_size: Option<Size>,
    /// How much of each function's log is kept [default: 4MiB]
    #[arg(long, env = "LINGUINE_LOG_SIZE", value_name = "SIZE")]
    #[serde(alias = "log-size")]
    pub log_size: Option<Size>,
    /// How long functions' logs are kept [default: 7d]
    #[arg(long, env = "LINGUINE_LOG_AGE", value_name = "TIME")]
    #[serde(alias = "log-age")]
    pub log_age: Option<Span>,
    /// The form of the server's own log, on stderr [default: text]
    #[arg(long, env = "LINGUINE_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(alias = "log-format")]
    pub log_format: Option<LogFormat>,
    /// Write a line of JSON for each request to this file, or to stdout for -
    #[arg(long, env = "LINGUINE_ACCESS_LOG", value_name = "FILE")]
    #[serde(alias = "access-log")]
    pub access_log: Option<PathBuf>,
    /// Send traces to this OpenTelemetry collector over OTLP/HTTP, as in http://localhost:4318
    #[arg(long, env = "LINGUINE_OTLP_ENDPOINT", value_name = "URL")]
    #[serde(alias = "otlp-endpoint")]
    pub otlp_endpoint: Option<String>,
    /// A header for the collector; repeat it for more
    #[arg(long, env = "LINGUINE_OTLP_HEADER", value_name = "NAME=VALUE", value_delimiter = ',')]
    #[arg(hide_env_values = true)]
    #[serde(alias = "otlp-header")]
    pub otlp_header: Option<Vec<String>>,
    /// The share of new traces that are recorded, from 0 to 1 [default: 1]
    #[arg(long, env = "LINGUINE_TRACE_RATIO", value_name = "SHARE")]
    #[serde(alias = "trace-ratio")]
    pub trace_ratio: Option<f64>,
    /// How long /readyz fails before a stopping server refuses connections [default: 0s]
    #[arg(long, env = "LINGUINE_DRAIN_DELAY", value_name = "TIME")]
    #[serde(alias = "drain-delay")]
    pub drain_delay: Option<Span>,

    /// How long the record of each call is kept; totals are kept for good [default: 45d]
    #[arg(long, env = "LINGUINE_RECORDS_AGE", value_name = "TIME")]
    #[serde(alias = "records-age")]
    pub records_age: Option<Span>,
    /// The most that those records take on disk [default: 4GiB]
    #[arg(long, env = "LINGUINE_RECORDS_SIZE", value_name = "SIZE")]
    #[serde(alias = "records-size")]
    pub records_size: Option<Size>,
    /// Append each minute's usage to this file, as CloudEvents
    #[arg(long, env = "LINGUINE_EXPORT_FILE", value_name = "FILE")]
    #[serde(alias = "export-file")]
    pub export_file: Option<PathBuf>,
    /// Or post it to this webhook
    #[arg(long, env = "LINGUINE_EXPORT_URL", value_name = "URL", hide_env_values = true)]
    #[serde(alias = "export-url")]
    pub export_url: Option<String>,
    /// The webhook's bearer token; prefer the variable, which other users cannot see
    #[arg(long, env = "LINGUINE_EXPORT_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    #[serde(alias = "export-token")]
    pub export_token: Option<String>,

    /// Its flag is common to all commands.
    #[arg(skip)]
    pub data: Option<PathBuf>,
    #[arg(skip)]
    pub limits: LimitOverrides,
}

impl Options {
    /// Reads a config file. Its paths are relative to its own folder.
    pub fn read(path: &Path) -> Result<Self> {
        let mut options: Self = toml_file::read(path)?;
        let Self { data, tls_cert, tls_key, export_file, access_log, .. } = &mut options;
        let files = [data, tls_cert, tls_key, export_file, access_log].into_iter().flatten();
        for relative in files.filter(|file| file.as_os_str() != "-") {
            *relative = path.parent().unwrap_or(path).join(&relative);
        }
        Ok(options)
    }

    /// Takes each setting from these flags, or else from the config file, or else its default.
    pub fn over(self, file: Self) -> Result<Config> {
        let limits = self.call_limits().or(&file.call_limits()).or(&file.limits);
        limits.check()?;
        let public_url = self.public_url.or(file.public_url).map(|url| public_url(&url)).transpose()?;
        let domain = self.domain.or(file.domain).map(|domain| domain.to_string());
        let public_domain = public_url.as_ref().and_then(Url::domain).map(str::to_owned);
        let tls = match (self.tls_cert.or(file.tls_cert), self.tls_key.or(file.tls_key)) {
            (Some(certificate), Some(key)) => Some(TlsFiles { certificate, key }),
            (None, None) => None,
            _ => bail!("--tls-cert and --tls-key go together: give both"),
        };
        let (headers, ratio) = (self.otlp_header.or(file.otlp_header), self.trace_ratio.or(file.trace_ratio));
        let traces = self
            .otlp_endpoint
            .or(file.otlp_endpoint)
            .map(|endpoint| Traces::new(&endpoint, &headers.unwrap_or_default(), ratio.unwrap_or(1.0)));
        let networks = |list: Option<Vec<Network>>| list.into_iter().flatten().map(|network| network.0).collect();

        let default = Settings::default();
        let gateway = Settings {
            listen: self.listen.or(file.listen).map_or(default.listen, |address| address.0),
            domain: domain.or(public_domain).unwrap_or_else(|| default.domain.clone()),
            workers: self.workers.or(file.workers).unwrap_or(default.workers),
            threads: self.threads.or(file.threads).unwrap_or(default.threads),
            quantum: self.quantum.or(file.quantum).map_or(default.quantum, Duration::from),
            memory_budget: self.memory_budget.or(file.memory_budget).map_or(default.memory_budget, u64::from),
            tls,
            allow_private: networks(self.allow_private.or(file.allow_private)),
            trusted_proxies: networks(self.trusted_proxy.or(file.trusted_proxy)),
            header_bytes: self.header_size.or(file.header_size).map_or(default.header_bytes, |size| size.0 as usize),
            url_bytes: self.url_size.or(file.url_size).map_or(default.url_bytes, |size| size.0 as usize),
            header_timeout: self.header_timeout.or(file.header_timeout).map_or(default.header_timeout, Duration::from),
            idle_timeout: self.idle_timeout.or(file.idle_timeout).map_or(default.idle_timeout, Duration::from),
            resumable_timeout: self
                .resumable_timeout
                .or(file.resumable_timeout)
                .map_or(default.resumable_timeout, Duration::from),
            traces: traces.transpose()?,
            access_log: self.access_log.or(file.access_log),
            ..default
        };
        ensure!(gateway.quantum >= Duration::from_micros(50), "the quantum is too short: make it at least 50us");
        ensure!(gateway.memory_budget >= 1 << 20, "the memory budget is too small: make it at least 1MiB");
        ensure!(!gateway.header_timeout.is_zero(), "no request could meet a header timeout of 0s: make it longer");

        let export = match (self.export_file.or(file.export_file), self.export_url.or(file.export_url)) {
            (Some(_), Some(_)) => bail!("usage is exported to one place: give --export-file or --export-url"),
            (path, None) => path.map(Export::File),
            (None, Some(url)) => Some(Export::webhook(&url, self.export_token.or(file.export_token))?),
        };
        let retention = Retention {
            age: self.records_age.or(file.records_age).map_or(Retention::DEFAULT.age, Duration::from),
            bytes: self.records_size.or(file.records_size).map_or(Retention::DEFAULT.bytes, u64::from),
        };

        Ok(Config {
            gateway,
            data: self.data.or(file.data).map_or_else(client::default_data_folder, Ok)?,
            admin: self.admin.or(file.admin).map_or(([127, 0, 0, 1], 8081).into(), |address| address.0),
            admin_behind_proxy: self.admin_behind_proxy.or(file.admin_behind_proxy).unwrap_or(false),
            store: self.store.or(file.store),
            secrets_key: std::env::var("LINGUINE_SECRETS_KEY").ok().map(|key| key.parse()).transpose()?,
            forget_secrets: false,
            public_url,
            limits: TenantLimits::default().with(&limits),
            log_size: self.log_size.or(file.log_size).map_or(4 << 20, u64::from),
            log_age: self.log_age.or(file.log_age).map_or(Duration::from_hours(7 * 24), Duration::from),
            drain_delay: self.drain_delay.or(file.drain_delay).unwrap_or_default().0,
            retention,
            export,
            fingerprint: worker::fingerprint(),
        })
    }

    fn call_limits(&self) -> LimitOverrides {
        LimitOverrides { cpu: self.cpu, wall: self.wall, memory: self.memory, ..LimitOverrides::default() }
    }
}

fn public_url(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) && url.path() == "/" => Ok(url),
        _ => bail!("{text:?} is not a public URL: write one such as https://example.com, with no path"),
    }
}

#[derive(Clone, Copy, Default, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// `HOST:PORT`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = text.trim().to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        address.map(Self).ok_or_else(|| format!("{text:?} is not an address: write one such as 127.0.0.1:8080"))
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A network in CIDR notation, or one address.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.trim().parse().ok().or_else(|| text.trim().parse::<IpAddr>().ok().map(IpNet::from));
        network.map(Self).ok_or_else(|| format!("{text:?} is not a network: write one such as 10.0.0.0/8"))
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
