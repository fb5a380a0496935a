//! The CPU of audits and post-mortems. They can't be turned off, and an A/B couldn't resolve 1% anyway. But a worker
//! reaps every orbit, so while no noodle ends, the kernel's total for its reaped children is theirs.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Guest, Server};

use super::{CONNECTIONS, HELLO};
use crate::Bench;
use crate::load::Endpoint;
use crate::report::{Goal, Row};
use crate::stats::cpu_micros;

const DIRECT: &str = "The CPU of the orbits and of the workers that give them leave, from the kernel's 10 ms ticks. \
    It leaves out a noodle's own cost of being copied, which may be as much again.";

pub fn share_of_cpu(bench: &Bench) -> Vec<Row> {
    let server = bench.serving(HELLO).args(["--idle-timeout", "10min"]).start();
    server.deploy(Guest::P2, "runaway", &["--cpu", "1ms"]);
    let (endpoint, seconds) = (Endpoint::on(&server, HELLO), bench.size(5, 2));
    let load = || _ = endpoint.wrk("/", CONNECTIONS, seconds);
    let time_out = || server.get("runaway", "/forever").assert_outcome(504, "cpu-limit");
    let row = |what: String, share| {
        let row = Row::new(format!("{what} beside rust-hello at full load"), share, "% of the server's CPU");
        row.goal(Goal::AtMost(1.0)).errors(endpoint.take_errors(), 0).note(DIRECT)
    };

    // Past the cloning of the noodles, and their first audits, which come close together.
    let audits = || server.metrics().sum("linguine_rollback_audits_total", &[]);
    endpoint.wrk("/", CONNECTIONS, bench.size(3, 1));
    let before = audits();
    assert!(before > 0.0, "there were no audits");
    let share = orbits_share(&server, load);
    let mut rows = vec![row(format!("{} audits", audits() - before), share)];

    // A burst spends what the workers have saved up, and leaves the rate that they allow for good.
    (0..bench.size(1000, 300)).for_each(|_| time_out());
    let before = post_mortems(&server);
    let share = orbits_share(&server, || {
        thread::scope(|scope| {
            scope.spawn(load);
            let end = Instant::now() + Duration::from_secs(seconds.into());
            while Instant::now() < end {
                time_out();
                thread::sleep(Duration::from_millis(50));
            }
        })
    });
    let count = post_mortems(&server) - before;
    assert!(count > 0, "there were no post-mortems");
    rows.push(row(format!("A timeout every 50 ms: {count} post-mortems"), share));
    rows
}

/// As a percentage of all the CPU that the server uses during `work`.
fn orbits_share(server: &Server, work: impl FnOnce()) -> f64 {
    let workers = server.process().children();
    let read = || {
        let reaped: Duration = workers.iter().map(|worker| worker.reaped_cpu_time()).sum();
        [cpu_micros(workers.clone()), cpu_micros(server.process().family())]
            .map(|live| live + reaped.as_micros() as f64)
    };
    let before = read();
    work();
    let after = read();
    let metrics = server.metrics();
    let ended = ["linguine_evictions_total", "linguine_noodle_crashes_total"].map(|name| metrics.sum(name, &[]));
    assert_eq!(ended, [0.0; 2], "a noodle's CPU would count as an orbit's");
    100.0 * (after[0] - before[0]) / (after[1] - before[1])
}

fn post_mortems(server: &Server) -> usize {
    server.cli(&["logs", "runaway", "--limit", "10000"]).ok().matches("the function was in:").count()
}
