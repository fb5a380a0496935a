//! A tenant's connections to other servers. No other tenant ever gets one, and each shard keeps its own.

use super::{Origin, Setback, Upload, connect};
use crate::shard::Shard;
use crate::{Core, Settings};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use protocol::Failure;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

/// What one tenant may hold of the server's descriptors, and of its threads for the resolver.
const MOST_OPEN: usize = 4096;
const MOST_LOOKUPS: usize = 16;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_HEADERS: usize = 256;

/// A tenant's connections never take over a quarter of the descriptors. A quarter of them may be idle.
fn most_open() -> usize {
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    descriptors.map_or(MOST_OPEN, |descriptors| MOST_OPEN.min(descriptors as usize / 4))
}

/// Empty until the tenant's first request.
#[derive(Default)]
pub struct Connections(OnceLock<Box<[Arc<Pool>]>>);

impl Connections {
    pub(super) fn on(&self, core: &'static Core, shard: &Shard) -> &Arc<Pool> {
        let pools = self.0.get_or_init(|| {
            let (open, lookups) = (Arc::new(Semaphore::new(most_open())), Arc::new(Semaphore::new(MOST_LOOKUPS)));
            let (settings, most_idle) = (&core.settings, (most_open() / 4).div_ceil(core.shards.len()));
            let pool =
                |_| Pool { settings, open: open.clone(), lookups: lookups.clone(), most_idle, idle: Mutex::default() };
            core.shards.iter().map(pool).map(Arc::new).collect()
        });
        &pools[shard.index]
    }
}

pub(super) struct Pool {
    settings: &'static Settings,
    open: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
    most_idle: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// Each with when it expires, the soonest first.
    connections: VecDeque<(Instant, Connection)>,
    has_reaper: bool,
}

/// Dropping it closes it.
pub(super) struct Connection {
    pub sender: SendRequest<Upload>,
    pub is_reused: bool,
    origin: Origin,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
    _permit: OwnedSemaphorePermit,
}

impl Pool {
    /// The connection to `origin` that was used last, or a new one.
    pub async fn connection(&self, origin: &Origin) -> Result<Connection, Setback> {
        match self.take(origin) {
            Some(connection) => Ok(connection),
            // Boxed, since a handshake is large and most requests need none.
            None => Box::pin(self.open(origin)).await,
        }
    }

    fn take(&self, origin: &Origin) -> Option<Connection> {
        let idle = &mut self.idle.lock().connections;
        let place = idle.iter().rposition(|(_, idle)| idle.origin == *origin && idle.sender.is_ready())?;
        idle.remove(place).map(|(_, connection)| connection)
    }

    async fn open(&self, origin: &Origin) -> Result<Connection, Setback> {
        let permit = self.open.clone().try_acquire_owned().map_err(|_| {
            Setback(Failure::TooManyRequests, format!("the tenant has its {} outbound connections open", most_open()))
        })?;
        let socket = connect::socket(self.settings, origin, &self.lookups, &self.open).await?;
        let stream =
            if origin.is_https { Either::Left(connect::secure(origin, socket).await?) } else { Either::Right(socket) };
        Connection::start(stream, origin, permit).await
    }

    /// Keeps a connection for the next request, once this one has gone both ways.
    pub async fn keep(self: &Arc<Self>, mut connection: Connection) {
        if connection.sender.ready().await.is_err() {
            return;
        }
        connection.is_reused = true;
        let mut idle = self.idle.lock();
        if idle.connections.len() >= self.most_idle {
            idle.connections.pop_front();
        }
        idle.connections.push_back((Instant::now() + IDLE_TIMEOUT, connection));
        if !std::mem::replace(&mut idle.has_reaper, true) {
            tokio::spawn(reap(Arc::downgrade(self)));
        }
    }

    /// Closes the connections that have expired. Returns when the next one will.
    fn expire(&self) -> Option<Instant> {
        let (mut idle, now) = (self.idle.lock(), Instant::now());
        idle.connections.retain(|(expiry, _)| *expiry > now);
        idle.has_reaper = !idle.connections.is_empty();
        idle.connections.front().map(|(expiry, _)| *expiry)
    }
}

async fn reap(pool: Weak<Pool>) {
    while let Some(next) = pool.upgrade().and_then(|pool| pool.expire()) {
        tokio::time::sleep_until(next).await;
    }
}

impl Connection {
    async fn start<S>(stream: S, origin: &Origin, permit: OwnedSemaphorePermit) -> Result<Connection, Setback>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (sender, driver) =
            http1::Builder::new().max_headers(MAX_RESPONSE_HEADERS).handshake(TokioIo::new(stream)).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        Ok(Connection { sender, is_reused: false, origin: origin.clone(), _driver: driver, _permit: permit })
    }
}
