//! A server on loopback for outbound requests. The test plays its part, line by line.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use rustls::{ServerConnection, StreamOwned};

use crate::{Certificate, PATIENCE, wait_for};

pub struct Upstream {
    listener: TcpListener,
    pub port: u16,
    /// Like `http://127.0.0.1:1234`.
    pub url: String,
}

impl Upstream {
    pub fn start() -> Upstream {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        Upstream { listener, port: address.port(), url: format!("http://{address}") }
    }

    /// Whether a connection is waiting to be accepted.
    pub fn was_reached(&self) -> bool {
        self.listener.accept().is_ok()
    }

    #[track_caller]
    pub fn accept(&self) -> Peer<TcpStream> {
        let (stream, _) = wait_for("an outbound connection", || self.listener.accept().ok());
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Peer(BufReader::new(stream))
    }

    #[track_caller]
    pub fn accept_tls(&self, certificate: &Certificate) -> Peer<StreamOwned<ServerConnection, TcpStream>> {
        let session = ServerConnection::new(certificate.server_config()).unwrap();
        Peer(BufReader::new(StreamOwned::new(session, self.accept().0.into_inner())))
    }
}

/// The server's end of one connection. Dropping it hangs up.
pub struct Peer<S>(BufReader<S>);

impl<S: Read + Write> Peer<S> {
    /// Reads a request's line and its headers.
    #[track_caller]
    pub fn head(&mut self) -> Vec<String> {
        let lines = (&mut self.0).lines().map(|line| line.unwrap()).take_while(|line| !line.is_empty());
        lines.collect()
    }

    #[track_caller]
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Reads one chunk of a chunked body, which is empty at the body's end.
    #[track_caller]
    pub fn chunk(&mut self) -> Vec<u8> {
        let size = usize::from_str_radix(&(&mut self.0).lines().next().unwrap().unwrap(), 16).unwrap();
        self.bytes(size + 2)[..size].into()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).and_then(|()| self.0.get_mut().flush()).unwrap();
        self
    }

    /// Sends a whole 200 response.
    #[track_caller]
    pub fn reply(&mut self, body: &str) {
        self.send(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    }

    /// Reads a request that has no body, and answers it with its own path.
    #[track_caller]
    pub fn reply_with_path(&mut self) {
        let head = self.head();
        self.reply(head[0].split(' ').nth(1).unwrap());
    }

    /// Reads until the other side hangs up or breaks off.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let ended = self.0.read_to_end(&mut bytes).map_err(|error| error.kind());
        assert_ne!(ended, Err(ErrorKind::WouldBlock), "the connection stayed open");
        bytes
    }
}
