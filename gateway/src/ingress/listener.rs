//! Accepting connections, and dealing them out to the shards.

use super::connection;
use crate::{Core, Settings};
use anyhow::Context;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

const BACKLOG: i32 = 65_535;
/// How long accepting rests when the process is out of descriptors or memory.
const REST: Duration = Duration::from_millis(20);
/// One shard accepts for this many, since each new connection wakes all that do.
const SHARDS_PER_ACCEPTOR: usize = 8;

pub struct Listener {
    socket: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    /// Takes the address, but refuses connections until [`Listener::serve`]. A load balancer sends a refused
    /// connection's request to another node, whereas it would pass an error response on to the client.
    pub fn bind(settings: &Settings) -> anyhow::Result<Listener> {
        let tls = settings.tls.as_ref().map(crate::tls::acceptor).transpose()?;
        let family = if settings.listen.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let socket = std::net::TcpListener::from(socket);
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &settings.listen).with_context(|| unavailable(settings.listen))?;
        // Accepted sockets inherit this.
        rustix::net::sockopt::set_tcp_nodelay(&socket, true)?;
        socket.set_nonblocking(true)?;
        Ok(Listener { socket, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn serve(self, core: &'static Core) -> anyhow::Result<()> {
        rustix::net::listen(&self.socket, BACKLOG).with_context(|| unavailable(core.settings.listen))?;
        let open: Arc<[AtomicUsize]> = core.shards.iter().map(|_| AtomicUsize::new(0)).collect();
        for shard in core.shards.iter().step_by(SHARDS_PER_ACCEPTOR) {
            let _entered = shard.runtime.enter();
            let accepting =
                accept(core, TcpListener::from_std(self.socket.try_clone()?)?, self.tls.clone(), open.clone());
            core.connections.spawn(core.stopping.run_until_cancelled(accepting));
        }
        Ok(())
    }
}

fn unavailable(address: SocketAddr) -> String {
    format!("can't listen on {address}. Choose another address with --listen")
}

async fn accept(core: &'static Core, listener: TcpListener, tls: Option<TlsAcceptor>, open: Arc<[AtomicUsize]>) {
    loop {
        let (socket, peer) = match listener.accept().await.and_then(|(socket, peer)| Ok((socket.into_std()?, peer))) {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                tracing::warn!("can't accept a connection: {error}");
                tokio::time::sleep(REST).await;
                continue;
            }
        };
        // A lone client keeps to the first shard, and so to the noodles that are warm there.
        let shard = core.shards.iter().min_by_key(|shard| open[shard.index].load(Relaxed)).expect("there is a shard");
        let (open, tls) = (open.clone(), tls.clone());
        open[shard.index].fetch_add(1, Relaxed);
        let serve = async move {
            // A connection that fails is the client's to notice.
            let _ = connection::serve(core, shard, socket, peer, tls).await;
            open[shard.index].fetch_sub(1, Relaxed);
        };
        core.connections.spawn_on(serve, &shard.runtime);
    }
}
