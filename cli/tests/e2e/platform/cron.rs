//! Calls on a schedule.

use harness::{Builder, Guest, Server, Signal, wait_for, wait_until};
use jiff::Timestamp;

use super::project;

on_both_stores![each_due_time_fires_once_across_a_restart];

/// Deploys `tick`, a private function that is due every second.
pub fn deploy_ticker(server: &Server) {
    server.try_deploy(project(server, Guest::P2, "public = false\ncron = ['* * * * * *']"), "tick", &[]).ok();
}

/// Waits until the present second has fired, checks that every due time so far fired just once, and counts them.
pub fn assert_each_time_fired_once(server: &Server) -> usize {
    let now = Timestamp::now().as_second();
    let mut times: Vec<i64> = wait_for("the schedule to reach the present, with no time missed", || {
        let log = server.cli(&["logs", "tick"]).ok();
        let fired = log.lines().filter_map(|line| line.split_once("POST for * * * * * * due at "));
        let times: Vec<_> = fired.map(|(_, time)| time.parse::<Timestamp>().unwrap().as_second()).collect();
        let first = *times.iter().min().filter(|first| **first <= now)?;
        (first..=now).all(|time| times.contains(&time)).then_some(times)
    });
    times.sort();
    assert!(times.windows(2).all(|pair| pair[0] != pair[1]), "a time fired twice: {times:?}");
    times.len()
}

fn each_due_time_fires_once_across_a_restart(server: Builder) {
    let mut server = server.start();
    deploy_ticker(&server);
    server.wait_for_log("tick", "due at");
    server.stop(Signal::TERM);
    let stopped = Timestamp::now().as_second();
    wait_until("two due times to pass", || Timestamp::now().as_second() >= stopped + 2);
    server.start_again();
    deploy_ticker(&server);
    let fired = assert_each_time_fired_once(&server);
    assert!(server.wait_for_records("tick", fired).iter().all(|record| record["outcome"] == "ok"));

    server.cli(&["tenant", "suspend", "default"]).ok();
    server.wait_for_log("tick", "was answered 503");
}
