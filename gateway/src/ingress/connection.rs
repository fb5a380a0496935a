//! One client's connection: HTTP/1.1 or HTTP/2, its timeouts, and how it closes.

use super::client::Client;
use super::progress::{Piece, Progress, Streams};
use super::{MAX_HEADERS, Reply};
use crate::Core;
use crate::shard::Shard;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto::Builder;
use isolation::clock;
use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

/// The timeout once the server is stopping.
const STOPPING_TIMEOUT: Duration = Duration::from_secs(1);
const HTTP2_STREAMS: u32 = 1024;
/// Joining this much and using `send` is cheaper than `writev`, which goes through the kernel's layer for files.
const JOINED_BYTES: usize = 512;

/// What a connection's requests and its watcher share.
struct Shared {
    client: Client,
    progress: Progress,
    /// Whether the latest request has a body, which its function may have left unread.
    may_be_uploading: AtomicBool,
}

pub async fn serve(
    core: &'static Core,
    shard: &'static Shard,
    socket: std::net::TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
) -> io::Result<()> {
    let client = Client::new(peer.ip(), if tls.is_some() { "https" } else { "http" });
    let (progress, may_be_uploading) = Default::default();
    let shared = Arc::new(Shared { client, progress, may_be_uploading });
    let socket = Socket {
        stream: TcpStream::from_std(socket)?,
        shared: shared.clone(),
        shard,
        opened: clock::now(),
        is_shut: false,
    };
    let Some(tls) = tls else { return speak(core, shard, socket, shared).await };
    let handshake =
        core.stopping.run_until_cancelled(tokio::time::timeout(core.settings.header_timeout, tls.accept(socket)));
    let stream = Box::pin(handshake).await.ok_or(io::ErrorKind::Interrupted)???;
    Box::pin(speak(core, shard, stream, shared)).await
}

async fn speak<S>(core: &'static Core, shard: &'static Shard, stream: S, shared: Arc<Shared>) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let served = shared.clone();
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        served
            .may_be_uploading
            .store(!request.body().is_end_stream() && request.version() < http::Version::HTTP_2, Relaxed);
        let calling = Calling::new(&served);
        let watch = crate::telemetry::inbound(core, &mut request, Some(&served.client));
        async move {
            let response: Response<Reply> = super::serve(core, shard, &calling.0.client, request).await;
            watch.inspect(|watch| watch.answered(&response));
            Ok::<_, Infallible>(response.map(|reply| Counted { reply, shared: calling.0.clone(), waiting: None }))
        }
    });
    let mut builder = Builder::new(Streams(core.settings.header_timeout));
    builder.http1().header_read_timeout(None);
    // With room for the sizes that HTTP/2 adds to each field, so that the limit is linguine's to explain.
    let header_list = core.settings.header_bytes + core.settings.url_bytes + 64 * MAX_HEADERS;
    builder.http2().max_concurrent_streams(HTTP2_STREAMS).max_header_list_size(header_list as u32);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

    // The watcher is a task of its own, so that a request's wake-ups poll nothing but the connection.
    let (orders, mut order) = tokio::sync::watch::channel(());
    let _watcher = tokio_util::task::AbortOnDropHandle::new(shard.spawn(async move {
        let idle = core.stopping.run_until_cancelled(shared.progress.idle_for(core.settings.header_timeout)).await;
        if idle.is_none() {
            orders.send_replace(());
            shared.progress.idle_for(STOPPING_TIMEOUT).await;
        }
    }));
    loop {
        tokio::select! {
            biased;
            result = connection.as_mut() => return result.map_err(io::Error::other),
            order = order.changed() => match order {
                Ok(()) => connection.as_mut().graceful_shutdown(),
                Err(_) => return Err(io::ErrorKind::TimedOut.into()),
            },
        }
    }
}

/// Counts as one of a connection's calls until it is dropped.
struct Calling(Arc<Shared>);

impl Calling {
    fn new(shared: &Arc<Shared>) -> Calling {
        shared.progress.calls.fetch_add(1, Relaxed);
        Calling(shared.clone())
    }
}

impl Drop for Calling {
    fn drop(&mut self) {
        self.0.progress.calls.fetch_sub(1, Relaxed);
    }
}

/// A response's body. It counts as a call only while it waits for its function, so a client that stops reading times out.
struct Counted {
    reply: Reply,
    shared: Arc<Shared>,
    waiting: Option<Calling>,
}

impl Body for Counted {
    type Data = Piece;
    type Error = <Reply as Body>::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Self::Data>, Self::Error>>> {
        let polled = Pin::new(&mut self.reply).poll_frame(context);
        let is_waiting = polled.is_pending();
        let stream = Streams::note_poll(is_waiting);
        if is_waiting != self.waiting.is_some() {
            self.waiting = is_waiting.then(|| Calling::new(&self.shared));
        }
        polled.map_ok(|frame| frame.map_data(|data| Piece(data, stream)))
    }

    fn is_end_stream(&self) -> bool {
        self.reply.is_end_stream()
    }

    fn size_hint(&self) -> http_body::SizeHint {
        self.reply.size_hint()
    }
}

/// The socket, which notes progress, and closes without a reset while its client is still uploading.
struct Socket {
    stream: TcpStream,
    shared: Arc<Shared>,
    shard: &'static Shard,
    opened: u64,
    is_shut: bool,
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.shard.may_owe_records(self.opened) {
            return Poll::Ready(Err(io::Error::other("the ledger can't be written, so no response may end")));
        }
        let stream = Pin::new(&mut self.stream);
        let written = if slices.iter().map(|slice| slice.len()).sum::<usize>() <= JOINED_BYTES {
            let mut joined = [0; JOINED_BYTES];
            let len = io::Write::write_vectored(&mut &mut joined[..], slices)?;
            ready!(stream.poll_write(context, &joined[..len]))
        } else {
            ready!(stream.poll_write_vectored(context, slices))
        };
        self.shared.progress.has_sent.store(true, Relaxed);
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Closing with bytes unread would send a reset, which can destroy the response before the client reads it. So the
    /// rest of an upload is read and dropped, until the client closes or the connection times out.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_shut {
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
            self.is_shut = true;
        }
        while self.shared.may_be_uploading.load(Relaxed) {
            let mut unread = [std::mem::MaybeUninit::uninit(); 32 << 10];
            let mut unread = ReadBuf::uninit(&mut unread);
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut unread))?;
            if unread.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
