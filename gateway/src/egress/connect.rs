//! Reaching another server: resolve once, check those addresses, connect to one of them, and verify its certificate.

use super::address::{self, Prohibited};
use super::{Origin, Setback};
use crate::Settings;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper_rustls::ConfigBuilderExt;
use protocol::Failure;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, Semaphore, oneshot};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use url::Host;

/// How long one address has before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_ADDRESSES: usize = 8;

/// Opens a socket to a permitted address of `origin`. A look-up holds one of `lookups`, and each attempt beside the
/// first holds one of `sockets`.
pub async fn socket(
    settings: &Settings,
    origin: &Origin,
    lookups: &Arc<Semaphore>,
    sockets: &Semaphore,
) -> Result<TcpStream, Setback> {
    let (mut permitted, mut refusal) = (Vec::new(), Prohibited::Private);
    for target in resolve(origin, lookups).await? {
        match address::check(settings, target, is_local) {
            Ok(()) => permitted.push(target),
            Err(prohibited) => refusal = prohibited,
        }
    }
    let mut setback = Setback(Failure::AddressProhibited, refusal.to_string());
    let (mut untried, mut attempts) = (permitted.into_iter().take(MOST_ADDRESSES), FuturesUnordered::new());
    let mut extra = Vec::new();
    loop {
        if untried.len() > 0 && attempts.len() > extra.len() {
            extra.extend(sockets.try_acquire());
        }
        if attempts.len() <= extra.len() {
            attempts.extend(untried.next().map(TcpStream::connect));
        }
        match tokio::time::timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(socket))) => return Ok(socket.set_nodelay(true).map(|()| socket)?),
            Ok(Some(Err(error))) => setback = error.into(),
            Ok(None) => return Err(setback),
            Err(_) => {}
        }
    }
}

async fn resolve(origin: &Origin, lookups: &Arc<Semaphore>) -> Result<Vec<SocketAddr>, Setback> {
    let (name, port) = match &origin.host {
        Host::Ipv4(address) => return Ok(vec![(*address, origin.port).into()]),
        Host::Ipv6(address) => return Ok(vec![(*address, origin.port).into()]),
        Host::Domain(name) => (name.clone(), origin.port),
    };
    // The resolver can't be cancelled, so its thread keeps the permit.
    let permit = lookups.clone().acquire_owned().await;
    let found = on_thread(move || {
        let _permit = permit;
        (name, port).to_socket_addrs()
    });
    found.await.map(Iterator::collect).map_err(|error| Setback(Failure::Dns, error.to_string()))
}

/// Runs a job that blocks. When the server has run out of processes this fails, where tokio's own pool would panic.
async fn on_thread<T: Send + 'static>(job: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let (sender, result) = oneshot::channel();
    std::thread::Builder::new().name("outbound".into()).spawn(move || _ = sender.send(job()))?;
    result.await.map_err(io::Error::other)?
}

/// The kernel routes to one of its own addresses from that same address. Connecting a UDP socket asks it for the
/// route, and sends nothing.
fn is_local(target: SocketAddr) -> bool {
    let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let Ok(probe) = UdpSocket::bind((any, 0)) else { return true };
    probe.connect(target).and_then(|()| probe.local_addr()).is_ok_and(|source| source.ip() == target.ip())
}

/// Starts TLS, trusting the system's roots or those in `SSL_CERT_FILE`.
pub async fn secure(origin: &Origin, socket: TcpStream) -> Result<TlsStream<TcpStream>, Setback> {
    static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();
    let connector = CONNECTOR.get_or_try_init(|| on_thread(connector)).await.map_err(|error| {
        tracing::warn!("can't make HTTPS requests: {error}. Install ca-certificates, or set SSL_CERT_FILE");
        Setback(Failure::Certificate, "the server has no root certificates. Tell its operator".into())
    })?;
    let name = match &origin.host {
        Host::Ipv4(address) => (*address).into(),
        Host::Ipv6(address) => (*address).into(),
        Host::Domain(name) => {
            ServerName::try_from(name.clone()).map_err(|error| Setback(Failure::InvalidUri, error.to_string()))?
        }
    };
    Ok(connector.connect(name, socket).await?)
}

fn connector() -> io::Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(crate::tls::provider()).with_safe_default_protocol_versions();
    let mut config = builder.map_err(io::Error::other)?.with_native_roots()?.with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    // A session that one tenant began must not be resumed by another.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Setback {
        use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, TimedOut};
        let failure = match (error.get_ref().and_then(|inner| inner.downcast_ref()), error.kind()) {
            (Some(rustls::Error::InvalidCertificate(_)), _) => Failure::Certificate,
            (Some(_), _) => Failure::Tls,
            (None, ConnectionRefused) => Failure::ConnectionRefused,
            (None, TimedOut) => Failure::ConnectionTimeout,
            (None, HostUnreachable | NetworkUnreachable) => Failure::DestinationNotFound,
            (None, _) => Failure::ConnectionTerminated,
        };
        Setback(failure, error.to_string())
    }
}
