//! The call's exchanges with the gateway: bodies that arrive as events, and bodies that leave against credit.

use super::reactor;
use crate::noodle::port;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use protocol::{CHUNK, Call, Down, Exchange, Failure, MAX_HEAD, Part, Up, WINDOW, head};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use wasmtime::error::Context as _;
use wasmtime_wasi_http::{Error, WasiBody};

struct State {
    call: u64,
    opened: u32,
    /// What has arrived, and is unread, for each exchange that still has a reader.
    inboxes: Vec<(Exchange, VecDeque<(Part, Bytes)>)>,
    /// How much each body that is being sent may still send. One that is missing has been stopped.
    credits: Vec<(Exchange, usize)>,
    is_responding: bool,
    await_response: Vec<Waker>,
}

thread_local! {
    static STATE: ManuallyDrop<RefCell<State>> = const {
        ManuallyDrop::new(RefCell::new(State {
            call: 0,
            opened: 0,
            inboxes: Vec::new(),
            credits: Vec::new(),
            is_responding: false,
            await_response: Vec::new(),
        }))
    };
}

fn with<R>(action: impl FnOnce(&mut State) -> R) -> R {
    STATE.with(|state| action(&mut state.borrow_mut()))
}

fn find<T>(list: &mut [(Exchange, T)], exchange: Exchange) -> Option<&mut T> {
    list.iter_mut().find(|(id, _)| *id == exchange).map(|(_, value)| value)
}

pub fn begin(call: u64) {
    with(|state| state.call = call);
}

/// False while the function starts.
pub fn is_in_call() -> bool {
    with(|state| state.call != 0)
}

/// Sorts the waiting events into their inboxes. Returns whether there were any.
pub fn receive() -> bool {
    let mut any = false;
    while let Ok(Some(frame)) = port::with(|port| port.channel.down.pop()) {
        any = true;
        let Some((Down { call, exchange, part }, tail)) = Down::decode(frame) else { continue };
        with(|state| match part {
            // Left over from a call that has ended.
            _ if call != state.call => {}
            Part::Credit(bytes) => {
                find(&mut state.credits, exchange).into_iter().for_each(|credit| *credit += bytes as usize)
            }
            Part::Stop => state.credits.retain(|(id, _)| *id != exchange),
            _ => find(&mut state.inboxes, exchange).into_iter().for_each(|inbox| inbox.push_back((part, tail.clone()))),
        });
    }
    if any {
        port::with(|port| port.channel.signals.room_wanted().take_listener().then(|| port.wake_gateway()));
    }
    any
}

/// The call's request.
pub fn request(call: &Call, mut tail: Bytes) -> wasmtime::Result<Request<Inbound>> {
    let request = head::request(tail.split_to(call.head_len as usize)).context("the gateway sent a bad head")?;
    let progress = if call.whole { Progress::Ended } else { Progress::NotAsked };
    Ok(request.map(|()| Inbound { exchange: Exchange::CALL, first: tail, progress, unacknowledged: 0 }))
}

/// Starts sending the call's response.
pub fn respond(response: Response<WasiBody>) {
    let (parts, body) = response.into_parts();
    let headers = head::of_headers(&parts.headers);
    if headers.len() > MAX_HEAD {
        port::abandon_for("the response's headers are too large");
    }
    port::send(Up::Part(Exchange::CALL, Part::Response(parts.status.as_u16())), &headers);
    with(|state| state.is_responding = true);
    send(Exchange::CALL, body);
}

/// Waits until the response's body, if there is one, has all been sent or has failed.
pub async fn responded() {
    poll_fn(|context| {
        with(|state| {
            if !state.is_responding {
                return Poll::Ready(());
            }
            if !state.await_response.iter().any(|waker| waker.will_wake(context.waker())) {
                state.await_response.push(context.waker().clone());
            }
            Poll::Pending
        })
    })
    .await
}

/// Opens an exchange with `message`, and starts sending its body. There is nobody to answer while the function starts.
pub fn open(message: impl FnOnce(Exchange) -> Up, head: &[u8], body: WasiBody) -> Result<Inbound, Failure> {
    let exchange = with(|state| {
        state.opened += 1;
        (state.call != 0).then_some(Exchange(state.opened))
    });
    let exchange = exchange.ok_or(Failure::Denied)?;
    with(|state| state.inboxes.push((exchange, VecDeque::new())));
    port::send(message(exchange), head);
    send(exchange, body);
    Ok(Inbound { exchange, first: Bytes::new(), progress: Progress::Flowing, unacknowledged: 0 })
}

fn send(exchange: Exchange, body: WasiBody) {
    with(|state| state.credits.push((exchange, WINDOW)));
    reactor::spawn(async move {
        pump(exchange, body).await;
        let wakers = with(|state| {
            state.credits.retain(|(id, _)| *id != exchange);
            state.is_responding &= exchange != Exchange::CALL;
            std::mem::take(&mut state.await_response)
        });
        wakers.into_iter().for_each(Waker::wake);
    });
}

async fn pump(exchange: Exchange, mut body: WasiBody) {
    let say = |part, tail: &[u8]| port::send(Up::Part(exchange, part), tail);
    loop {
        let mut data = match body.frame().await.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => data,
            Some(Ok(Err(trailers))) => {
                return match trailers.trailers_ref().map(head::of_headers).filter(|tail| tail.len() <= MAX_HEAD) {
                    Some(trailers) => say(Part::End, &trailers),
                    None => say(Part::Fail(Failure::HeadTooLarge), &[]),
                };
            }
            Some(Err(_)) => return say(Part::Fail(Failure::Protocol), &[]),
            None => return say(Part::End, &[]),
        };
        while !data.is_empty() {
            let Some(len) = poll_fn(|context| take_credit(exchange, data.len().min(CHUNK), context)).await else {
                return;
            };
            say(Part::Data, &data[..len]);
            bytes::Buf::advance(&mut data, len);
        }
    }
}

/// Takes credit for `wanted` bytes. `None` if the reader has gone.
fn take_credit(exchange: Exchange, wanted: usize, context: &Context<'_>) -> Poll<Option<usize>> {
    let take = || {
        with(|state| match find(&mut state.credits, exchange) {
            Some(credit) if *credit < wanted => None,
            Some(credit) => {
                *credit -= wanted;
                Some(Some(wanted))
            }
            None => Some(None),
        })
    };
    retry(take, context)
}

/// Tries `attempt`, and again after taking in any news, and otherwise waits for more.
fn retry<T>(mut attempt: impl FnMut() -> Option<T>, context: &Context<'_>) -> Poll<T> {
    let result = attempt().or_else(|| {
        reactor::catch_up();
        attempt()
    });
    result.map_or_else(|| reactor::wait_for_news(context, u64::MAX), Poll::Ready)
}

/// What the gateway sends in one exchange: a response's head if it is a response, and then a body.
pub struct Inbound {
    exchange: Exchange,
    /// The bytes that came with the head.
    first: Bytes,
    progress: Progress,
    unacknowledged: usize,
}

#[derive(PartialEq)]
enum Progress {
    NotAsked,
    Flowing,
    Ended,
}

impl Inbound {
    /// Waits for the response's head.
    pub async fn response(mut self) -> Result<Response<Inbound>, Failure> {
        match poll_fn(|context| self.poll_part(context)).await {
            (Part::Response(status), headers) => {
                let mut response = Response::new(self);
                *response.status_mut() = StatusCode::from_u16(status).map_err(|_| Failure::Protocol)?;
                *response.headers_mut() = head::headers(headers).ok_or(Failure::Protocol)?;
                Ok(response)
            }
            (Part::Fail(failure), _) => Err(failure),
            _ => Err(Failure::Protocol),
        }
    }

    fn poll_part(&mut self, context: &Context<'_>) -> Poll<(Part, Bytes)> {
        if self.progress == Progress::NotAsked {
            self.progress = Progress::Flowing;
            with(|state| state.inboxes.push((self.exchange, VecDeque::new())));
            port::send(Up::WantBody, &[]);
        }
        let next = || with(|state| find(&mut state.inboxes, self.exchange)?.pop_front());
        let (part, tail) = std::task::ready!(retry(next, context));
        if matches!(part, Part::End | Part::Fail(_)) {
            self.progress = Progress::Ended;
        }
        Poll::Ready((part, tail))
    }
}

impl Body for Inbound {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if !self.first.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.first)))));
        }
        if self.progress == Progress::Ended {
            return Poll::Ready(None);
        }
        self.poll_part(context).map(|(part, tail)| match part {
            Part::Data => {
                self.unacknowledged += protocol::credit_for(tail.len());
                if self.unacknowledged >= 2 * CHUNK {
                    let credit = Part::Credit(std::mem::take(&mut self.unacknowledged) as u32);
                    port::send(Up::Part(self.exchange, credit), &[]);
                    port::with(port::Port::flush);
                }
                Some(Ok(Frame::data(tail)))
            }
            Part::End => {
                head::headers(tail).filter(|trailers: &HeaderMap| !trailers.is_empty()).map(Frame::trailers).map(Ok)
            }
            Part::Fail(failure) => Some(Err(super::outbound::error_code(failure).into())),
            _ => Some(Err(Error::HttpProtocolError)),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_empty() && self.progress == Progress::Ended
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        with(|state| state.inboxes.retain(|(id, _)| *id != self.exchange));
        if self.progress == Progress::Flowing {
            port::send(Up::Part(self.exchange, Part::Stop), &[]);
        }
    }
}
