//! A countdown as server-sent events: `curl -N 'URL/?from=10'`. The time between events is not billed.

use std::convert::Infallible;

use axum::Router;
use axum::extract::Query;
use axum::response::sse::{Event, Sse};
use axum::routing::get;
use futures_lite::{Stream, StreamExt, stream};
use serde::Deserialize;
use wstd::time::Duration;

#[wstd_axum::http_server]
fn main() -> Router {
    Router::new().route("/", get(countdown))
}

#[derive(Deserialize)]
struct Countdown {
    from: Option<u8>,
}

async fn countdown(Query(query): Query<Countdown>) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let tick = Duration::from_millis(linguine::config("TICK_MS").expect("the manifest sets it"));
    let numbers = stream::iter((0..=query.from.unwrap_or(10)).rev());
    Sse::new(numbers.then(move |number| async move {
        wstd::task::sleep(tick).await;
        Ok(Event::default().event("tick").data(number.to_string()))
    }))
}
