//! What an operator watches a server with: the dashboard and its API, Prometheus, the server's log and `doctor`.

mod api;
mod browser;
mod monitoring;

use harness::{Method, Reply, Server, Signal};
use serde_json::Value;

/// The reply to a `GET` under `/api/v1`.
#[track_caller]
fn read(server: &Server, token: &str, path: &str) -> Value {
    Reply::to(server.admin(Method::GET, &format!("/api/v1{path}")).bearer_auth(token)).json()
}

/// Calls `p2`, which must be the only function, and aborts its noodle if the call starts. SIGKILL would not count.
fn crash(server: &Server) {
    let response = server.request(Method::GET, "p2", "/drip?n=3&ms=10000").send().unwrap();
    if response.status() == 200 {
        server.noodles().into_iter().for_each(|noodle| noodle.signal(Signal::ABORT));
        assert!(response.bytes().is_err());
    }
}
