//! Billing on several nodes that share PostgreSQL.

use std::collections::BTreeSet;

use harness::{Guest, Postgres, Server, Signal, in_parallel, wait_for, wait_until};
use serde_json::Value;

use super::prices::{ONE_EACH, call, invoice, set_plan};
use super::{add_past_calls, all_records, assert_billed_once, rows, sum};

fn two_nodes(postgres: &Postgres) -> [Server; 2] {
    let cluster = postgres.cluster();
    let nodes: [Server; 2] = in_parallel(2, |_| cluster.clone().start()).try_into().ok().unwrap();
    nodes[0].deploy(Guest::P2, "p2", &[]);
    set_plan(&nodes[0], "basic", ONE_EACH).ok();
    nodes[0].cli(&["tenant", "set", "default", "--plan", "basic"]).ok();
    nodes
}

fn wait_for_the_cap(node: &Server) {
    let refused = wait_for("the cap", || Some(node.get("p2", "/")).filter(|reply| reply.status != 200));
    refused.assert_outcome(429, "over-quota");
}

#[test]
fn records_invoices_and_caps_cover_every_node() {
    let postgres = Postgres::shared();
    let [first, mut second] = two_nodes(&postgres);
    let received = [&first, &second, &first].map(|node| node.get("p2", "/").invocation().to_owned());
    set_plan(&first, "basic", "[prices]\nmillion_requests = 10000000").ok();
    call(&second, 2);
    let cycles = |rows: Vec<Value>| sum(&rows, "cycles");
    wait_until("the calls to end", || all_records(&first).iter().all(|record| record["memory_bytes"] != 0));
    wait_until("the other node's usage", || cycles(rows(&first, &["usage"])) == cycles(all_records(&first)));
    assert_billed_once(&first, &received);
    assert_eq!(invoice(&first)["total"], "23");
    let newest: Vec<_> = rows(&second, &["invocations", "--limit", "4"]).iter().map(|it| it["id"].clone()).collect();
    assert_eq!(newest[2..], [received[2].as_str(), received[1].as_str()]);

    // The second node has spent 21 of the 23, so a cap that saw only that would let it go on.
    first.cli(&["tenant", "set", "default", "--cap", "23"]).ok();
    first.get("p2", "/").assert_outcome(429, "over-quota");
    wait_until("the other node to hear", || second.cli(&["invoice", "--json"]).json()["total"] == "23");
    second.get("p2", "/").assert_outcome(429, "over-quota");

    second.stop(Signal::KILL);
    assert!(first.cli(&["invocations"]).stderr.contains("does not answer"));
}

#[test]
fn a_stopping_node_hands_over_its_usage() {
    let postgres = Postgres::shared();
    let [first, mut second] = two_nodes(&postgres);
    call(&second, 7);
    assert!(second.stop(Signal::TERM).success());
    assert_eq!(invoice(&first)["total"], "7");
}

#[test]
fn while_the_store_is_down_calls_are_billed_and_caps_hold() {
    let postgres = Postgres::new();
    let [first, second] = two_nodes(&postgres);
    first.cli(&["tenant", "set", "default", "--cap", "10"]).ok();
    postgres.stop();
    call(&first, 10);
    wait_for_the_cap(&first);
    wait_until("the metric", || first.metrics().sum("linguine_rollup_failing", &[]) == 1.0);
    first.cli(&["usage"]).fails_with("the store is unavailable");
    postgres.start();
    wait_until("the roll-up", || first.metrics().sum("linguine_rollup_failing", &[]) == 0.0);
    let records = wait_for("the nodes to hear each other", || Some(all_records(&second)).filter(|all| all.len() >= 10));
    assert_eq!(invoice(&second)["total"], records.len().to_string());
    second.get("p2", "/").assert_outcome(429, "over-quota");
}

#[test]
fn nodes_export_each_calls_usage_once_between_them() {
    let (postgres, folder) = (Postgres::shared(), tempfile::tempdir().unwrap());
    let path = folder.path().join("usage.jsonl");
    let cluster = postgres.cluster().env("LINGUINE_EXPORT_FILE", &path);
    let minutes: Vec<_> =
        (0..30).map(|minute| jiff::Timestamp::from_second(1_700_000_000 + 60 * minute).unwrap()).collect();
    let _nodes = in_parallel(2, |_| {
        let mut node = cluster.clone().start();
        add_past_calls(&mut node, &minutes);
        node
    });
    let exported = wait_for("every event", || {
        let text = std::fs::read_to_string(&path).unwrap();
        let events = BTreeSet::from_iter(text.lines()).into_iter().filter_map(|line| serde_json::from_str(line).ok());
        let data: Vec<_> = events.map(|event: Value| event["data"].clone()).collect();
        Some(sum(&data, "invocations")).filter(|exported| *exported >= 60)
    });
    assert_eq!(exported, 60);
}
