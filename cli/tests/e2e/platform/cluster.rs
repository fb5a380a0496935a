//! Several nodes on one PostgreSQL.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use harness::{
    Guest, Method, Postgres, Reply, Running, Server, Signal, in_parallel, lasting_port, wait_for, wait_until,
};

use super::{answer, answering, certify, column, cron, deploy, under_load};

#[test]
fn a_change_on_one_node_holds_on_all_when_its_command_returns() {
    let postgres = Postgres::shared();
    let cluster = postgres.cluster();
    // They start together, on a database that has no tables yet.
    let nodes = in_parallel(3, |_| cluster.clone().start());
    let list = || Reply::to(nodes[0].admin(Method::GET, "/api/v1/nodes").bearer_auth(nodes[1].token()));
    let listed = wait_for("a new node's token to reach another", || Some(list()).filter(|reply| reply.status != 401));
    let listed = listed.json();
    assert_eq!(listed["items"].as_array().unwrap().iter().filter(|node| node["live"] == true).count(), 3);
    let everywhere = |check: &dyn Fn(&Server)| nodes.iter().for_each(check);

    let token = nodes[0].create_tenant("acme", &[]);
    everywhere(&|node| drop(node.cli_as(&token, &["list"]).ok()));
    for (node, number) in nodes.iter().zip(1..) {
        deploy(node, "app", number, &["--tenant", "acme"]);
        everywhere(&|node| assert_eq!(answer(node, "app--acme"), number));
    }
    nodes[1].cli_as(&token, &["rollback", "app"]).ok();
    everywhere(&|node| assert_eq!(answer(node, "app--acme"), 2));
    nodes[2].cli(&["tenant", "suspend", "acme"]).ok();
    everywhere(&|node| node.get("app--acme", "/0").assert_outcome(503, "suspended"));
    nodes[0].cli(&["token", "revoke", &token]).ok();
    everywhere(&|node| drop(node.cli_as(&token, &["list"]).fails_with("revoked")));

    nodes[0].deploy(Guest::P2, "p2", &[]);
    nodes[1].cli(&["secret", "set", "p2", "KEY", "value"]).ok();
    everywhere(&|node| assert_eq!(node.get("p2", "/env?name=KEY").ok(), "value"));
    nodes[1].get("p2", "/log?out=from-another-node").ok();
    nodes[2].wait_for_log("p2", "from-another-node");

    let late = cluster.clone().cold().start();
    late.cli(&["tenant", "resume", "acme"]).ok();
    assert_eq!(answer(&late, "app--acme"), 2);
}

#[test]
fn nodes_share_buckets_exactly_and_fire_each_cron_time_once() {
    let postgres = Postgres::shared();
    let cluster = postgres.cluster();
    let nodes = in_parallel(2, |_| cluster.clone().start());
    cron::deploy_ticker(&nodes[0]);
    nodes[0].deploy(Guest::Storage, "app", &["--bucket", "cache"]);
    let count = |node: &Server| node.get("app", "/increment?bucket=cache&key=n").ok().parse::<u32>().unwrap();
    let counts = in_parallel(6, |index| (0..20).map(|_| count(&nodes[index % 2])).collect::<Vec<_>>());
    assert_eq!(BTreeSet::from_iter(counts.concat()), (1..=120).collect());

    let read = || nodes[0].get("app", "/get?bucket=cache&key=n").ok();
    wait_until("the last count", || read() == "120");
    count(&nodes[1]);
    wait_until("another node's write to replace a warm key", || read() == "121");
    nodes[1].wait_for_log("tick", "due at");
    cron::assert_each_time_fired_once(&nodes[1]);
}

#[test]
fn a_node_needs_the_database_and_the_clusters_key() {
    let postgres = Postgres::new();
    let mut node = postgres.cluster().start();
    let command_line = node.process().read("cmdline");
    let url = command_line.split('\0').find(|word| word.starts_with("postgres://")).unwrap();
    let join = |node: &Server, url: &str| {
        let mut command = harness::linguine();
        command.args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--store", url, "--data"]);
        harness::run(command.arg(node.folder().join("second")).env("LINGUINE_SECRETS_KEY", "0".repeat(64)))
    };
    join(&node, url).fails_with("not the key");
    join(&node, &url.replace("postgres://", "mysql://")).fails_with("postgres://USER@HOST");
    postgres.stop();
    join(&node, url).fails_with("cannot connect to PostgreSQL");
    assert!(node.stop(Signal::TERM).success());
}

/// Starts nginx with the shipped config, given this test's ports and files.
fn start_nginx(folder: &Path, port: u16, nodes: &[Server]) -> Running {
    let mut config = include_str!("../../../../deploy/nginx.conf").to_owned();
    for (node, number) in nodes.iter().zip(1..) {
        config = config.replace(&format!("10.0.0.{number}:8080"), &node.address().to_string());
        config = config.replace(&format!("10.0.0.{number}:8081"), node.admin_url.trim_start_matches("http://"));
    }
    let config = config.replace("listen 443", &format!("listen 127.0.0.1:{port}")).replace("/etc/linguine/", "");
    let scratch =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).join(" ");
    let whole =
        format!("daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {scratch}\n{config} }}");
    fs::write(folder.join("nginx.conf"), whole).unwrap();
    let mut command = Command::new("nginx");
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    let nginx =
        Running::spawn(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder), &folder.join("output"));
    wait_until("nginx to listen", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok() || !nginx.process().is_alive()
    });
    assert!(nginx.process().is_alive());
    nginx
}

#[test]
fn behind_nginx_no_request_fails_and_each_is_billed_through_restarts_a_kill_and_an_outage() {
    let postgres = Postgres::new();
    let cluster = postgres.cluster().args(["--threads", "1", "--workers", "1"]);
    let address = || format!("127.0.0.1:{}", lasting_port());
    let mut nodes = in_parallel(3, |_| cluster.clone().args(["--listen", &address(), "--admin", &address()]).start());
    let (folder, port) = (tempfile::tempdir().unwrap(), lasting_port());
    let client = certify(folder.path());
    let _nginx = start_nginx(folder.path(), port, &nodes);
    let through_nginx =
        |host: &str, path: &str| client.get(format!("https://127.0.0.1:{port}{path}")).header("host", host);
    assert_eq!(Reply::to(through_nginx("admin.example.net", "/readyz")).ok(), "ready");
    deploy(&nodes[0], "app", 1, &[]);
    nodes[0].deploy(Guest::Storage, "counter", &["--bucket", "counts"]);

    let (calls, kill_began, kill_ended) = (AtomicUsize::new(0), AtomicBool::new(false), AtomicBool::new(false));
    let call = || {
        let is_after_kill = kill_ended.load(Ordering::SeqCst);
        let reply = match Reply::try_to(through_nginx("app.localhost", "/0")) {
            // nginx can't try another node once it has passed on the start of a response.
            Err(error) if error.is_decode() && kill_began.load(Ordering::SeqCst) && !is_after_kill => return None,
            reply => reply.unwrap(),
        };
        calls.fetch_add(1, Ordering::Relaxed);
        Some((reply.number(), reply.invocation().to_owned()))
    };
    let more_calls = || {
        let goal = calls.load(Ordering::Relaxed) + 100;
        wait_until("more calls", || calls.load(Ordering::Relaxed) >= goal);
    };
    let received = under_load(call, || {
        deploy(&nodes[1], "app", 2, &[]);
        for node in &mut nodes {
            more_calls();
            assert!(node.stop(Signal::TERM).success());
            more_calls();
            node.start_again();
        }
        more_calls();
        kill_began.store(true, Ordering::SeqCst);
        nodes[2].stop(Signal::KILL);
        kill_ended.store(true, Ordering::SeqCst);
        deploy(&nodes[0], "app", 3, &[]);
        nodes[2].start_again();
        assert_eq!(answer(&nodes[2], "app"), 3);

        postgres.stop();
        more_calls();
        nodes[0].try_deploy(answering(4), "app", &[]).fails_with("store is unavailable");
        let write = |node: &Server| node.get("counter", "/increment?bucket=counts&key=n");
        assert!(write(&nodes[1]).text().contains("store is unavailable"));
        nodes[2].metrics();
        postgres.start();
        deploy(&nodes[0], "app", 4, &[]);
        nodes.iter().for_each(|node| assert_eq!(answer(node, "app"), 4));
        assert_eq!(write(&nodes[1]).ok(), "1");
        more_calls();
    });

    let received: BTreeSet<_> = received.concat().into_iter().flatten().map(|(_, invocation)| invocation).collect();
    assert_eq!(received.len(), calls.into_inner());
    let billed = wait_for("every call to be billed", || {
        let records = nodes[0].cli(&["invocations", "app", "--json", "--limit", &(received.len() + 100).to_string()]);
        let billed: Vec<_> = column(records, "id").iter().map(|id| id.as_str().unwrap().to_owned()).collect();
        received.is_subset(&billed.iter().cloned().collect()).then_some(billed)
    });
    assert_eq!(BTreeSet::from_iter(&billed).len(), billed.len(), "a call was billed twice");
    // The four direct calls, and at most one for each client whose answer died with the killed node.
    assert!((4..=8).contains(&(billed.len() - received.len())), "{} of {}", billed.len(), received.len());
    wait_until("the totals to match the records", || {
        let usage = nodes[1].cli(&["usage", "--json"]).json();
        usage.as_array().unwrap().iter().any(|row| row["function"] == "app" && row["invocations"] == billed.len())
    });
}
