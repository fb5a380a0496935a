//! Buckets in the store, from the commands and from a guest.

use std::collections::BTreeSet;

use harness::{Builder, Guest, Server, Signal, in_parallel};
use serde_json::json;

use super::{cli_with_input, column};

on_both_stores![
    any_key_and_any_bytes_come_back_unchanged,
    acknowledged_increments_are_exact_and_survive_a_kill,
    only_the_owner_and_those_granted_open_a_bucket,
    deleting_a_large_bucket_frees_exactly_what_it_held,
];

fn any_key_and_any_bytes_come_back_unchanged(server: Builder) {
    let server = server.start();
    let keys = ["", " a&b=c+%2F?#", "..", "Z", "a/b", "é"];
    keys.iter().for_each(|key| drop(server.cli(&["kv", "put", "cache", key, &format!("<{key}>")]).ok()));
    keys.iter().for_each(|key| assert_eq!(server.cli(&["kv", "get", "cache", key]).ok(), format!("<{key}>")));
    assert_eq!(server.cli(&["kv", "list", "cache", "--json"]).json(), json!(keys));

    for value in [Vec::new(), (0..1 << 20).map(|index| index as u8).collect()] {
        cli_with_input(&server, &["kv", "put", "cache", "bytes"], &value).ok();
        let got = server.command(&server.token()).args(["kv", "get", "cache", "bytes"]).output().unwrap();
        assert!(got.status.success() && got.stdout == value);
    }
    cli_with_input(&server, &["kv", "put", "cache", "big"], &vec![0; (1 << 20) + 1]).fails_with("1MiB");
    server.cli(&["kv", "put", "cache", &"k".repeat(513), "x"]).fails_with("512 bytes");
    server.cli(&["kv", "delete", "cache", "Z"]).ok();
    server.cli(&["kv", "get", "cache", "Z"]).fails_with("no such key");
    server.cli(&["kv", "get", "cash", "Z"]).fails_with("no bucket cash");

    let stored = || server.cli(&["tenant", "show", "default", "--json"]).json()["stored_bytes"].clone();
    assert_eq!(column(server.cli(&["kv", "list", "--json"]), "bytes"), [stored()]);
    server.cli(&["kv", "delete", "cache", "--all"]).ok();
    assert_eq!((stored(), server.cli(&["kv", "list", "--json"]).json()), (json!(0), json!([])));
}

fn acknowledged_increments_are_exact_and_survive_a_kill(server: Builder) {
    let mut server = server.start();
    server.deploy(Guest::Storage, "app", &["--bucket", "cache"]);
    server.cli(&["kv", "put", "cache", "word", "ten"]).ok();
    let count = |server: &Server| server.get("app", "/increment?bucket=cache&key=n").ok().parse::<u32>().unwrap();
    let counts = in_parallel(8, |_| {
        // A write that is refused shares its commit with those that are not.
        assert!(server.get("app", "/increment?bucket=cache&key=word").text().contains("whole number"));
        (0..25).map(|_| count(&server)).collect::<Vec<_>>()
    });
    assert_eq!(BTreeSet::from_iter(counts.concat()), (1..=200).collect());
    server.stop(Signal::KILL);
    server.start_again();
    assert_eq!(count(&server), 201);
    assert_eq!(server.cli(&["kv", "get", "cache", "n"]).ok(), "201");
}

fn deleting_a_large_bucket_frees_exactly_what_it_held(server: Builder) {
    let server = server.start();
    server.deploy(Guest::Storage, "app", &["--bucket", "cache", "--cpu", "30s"]);
    server.cli(&["kv", "put", "other", "k", "kept"]).ok();
    let stored = || server.cli(&["tenant", "show", "default", "--json"]).json()["stored_bytes"].clone();
    let before = stored();
    for batch in 0..4 {
        let pairs: String = (0..300).map(|key| format!("&key={batch}é{key}&value=v")).collect();
        server.get("app", &format!("/set-many?bucket=cache{pairs}")).ok();
    }
    server.cli(&["kv", "delete", "cache", "--all"]).ok();
    assert_eq!((stored(), server.get("app", "/keys?bucket=cache").ok()), (before, "".into()));
    assert_eq!(server.cli(&["kv", "get", "other", "k"]).ok(), "kept");

    let too_many: Vec<_> = (0..257).map(|bucket| format!("--bucket=b{bucket}")).collect();
    let too_many: Vec<_> = too_many.iter().map(String::as_str).collect();
    server.try_deploy(Guest::Storage.path(), "app", &too_many).fails_with("at most 256 buckets");
}

fn only_the_owner_and_those_granted_open_a_bucket(server: Builder) {
    let server = server.start();
    server.cli(&["kv", "put", "cache", "k", "seeded"]).ok();
    server.deploy(Guest::Storage, "owner", &["--bucket", "cache"]);
    let second = server.try_deploy(Guest::Storage.path(), "reader", &["--bucket", "cache"]);
    assert!(second.stderr.contains("linguine kv grant cache reader"), "{second:?}");
    let get = |function| server.get(function, "/get?bucket=cache&key=k");
    let set = |function| server.get(function, &format!("/set?bucket=cache&key=k&value={function}")).status;
    assert_eq!((get("owner").ok(), get("reader").status), ("seeded".into(), 502));

    server.cli(&["kv", "grant", "cache", "reader"]).ok();
    assert_eq!((get("reader").ok(), set("reader"), set("owner")), ("seeded".into(), 502, 200));
    assert_eq!(get("reader").ok(), "owner");
    server.cli(&["kv", "put", "cache", "k", "command"]).ok();
    assert_eq!(get("reader").ok(), "command");
    server.cli(&["kv", "grant", "cache", "reader", "--write"]).ok();
    assert_eq!((set("reader"), get("owner").ok()), (200, "reader".into()));

    server.cli(&["kv", "delete", "cache", "--all"]).ok();
    assert_eq!([get("owner").status, get("reader").status, set("reader")], [404, 404, 200]);
    server.cli(&["kv", "grant", "cache", "reader", "--revoke"]).ok();
    assert_eq!(get("reader").status, 502);

    // The keys outlive their owner, and go to the next function that names the bucket.
    server.cli(&["delete", "owner"]).ok();
    server.deploy(Guest::Storage, "heir", &["--bucket", "cache"]);
    assert_eq!(get("heir").ok(), "reader");
}
