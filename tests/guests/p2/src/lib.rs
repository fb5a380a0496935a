//! The test routes on WASI 0.2. Every wait blocks, so the futures are ready when first polled.

use std::task::{Context, Waker};

use routes::{Call, Fallible, Head, Headers, Sink, Source, describe};
use wasip2::http::types::{
    Fields, FutureIncomingResponse, IncomingBody, IncomingRequest, Method, OutgoingBody, OutgoingRequest,
    OutgoingResponse, RequestOptions, ResponseOutparam, Scheme,
};
use wasip2::io::streams::{InputStream, OutputStream, StreamError};
use wasip2::random::{insecure, insecure_seed, random};

routes::text_conversions!();

struct Exchange {
    request: IncomingRequest,
    response: Option<ResponseOutparam>,
}

wasip2::http::proxy::export!(Exchange);

impl wasip2::exports::http::incoming_handler::Guest for Exchange {
    fn handle(request: IncomingRequest, response: ResponseOutparam) {
        let mut call = Exchange { request, response: Some(response) };
        match call.target().as_str() {
            "/splice" => call.splice(),
            "/flood?of=zeroes" => _ = call.respond(200, &Vec::new()).stream.write_zeroes(1 << 40),
            _ => assert!(std::pin::pin!(routes::serve(call)).poll(&mut Context::from_waker(Waker::noop())).is_ready()),
        }
    }
}

impl Exchange {
    /// An echo whose bytes never enter the guest.
    fn splice(mut self) {
        let (from, to) = (self.body(), self.respond(200, &Vec::new()));
        while to.stream.blocking_splice(&from.stream, u64::MAX).is_ok() {}
        drop(to.stream);
        _ = OutgoingBody::finish(to.body, None);
    }
}

/// Leaves out the headers that a guest may not set.
fn fields(headers: &Headers) -> Fields {
    let fields = Fields::new();
    headers.iter().for_each(|(name, value)| _ = fields.append(name, value));
    fields
}

impl Call for Exchange {
    type Source = Reader;
    type Sink = Writer;
    type Pending = FutureIncomingResponse;

    fn target(&self) -> String {
        self.request.path_with_query().unwrap_or_default()
    }

    fn head(&self) -> Head {
        Head {
            method: method_name(self.request.method()),
            scheme: self.request.scheme().map(scheme_name).unwrap_or_default(),
            authority: self.request.authority().unwrap_or_default(),
            target: self.target(),
            headers: self.request.headers().entries(),
        }
    }

    fn body(&mut self) -> Reader {
        Reader::new(self.request.consume().unwrap())
    }

    fn respond(&mut self, status: u16, headers: &Headers) -> Writer {
        let response = OutgoingResponse::new(fields(headers));
        response.set_status_code(status).unwrap();
        let body = response.body().unwrap();
        ResponseOutparam::set(self.response.take().unwrap(), Ok(response));
        Writer::new(body)
    }

    fn send(head: &Head, timeout: Option<u64>) -> Fallible<(Writer, FutureIncomingResponse)> {
        let request = OutgoingRequest::new(fields(&head.headers));
        request.set_method(&method_named(&head.method)).or(Err("bad method"))?;
        request.set_scheme(Some(&scheme_named(&head.scheme))).or(Err("bad scheme"))?;
        request.set_authority(Some(&head.authority)).or(Err("bad authority"))?;
        request.set_path_with_query(Some(&head.target)).or(Err("bad path"))?;
        let options = RequestOptions::new();
        options.set_connect_timeout(timeout).or(Err("bad timeout"))?;
        options.set_first_byte_timeout(timeout).or(Err("bad timeout"))?;
        options.set_between_bytes_timeout(timeout).or(Err("bad timeout"))?;
        let body = request.body().unwrap();
        let pending = wasip2::http::outgoing_handler::handle(request, Some(options)).map_err(describe)?;
        Ok((Writer::new(body), pending))
    }

    async fn receive(pending: FutureIncomingResponse) -> Fallible<(u16, Headers, Reader)> {
        pending.subscribe().block();
        let response = pending.get().unwrap().unwrap().map_err(describe)?;
        let headers = response.headers().entries();
        Ok((response.status(), headers, Reader::new(response.consume().unwrap())))
    }

    async fn sleep(nanoseconds: u64) {
        wasip2::clocks::monotonic_clock::subscribe_duration(nanoseconds).block();
    }

    fn random() -> [u64; 3] {
        [random::get_random_u64(), insecure::get_insecure_random_u64(), insecure_seed::insecure_seed().0]
    }

    fn random_bytes(count: u64) -> Vec<u8> {
        random::get_random_bytes(count)
    }

    fn leak_fields(headers: &Headers) -> u32 {
        fields(headers).take_handle()
    }
}

// In both, the stream comes first because a child resource must be dropped before its parent.
struct Reader {
    stream: InputStream,
    body: IncomingBody,
}

struct Writer {
    stream: OutputStream,
    body: OutgoingBody,
}

impl Reader {
    fn new(body: IncomingBody) -> Reader {
        Reader { stream: body.stream().unwrap(), body }
    }
}

impl Source for Reader {
    async fn read(&mut self) -> Fallible<Option<Vec<u8>>> {
        match self.stream.blocking_read(1 << 16) {
            Ok(chunk) => Ok(Some(chunk)),
            Err(StreamError::Closed) => Ok(None),
            Err(error) => Err(describe(error)),
        }
    }

    async fn trailers(self) -> Fallible<Option<Headers>> {
        drop(self.stream);
        let trailers = IncomingBody::finish(self.body);
        trailers.subscribe().block();
        Ok(trailers.get().unwrap().unwrap().map_err(describe)?.map(|fields| fields.entries()))
    }
}

impl Writer {
    fn new(body: OutgoingBody) -> Writer {
        Writer { stream: body.write().unwrap(), body }
    }
}

impl Sink for Writer {
    async fn write(&mut self, mut bytes: &[u8]) -> Fallible {
        loop {
            self.stream.subscribe().block();
            let room = self.stream.check_write().map_err(describe)?;
            let (now, later) = bytes.split_at(room.min(bytes.len() as u64) as usize);
            self.stream.write(now).map_err(describe)?;
            if later.is_empty() {
                return self.stream.flush().map_err(describe);
            }
            bytes = later;
        }
    }

    async fn finish(self, trailers: Option<Headers>) -> Fallible {
        drop(self.stream);
        OutgoingBody::finish(self.body, trailers.as_ref().map(fields)).map_err(describe)
    }
}
