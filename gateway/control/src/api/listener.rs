//! Accepts connections on the admin address.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use crate::Control;

/// Further clients wait in the kernel's queue, so that they cannot use up the descriptors that calls need.
const MAX_CONNECTIONS: usize = 1024;

/// Serves until the last call has ended, and returns when the requests in hand have too.
pub async fn serve(control: Arc<Control>, mut listener: TcpListener, tls: Option<TlsAcceptor>) {
    let router = super::router(control.clone());
    let (room, connections) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), TaskTracker::new());
    let accepting = async {
        while let Ok(place) = room.clone().acquire_owned().await {
            let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
            let connection = connect(control.clone(), stream, tls.clone(), router.clone());
            connections.spawn(async move { (connection.await, place) });
        }
    };
    control.stopped.run_until_cancelled(accepting).await;
    connections.close();
    connections.wait().await;
}

async fn connect(control: Arc<Control>, stream: TcpStream, tls: Option<TlsAcceptor>, router: Router) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let patience = control.config.gateway.header_timeout;
    control.stopped.run_until_cancelled(timeout(patience, stream.readable())).await?.ok()?.ok()?;
    match tls {
        Some(tls) => converse(&control, timeout(patience, tls.accept(stream)).await.ok()?.ok()?, router).await,
        None => converse(&control, stream, router).await,
    }
    Some(())
}

async fn converse(control: &Control, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) {
    let patience = control.config.gateway.header_timeout;
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(patience);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(patience);
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    // hyper times nothing while it waits to learn the protocol, so no connection is kept for ever.
    let ended = control.stopped.run_until_cancelled(timeout(Duration::from_secs(300), connection.as_mut())).await;
    if !matches!(ended, Some(Ok(_))) {
        connection.as_mut().graceful_shutdown();
        // An error here is the client's leaving.
        let _ = connection.await;
    }
}
