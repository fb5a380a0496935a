//! A function on a web framework: it builds a router, extracts a parameter and answers in JSON.

use axum::extract::Path;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

async fn product(Path(id): Path<u32>) -> Json<Value> {
    Json(json!({ "id": id, "name": format!("pasta no. {id}"), "in_stock": id % 2 == 1 }))
}

#[wstd_axum::http_server]
fn main() -> Router {
    Router::new().route("/", get(async || "hello\n")).route("/products/{id}", get(product))
}
