//! Routes that read and write bodies.

use crate::{Call, Fallible, Headers, Sink, Source, header, lines, reply};

pub async fn whole(call: &mut impl Call, status: u16, headers: &Headers, bytes: &[u8]) {
    let mut body = call.respond(status, headers);
    if body.write(bytes).await.is_ok() {
        _ = body.finish(None).await;
    }
}

/// Sends a head and the start of a body.
pub async fn begin<C: Call>(call: &mut C) -> C::Sink {
    let mut body = call.respond(200, &Vec::new());
    _ = body.write(b"begun\n").await;
    body
}

/// Copies a body chunk by chunk, and finishes the copy only if the original was whole.
pub async fn pump(mut from: impl Source, mut to: impl Sink) -> Fallible {
    while let Some(chunk) = from.read().await? {
        to.write(&chunk).await?;
    }
    to.finish(from.trailers().await?).await
}

pub async fn echo(call: &mut impl Call) {
    let request = call.body();
    _ = pump(request, call.respond(200, &Vec::new())).await;
}

/// Reads a body to its end, and returns its length and trailers.
async fn drain(mut body: impl Source) -> Fallible<(u64, Option<Headers>)> {
    let mut length = 0;
    while let Some(chunk) = body.read().await? {
        length += chunk.len() as u64;
    }
    Ok((length, body.trailers().await?))
}

pub async fn length(call: &mut impl Call) -> String {
    drain(call.body()).await.map_or_else(|error| format!("broken: {error}"), |(length, _)| length.to_string())
}

pub async fn request_trailers(call: &mut impl Call) {
    let (_, trailers) = drain(call.body()).await.unwrap();
    reply(call, 200, &trailers.as_ref().map_or(b"none\n".into(), lines)).await
}

pub async fn response_trailers(call: &mut impl Call) {
    let mut body = call.respond(200, &header("trailer", "x-sum"));
    body.write(b"body\n").await.unwrap();
    body.finish(Some(header("x-sum", "42"))).await.unwrap();
}

/// Byte `i` is `i % 251`. The period is prime, so a lost or repeated buffer shows.
pub async fn bytes(call: &mut impl Call, mut left: u64) {
    let block = (0..251).collect::<Vec<u8>>().repeat(left.div_ceil(251).min(256) as usize);
    let mut body = call.respond(200, &Vec::new());
    while left > 0 {
        let length = left.min(block.len() as u64);
        if body.write(&block[..length as usize]).await.is_err() {
            return;
        }
        left -= length;
    }
    _ = body.finish(None).await;
}

/// Server-sent events, with a pause after each.
pub async fn drip<C: Call>(call: &mut C, events: u64, pause_ms: u64) {
    let mut body = call.respond(200, &header("content-type", "text/event-stream"));
    for event in 0..events {
        if body.write(format!("data: {event}\n\n").as_bytes()).await.is_err() {
            return;
        }
        C::sleep(pause_ms * 1_000_000).await;
    }
    _ = body.finish(None).await;
}

/// Declares one length and sends another, then logs what the host made of that.
pub async fn declare(call: &mut impl Call, length: u64, send: u64) {
    let mut body = call.respond(200, &header("content-length", &length.to_string()));
    let written = body.write(&vec![b'x'; send as usize]).await;
    match written.and(body.finish(None).await) {
        Ok(()) => println!("body accepted"),
        Err(error) => println!("body refused: {error}"),
    }
}
