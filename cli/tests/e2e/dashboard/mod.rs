//! What an operator watches a server with: the dashboard and its API, Prometheus, the server's log and `doctor`.

mod api;
mod browser;
mod monitoring;

use std::thread;

use harness::{Method, Reply, Server, Signal, wait_until};
use serde_json::Value;

/// The reply to a `GET` under `/api/v1`.
#[track_caller]
fn read(server: &Server, token: &str, path: &str) -> Value {
    Reply::to(server.admin(Method::GET, &format!("/api/v1{path}")).bearer_auth(token)).json()
}

/// Calls `p2`, which must be the only function, and kills its noodle if it is let in. Returns the status.
fn crash(server: &Server) -> u16 {
    thread::scope(|scope| {
        let call = scope.spawn(|| server.get("p2", "/sleep?ms=20000").status);
        wait_until("the call to end", || {
            server.noodles().into_iter().for_each(|noodle| noodle.signal(Signal::KILL));
            call.is_finished()
        });
        call.join().unwrap()
    })
}
