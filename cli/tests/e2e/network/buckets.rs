//! `wasi:config` and `wasi:keyvalue` from a guest, and the shelves that keep warm keys in its reach.

use harness::{Builder, Guest, Reply, Server, in_parallel, wait_until};

use super::assert_failed;

/// Serves `app`, which owns the bucket `cache`.
fn start(server: Builder, flags: &[&str]) -> Server {
    let server = server.start();
    server.deploy(Guest::Storage, "app", &[&["--bucket", "cache", "--cpu", "30s"], flags].concat());
    server
}

fn call(server: &Server, function: &str, route: &str, query: &str) -> Reply {
    server.get(function, &format!("/{route}?bucket=cache&{query}"))
}

/// How many operations of `function` go to the store while it reads `key` ten times.
fn trips(server: &Server, function: &str, key: &str) -> f64 {
    let so_far = || server.metrics().sum("linguine_bucket_requests_total", &[]);
    let before = so_far();
    call(server, function, "time-get", &format!("key={key}&times=10")).ok();
    so_far() - before
}

#[test]
fn config_holds_the_variables_and_the_secrets() {
    let server = start(Server::builder(), &["--env", "GREETING=hello"]);
    server.cli(&["secret", "set", "app", "KEY", "hunter2"]).ok();
    assert_eq!(server.get("app", "/config?key=KEY").ok(), "hunter2");
    assert_eq!(server.get("app", "/config?key=PATH").status, 404);
    assert_eq!(server.get("app", "/config-all").ok(), "GREETING=hello\nKEY=hunter2");
}

#[test]
fn every_operation_gives_the_same_answer_cold_and_warm() {
    let server = start(Server::builder(), &[]);
    let write = |route, query| call(&server, "app", route, query).ok();
    let read = |route, query| {
        let [cold, warm] =
            [(); 2].map(|()| call(&server, "app", route, query)).map(|reply| (reply.status, reply.text()));
        assert!(cold == warm, "{route} {query}");
        if cold.0 == 200 { cold.1 } else { cold.0.to_string() }
    };
    assert_eq!([read("get", "key=a"), read("exists", "key=a")], ["404", "false"]);
    write("set", "key=a&value=");
    assert_eq!([read("get", "key=a"), read("exists", "key=a")], ["", "true"]);
    assert_eq!(write("set-then-get", "key=a&value=1"), "1");
    assert_eq!([write("increment", "key=a&by=41"), read("get", "key=a")], ["42", "42"]);
    write("set-many", "key=a&value=x&key=é&value=y");
    assert_eq!([read("get-many", "key=a&key=b&key=é"), read("keys", "")], ["a=x\nabsent\né=y", "a\né"]);
    write("set", "key=b&value=z&times=1048576");
    assert!(read("get", "key=b") == "z".repeat(1 << 20));
    write("delete", "key=a");
    write("delete-many", "key=b&key=never");
    assert_eq!(read("get-many", "key=a&key=b&key=é"), "absent\nabsent\né=y");

    assert_failed(call(&server, "app", "set", "key=b&value=z&times=1048577"), "1MiB");
    assert_failed(call(&server, "app", "get", &format!("key={}", "k".repeat(513))), "512 bytes");
    assert_failed(call(&server, "app", "delete-many", &"key=k&".repeat(1001)), "at most 1000 keys");
    assert_failed(server.get("app", "/get?bucket=other&key=a"), "NoSuchStore");
}

#[test]
fn a_listing_has_every_key_even_if_each_page_is_deleted_before_the_next() {
    let server = start(Server::builder(), &[]);
    let keys: Vec<_> = (0..2500).map(|key| format!("{key:04}")).collect();
    for batch in keys.chunks(500) {
        call(&server, "app", "set-many", &batch.iter().map(|key| format!("key={key}&value=&")).collect::<String>())
            .ok();
    }
    assert_eq!(call(&server, "app", "keys", "cursor=2000").ok(), keys[2000..].join("\n"));
    assert_eq!(call(&server, "app", "drain", "").ok(), keys.join("\n"));
    assert_eq!(call(&server, "app", "keys", "").ok(), "");
}

#[test]
fn deleting_large_values_does_not_load_them() {
    let server = start(Server::builder(), &[]);
    let stored = || server.cli(&["tenant", "show", "default", "--json"]).json()["stored_bytes"].clone();
    let (keys, empty) = ((0..128).map(|key| format!("key={key}&")), stored());
    keys.clone().for_each(|key| drop(call(&server, "app", "set", &format!("{key}value=z&times=1048576")).ok()));
    let peak = || server.process().bytes("status", "VmHWM");
    let before = peak();
    call(&server, "app", "delete-many", &keys.collect::<String>()).ok();
    assert!(peak() < before + (48 << 20));
    assert_eq!(stored(), empty);
}

#[test]
fn a_key_is_fetched_once_until_somebody_writes_it() {
    let server = start(Server::builder(), &[]);
    call(&server, "app", "set", "key=k&value=1").ok();
    assert_eq!(["k", "k", "absent", "absent"].map(|key| trips(&server, "app", key)), [1.0, 0.0, 1.0, 0.0]);
    call(&server, "app", "set", "key=other&value=1").ok();
    assert_eq!(trips(&server, "app", "k"), 0.0);
    server.cli(&["kv", "put", "cache", "k", "2"]).ok();
    assert_eq!((call(&server, "app", "get", "key=k").ok(), trips(&server, "app", "k")), ("2".into(), 0.0));
}

#[test]
fn readers_never_see_an_old_value_or_half_of_a_batch() {
    let server = start(Server::builder(), &[]);
    server.deploy(Guest::Storage, "reader", &[]);
    server.cli(&["kv", "grant", "cache", "reader"]).ok();
    let write = |round| call(&server, "app", "set-many", &format!("key=a&value={round}&key=b&value={round}")).ok();
    let read = || {
        let pairs = call(&server, "reader", "get-many", "key=a&key=b").ok();
        let (a, b) = pairs.split_once('\n').unwrap();
        assert_eq!(a[2..], b[2..]);
        a[2..].parse::<u32>().unwrap()
    };
    write(0);
    in_parallel(3, |thread| {
        let mut latest = 0;
        for round in 1..=100 {
            (thread == 0).then(|| (write(round), latest = round));
            for seen in [read(), read()] {
                assert!(seen >= std::mem::replace(&mut latest, seen));
            }
        }
    });
}

#[test]
fn a_revoked_grant_moves_the_shelf_and_the_rest_are_soon_warm_again() {
    let server = start(Server::builder(), &[]);
    server.deploy(Guest::Storage, "reader", &[]);
    server.cli(&["kv", "grant", "cache", "reader"]).ok();
    call(&server, "app", "set", "key=k&value=shared").ok();
    assert_eq!(["app", "reader"].map(|function| trips(&server, function, "k")), [1.0, 0.0]);
    assert_failed(call(&server, "reader", "set", "key=k&value=mine"), "AccessDenied");

    server.cli(&["kv", "grant", "cache", "reader", "--revoke"]).ok();
    assert_failed(call(&server, "reader", "get", "key=k"), "NoSuchStore");
    assert!(trips(&server, "app", "k") > 0.0, "the old shelf is still in use");
    assert_eq!(call(&server, "app", "set-then-get", "key=k&value=private").ok(), "private");
    wait_until("a new shelf", || trips(&server, "app", "k") == 0.0);
}

#[test]
fn a_tenants_shelves_stay_within_its_share_of_memory() {
    // That share is 2 MiB here, which holds one of these values and not two.
    let server = start(Server::builder().args(["--memory-budget", "64MiB"]), &[]);
    for key in ["a", "b"] {
        call(&server, "app", "set", &format!("key={key}&value={key}&times=1000000")).ok();
    }
    for key in ["a", "b", "a"] {
        assert_eq!([(); 2].map(|()| trips(&server, "app", key)), [1.0, 0.0]);
        assert!(call(&server, "app", "get", &format!("key={key}")).ok() == key.repeat(1_000_000));
    }
}

#[test]
fn buckets_past_those_with_shelves_work_too() {
    let names = Vec::from_iter((0..12).map(|number| format!("b{number}")));
    let server = start(Server::builder(), &Vec::from_iter(names.iter().flat_map(|name| ["--bucket", name])));
    for route in ["set-then-get", "get"] {
        for name in &names {
            assert_eq!(server.get("app", &format!("/{route}?bucket={name}&key=k&value={name}")).ok(), *name);
        }
    }
}
