//! How long a change on one node takes to reach another, through PostgreSQL.

use std::thread;
use std::time::{Duration, Instant};

use harness::{PATIENCE, Postgres, Reply};

use crate::Bench;
use crate::functions::Variants;
use crate::report::{Goal, Row};
use crate::stats::micros_since;

const FROM_THE_START: &str = "From the start of the command until the other node's answer changes. The deploy is of \
    a new rust-hello, which each node compiles. Both nodes and PostgreSQL ran on one machine, with fsync off.";

#[derive(Clone, Copy, Debug)]
enum Change {
    Deploy,
    Suspend,
    Resume,
}

pub fn changes(bench: &Bench) -> Vec<Row> {
    let postgres = Postgres::new();
    let cluster = postgres.cluster().cold();
    let (here, there) = (cluster.clone().start(), cluster.start());
    here.create_tenant("shop", &[]);
    let (variants, mut version, mut greeting) = (Variants::new(bench), 0, String::new());

    let changes = [Change::Deploy, Change::Suspend, Change::Resume];
    let times = bench.alternately(changes, |change| {
        let command: &[&str] = match change {
            Change::Deploy => {
                version += 1;
                greeting = variants.write(version, &here.folder().join("hello.wasm"));
                &["deploy", "hello.wasm", "--name", "hello", "--tenant", "shop"]
            }
            Change::Suspend => &["tenant", "suspend", "shop"],
            Change::Resume => &["tenant", "resume", "shop"],
        };
        let shows_it = |reply: Reply| match change {
            Change::Suspend => reply.outcome() == Some("suspended"),
            Change::Deploy | Change::Resume => reply.text() == greeting,
        };
        let has_arrived = || shows_it(there.get("hello--shop", "/"));
        assert!(!has_arrived(), "{change:?} would change nothing");
        let start = Instant::now();
        thread::scope(|scope| {
            let running = scope.spawn(|| here.cli(command).ok());
            // `wait_until` backs off, which would blur the figure.
            while !has_arrived() {
                assert!(start.elapsed() < PATIENCE, "{change:?} never reached the other node");
                thread::sleep(Duration::from_millis(2));
            }
            let millis = micros_since(start) / 1e3;
            running.join().unwrap();
            millis
        })
    });
    let row = |(what, millis)| {
        Row::new(format!("Until {what} reaches another node"), millis, "ms")
            .goal(Goal::AtMost(1000.0))
            .note(FROM_THE_START)
    };
    ["a deploy", "a suspension", "the end of a suspension"].into_iter().zip(times).map(row).collect()
}
