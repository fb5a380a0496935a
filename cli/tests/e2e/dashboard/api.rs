//! The parts of the API that the dashboard is made from.

use harness::{Builder, Guest, Method, Reply, Server, Signal, wait_for, wait_until};
use serde_json::{Value, json};

use super::{crash, read};

on_both_stores![history_tells_tenants_apart_and_survives_a_restart, rankings_are_searched_sorted_and_paged];

/// Three good calls to `default`'s `p2`, and a good one and two traps to `acme`'s `shop`. Returns `acme`'s token.
fn make_traffic(server: &Server) -> String {
    let acme = server.create_tenant("acme", &[]);
    server.deploy(Guest::P2, "shop", &["--tenant", "acme"]);
    (0..3).for_each(|_| drop(server.get("p2", "/").ok()));
    server.get("shop--acme", "/sleep?ms=50").ok();
    (0..2).for_each(|_| assert_eq!(server.get("shop--acme", "/trap").status, 500));
    acme
}

fn total(server: &Server, token: &str, range: &str) -> Value {
    read(server, token, &format!("/history?range={range}"))["total"].take()
}

fn history_tells_tenants_apart_and_survives_a_restart(server: Builder) {
    let mut server = server.guest(Guest::P2).start();
    let (acme, operator) = (make_traffic(&server), server.token());
    server.cli(&["tenant", "suspend", "acme"]).ok();
    server.get("shop--acme", "/").assert_outcome(503, "suspended");
    let everyone = json!({ "ok": 4, "trap": 2, "suspended": 1 });
    wait_until("every call to be counted", || total(&server, &operator, "5m")["outcomes"] == everyone);

    assert!(server.stop(Signal::TERM).success());
    server.start_again();
    for range in ["5m", "1h", "24h", "7d", "30d"] {
        let (all, own) = (total(&server, &operator, range), total(&server, &acme, range));
        assert_eq!((&all["outcomes"], &own["outcomes"]), (&everyone, &json!({ "ok": 1, "trap": 2, "suspended": 1 })));
        assert_eq!(own["cpu_ns_by_tenant"], json!({ "acme": all["cpu_ns_by_tenant"]["acme"] }));
        assert!(own["latency_ns"][2].as_u64() > Some(40_000_000), "{own}");
        for field in ["cpu_ns", "cold_starts"] {
            assert!(Some(0) < own[field].as_u64() && own[field].as_u64() < all[field].as_u64(), "{field}: {own} {all}");
        }
    }
    server.get("p2", "/").ok();
    wait_until("the new call to join the old", || total(&server, &operator, "30d")["outcomes"]["ok"] == 5);
    let now = total(&server, &operator, "5m");
    assert!(now["noodles"].as_u64() > Some(0) && now["memory_bytes"].as_u64() > Some(0), "{now}");
}

fn rankings_are_searched_sorted_and_paged(server: Builder) {
    let server = server.guest(Guest::P2).start();
    let (acme, operator) = (make_traffic(&server), server.token());
    server.deploy(Guest::P2, "idle", &[]);
    let ranked = |token: &str, query: &str| {
        let page = read(&server, token, &format!("/rankings?{query}"));
        let row = |it: &Value| format!("{}/{} {} {}", it["tenant"], it["function"], it["invocations"], it["errors"]);
        let rows: Vec<_> = page["items"].as_array().unwrap_or_else(|| panic!("{page}")).iter().map(row).collect();
        format!("{} of {}", rows.join(", ").replace('"', ""), page["total"])
    };
    let by_errors = "acme/shop 3 2, default/idle 0 0, default/p2 3 0 of 3";
    wait_until("the roll-up", || ranked(&operator, "sort=errors") == by_errors);
    assert_eq!(ranked(&operator, "sort=errors&range=30d"), by_errors);
    assert_eq!(ranked(&operator, "sort=name&offset=1&limit=1"), "default/p2 3 0 of 3");
    assert_eq!(ranked(&operator, "search=+DEFAULT/p"), "default/p2 3 0 of 1");
    assert_eq!(ranked(&operator, "search=%25"), " of 0");
    assert_eq!(ranked(&operator, "of=tenants&sort=errors"), "acme/ 3 2, default/ 3 0 of 2");
    assert_eq!(ranked(&acme, "of=tenants"), "acme/ 3 2 of 1");
    assert_eq!(read(&server, &acme, "/invocations?failed=true")["items"].as_array().unwrap().len(), 2);
    server.cli_as(&acme, &["delete", "shop"]).ok();
    assert_eq!(ranked(&acme, ""), " of 0");
}

#[test]
fn a_sign_in_link_gives_its_makers_token_once() {
    let server = Server::shared();
    let token = server.create_tenant("linked", &[]);
    let link = server.cli_as(&token, &["dashboard"]).ok();
    let code = link.trim().strip_prefix(&format!("{}/#code=", server.admin_url)).unwrap();
    let redeem = |code: &str| Reply::to(server.admin(Method::POST, "/sign-in").json(&json!({ "code": code })));
    assert_eq!([redeem("").status, redeem(&code[1..]).status], [401, 401]);
    assert_eq!(redeem(code).json(), json!({ "token": token }));
    assert_eq!(redeem(code).status, 401);
}

#[test]
fn a_quarantine_is_seen_by_its_tenant_and_lifted_only_by_the_operator() {
    let server = Server::builder().guest(Guest::P2).start();
    let (operator, stranger) = (server.token(), server.create_tenant("stranger", &[]));
    let owner = server.cli(&["token", "create"]).ok().trim().to_owned();
    let quarantine = wait_for("a quarantine of some seconds", || {
        crash(&server);
        Some(read(&server, &owner, "/quarantines")["items"][0].clone())
            .filter(|it| it["remaining_ms"].as_u64() > Some(2500))
    });
    assert_eq!((&quarantine["function"], &quarantine["version"]), (&json!("p2"), &json!(1)));
    assert_eq!(read(&server, &stranger, "/quarantines")["items"], json!([]));
    server.get("p2", "/").assert_outcome(503, "suspended");
    let lift = |token| Reply::to(server.admin(Method::DELETE, "/api/v1/functions/p2/quarantine").bearer_auth(token));
    assert_eq!([lift(&owner).status, lift(&operator).status], [403, 204]);
    assert_eq!(read(&server, &operator, "/quarantines")["items"], json!([]));
    assert_eq!(server.get("p2", "/").ok(), "hello");
}
