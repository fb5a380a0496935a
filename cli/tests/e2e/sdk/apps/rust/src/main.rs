//! The program of the Rust guide, which uses all of the guest library.

use axum::extract::Path;
use axum::http::{HeaderMap, Request, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use linguine::Bucket;

#[wstd_axum::http_server]
fn main() -> Router {
    Router::new()
        .route("/", post(report))
        .route("/pages/{page}", get(visit).delete(forget))
        .route("/pages", get(pages))
        .route("/broken", get(async || -> String { panic!("in the handler") }))
}

async fn visit(Path(page): Path<String>) -> Json<u64> {
    let visits = Bucket::open("visits").unwrap();
    Json(visits.increment(&format!("page/{page}"), 1).unwrap())
}

async fn forget(Path(page): Path<String>) {
    linguine::wait_until(async move {
        Bucket::open("visits").unwrap().delete(&format!("page/{page}")).unwrap();
    });
}

async fn pages() -> Json<Vec<String>> {
    Json(Bucket::open("visits").unwrap().list("page/").unwrap())
}

async fn report(headers: HeaderMap) -> StatusCode {
    let Some(schedule) = linguine::cron(&headers) else { return StatusCode::FORBIDDEN };
    let url: String = linguine::config("REPORT_URL").unwrap();
    let token = linguine::secret("TOKEN").unwrap();
    let request = Request::post(url).header("authorization", token.expose()).body(schedule).unwrap();
    let mut response = linguine::fetch(request).await.unwrap();
    let answer = response.body_mut().str_contents().await.unwrap();
    Bucket::open("visits").unwrap().put_json("report", &answer).unwrap();
    StatusCode::NO_CONTENT
}
