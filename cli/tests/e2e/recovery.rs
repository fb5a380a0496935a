//! Whatever is killed or runs out, only the calls that had started there fail, and service comes back.

use std::collections::HashSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use harness::{Guest, Process, Running, Server, Signal, in_parallel, wait_for, wait_until};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

fn busy_noodle(server: &Server) -> Process {
    wait_for("a busy noodle", || server.noodles().into_iter().find(|noodle| noodle.cpu_time().as_millis() > 100))
}

fn compiler(gateway: Process) -> Process {
    wait_for("a compiler", || gateway.compiler())
}

#[test]
fn a_killed_noodle_fails_only_its_own_call_and_is_replaced() {
    let server = Server::builder().guest(Guest::P2).args(["--cpu", "30s"]).start();
    let mut bystander = server.connect();
    let head = bystander.request("p2", "POST /echo", &["content-length: 4"]).head();
    let mut victim = server.connect();
    victim.request("p2", "GET /forever", &[]);
    busy_noodle(&server).signal(Signal::KILL);

    victim.response().reply.assert_outcome(502, "crashed");
    assert_eq!(bystander.send("fine").body(head).reply.ok(), "fine");
    assert_eq!(server.get("p2", "/count").ok(), "1");
    let records = server.wait_for_records("p2", 3);
    let crashed = records.iter().find(|record| record["outcome"] == "crashed").unwrap();
    assert!(crashed["cpu_ns"].as_u64().unwrap() > 80_000_000, "it is billed for what it used: {crashed}");
}

#[test]
fn a_noodle_killed_in_the_middle_of_a_body_breaks_it_off() {
    let server = Server::builder().guest(Guest::P3).args(["--wall", "10min"]).start();
    let mut call = server.connect();
    let head = call.request("p3", "GET /drip?n=2&ms=500000", &[]).head();
    server.noodles().iter().for_each(|noodle| noodle.signal(Signal::KILL));
    assert!(!call.body(head).whole);
}

#[test]
fn a_stopped_noodle_is_killed_when_its_call_overruns() {
    let server = Server::builder().guest(Guest::P2).args(["--cpu", "30s", "--wall", "5s"]).start();
    let mut call = server.connect();
    call.request("p2", "GET /forever", &[]);
    let noodle = busy_noodle(&server);
    noodle.signal(Signal::STOP);
    assert_eq!(server.get("p2", "/count").ok(), "1");
    call.response().reply.assert_outcome(504, "wall-limit");
    wait_until("the noodle to be killed", || !noodle.is_alive());
}

/// Kills one of `victims` again and again, under load. Every call logs a name of its own.
fn kill_under_load(kills: usize, victims: fn(&Server) -> Vec<Process>) {
    const CLIENTS: usize = 6;
    let server = Server::builder().guest(Guest::P2).args(["--wall", "10min"]).start();
    let (killing, answered) = (AtomicBool::new(true), AtomicUsize::new(0));
    let outcomes = thread::scope(|scope| {
        let load = scope.spawn(|| {
            in_parallel(CLIENTS, |client| {
                let names =
                    (0..).map(|call| format!("call-{client}-{call}.")).take_while(|_| killing.load(Ordering::Relaxed));
                let call = |name: String| {
                    let reply =
                        harness::Reply::try_to(server.request(harness::Method::GET, "p2", &format!("/log?out={name}")));
                    let whole = reply.is_ok_and(|reply| match reply.status {
                        200 => reply.text() == "logged" || panic!("{reply:?}"),
                        _ => {
                            reply.assert_outcome(502, "crashed");
                            false
                        }
                    });
                    answered.fetch_add(usize::from(whole), Ordering::Relaxed);
                    whole
                };
                names.map(call).collect::<Vec<_>>()
            })
        });
        let killer = scope.spawn(|| {
            let mut random = StdRng::seed_from_u64(8);
            for _ in 0..=kills {
                let before = answered.load(Ordering::Relaxed);
                wait_until("service to come back", || answered.load(Ordering::Relaxed) > before + 40);
                wait_for("a victim", || victims(&server).choose(&mut random).copied()).signal(Signal::KILL);
            }
        });
        let killed = killer.join();
        killing.store(false, Ordering::Relaxed);
        killed.and(load.join()).unwrap().concat()
    });

    let failed = outcomes.iter().filter(|whole| !**whole).count();
    assert!(failed <= (kills + 1) * CLIENTS, "{failed} calls failed");
    server.get("p2", "/log?out=marker").ok();
    let log = server.wait_for_log("p2", "marker");
    let names: Vec<_> = log.split_whitespace().filter(|word| word.starts_with("call-")).collect();
    assert!(names.len() > 40 && HashSet::<_>::from_iter(&names).len() == names.len(), "a call ran twice");
}

#[test]
fn killing_noodles_under_load_neither_hangs_nor_repeats_a_call() {
    kill_under_load(25, Server::noodles);
}

#[test]
fn killing_workers_under_load_neither_hangs_nor_repeats_a_call() {
    kill_under_load(8, |server| server.process().children());
}

#[test]
fn a_killed_compiler_fails_only_its_own_deploy() {
    let server = Server::builder().guest(Guest::P2).start();
    thread::scope(|scope| {
        let deploy = scope.spawn(|| server.try_deploy(Guest::Storage.path(), "p2", &[]));
        compiler(server.process()).signal(Signal::KILL);
        deploy.join().unwrap().fails_with("compil");
    });
    assert_eq!(server.get("p2", "/").ok(), "hello");
    server.deploy(Guest::Storage, "storage", &[]);
}

#[test]
fn a_function_whose_recompilation_is_killed_comes_back() {
    let mut server = Server::start();
    server.deploy(Guest::P2, "app", &[]);
    server.stop(Signal::TERM);
    std::fs::remove_dir_all(server.data().join("artifacts")).unwrap();
    // By hand, since the compiler must be caught before the server says that it is ready.
    let mut serve = harness::linguine();
    serve.args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--data"]).arg(server.data());
    let mut again = Running::spawn(&mut serve, &server.folder().join("again"));
    compiler(again.process()).signal(Signal::KILL);
    server.url = again.wait_for_line("Serving functions at ");
    wait_until("the function to be served", || server.get("app", "/").status == 200);
    assert!(again.output().contains("compiler was stopped"));
}

#[test]
fn a_gateway_that_inherits_a_killed_workers_noodles_reaps_them() {
    let server = Server::builder().guest(Guest::P2).adopting_orphans().start();
    server.get("p2", "/").ok();
    let orphans = server.noodles();
    server.process().children().into_iter().for_each(|worker| worker.signal(Signal::KILL));
    wait_until("them to be reaped", || orphans.iter().all(|orphan| orphan.name().is_empty()));
    wait_until("service to come back", || server.get("p2", "/").status == 200);
}

#[test]
fn nothing_outlives_a_killed_gateway() {
    let mut server = Server::builder().guest(Guest::P2).args(["--cpu", "30s", "--wall", "10min"]).start();
    let _calls = ["GET /begin-forever", "GET /drip?n=2&ms=500000"]
        .repeat(3)
        .into_iter()
        .map(|request| {
            let mut call = server.connect();
            call.request("p2", request, &[]).head();
            call
        })
        .collect::<Vec<_>>();
    let mut deploy = server.command(&server.token());
    let _deploy = Running::spawn(deploy.arg("deploy").arg(Guest::Storage.path()), &server.folder().join("deploy"));
    compiler(server.process());
    let processes = server.process().descendants();
    server.stop(Signal::KILL);
    wait_until("its processes to die", || processes.iter().all(|process| !process.is_alive()));
}

#[test]
fn running_out_of_descriptors_sheds_load_and_recovers() {
    let server = Server::builder().guest(Guest::P2).args(["--wall", "3s"]).start();
    server.get("p2", "/").ok();
    let limit = Some(server.process().descriptors() as u64 + 30);
    prlimit(Pid::from_raw(server.process().pid() as i32), Resource::Nofile, Rlimit { current: limit, maximum: limit })
        .unwrap();

    let statuses = in_parallel(60, |_| {
        server.connect().request("p2", "GET /sleep?ms=300", &[]).try_head().map(|head| head.status)
    });
    assert!(statuses.iter().all(|status| matches!(status, None | Some(200 | 503 | 504))), "{statuses:?}");
    assert!(statuses.contains(&Some(200)));
    wait_until("service to come back", || server.connect().request("p2", "GET /", &[]).head().status == 200);
}

#[test]
fn running_out_of_processes_sheds_load_makes_way_and_recovers() {
    let server = Server::builder().guest(Guest::P2).args(["--wall", "10min"]).unprivileged().start();
    server.deploy(Guest::P2, "idle", &[]);
    server.get("idle", "/").ok();
    let mut bystander = server.connect();
    let head = bystander.request("p2", "POST /echo", &["content-length: 4"]).head();
    let is_worker = |child: &Process| child.name().contains("worker");
    let makers = [vec![server.process()], server.process().children().into_iter().filter(is_worker).collect()].concat();
    let usual = server.process().limit("Max processes");
    makers.iter().for_each(|process| process.set_limit("nproc", "1"));

    // Each of these holds a noodle, and so they use up the spares.
    let mut calls = Vec::new();
    let mut refusal = || loop {
        let mut call = server.connect();
        let head = call.request("p2", "GET /drip?n=2&ms=500000", &[]).head();
        if head.status != 200 {
            break call.body(head).reply.assert_outcome(503, "overloaded");
        }
        calls.push(call);
        assert!(calls.len() < 400, "the limit refuses nothing");
    };
    wait_until("the idle noodle to make way", || {
        refusal();
        server.metrics().sum("linguine_evictions_total", &[]) > 0.0
    });
    assert!(!server.try_deploy(Guest::Storage.path(), "storage", &[]).status.success());
    assert_eq!(bystander.send("fine").body(head).reply.ok(), "fine");

    makers.iter().for_each(|process| process.set_limit("nproc", &usual));
    wait_until("service to come back", || server.get("idle", "/").status == 200);
    server.deploy(Guest::P3, "p3", &[]);
    assert_eq!(server.metrics().sum("linguine_quarantines_total", &[]), 0.0);
    assert!(!server.output().contains("panicked"));
}

#[test]
fn idle_noodles_make_way_when_descriptors_run_out() {
    let server = Server::builder().guest(Guest::P2).start();
    server.deploy(Guest::P2, "cold", &[]);
    let mut client = server.connect();
    let mut call = |function| client.request(function, "GET /", &[]).response().reply;
    call("p2").ok();
    let (gateway, usual) = (server.process(), server.process().limit("Max open files"));
    // Both connections are made while there are descriptors for them.
    let mut scraper = harness::Connection::open(server.admin_url.trim_start_matches("http://").parse().unwrap());
    let authorization = format!("authorization: Bearer {}", server.token());
    let mut evictions = || {
        let text = scraper.request("admin", "GET /metrics", &[&authorization]).response().reply.ok();
        harness::Metrics { text }.sum("linguine_evictions_total", &[])
    };
    assert_eq!(evictions(), 0.0);

    gateway.set_limit("nofile", "3");
    wait_until("the idle noodle to make way", || {
        call("cold").assert_outcome(503, "overloaded");
        evictions() > 0.0
    });
    gateway.set_limit("nofile", &usual);
    assert_eq!([call("cold").ok(), call("p2").ok()], ["hello"; 2]);
}

#[test]
fn a_server_that_starts_on_a_full_disk_says_so_and_serves_once_there_is_room() {
    let folder = tempfile::tempdir().unwrap();
    // Writes fail past this size, as they would on a full disk. The log fits, and SQLite's files don't.
    let mut serve = Command::new("prlimit");
    serve.arg("--fsize=8192:").arg(harness::binary()).env_clear().current_dir(&folder);
    serve.args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--data", "data"]);
    let mut server = Running::spawn(&mut serve, &folder.path().join("output"));
    wait_until("the cause", || server.output().contains("free some space"));
    assert!(!server.output().contains("Serving"));
    server.process().set_limit("fsize", "unlimited");
    server.wait_for_line("Serving functions at ");
}

#[test]
fn the_kernel_kills_noodles_before_the_gateway_when_the_machines_memory_runs_out() {
    let server = Server::start();
    let score = |process: Process| process.read("oom_score_adj").trim().parse::<i32>().unwrap();
    let noodle = wait_for("a spare", || server.noodles().pop());
    assert_eq!(score(noodle), 1000.min(score(server.process()) + 500));
}

#[test]
fn running_out_of_the_memory_budget_sheds_load_and_recovers() {
    let server = Server::builder().guest(Guest::P2).args(["--memory-budget", "64MiB", "--wall", "10min"]).start();
    let mut calls = Vec::new();
    let refusal = loop {
        let mut call = server.connect();
        let head = call.request("p2", "GET /drip?n=2&ms=500000", &[]).head();
        if head.status != 200 {
            break head;
        }
        calls.push(call);
        assert!(calls.len() < 400, "the budget refuses nothing");
    };
    assert!(matches!(refusal.outcome(), Some("overloaded" | "over-quota")) && refusal.header("retry-after").is_some());
    drop(calls);
    wait_until("service to come back", || server.get("p2", "/").status == 200);
}

#[test]
fn cold_starts_on_several_shards_at_once_each_find_a_noodle_to_evict() {
    const FUNCTIONS: usize = 48;
    let server = Server::builder().args(["--memory-budget", "48MiB", "--threads", "4"]).start();
    (0..FUNCTIONS).for_each(|index| server.deploy(Guest::P2, &format!("f{index}"), &[]));
    in_parallel(4, |client| {
        let mut connection = server.connect();
        for index in (client..FUNCTIONS).step_by(4).cycle().take(100) {
            assert_eq!(connection.request(&format!("f{index}"), "GET /", &[]).response().reply.ok(), "hello");
        }
    });
    assert!(server.metrics().sum("linguine_evictions_total", &[]) > FUNCTIONS as f64);
}
