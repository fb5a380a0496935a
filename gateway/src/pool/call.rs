//! One call, and all that it holds. Ending it ends everything that it started.

use super::outflow::{Broken, Pipe};
use super::seats::Seat;
use super::{Kind, Lane, Outflow};
use crate::crowd::Member;
use crate::telemetry::Watch;
use billing::{Cycles, InvocationId, Outcome, Record};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use isolation::clock;
use protocol::{Exchange, Failure, Report, Voice, WINDOW};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

/// The part of a request's body that didn't travel with its head.
pub type RequestBody = UnsyncBoxBody<Bytes, Failure>;

/// How much the platform may add to a call's log, which its noodle's words count toward.
const PLATFORM_LOG_BYTES: usize = 128 << 10;
/// How many nanoseconds a call may wait for a noodle.
const LONGEST_WAIT: u64 = 10_000_000_000;

/// Where a call that another function made comes from.
#[derive(Clone, Copy, Debug)]
pub struct Lineage {
    pub parent: InvocationId,
    /// How many calls are above it.
    pub depth: u8,
}

/// A place among a tenant's calls in flight.
pub struct Permit {
    lane: Arc<Lane>,
    arrival: u64,
    /// The most bytes in the request's body.
    pub body_limit: u64,
}

impl Permit {
    pub fn ask(lane: &Arc<Lane>) -> Result<Permit, Outcome> {
        let (version, arrival) = (&lane.version, clock::now());
        if !version.core.is_open.load(Relaxed) || !version.core.ledger.has_room() {
            return Err(Outcome::Overloaded);
        }
        if version.is_quarantined(arrival) {
            return Err(Outcome::Suspended);
        }
        version.tenant.admit(arrival).map(|body_limit| Permit { lane: lane.clone(), arrival, body_limit })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.lane.version.tenant.release();
    }
}

pub struct Call {
    permit: Permit,
    pub id: InvocationId,
    pub kind: Kind,
    /// The length that the request declares for its body, or else 0.
    pub upload_len: u64,
    pub(super) seat: Option<Seat>,
    pub(super) in_crowd: Option<Member>,
    pub lineage: Option<Lineage>,
    pub watch: Option<Arc<Watch>>,
    /// When it arrived, in Unix nanoseconds.
    time: u64,
    pub(super) deadline: u64,
    /// When it is refused, if no noodle has it by then.
    pub(super) start_by: u64,
    /// The request's head, then the start of its body.
    pub(super) frame: Vec<u8>,
    pub(super) head_len: usize,
    pub rest: Option<RequestBody>,
    /// The response must have no body.
    pub is_head: bool,
    /// At its CPU limit it is paused rather than ended.
    pub is_resumable: bool,
    /// Its number on its noodle, and the ring's position after its frame.
    pub(super) number: u64,
    pub(super) position: u64,
    pub(super) response: Sending,
    pub(super) others: Vec<Opened>,
    pub(super) streamed_in: Option<Arc<AtomicU64>>,
    pub(super) requests: u32,
    /// Bytes of the response that had no reader, and that the noodle hasn't been given credit for.
    pub(super) dropped: usize,
    pub(super) has_stalled: bool,
    /// Why the gateway is ending it.
    pub(super) verdict: Option<Outcome>,
    status: Option<StatusCode>,
    /// How many more bytes its `content-length` promises.
    owed: Option<u64>,
    /// The bytes that complete the promised length, kept back until it is certain that the body is whole.
    last_piece: Option<Bytes>,
    state: Progress,
    bytes_out: u64,
    logged: [usize; 2],
    recorded: Option<Record<'static>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Sending,
    /// The response has no body, so the client has it all, and what the function writes is dropped.
    Discarding,
    Whole,
    Broken,
}

/// A body on its way out of the noodle.
pub(super) struct Sending {
    pub pipe: Arc<Pipe>,
    /// How much more the noodle may send.
    pub credit: usize,
}

/// An exchange with a task behind it.
pub(super) struct Opened {
    pub exchange: Exchange,
    pub outgoing: Option<Sending>,
    pub incoming: Arc<Semaphore>,
    pub task: AbortOnDropHandle<()>,
}

/// The body's reader may outlive the exchange, and mustn't wait for more.
impl Drop for Opened {
    fn drop(&mut self) {
        self.outgoing.iter().for_each(|outgoing| outgoing.pipe.end(Err(Broken(Outcome::ClientGone))));
    }
}

impl Sending {
    pub fn new() -> Sending {
        Sending { pipe: Arc::default(), credit: WINDOW }
    }
}

impl Call {
    pub fn new(permit: Permit, frame: Vec<u8>, head_len: usize) -> Box<Call> {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as u64);
        let deadline = clock::after(permit.arrival, permit.lane.version.spec.limits.wall);
        Box::new(Call {
            id: permit.lane.shard.next_id(time),
            deadline,
            start_by: deadline.min(permit.arrival + LONGEST_WAIT),
            permit,
            kind: Kind::default(),
            upload_len: 0,
            seat: None,
            in_crowd: None,
            lineage: None,
            watch: None,
            time,
            frame,
            head_len,
            rest: None,
            is_head: false,
            is_resumable: false,
            number: 0,
            position: 0,
            response: Sending::new(),
            others: Vec::new(),
            streamed_in: None,
            requests: 0,
            dropped: 0,
            has_stalled: false,
            verdict: None,
            status: None,
            owed: None,
            last_piece: None,
            state: Progress::Sending,
            bytes_out: 0,
            logged: [0; 2],
            recorded: None,
        })
    }

    /// Sends the call on its way, and returns where its response will come.
    pub fn dispatch(self: Box<Self>) -> Outflow {
        let outflow = Outflow::new(self.response.pipe.clone(), self.permit.lane.clone(), Exchange::CALL);
        outflow.lane().dispatch(self);
        outflow
    }

    pub(super) fn arrival(&self) -> u64 {
        self.permit.arrival
    }

    pub(super) fn body_limit(&self) -> u64 {
        self.permit.body_limit
    }

    pub(super) fn explain(&self, text: impl Into<String>) {
        self.permit.lane.version.explain(self.id, text);
    }

    pub(super) fn log(&mut self, voice: Voice, mut text: Bytes) {
        let version = &self.permit.lane.version;
        let is_platform = voice == Voice::Platform;
        let limit = if is_platform { PLATFORM_LOG_BYTES } else { version.spec.limits.log_bytes as usize };
        let logged = &mut self.logged[usize::from(is_platform)];
        let Some(room) = limit.checked_sub(*logged) else { return };
        *logged += text.len();
        text.truncate(room);
        if !text.is_empty() {
            version.log(self.id, voice, text);
        }
        if *logged > limit {
            version.explain(self.id, format!("the log was cut here, at its limit of {limit} bytes"));
        }
    }

    /// Takes the response's head. Returns false if there was one already.
    pub(super) fn respond(&mut self, status: StatusCode, mut headers: HeaderMap) -> bool {
        if self.status.is_some() || self.state != Progress::Sending {
            return false;
        }
        let lengths = headers.get_all(header::CONTENT_LENGTH).iter();
        let mut lengths = lengths.map(|length| length.to_str().ok().and_then(|length| length.parse().ok()));
        let owed = lengths.next();
        if status.is_informational() || owed == Some(None) || lengths.next().is_some() {
            self.break_off("the response has a status below 200, or a content-length that isn't one number");
            return true;
        }
        (self.status, self.owed) = (Some(status), owed.flatten());
        let is_bodiless = self.is_head || status == StatusCode::NO_CONTENT || status == StatusCode::NOT_MODIFIED;
        if status == StatusCode::NO_CONTENT {
            headers.remove(header::CONTENT_LENGTH);
        } else if self.owed == Some(0) && !is_bodiless {
            // The head would be the whole response. It gets its length back if the body ends at once, and empty.
            headers.remove(header::CONTENT_LENGTH);
        }
        self.response.pipe.answer(Ok((status, headers)));
        if is_bodiless {
            self.state = Progress::Discarding;
            self.response.pipe.end(Ok(HeaderMap::new()));
        }
        true
    }

    /// Takes a piece of the response's body. Returns how many bytes were dropped, and so need no reader.
    pub(super) fn write(&mut self, data: Bytes) -> usize {
        if self.state != Progress::Sending || self.status.is_none() || data.is_empty() {
            return data.len();
        }
        let len = data.len();
        match self.owed.map(|owed| owed.checked_sub(len as u64)) {
            Some(None) => {
                self.break_off("the response's body is longer than its content-length");
                return len;
            }
            Some(Some(0)) => self.last_piece = Some(data),
            _ => self.response.pipe.push(data),
        }
        self.owed = self.owed.map(|owed| owed - len as u64);
        self.bytes_out += len as u64;
        0
    }

    pub(super) fn end_response(&mut self, trailers: HeaderMap) {
        if self.owed.is_some_and(|owed| owed > 0) {
            self.break_off("the response's body is shorter than its content-length");
        }
        if self.state == Progress::Sending && self.status.is_some() {
            self.state = Progress::Whole;
            self.last_piece.take().into_iter().for_each(|piece| self.response.pipe.push(piece));
            self.response.pipe.end(Ok(trailers));
        }
    }

    /// Makes sure that no client takes the response for whole.
    pub(super) fn break_off(&mut self, reason: &str) {
        if self.state == Progress::Sending {
            self.explain(reason);
            self.fail(Outcome::NoResponse);
        }
    }

    fn fail(&mut self, outcome: Outcome) {
        if self.state == Progress::Sending {
            self.state = Progress::Broken;
            if self.status.is_none() {
                self.status = crate::ingress::status_of(outcome);
                self.response.pipe.answer(Err(outcome));
            }
            self.response.pipe.end(Err(Broken(outcome)));
        }
    }

    /// Tells the reader that the call has used its CPU limit, and waits to be resumed.
    pub(super) fn pause(&self) {
        self.response.pipe.pause();
    }

    /// Whether the client has been, or is about to be, sent the last of a response that the ledger doesn't know of.
    pub(super) fn needs_early_record(&self) -> bool {
        self.has_answered() && self.recorded.is_none()
    }

    /// Whether its response has ended, whole or not.
    pub(super) fn has_answered(&self) -> bool {
        self.state != Progress::Sending
    }

    /// How the call stands if its handler returns now.
    pub(super) fn outcome_so_far(&self) -> Outcome {
        if matches!(self.state, Progress::Whole | Progress::Discarding) { Outcome::Ok } else { Outcome::NoResponse }
    }

    /// Ends a call whose handler has returned.
    pub(super) fn returned(&mut self) -> Outcome {
        self.break_off(match self.status {
            None => "the handler returned without a response",
            Some(_) => "the handler returned without finishing its response's body",
        });
        self.outcome_so_far()
    }

    /// Answers a call that never ran, which isn't billed.
    pub(super) fn refuse(mut self: Box<Self>, outcome: Outcome) {
        self.permit.lane.version.core.metrics.refused(outcome);
        self.permit.lane.version.tenant.count_refusal(outcome);
        self.fail(outcome);
    }

    /// Ends the call, and returns its record.
    pub(super) fn finish(mut self: Box<Self>, outcome: Outcome, report: &Report) -> Record<'static> {
        self.fail(outcome);
        self.permit.lane.version.series().count(outcome);
        self.record(outcome, report, true)
    }

    /// Writes the call's record as it stands, or amends the one that was written.
    pub(super) fn record(&mut self, outcome: Outcome, report: &Report, is_final: bool) -> Record<'static> {
        let wall_ns = clock::now() - self.arrival();
        let status = self.status.or_else(|| crate::ingress::status_of(outcome));
        let streamed_in = self.streamed_in.as_ref().map_or(0, |bytes| bytes.load(Relaxed));
        let record = Record {
            id: self.id,
            parent: self.lineage.map(|lineage| lineage.parent),
            time: self.time,
            status: status.map_or(0, |status| status.as_u16()),
            outcome,
            guest_cycles: Cycles(report.guest_cycles),
            host_cycles: Cycles(report.host_cycles),
            wall_ns,
            queued_ns: report.started.wrapping_sub(self.arrival()).min(wall_ns),
            waiting_ns: report.waiting_ns.min(wall_ns),
            paused_ns: report.paused_ns.min(wall_ns),
            memory_bytes: report.memory_bytes,
            bytes_in: (self.frame.len() - self.head_len) as u64 + streamed_in,
            bytes_out: self.bytes_out,
            ..Record::default()
        };
        self.permit.lane.bill(self.recorded.replace(record).as_ref(), &record, is_final);
        self.watch.iter().for_each(|watch| watch.recorded(&self.permit.lane.version, record));
        record
    }
}
