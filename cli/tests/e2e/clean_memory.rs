//! Every call starts from the same clean memory, with fresh randomness and a live clock.

use std::collections::HashSet;
use std::time::SystemTime;

use harness::{Guest, Server, Signal, in_parallel, wait_until, wat_guest};

use crate::both::{on_both, on_both_alone};

#[test]
fn no_call_sees_anothers_writes() {
    on_both(|server, function| {
        let states = in_parallel(4, |_| {
            for _ in 0..10 {
                assert_eq!(server.get(function, "/count").ok(), "1");
                assert_eq!(server.get(function, "/scribble?mib=2").ok(), "clean");
            }
            server.get(function, "/state").ok()
        });
        assert_eq!(HashSet::<_>::from_iter(states).len(), 1);
    });
}

#[test]
fn grown_memory_is_gone_for_the_next_call() {
    on_both_alone(&["--cpu", "30s"], |server, function| {
        let pages = server.get(function, "/pages").ok();
        for sizes in [&[1][..], &[9], &[3], &[40], &[70, 70, 90, 50, 70], &[1]] {
            for mib in sizes {
                assert_eq!(server.get(function, &format!("/scribble?mib={mib}")).ok(), "clean");
            }
            server.get(function, "/past-the-end").assert_outcome(500, "trap");
            assert_eq!(server.get(function, "/pages").ok(), pages);
        }
    });
}

#[test]
fn a_grown_table_is_gone_for_the_next_call() {
    let server = Server::shared();
    server.try_deploy(wat_guest("table"), "table", &[]).ok();
    for growth in [2, 100_000, 50] {
        assert_eq!(server.get("table", &format!("/{growth}")).number(), 0, "new elements are null");
        server.get("table", "/1").assert_outcome(500, "trap");
        assert_eq!(server.get("table", "/0").number(), 2);
    }
    assert_eq!(server.get("table", "/1000000000").number(), -1, "a table counts toward the memory limit");
}

#[test]
fn the_memory_that_large_calls_dirtied_is_given_back() {
    on_both_alone(&["--cpu", "30s"], |server, function| {
        server.get(function, "/").ok();
        let before = server.memory();
        for large_calls in [1, 3] {
            (0..large_calls).for_each(|_| assert_eq!(server.get(function, "/scribble?mib=100").ok(), "clean"));
            wait_until("small calls to shrink the noodle", || {
                (0..50).for_each(|_| assert_eq!(server.get(function, "/count").ok(), "1"));
                server.memory() < before + (16 << 20)
            });
        }
    });
}

#[test]
fn the_noodle_that_trapped_overflowed_or_timed_out_answers_the_next_call_rightly() {
    on_both_alone(&["--cpu", "100ms", "--wall", "1s", "--memory", "8MiB"], |server, function| {
        let fresh = server.get(function, "/state").ok();
        let noodles = server.noodles();
        let failures = [
            ("/trap", 500, "trap"),
            ("/panic", 500, "trap"),
            ("/exit", 500, "trap"),
            ("/recurse", 500, "trap"),
            ("/no-response", 500, "no-response"),
            ("/hog", 500, "memory-limit"),
            ("/forever", 504, "cpu-limit"),
            ("/sleep?ms=500000", 504, "wall-limit"),
        ];
        for (route, status, outcome) in failures {
            server.get(function, route).assert_outcome(status, outcome);
            assert_eq!(server.get(function, "/state").ok(), fresh, "after {route}");
            assert!(noodles.iter().all(|noodle| noodle.is_alive()), "{route} cost a noodle");
        }
    });
}

/// Collects answers across calls, sibling noodles and a restart.
fn draws<T: Send>(server: &mut Server, function: &str, draw: impl Fn(&Server, &str) -> T) -> Vec<T> {
    let mut draws: Vec<T> = (0..4).map(|_| draw(server, function)).collect();
    for _ in 0..2 {
        let old = server.noodles();
        old.iter().for_each(|noodle| noodle.signal(Signal::KILL));
        wait_until("the old noodles to go", || server.process().descendants().iter().all(|new| !old.contains(new)));
        draws.extend((0..4).map(|_| draw(server, function)));
    }
    server.stop(Signal::TERM);
    server.start_again();
    draws.extend((0..4).map(|_| draw(server, function)));
    draws
}

#[test]
fn every_source_of_randomness_differs_across_calls_noodles_and_restarts() {
    for guest in [Guest::P2, Guest::P3] {
        let mut server = Server::builder().guest(guest).start();
        let answers = draws(&mut server, guest.name(), |server, function| server.get(function, "/random").ok());
        let numbers: HashSet<&str> = answers.iter().flat_map(|answer| answer.split(' ')).collect();
        assert_eq!(numbers.len(), 4 * answers.len(), "{answers:#?}");
    }
}

#[test]
fn randomness_drawn_during_instantiation_is_not_frozen() {
    let mut server = Server::builder().args([wat_guest("seeds-at-start")]).start();
    let seeds = draws(&mut server, "seeds-at-start", |server, function| server.get(function, "/0").number());
    assert_eq!(HashSet::<_>::from_iter(&seeds).len(), seeds.len(), "{seeds:#?}");
}

#[test]
fn the_clock_is_live() {
    on_both(|server, function| {
        for _ in 0..3 {
            let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
            let (before, seen, after) = (now(), server.get(function, "/now").ok().parse().unwrap(), now());
            assert!((before..=after).contains(&seen));
        }
    });
}
