//! The smallest function: a plain handler.

use wstd::http::{Body, Request, Response, Result};

#[wstd::http_server]
async fn main(request: Request<Body>) -> Result<Response<Body>> {
    let text = format!("hello from {}\n", request.uri().path());
    Ok(Response::builder().header("content-type", "text/plain; charset=utf-8").body(text.into())?)
}
