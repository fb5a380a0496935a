//! The dashboard in headless Chromium. Each test sets a server up, and runs one script of `browser/` against it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use harness::{Guest, Postgres, Server, Signal, cache_folder, repository, run, wait_until};

use super::crash;

const PLAYWRIGHT: &str = "playwright-core@1.64.1";

fn browse(server: &Server, script: &str, tenants_token: &str) {
    static PACKAGES: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = cache_folder(PLAYWRIGHT);
        if !folder.join("package-lock.json").exists() {
            run(Command::new("npm").args(["install", "--no-audit", "--no-fund", PLAYWRIGHT, "--prefix"]).arg(&folder))
                .ok();
        }
        folder.join("node_modules")
    });
    let output = server.output();
    let link = output.split_whitespace().find(|word| word.contains("/#code=")).unwrap();
    let mut node = Command::new("node");
    node.arg(repository().join("cli/tests/e2e/dashboard/browser").join(script)).env("NODE_PATH", &*PACKAGES);
    node.env("SIGN_IN_LINK", link).env("FUNCTIONS_URL", &server.url).env("TENANTS_TOKEN", tenants_token);
    run(&mut node).ok();
}

#[test]
fn an_operator_signs_in_watches_traffic_finds_a_failed_call_and_rolls_back() {
    let server = Server::builder().guest(Guest::P2).start();
    server.create_tenant("acme", &[]);
    for release in ["RELEASE=first", "RELEASE=second"] {
        server.deploy(Guest::P2, "shop", &["--tenant", "acme", "--env", release]);
    }
    browse(&server, "operator.mjs", "");
    assert_eq!(server.get("shop--acme", "/env?name=RELEASE").ok(), "first");
}

#[test]
fn a_tenant_on_a_phone_sees_only_its_own_functions_spend_and_usage() {
    let server = Server::builder().guest(Guest::P2).start();
    fs::write(server.folder().join("plan.toml"), "currency = 'EUR'\n[prices]\nmillion_requests = 1000000").unwrap();
    server.cli(&["plan", "set", "dear", "plan.toml"]).ok();
    let token = server.create_tenant("acme", &["--plan", "dear", "--cap", "8"]);
    server.deploy(Guest::P2, "shop", &["--tenant", "acme"]);
    for function in ["p2", "shop--acme", "shop--acme"] {
        server.get(function, "/").ok();
    }
    server.wait_for_records("shop--acme", 2);
    browse(&server, "tenant.mjs", &token);
}

#[test]
fn an_operator_lifts_a_quarantine() {
    let server = Server::builder().guest(Guest::P2).start();
    thread::scope(|scope| {
        let browser = scope.spawn(|| browse(&server, "quarantine.mjs", ""));
        wait_until("the browser to finish", || {
            crash(&server);
            browser.is_finished()
        });
    });
}

#[test]
fn an_operator_sees_which_node_has_died() {
    let postgres = Postgres::shared();
    let cluster = postgres.cluster();
    let (living, mut dead) = (cluster.clone().start(), cluster.start());
    dead.stop(Signal::KILL);
    browse(&living, "nodes.mjs", "");
}
