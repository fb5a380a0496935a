//! The least that a WASI 0.2 function can do: one header and one write.

use wasip2::http::types::{Headers, IncomingRequest, OutgoingBody, OutgoingResponse, ResponseOutparam};

struct Greeter;

impl wasip2::exports::http::incoming_handler::Guest for Greeter {
    fn handle(_: IncomingRequest, destination: ResponseOutparam) {
        let plain = [("content-type".to_owned(), Vec::from("text/plain"))];
        let response = OutgoingResponse::new(Headers::from_list(&plain).unwrap());
        let body = response.body().unwrap();
        ResponseOutparam::set(destination, Ok(response));
        body.write().unwrap().blocking_write_and_flush(b"hello\n").unwrap();
        OutgoingBody::finish(body, None).unwrap();
    }
}

wasip2::http::proxy::export!(Greeter);
