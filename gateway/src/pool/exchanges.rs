//! A running call's exchanges: the tasks that serve them, and the pieces that its noodle sends in them.

use super::call::{Opened, Sending};
use super::noodle::{Noodle, Violation};
use super::outflow::Broken;
use super::{Call, Inlet, Lane, Lineage, Outflow};
use billing::Outcome;
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use protocol::{CHUNK, Exchange, Part, WINDOW, head};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

impl Lane {
    pub(super) fn forward_body(self: &Arc<Self>, noodle: &mut Noodle) -> Result<(), Violation> {
        let call = noodle.calls.front_mut().expect("the frame is about it");
        let body = call.rest.take().ok_or(Violation("it asked for a body that it has"))?;
        let streamed: Arc<AtomicU64> = call.streamed_in.get_or_insert_default().clone();
        let room = call.body_limit().saturating_sub((call.frame.len() - call.head_len) as u64);
        self.start_task(noodle, Exchange::CALL, None, |inlet| async move {
            let body = body.map_frame(|frame| {
                let len = frame.data_ref().map_or(0, Bytes::len) as u64;
                if streamed.fetch_add(len, Relaxed) + len <= room {
                    return frame;
                }
                inlet.lane.cancel(inlet.source, Outcome::TooLarge, "the request's body is over the limit");
                inlet.credit.close();
                frame
            });
            let body = body.map_err(|failure| {
                inlet.lane.blame_client(inlet.source);
                failure
            });
            inlet.forward(body).await;
        });
        Ok(())
    }

    /// Opens an exchange of the noodle's, and starts the task that serves it.
    pub(super) fn open<F>(
        self: &Arc<Self>,
        noodle: &mut Noodle,
        exchange: Exchange,
        task: impl FnOnce(Inlet, Outflow) -> F,
    ) -> Result<(), Violation>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let call = noodle.calls.front_mut().expect("the frame is about it");
        // A callee may have answered and still be reading its request's body.
        let is_sending = |opened: &Opened| opened.outgoing.as_ref().is_some_and(|sending| sending.pipe.is_flowing());
        call.others.retain(|opened| !opened.task.is_finished() || is_sending(opened));
        // Besides its outbound requests it has its own body, and the one operation on a bucket that it waits for.
        let is_too_many = call.others.len() > self.version.spec.limits.outbound_requests as usize + 2;
        if is_too_many || exchange == Exchange::CALL || call.others.iter().any(|opened| opened.exchange == exchange) {
            return Err(Violation("it opened an exchange twice, or too many"));
        }
        let sending = Sending::new();
        sending.pipe.set_source(noodle.calls.front().map(|call| noodle.source(call)));
        let body = Outflow::new(sending.pipe.clone(), self.clone(), exchange);
        self.start_task(noodle, exchange, Some(sending), |inlet| task(inlet, body));
        Ok(())
    }

    fn start_task<F>(
        self: &Arc<Self>,
        noodle: &mut Noodle,
        exchange: Exchange,
        outgoing: Option<Sending>,
        task: impl FnOnce(Inlet) -> F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let source = noodle.source(&noodle.calls[0]);
        let (call, incoming) = (&mut noodle.calls[0], Arc::new(Semaphore::new(WINDOW)));
        let lineage = Lineage { parent: call.id, depth: call.lineage.map_or(0, |lineage| lineage.depth) + 1 };
        let trace = call.watch.as_ref().and_then(|watch| watch.context);
        let task = self.shard.spawn(task(Inlet {
            lane: self.clone(),
            source,
            exchange,
            credit: incoming.clone(),
            lineage,
            trace,
        }));
        call.others.push(Opened { exchange, outgoing, incoming, task: AbortOnDropHandle::new(task) });
    }
}

impl Noodle {
    pub(super) fn on_part(&mut self, exchange: Exchange, part: Part, tail: Bytes) -> Result<(), Violation> {
        let call = &mut self.calls[0];
        let headers = |tail| head::headers(tail).ok_or(Violation("it sent headers that can't be decoded"));
        if part == Part::Data
            && let Some(sending) = call.sending(exchange)
        {
            sending.credit =
                sending.credit.checked_sub(tail.len()).ok_or(Violation("it sent more than it had credit for"))?;
        }
        let opened = call.others.iter().find(|opened| opened.exchange == exchange);
        // An exchange whose task has ended may be gone, and what is still said of it doesn't matter.
        let pipe = opened.and_then(|opened| opened.outgoing.as_ref()).map(|sending| &sending.pipe);
        match (part, exchange, pipe) {
            (Part::Credit(bytes), ..) => {
                let credit = opened.map(|opened| &opened.incoming);
                credit.inspect(|credit| {
                    credit.add_permits((bytes as usize).min(WINDOW - credit.available_permits().min(WINDOW)))
                });
            }
            (Part::Stop, ..) => _ = opened.inspect(|opened| opened.task.abort()),
            (Part::Response(status), Exchange::CALL, _) => {
                let status =
                    StatusCode::from_u16(status).map_err(|_| Violation("it sent a status that doesn't exist"))?;
                if !call.respond(status, headers(tail)?) {
                    return Err(Violation("it answered twice"));
                }
            }
            (Part::Data, Exchange::CALL, _) => {
                call.dropped += call.write(tail);
                if call.dropped >= 2 * CHUNK {
                    let dropped = std::mem::take(&mut call.dropped);
                    self.acknowledge(exchange, dropped);
                }
            }
            (Part::End, Exchange::CALL, _) => call.end_response(headers(tail)?),
            (Part::Fail(_), Exchange::CALL, _) => call.break_off(
                "the handler dropped its response's body unfinished, or wrote a length other than its content-length",
            ),
            (Part::Data, _, Some(pipe)) => pipe.push(tail),
            (Part::End, _, Some(pipe)) => pipe.end(Ok(headers(tail)?)),
            (Part::Fail(_), _, Some(pipe)) => pipe.end(Err(Broken(Outcome::NoResponse))),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn acknowledge(&mut self, exchange: Exchange, bytes: usize) {
        if let Some(sending) = self.calls.front_mut().and_then(|call| call.sending(exchange)) {
            sending.credit += bytes;
            self.send(exchange, Part::Credit(bytes as u32), Bytes::new());
        }
    }
}

impl Call {
    /// The bytes of its bodies that are on their way, in either direction.
    pub(super) fn buffered_bytes(&self) -> usize {
        let outgoing = self.others.iter().filter_map(|opened| opened.outgoing.as_ref()).chain([&self.response]);
        let incoming = self.others.iter().map(|opened| opened.incoming.available_permits());
        outgoing.map(|sending| sending.credit).chain(incoming).map(|credit| WINDOW.saturating_sub(credit)).sum()
    }

    fn sending(&mut self, exchange: Exchange) -> Option<&mut Sending> {
        match exchange {
            Exchange::CALL => Some(&mut self.response),
            _ => self.others.iter_mut().find(|opened| opened.exchange == exchange)?.outgoing.as_mut(),
        }
    }
}
