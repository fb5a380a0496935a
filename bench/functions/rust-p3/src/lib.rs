//! The least that a WASI 0.3 function can do: one header and one write.

use wasip3::http::types::{ErrorCode, Headers, Request, Response};

struct Greeter;

impl wasip3::exports::http::handler::Guest for Greeter {
    async fn handle(_: Request) -> Result<Response, ErrorCode> {
        let plain = [("content-type".to_owned(), Vec::from("text/plain"))];
        let (mut text, body) = wasip3::wit_stream::new();
        let (end, trailers) = wasip3::wit_future::new(|| Ok(None));
        let (response, _delivery) = Response::new(Headers::from_list(&plain).unwrap(), Some(body), trailers);
        wasip3::spawn_local(async move {
            text.write_all(Vec::from("hello\n")).await;
            drop((text, end));
        });
        Ok(response)
    }
}

wasip3::http::service::export!(Greeter);
