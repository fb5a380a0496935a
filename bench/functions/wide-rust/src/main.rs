//! A route for each job of the `wide` benchmark.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::response::Html;
use axum::routing::post;
use axum::{Json, Router};
use flate2::Compression;
use flate2::write::GzEncoder;
use minijinja::{Environment, context};
use regex::Regex;
use serde::{Deserialize, Serialize};

#[wstd_axum::http_server]
fn main() -> Router {
    Router::new()
        .route("/template", post(render))
        .route("/json", post(bill))
        .route("/regex", post(count_requests))
        .route("/gzip", post(compress))
        .route("/image", post(halve))
        .layer(DefaultBodyLimit::disable())
}

#[derive(Deserialize, Serialize)]
struct Order {
    id: u64,
    customer: String,
    paid: bool,
    lines: Vec<Line>,
}

#[derive(Deserialize, Serialize)]
struct Line {
    product: String,
    quantity: u64,
    cents: u64,
}

#[derive(Serialize)]
struct Bill {
    id: u64,
    customer: String,
    cents: u64,
}

async fn render(Json(orders): Json<Vec<Order>>) -> Html<String> {
    Html(Environment::new().render_named_str("orders.html", include_str!("orders.html"), context!(orders)).unwrap())
}

async fn bill(Json(orders): Json<Vec<Order>>) -> Json<Vec<Bill>> {
    let bill = |Order { id, customer, lines, .. }| Bill {
        id,
        customer,
        cents: lines.iter().map(|line| line.quantity * line.cents).sum(),
    };
    Json(orders.into_iter().filter(|order| !order.paid).map(bill).collect())
}

async fn count_requests(log: String) -> Json<BTreeMap<String, u64>> {
    let request = Regex::new(r#""(GET|POST) /([a-z]+)/[0-9]+ HTTP/1\.1" ([0-9]{3})"#).unwrap();
    let mut counts = BTreeMap::new();
    for (_, parts) in request.captures_iter(&log).map(|found| found.extract::<3>()) {
        *counts.entry(parts.join(" ")).or_default() += 1;
    }
    Json(counts)
}

async fn compress(body: Bytes) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&body).unwrap();
    gzip.finish().unwrap()
}

/// Shrinks a PNG of 8-bit samples to half its width and height.
async fn halve(body: Bytes) -> Vec<u8> {
    let mut reader = png::Decoder::new(Cursor::new(body)).read_info().unwrap();
    let mut large = vec![0; reader.output_buffer_size().unwrap()];
    let frame = reader.next_frame(&mut large).unwrap();
    let channels = frame.color_type.samples();

    let mut small = Vec::with_capacity(large.len() / 4);
    for rows in large.chunks_exact(2 * frame.line_size) {
        let (upper, lower) = rows.split_at(frame.line_size);
        for (upper, lower) in upper.chunks_exact(2 * channels).zip(lower.chunks_exact(2 * channels)) {
            let square = |at: usize| [upper[at], upper[at + channels], lower[at], lower[at + channels]];
            small.extend((0..channels).map(|at| (square(at).map(u16::from).iter().sum::<u16>() / 4) as u8));
        }
    }

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, frame.width / 2, frame.height / 2);
    encoder.set_color(frame.color_type);
    // The benchmark's check reads only this filter.
    encoder.set_filter(png::Filter::Up);
    encoder.write_header().unwrap().write_image_data(&small).unwrap();
    file
}
