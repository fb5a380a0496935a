//! Standard output and error, which go to the gateway as the call's log.

use crate::noodle::port;
use bytes::Bytes;
use protocol::{CHUNK, Up, Voice};
use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

thread_local! {
    static WRITTEN: Cell<usize> = const { Cell::new(0) };
}

/// What the function printed as it started doesn't count against its calls.
pub fn begin() {
    WRITTEN.set(0);
}

#[derive(Clone, Copy)]
pub struct Log {
    pub voice: Voice,
    pub limit: usize,
}

impl Log {
    /// Past the limit, writes succeed and go nowhere. One byte more than the limit tells the gateway that they did.
    fn send(self, bytes: &[u8]) {
        let kept = &bytes[..bytes.len().min((self.limit + 1).saturating_sub(WRITTEN.get()))];
        WRITTEN.set(WRITTEN.get() + kept.len());
        kept.chunks(CHUNK).for_each(|chunk| port::send(Up::Log(self.voice), chunk));
    }
}

impl IsTerminal for Log {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Log {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(*self)
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(*self)
    }
}

impl OutputStream for Log {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.send(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(CHUNK)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Log {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Log {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.send(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
