//! HTTP/1.1 on a bare socket, for what a well-behaved client wouldn't send or wouldn't show.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{PATIENCE, Reply};

/// One client connection. Dropping it disconnects.
pub struct Connection(BufReader<TcpStream>);

/// A response as it was framed.
#[derive(Debug)]
pub struct RawReply {
    pub reply: Reply,
    pub trailers: HeaderMap,
    /// Whether the body ended as its framing promised.
    pub whole: bool,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Connection {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Connection(BufReader::new(stream))
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.stream().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Sends a request's head to a function. `line` is like `GET /path`, and each of `headers` like `name: value`.
    #[track_caller]
    pub fn request(&mut self, function: &str, line: &str, headers: &[&str]) -> &mut Self {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        self.send(format!("{line} HTTP/1.1\r\nhost: {function}.localhost\r\n{headers}\r\n"))
    }

    /// Sends one chunk of a chunked body. An empty one ends the body.
    #[track_caller]
    pub fn send_chunk(&mut self, bytes: &[u8]) -> &mut Self {
        self.send([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
    }

    /// Reads a status line and headers, and no body.
    #[track_caller]
    pub fn head(&mut self) -> Reply {
        self.try_head().expect("the connection ended before a response")
    }

    /// The same, or `None` if the server hangs up first.
    #[track_caller]
    pub fn try_head(&mut self) -> Option<Reply> {
        unless_closed(self.read_head())
    }

    /// Reads one chunk of a chunked body, which is empty at the body's end. `None` if the server hangs up first.
    #[track_caller]
    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        unless_closed(self.read_chunk())
    }

    /// Reads a response, as far as it goes.
    #[track_caller]
    pub fn response(&mut self) -> RawReply {
        let head = self.head();
        self.body(head)
    }

    /// Reads the body that follows `head`.
    #[track_caller]
    pub fn body(&mut self, head: Reply) -> RawReply {
        let mut body = Vec::new();
        let trailers = unless_closed(self.read_body(&head, &mut body));
        RawReply {
            reply: Reply { body: body.into(), ..head },
            whole: trailers.is_some(),
            trailers: trailers.unwrap_or_default(),
        }
    }

    /// Reads until the server hangs up.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        unless_closed(self.0.read_to_end(&mut bytes));
        bytes
    }

    fn read_line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        Ok(line.strip_suffix(b"\r\n").ok_or(ErrorKind::UnexpectedEof)?.into())
    }

    fn read_fields(&mut self) -> io::Result<HeaderMap> {
        let mut fields = HeaderMap::new();
        loop {
            let line = self.read_line()?;
            let Some(colon) = line.iter().position(|&byte| byte == b':') else { return Ok(fields) };
            let value = HeaderValue::from_bytes(line[colon + 1..].trim_ascii()).unwrap();
            fields.append(HeaderName::from_bytes(&line[..colon]).unwrap(), value);
        }
    }

    fn read_head(&mut self) -> io::Result<Reply> {
        let line = String::from_utf8_lossy(&self.read_line()?).into_owned();
        assert!(line.starts_with("HTTP/1."), "not a status line: {line:?}");
        Ok(Reply { status: line[9..12].parse().unwrap(), headers: self.read_fields()?, body: Default::default() })
    }

    fn read_chunk(&mut self) -> io::Result<Vec<u8>> {
        let size = usize::from_str_radix(str::from_utf8(&self.read_line()?).unwrap(), 16).unwrap();
        let mut chunk = vec![0; size];
        self.0.read_exact(&mut chunk)?;
        if size > 0 {
            self.read_line()?;
        }
        Ok(chunk)
    }

    fn read_body(&mut self, head: &Reply, body: &mut Vec<u8>) -> io::Result<HeaderMap> {
        if head.header("transfer-encoding") == Some("chunked") {
            loop {
                match self.read_chunk()? {
                    chunk if chunk.is_empty() => return self.read_fields(),
                    chunk => body.extend(chunk),
                }
            }
        }
        let length: Option<u64> = head.header("content-length").map(|length| length.parse().unwrap());
        let read = (&mut self.0).take(length.unwrap_or(u64::MAX)).read_to_end(body)?;
        match length {
            Some(length) if length != read as u64 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(HeaderMap::new()),
        }
    }
}

/// A hang-up is something for a test to judge. A timeout is always a failure.
#[track_caller]
fn unless_closed<T>(result: io::Result<T>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => None,
        Err(error) => panic!("the server neither answered nor hung up: {error}"),
    }
}
