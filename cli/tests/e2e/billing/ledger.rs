//! Records survive crashes and full disks, are counted once, and expire.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;

use harness::{Guest, Method, Reply, Server, Signal, in_parallel, wait_for, wait_until};
use jiff::{Timestamp, ToSpan};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::{add_past_calls, all_records, assert_billed_once, rows, sum};

/// Oldest first.
fn segments(server: &Server) -> Vec<PathBuf> {
    let files = fs::read_dir(server.data().join("ledger")).unwrap().map(|file| file.unwrap().path());
    let mut segments: Vec<_> = files.filter(|path| path.extension().unwrap() == "ledger").collect();
    segments.sort();
    segments
}

#[test]
fn after_kill_9_under_load_every_response_has_exactly_one_record() {
    let mut server = Server::builder().guest(Guest::P2).start();
    let received = Mutex::new(Vec::new());
    for round in 1..=3 {
        let targets = ["/", "/bytes?n=200000", "/trap", "/after?ms=5", "/status?code=204", "/declare?length=9&send=9"];
        in_parallel(targets.len() + 1, |client| {
            let Some(target) = targets.get(client) else {
                // Past a roll-up, so that the kill leaves some of a segment counted and some not.
                let rolled_up = sum(&rows(&server, &["usage"]), "invocations");
                wait_until("some load", || sum(&rows(&server, &["usage"]), "invocations") > rolled_up + 100 * round);
                return server.process().signal(Signal::KILL);
            };
            while let Ok(reply) = Reply::try_to(server.request(Method::GET, "p2", target)) {
                received.lock().unwrap().extend(reply.header("linguine-invocation").map(String::from));
            }
        });
        server.wait_for_exit();
        server.start_again();
        assert_billed_once(&server, &received.lock().unwrap());
    }
    assert!(received.into_inner().unwrap().len() > 500);
    assert_eq!(server.metrics().values("linguine_ledger_damaged_bytes", &[]), [0.0]);
}

#[test]
fn a_torn_tail_is_repaired() {
    let mut server = Server::builder().guest(Guest::P2).start();
    let mut received = vec![server.get("p2", "/").invocation().to_owned()];
    server.stop(Signal::KILL);
    let (path, bytes) = segments(&server)
        .into_iter()
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .find(|it| it.1[0] != 0)
        .unwrap();
    let end = bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1;
    File::options().write(true).open(path).unwrap().write_all_at(&bytes[..40], end as u64).unwrap();
    server.start_again();
    assert!(server.output().contains("unfinished write"), "{}", server.output());
    received.push(server.get("p2", "/").invocation().to_owned());
    assert_billed_once(&server, &received);
    assert_eq!(server.cli(&["invocations"]).stderr, "");
}

#[test]
fn damage_is_reported_and_the_other_records_remain() {
    let mut server = Server::start();
    add_past_calls(&mut server, &[Timestamp::now(); 9]);
    server.stop(Signal::TERM);
    let [segment] = &segments(&server)[..] else { panic!("empty segments are removed") };
    let middle = segment.metadata().unwrap().len() / 2;
    File::options().write(true).open(segment).unwrap().write_all_at(b"rot", middle).unwrap();
    server.start_again();
    wait_until("the metric", || server.metrics().sum("linguine_ledger_damaged_bytes", &[]) > 0.0);
    assert!(server.output().contains(&format!("{} are damaged", segment.display())), "{}", server.output());
    assert!(server.cli(&["invocations"]).stderr.contains("damaged"));
    assert_eq!(all_records(&server).len(), 8);
    assert_eq!(sum(&rows(&server, &["usage"]), "invocations"), 9, "the totals had been stored");
}

/// Makes the server's writes fail past `bytes` of any file, as they would on a full disk.
fn limit_files(server: &Server, bytes: Option<u64>) {
    let pid = Pid::from_raw(server.process().pid() as i32);
    prlimit(pid, Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

#[test]
fn a_full_disk_refuses_calls_rather_than_serve_them_unbilled_and_recovers() {
    let server = Server::start();
    // Long names fill the ledger sooner.
    let (tenant, name) = ("t".repeat(30), "f".repeat(30));
    server.create_tenant(&tenant, &[]);
    server.deploy(Guest::P2, &name, &["--tenant", &tenant]);
    let function = format!("{name}--{tenant}");
    let mut received = vec![server.get(&function, "/").invocation().to_owned()];
    limit_files(&server, Some(3 << 19));
    // Thousands of calls go by before the space runs out, so they are pipelined.
    let (mut connection, mut is_serving) = (server.connect(), true);
    while is_serving {
        assert!(received.len() < 100_000, "calls are served with no room to bill them");
        (0..100).for_each(|_| _ = connection.request(&function, "GET /", &[]));
        for reply in (0..100).map(|_| connection.response().reply) {
            is_serving = reply.status == 200;
            received.extend(is_serving.then(|| reply.invocation().to_owned()));
        }
    }
    let refused = server.get(&function, "/");
    refused.assert_outcome(503, "overloaded");
    assert!(refused.header("retry-after").is_some());
    wait_until("the metric", || server.metrics().sum("linguine_ledger_full", &[]) == 1.0);

    limit_files(&server, None);
    let reply = wait_for("recovery", || Some(server.get(&function, "/")).filter(|reply| reply.status == 200));
    received.push(reply.invocation().to_owned());
    assert_billed_once(&server, &received);
    assert_eq!(all_records(&server).len(), received.len(), "refusals are not billed");
}

#[test]
fn no_response_is_whole_until_its_record_is_written() {
    let mut server = Server::builder().guest(Guest::P2).start();
    let mut received = vec![server.get("p2", "/").invocation().to_owned()];
    limit_files(&server, Some(0));
    let reply = Reply::try_to(server.request(Method::GET, "p2", "/"));
    assert!(reply.is_err(), "{reply:?}");
    server.get("p2", "/").assert_outcome(503, "overloaded");
    server.stop(Signal::KILL);
    server.start_again();
    received.push(server.get("p2", "/").invocation().to_owned());
    assert_billed_once(&server, &received);
}

#[test]
fn totals_say_so_while_they_lack_usage_that_cannot_be_stored() {
    let server = Server::builder().guest(Guest::P2).start();
    server.get("p2", "/").ok();
    // This leaves room for a few records, and none for the store, whose files are longer.
    limit_files(&server, Some(4096));
    server.get("p2", "/").ok();
    for command in ["usage", "invoice"] {
        assert!(server.cli(&[command]).stderr.contains("recent usage is left out"));
    }
    limit_files(&server, None);
    assert_eq!(server.cli(&["usage"]).stderr, "");
    assert_eq!(sum(&rows(&server, &["usage"]), "invocations"), 2);
}

#[test]
fn records_expire_by_age_and_their_totals_are_kept() {
    let mut server = Server::builder().guest(Guest::P2).config("records_age = '1h'").start();
    let recent = server.get("p2", "/").invocation().to_owned();
    add_past_calls(&mut server, &[Timestamp::now() - 2.hours(), Timestamp::now() - 20_000.hours()]);
    wait_until("the old records to go", || all_records(&server).len() == 1);
    assert_eq!(all_records(&server)[0]["id"], recent);
    server.stop(Signal::KILL);
    server.start_again();
    assert_eq!(sum(&rows(&server, &["usage"]), "invocations"), 3);
}

#[test]
fn records_expire_by_size_oldest_first() {
    let mut server = Server::builder().config("records_size = '10kB'").start();
    add_past_calls(&mut server, &[Timestamp::now(); 100]);
    assert_eq!(all_records(&server).len(), 100);
    add_past_calls(&mut server, &[Timestamp::now(); 90]);
    wait_until("the older segment to go", || all_records(&server).len() == 90);
    assert_eq!(sum(&rows(&server, &["usage"]), "invocations"), 190);
}
