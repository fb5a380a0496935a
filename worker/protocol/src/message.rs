//! What travels in the rings. A frame is one encoded message, followed by raw bytes: its *tail*.
//!
//! A call is a set of *exchanges*, each with a body in either direction. [`Exchange::CALL`] is the call's own request
//! and response; the noodle numbers the others, one for each outbound request or operation on a bucket.

use crate::Limits;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The bytes of a body that may be on their way, or unread, before its sender has to wait for credit.
pub const WINDOW: usize = 512 << 10;
/// The most bytes of a body or a log in one frame. A reader returns credit in steps of at least this.
pub const CHUNK: usize = 64 << 10;
/// The most bytes in an encoded head, or in trailers.
pub const MAX_HEAD: usize = 200 << 10;
/// The most bytes of a request's body that travel with its head.
pub const INLINE_BODY: usize = 256 << 10;

/// The credit that a piece of a body takes on its way to a noodle. Tiny pieces cost more than their bytes.
pub fn credit_for(bytes: usize) -> usize {
    bytes + 64
}

/// One request and its response, within a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Exchange(pub u32);

impl Exchange {
    pub const CALL: Exchange = Exchange(0);
}

/// The first frame of the events' ring: all that a noodle needs to become one version of a function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub limits: Limits,
    pub env: Vec<(String, String)>,
    /// The names of the buckets that it may open. Messages name one by its place here.
    pub buckets: Vec<String>,
    /// The time-stamp counter's rate, in hertz.
    pub frequency: u64,
    pub quantum: Duration,
}

/// A frame of the calls' ring. Its tail is the request's head, then the start of its body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Counts the calls sent to this noodle, from 1.
    pub number: u64,
    /// All of the call's randomness comes from this.
    pub seed: [u8; 32],
    /// When its wall limit ends it, on the monotonic clock.
    pub deadline: u64,
    /// Nanoseconds between looks at the call while it is short.
    pub tick: u64,
    /// Nanoseconds of CPU after which it is long.
    pub patience: u64,
    /// It is sure to be long, and so needs a turn to start.
    pub starts_long: bool,
    /// Nanoseconds of CPU in which it is likely to end, if it is long. It then needn't make way for its siblings.
    pub slice: u64,
    /// There were cores to spare for polling when this was sent.
    pub may_poll: bool,
    /// Every core had a long call when this was sent, so it mustn't run on before it is given a turn.
    pub crowded: bool,
    /// At its CPU limit it waits to be resumed.
    pub resumable: bool,
    pub head_len: u32,
    /// The length that the request declares for its body, as far as this can say, or else 0.
    pub upload_len: u32,
    /// The tail holds all of the body, and there are no trailers.
    pub whole: bool,
}

/// A frame of the events' ring, from the gateway to the call with this number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Down {
    pub call: u64,
    pub exchange: Exchange,
    pub part: Part,
}

/// Here the message follows its tail and ends with its own length, so that a body's bytes start their buffer and can
/// go to the guest without being moved.
impl Down {
    pub fn encode<'a>(&self, scratch: &'a mut Scratch) -> &'a [u8] {
        let len = encode(self, scratch).len();
        scratch[len] = len as u8;
        &scratch[..=len]
    }

    pub fn decode(mut frame: Vec<u8>) -> Option<(Down, Bytes)> {
        let len = frame.pop()?;
        let start = frame.len().checked_sub(len.into())?;
        let message = postcard::from_bytes(&frame[start..]).ok()?;
        frame.truncate(start);
        Some((message, frame.into()))
    }
}

/// A piece of an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    /// The response's status. The tail is its headers.
    Response(u16),
    /// The tail is bytes of the sender's body.
    Data,
    /// The sender's body is whole. The tail is its trailers.
    End,
    /// The sender's body is broken, or no response will come.
    Fail(Failure),
    /// The sender has read this many more bytes of the other's body.
    Credit(u32),
    /// The sender will read no more of the other's body.
    Stop,
}

/// Why an exchange failed. Each stands for the `wasi:http` error code of the same meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    Denied,
    InvalidUri,
    Dns,
    AddressProhibited,
    DestinationNotFound,
    ConnectionRefused,
    ConnectionTerminated,
    ConnectionTimeout,
    ReadTimeout,
    TooManyRequests,
    Tls,
    Certificate,
    BodyTooLarge,
    HeadTooLarge,
    Loop,
    Protocol,
}

/// The guest's own time limits for an outbound request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeouts {
    pub connect: Option<Duration>,
    pub first_byte: Option<Duration>,
    pub between_bytes: Option<Duration>,
}

/// A frame from the noodle, about the call that it is running.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// It has its snapshot, and takes calls.
    Ready,
    /// It can't run the function. The tail says why.
    Refused,
    /// Opens an exchange with another server. The tail is the request's head.
    Request(Exchange, Timeouts),
    /// Opens an exchange with a bucket, whose bodies are a `BucketRequest` and its result.
    Bucket(Exchange, u16),
    Part(Exchange, Part),
    /// The call wants the rest of its request's body.
    WantBody,
    /// The tail is text.
    Log(Voice),
    /// The call is long, and wants a turn or has finished one.
    WantTurn,
    /// The call is waiting, and needs no core.
    Blocked,
    /// A resumable call has used its CPU limit.
    Exhausted(Report),
    Done(Ending, Report),
}

/// Who wrote a piece of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Voice {
    Stdout,
    Stderr,
    /// linguine itself: why a call failed, or what it refused.
    Platform,
}

/// How a call stopped running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The handler returned, whether or not it had answered.
    Returned,
    Trap,
    MemoryLimit,
    CpuLimit,
    WallLimit,
    Cancelled,
}

/// What a call has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub guest_cycles: u64,
    pub host_cycles: u64,
    /// When it began to run, on the monotonic clock.
    pub started: u64,
    pub waiting_ns: u64,
    pub paused_ns: u64,
    pub memory_bytes: u64,
}

/// Room for any message but [`Load`], so that encoding one allocates nothing.
pub type Scratch = [u8; 112];

/// Encodes a message into `scratch`.
#[inline]
pub fn encode<'a>(message: &impl Serialize, scratch: &'a mut Scratch) -> &'a [u8] {
    postcard::to_slice(message, scratch).expect("the scratch fits every message of a fixed size")
}

/// Encodes a message of any size.
pub fn encode_large(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("every message can be encoded")
}

/// Splits a frame into its message and its tail.
#[inline]
pub fn decode<M: DeserializeOwned>(frame: Vec<u8>) -> Option<(M, Bytes)> {
    let (message, tail) = postcard::take_from_bytes(&frame).ok()?;
    let start = frame.len() - tail.len();
    let mut tail = Bytes::new();
    if start < frame.len() {
        tail = Bytes::from(frame);
        bytes::Buf::advance(&mut tail, start);
    }
    Some((message, tail))
}

impl From<std::convert::Infallible> for Failure {
    fn from(never: std::convert::Infallible) -> Failure {
        match never {}
    }
}
