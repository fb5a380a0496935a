//! Tenants, their standing and their quotas.

use harness::{Builder, Connection, Guest, Reply, Server, wait_for, wait_until};

use super::{answer, answering, column, deploy};

on_both_stores![
    a_tenant_is_created_suspended_resumed_and_deleted,
    quotas_on_functions_and_stored_bytes_refuse_a_deploy_until_there_is_room,
];

fn a_tenant_is_created_suspended_resumed_and_deleted(server: Builder) {
    let server = server.start();
    let token = server.create_tenant("acme", &[]);
    let deploy_own = || server.cli_as(&token, &["deploy", answering(2).to_str().unwrap(), "--name", "app"]);
    server.cli(&["tenant", "create", "acme"]).fails_with("exists");
    server.cli(&["list", "--tenant", "acne"]).fails_with("no tenant acne");
    deploy(&server, "app", 1, &[]);
    assert!(deploy_own().ok().contains("http://app--acme.localhost:"));
    assert_eq!([answer(&server, "app"), answer(&server, "app--acme")], [1, 2]);

    server.cli(&["tenant", "suspend", "acme"]).ok();
    server.get("app--acme", "/0").assert_outcome(503, "suspended");
    deploy_own().fails_with("suspended");
    server.cli_as(&token, &["tenant", "resume", "acme"]).fails_with("only the operator");
    assert_eq!(answer(&server, "app"), 1);
    server.cli(&["tenant", "resume", "acme"]).ok();
    assert_eq!(answer(&server, "app--acme"), 2);

    server.cli(&["tenant", "delete", "acme"]).ok();
    server.get("app--acme", "/0").assert_outcome(404, "no-such-function");
    server.cli_as(&token, &["list"]).fails_with("revoked");
    server.cli(&["tenant", "create", "acme"]).fails_with("usage is kept");
    server.cli(&["tenant", "delete", "default"]).fails_with("cannot be deleted");
    assert_eq!(column(server.cli(&["tenant", "list", "--json"]), "name"), ["default"]);

    // One that never deployed has no usage to keep.
    server.create_tenant("typo", &[]);
    server.cli(&["tenant", "delete", "typo"]).ok();
    server.create_tenant("typo", &[]);
}

fn quotas_on_functions_and_stored_bytes_refuse_a_deploy_until_there_is_room(server: Builder) {
    let server = server.start();
    let size = answering(1).metadata().unwrap().len();
    server.create_tenant("acme", &["--functions", "2", "--storage", &format!("{}B", size * 2)]);
    let deploy = |name, number| server.try_deploy(answering(number), name, &["--tenant", "acme"]);
    deploy("a", 1).ok();
    deploy("b", 2).ok();
    deploy("c", 1).fails_with("quota of 2 functions");
    deploy("a", 3).fails_with("storage quota");
    server.cli(&["kv", "put", "cache", "key", "value", "--tenant", "acme"]).fails_with("storage quota");
    deploy("a", 1).ok();

    server.cli(&["delete", "b", "--tenant", "acme"]).ok();
    deploy("c", 3).ok();
    server.cli(&["tenant", "set", "acme", "--storage", "default", "--limit", "component=100B"]).ok();
    deploy("c", 4).fails_with("larger than the limit of 100B");
}

#[test]
fn a_limit_that_makes_no_sense_is_refused_with_the_fix() {
    let server = Server::shared();
    for (flags, cause) in [
        (["--rate", "fast"], "whole number"),
        (["--rate", "0"], "at least 1"),
        (["--memory", "64"], "64MiB"),
        (["--limit", "max_cup=1s"], "max_cpu"),
        (["--limit", "nothing=default"], "max_cpu"),
        (["--limit", "cpu"], "KEY=VALUE"),
    ] {
        server.cli(&[&["tenant", "create", "unmade"], &flags[..]].concat()).fails_with(cause);
    }
    server.cli(&["tenant", "show", "unmade"]).fails_with("no tenant");
}

#[test]
fn a_ceiling_binds_new_deploys_and_those_already_live() {
    let server = Server::builder().config("[limits]\nmax_wall = '1min'").start();
    server.try_deploy(Guest::P2.path(), "app", &["--wall", "2min"]).fails_with("ceiling of 1min");
    server.cli(&["tenant", "set", "default", "--limit", "max_wall=1h"]).ok();
    server.deploy(Guest::P2, "app", &["--wall", "1h"]);
    server.cli(&["tenant", "set", "default", "--limit", "max_wall=50ms"]).ok();
    server.get("app", "/sleep?ms=600000").assert_outcome(504, "wall-limit");
}

#[track_caller]
fn assert_told_to_retry(reply: &Reply) {
    assert!(
        matches!((reply.status, reply.outcome()), (429, Some("over-quota")) | (503, Some("overloaded"))),
        "{reply:?}"
    );
    assert!(reply.header("retry-after").unwrap().parse::<u32>().unwrap() >= 1);
}

/// A server where `app` is the default tenant's, with these limits, and `app--other` answers 7.
fn limited(flags: &[&str]) -> Server {
    let server = Server::start();
    server.deploy(Guest::P2, "app", &[]);
    server.create_tenant("other", &[]);
    deploy(&server, "app", 7, &["--tenant", "other"]);
    server.cli(&[&["tenant", "set", "default"], flags].concat()).ok();
    server
}

fn start_sleeper(server: &Server) -> harness::Connection {
    let mut connection = server.connect();
    connection.send("GET /work?ms=600000 HTTP/1.1\r\nhost: app.localhost\r\n\r\n");
    connection
}

#[test]
fn calls_past_a_tenants_concurrency_are_refused_while_others_are_served() {
    let server = limited(&["--concurrency", "2"]);
    let sleepers = [start_sleeper(&server), start_sleeper(&server)];
    wait_until("both calls to start", || server.cli(&["logs", "app"]).ok().matches("started").count() == 2);
    let refused = server.get("app", "/");
    refused.assert_outcome(429, "over-quota");
    assert_told_to_retry(&refused);
    assert_eq!(answer(&server, "app--other"), 7);
    drop(sleepers);
    wait_until("room for a call", || server.get("app", "/").status == 200);
}

#[test]
fn calls_past_a_tenants_rate_are_refused_until_the_limit_is_lifted() {
    let server = limited(&["--rate", "2"]);
    let start = std::time::Instant::now();
    let (served, refused): (Vec<_>, Vec<_>) =
        (0..100).map(|_| server.get("app", "/")).partition(|reply| reply.status == 200);
    assert!(
        !served.is_empty() && served.len() as f64 <= 2.0 * (start.elapsed().as_secs_f64() + 1.5),
        "{}",
        served.len()
    );
    refused.iter().for_each(assert_told_to_retry);
    (0..20).for_each(|_| assert_eq!(answer(&server, "app--other"), 7));
    server.cli(&["tenant", "set", "default", "--rate", "default"]).ok();
    (0..20).for_each(|_| assert_eq!(server.get("app", "/").ok(), "hello"));
}

#[test]
fn calls_past_a_tenants_memory_are_refused_while_others_are_served() {
    let server = limited(&["--memory", "8MiB"]);
    let mut sleepers = Vec::new();
    let refused = wait_for("the tenant's memory to run out", || {
        sleepers.extend((0..4).map(|_| start_sleeper(&server)));
        Some(server.get("app", "/")).filter(|reply| reply.status != 200)
    });
    assert_told_to_retry(&refused);
    assert!(sleepers.len() < 1000, "it was the concurrency quota that ran out");
    assert_eq!(answer(&server, "app--other"), 7);
    drop(sleepers);
    wait_until("room for a call", || server.get("app", "/").status == 200);
}

#[test]
fn a_tenants_admin_requests_are_bounded_and_hold_up_nobody() {
    let server = Server::start();
    let [acme, other] = ["acme", "other"].map(|tenant| server.create_tenant(tenant, &[]));
    deploy(&server, "app", 1, &["--tenant", "acme"]);
    let follow = |_| {
        let mut follower = Connection::open(server.admin_url.trim_start_matches("http://").parse().unwrap());
        let target = "/api/v1/functions/app/logs?after=0&wait=true";
        follower.send(format!("GET {target} HTTP/1.1\r\nhost: admin\r\nauthorization: Bearer {acme}\r\n\r\n"));
        follower
    };
    let mut followers: Vec<_> = (0..20).map(follow).collect();
    server.cli_as(&acme, &["list"]).ok();
    // None had to end for that.
    for follower in &followers {
        follower.stream().set_nonblocking(true).unwrap();
        assert!(follower.stream().peek(&mut [0]).is_err());
    }
    wait_until("a refusal", || {
        followers.extend((0..40).map(follow));
        server.cli_as(&acme, &["list"]).stderr.contains("128 requests in progress")
    });
    server.cli_as(&other, &["list"]).ok();
    server.cli(&["list", "--tenant", "acme"]).ok();
}

#[test]
fn compiled_code_past_a_tenants_part_of_the_disk_refuses_only_its_new_components() {
    let server = Server::start();
    server.create_tenant("acme", &["--storage", "1GiB"]);
    deploy(&server, "app", 1, &["--tenant", "acme"]);
    let artifact = super::files(&server.data().join("artifacts/acme")).pop().unwrap();
    std::fs::File::options().write(true).open(artifact).unwrap().set_len(4 << 30).unwrap();
    server.try_deploy(answering(2), "app", &["--tenant", "acme"]).fails_with("its limit of 4GiB");
    deploy(&server, "app", 2, &[]);
    server.cli(&["tenant", "set", "acme", "--storage", "2GiB"]).ok();
    deploy(&server, "app", 2, &["--tenant", "acme"]);
}
