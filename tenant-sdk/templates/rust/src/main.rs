use axum::Router;
use axum::extract::Query;
use axum::routing::get;
use serde::Deserialize;

#[wstd_axum::http_server]
fn main() -> Router {
    app()
}

fn app() -> Router {
    Router::new().route("/", get(greet)).route("/health", get(async || "ok\n"))
}

#[derive(Deserialize)]
struct Visitor {
    name: Option<String>,
}

async fn greet(Query(visitor): Query<Visitor>) -> String {
    let greeting = linguine::config("GREETING").unwrap_or_else(|_| "hello".to_owned());
    format!("{greeting}, {}\n", visitor.name.as_deref().unwrap_or("world"))
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, to_bytes};
    use axum::http::Request;
    use futures_lite::future::block_on;
    use tower::ServiceExt;

    #[test]
    fn greets_by_name() {
        let request = Request::get("/?name=you").body(Body::empty()).unwrap();
        let response = block_on(super::app().oneshot(request)).unwrap();
        assert_eq!(block_on(to_bytes(response.into_body(), 1024)).unwrap(), "hello, you\n");
    }
}
