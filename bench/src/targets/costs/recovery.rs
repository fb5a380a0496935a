//! How long service stops when a process is killed under load.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Method, PATIENCE, Process, Reply, Server, Signal, in_parallel, wait_until};

use super::HELLO;
use crate::Bench;
use crate::load::Endpoint;
use crate::report::{Goal, Row};

const CLIENTS: usize = 16;
const BEFORE: Duration = Duration::from_millis(150);
const AFTER: Duration = Duration::from_millis(200);
const GAP: &str = "The longest that any of 16 clients went without a right answer. The victim was the busiest \
    noodle, or its worker.";

#[derive(Clone, Copy)]
enum Victim {
    Noodle,
    Worker,
    Nobody,
}

pub fn after_kills(bench: &Bench) -> Vec<Row> {
    let server = bench.serving(HELLO).start();
    let endpoint = Endpoint::on(&server, HELLO);
    let [noodle, worker, nobody] = bench.alternately([Victim::Noodle, Victim::Worker, Victim::Nobody], |&victim| {
        // Or else the kills would add up to a quarantine.
        let forgive = server.admin(Method::DELETE, &format!("/api/v1/functions/{HELLO}/quarantine"));
        assert_eq!(Reply::to(forgive.bearer_auth(server.token())).status, 204);
        let start = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| kill(&server, victim));
            let gaps = in_parallel(CLIENTS, |_| longest_gap(&server, &endpoint, start + BEFORE));
            gaps.into_iter().max().unwrap().as_secs_f64() * 1e3
        })
    });
    let row = |what: &str, gap| {
        let row = Row::new(format!("Until service is back after killing {what}"), gap, "ms").beside("no kill", nobody);
        row.goal(Goal::AtMost(100.0)).errors(endpoint.errors(), 0).note(GAP)
    };
    vec![row("a noodle", noodle), row("a worker", worker)]
}

fn kill(server: &Server, victim: Victim) {
    thread::sleep(BEFORE / 2);
    let before: Vec<_> = server.noodles().into_iter().map(|noodle| (noodle, noodle.cpu_time())).collect();
    thread::sleep(BEFORE / 2);
    let (busiest, _) = before.into_iter().max_by_key(|(noodle, used)| noodle.cpu_time().saturating_sub(*used)).unwrap();
    let is_its_worker = |worker: &Process| worker.children().contains(&busiest);
    let victim = match victim {
        Victim::Noodle => busiest,
        Victim::Worker => server.process().children().into_iter().find(is_its_worker).unwrap(),
        Victim::Nobody => return,
    };
    victim.signal(Signal::KILL);
    wait_until("the noodle to die", || !busiest.is_alive());
}

/// Calls without a pause until a call succeeds well after `killed`. A call may fail, but not get a wrong answer.
fn longest_gap(server: &Server, endpoint: &Endpoint, killed: Instant) -> Duration {
    let (mut connection, mut last, mut longest) = (server.connect(), Instant::now(), Duration::ZERO);
    while last < killed + AFTER {
        assert!(last.elapsed() < PATIENCE, "service never came back");
        let head = connection.request(HELLO, "GET /", &[]).try_head();
        match head.map(|head| connection.body(head)).filter(|response| response.whole) {
            Some(response) if response.reply.outcome().is_some() => {}
            Some(response) => {
                endpoint.expect(response.reply.status == 200 && response.reply.text() == "hello");
                let now = Instant::now();
                longest = if now > killed { longest.max(now - last) } else { longest };
                last = now;
            }
            None => connection = server.connect(),
        }
    }
    longest
}
