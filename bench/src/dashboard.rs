//! The requests that the dashboard's pages make, as `gateway/control/assets` has them, with no browser.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Method, Reply, Server, in_parallel};

/// A part of a page that keeps itself up to date.
pub struct Part {
    pub route: String,
    /// Text that its answer must have.
    pub shows: String,
    /// The least time between its loads.
    pause: Duration,
}

fn part(route: impl Into<String>, shows: &str, seconds: u64) -> Part {
    Part { route: route.into(), shows: shows.into(), pause: Duration::from_secs(seconds) }
}

/// The operator's overview, over a range such as `5m`.
pub fn overview(range: &str) -> [Part; 4] {
    [
        part(format!("/history?range={range}"), "latency_ns", 2),
        part("/quarantines", "items", 3),
        part(format!("/rankings?sort=cpu&range={range}&limit=4"), "cpu_ns", 5),
        part(format!("/rankings?sort=errors&range={range}&limit=4"), "cpu_ns", 5),
    ]
}

/// The page of one of the default tenant's functions. Its log is read as often as if it were growing.
pub fn function(name: &str) -> [Part; 5] {
    [
        part("/quarantines?tenant=default", "items", 3),
        part(format!("/functions/{name}/versions?tenant=default&limit=1000"), "component", 5),
        part(format!("/invocations?tenant=default&function={name}&limit=10"), name, 3),
        part(format!("/invocations?tenant=default&function={name}&limit=500"), name, 5),
        part(format!("/functions/{name}/logs?tenant=default&limit=300"), "items", 1),
    ]
}

/// Gets a route of the admin API as the operator, and says whether it succeeded with `shows` in its answer.
pub fn load(server: &Server, route: &str, shows: &str) -> bool {
    let reply = Reply::to(server.admin(Method::GET, &format!("/api/v1{route}")).bearer_auth(server.token()));
    let is_right = reply.status == 200 && reply.text().contains(shows);
    if !is_right {
        eprintln!("{route} lacks {shows:?}: {reply:?}");
    }
    is_right
}

/// Opens the parts and keeps them up to date for `period`. As in `live.js`, a slow load earns a longer pause.
pub fn keep_open(server: &Server, parts: &[Part], period: Duration) {
    let end = Instant::now() + period;
    in_parallel(parts.len(), |index| {
        let Part { route, shows, pause } = &parts[index];
        while Instant::now() < end {
            let start = Instant::now();
            assert!(load(server, route, shows));
            let pause = (50 * start.elapsed()).clamp(*pause, Duration::from_secs(20));
            thread::sleep(pause.min(end.saturating_duration_since(Instant::now())));
        }
    });
}
