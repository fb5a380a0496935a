//! The test routes on WASI 0.3. A route runs as a task of its own, since a body is written after `handle` returns.

use futures::channel::oneshot;
use routes::{Call, Fallible, Head, Headers, Sink, Source, describe};
use wasip3::http::types::{ErrorCode, Fields, Method, Request, RequestOptions, Response, Scheme};
use wasip3::random::{insecure, insecure_seed, random};
use wasip3::wit_bindgen::{FutureReader, FutureWriter, StreamReader, StreamResult, StreamWriter};
use wasip3::{spawn_local, wit_future, wit_stream};

routes::text_conversions!();

type Trailers = Result<Option<Fields>, ErrorCode>;
type Delivery = FutureReader<Result<(), ErrorCode>>;

struct Exchange {
    request: Option<Request>,
    response: Option<oneshot::Sender<Response>>,
}

wasip3::http::service::export!(Exchange);

impl wasip3::exports::http::handler::Guest for Exchange {
    async fn handle(request: Request) -> Result<Response, ErrorCode> {
        let (sender, response) = oneshot::channel();
        let mut call = Exchange { request: Some(request), response: Some(sender) };
        if call.target() == "/splice" {
            // An echo whose bytes never enter the guest.
            let Reader { stream, trailers } = call.body();
            return Ok(Response::new(Fields::new(), Some(stream), trailers).0);
        }
        spawn_local(routes::serve(call));
        response.await.or(Err(ErrorCode::InternalError(None)))
    }
}

/// Leaves out the headers that a guest may not set.
fn fields(headers: &Headers) -> Fields {
    let fields = Fields::new();
    headers.iter().for_each(|(name, value)| _ = fields.append(name, value));
    fields
}

/// Tells the host that a body was read without error.
fn no_error() -> Delivery {
    wit_future::new(|| Ok(())).1
}

impl Call for Exchange {
    type Source = Reader;
    type Sink = Writer;
    type Pending = oneshot::Receiver<Result<Response, ErrorCode>>;

    fn target(&self) -> String {
        self.request.as_ref().and_then(Request::get_path_with_query).unwrap_or_default()
    }

    fn head(&self) -> Head {
        let request = self.request.as_ref().unwrap();
        Head {
            method: method_name(request.get_method()),
            scheme: request.get_scheme().map(scheme_name).unwrap_or_default(),
            authority: request.get_authority().unwrap_or_default(),
            target: self.target(),
            headers: request.get_headers().copy_all(),
        }
    }

    fn body(&mut self) -> Reader {
        let (stream, trailers) = Request::consume_body(self.request.take().unwrap(), no_error());
        Reader { stream, trailers }
    }

    fn respond(&mut self, status: u16, headers: &Headers) -> Writer {
        let (writer, response) = Writer::new(|body, trailers| Response::new(fields(headers), Some(body), trailers));
        response.set_status_code(status).unwrap();
        _ = self.response.take().unwrap().send(response);
        writer
    }

    fn send(head: &Head, timeout: Option<u64>) -> Fallible<(Writer, Self::Pending)> {
        let options = RequestOptions::new();
        options.set_connect_timeout(timeout).map_err(describe)?;
        options.set_first_byte_timeout(timeout).map_err(describe)?;
        options.set_between_bytes_timeout(timeout).map_err(describe)?;
        let (writer, request) =
            Writer::new(|body, trailers| Request::new(fields(&head.headers), Some(body), trailers, Some(options)));
        request.set_method(&method_named(&head.method)).or(Err("bad method"))?;
        request.set_scheme(Some(&scheme_named(&head.scheme))).or(Err("bad scheme"))?;
        request.set_authority(Some(&head.authority)).or(Err("bad authority"))?;
        request.set_path_with_query(Some(&head.target)).or(Err("bad path"))?;
        let (sender, pending) = oneshot::channel();
        spawn_local(async move { _ = sender.send(wasip3::http::client::send(request).await) });
        // The response tells how the upload went, and may only come once other requests have been made.
        Ok((Writer { delivery: None, ..writer }, pending))
    }

    async fn receive(pending: Self::Pending) -> Fallible<(u16, Headers, Reader)> {
        let response = pending.await.unwrap().map_err(describe)?;
        let (status, headers) = (response.get_status_code(), response.get_headers().copy_all());
        let (stream, trailers) = Response::consume_body(response, no_error());
        Ok((status, headers, Reader { stream, trailers }))
    }

    async fn sleep(nanoseconds: u64) {
        wasip3::clocks::monotonic_clock::wait_for(nanoseconds).await;
    }

    fn random() -> [u64; 3] {
        [random::get_random_u64(), insecure::get_insecure_random_u64(), insecure_seed::get_insecure_seed().0]
    }

    fn random_bytes(count: u64) -> Vec<u8> {
        random::get_random_bytes(count)
    }

    fn leak_fields(headers: &Headers) -> u32 {
        fields(headers).take_handle()
    }
}

struct Reader {
    stream: StreamReader<u8>,
    trailers: FutureReader<Trailers>,
}

impl Source for Reader {
    async fn read(&mut self) -> Fallible<Option<Vec<u8>>> {
        let (result, chunk) = self.stream.read(Vec::with_capacity(1 << 16)).await;
        Ok((matches!(result, StreamResult::Complete(_)) || !chunk.is_empty()).then_some(chunk))
    }

    async fn trailers(self) -> Fallible<Option<Headers>> {
        drop(self.stream);
        Ok(self.trailers.await.map_err(describe)?.map(|fields| fields.copy_all()))
    }
}

struct Writer {
    stream: StreamWriter<u8>,
    trailers: FutureWriter<Trailers>,
    delivery: Option<Delivery>,
}

impl Writer {
    /// Makes a request or a response, and the writer of its body.
    fn new<T>(message: impl FnOnce(StreamReader<u8>, FutureReader<Trailers>) -> (T, Delivery)) -> (Writer, T) {
        let (stream, body) = wit_stream::new();
        let (trailers, end) = wit_future::new(|| Err(ErrorCode::InternalError(Some("unfinished".into()))));
        let (message, delivery) = message(body, end);
        (Writer { stream, trailers, delivery: Some(delivery) }, message)
    }
}

impl Sink for Writer {
    async fn write(&mut self, bytes: &[u8]) -> Fallible {
        let unwritten = self.stream.write_all(bytes.into()).await;
        if unwritten.is_empty() { Ok(()) } else { Err("the reader has gone".into()) }
    }

    async fn finish(self, trailers: Option<Headers>) -> Fallible {
        drop(self.stream);
        _ = self.trailers.write(Ok(trailers.as_ref().map(fields))).await;
        match self.delivery {
            Some(delivery) => delivery.await.map_err(describe),
            None => Ok(()),
        }
    }
}
