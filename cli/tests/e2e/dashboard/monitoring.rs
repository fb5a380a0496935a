//! The files in `deploy/`, the server's log, and `doctor`.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use harness::{Guest, Reply, Running, Server, Signal, binary, linguine, repository, run, wait_for, wait_until};
use serde_json::Value;

fn deployed(name: &str) -> String {
    fs::read_to_string(repository().join("deploy").join(name)).unwrap()
}

#[test]
fn prometheus_scrapes_the_server_and_every_rule_and_panel_query_finds_data() {
    let mut server = Server::builder().guest(Guest::P2).start();
    let folder = server.folder().to_owned();
    let config = deployed("prometheus.yml").replace("15s", "500ms");
    let config = config.replace("127.0.0.1:8081", server.admin_url.trim_start_matches("http://"));
    fs::write(folder.join("prometheus.yml"), config).unwrap();
    fs::write(folder.join("alerts.yml"), deployed("alerts.yml")).unwrap();
    fs::write(folder.join("linguine.token"), server.cli(&["token", "create", "--metrics"]).ok()).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        &format!("--web.listen-address={address}"),
    ]);
    let _prometheus = Running::spawn(command.current_dir(&folder), &folder.join("prometheus.log"));
    let client = harness::client().build().unwrap();
    let get = |path: &str| client.get(format!("http://{address}{path}"));
    wait_until("Prometheus to start", || get("/-/ready").send().is_ok_and(|reply| reply.status() == 200));
    let rules = || Reply::to(get("/api/v1/rules")).json()["data"]["groups"][0]["rules"].as_array().unwrap().clone();

    let grafana: Value = serde_json::from_str(&deployed("grafana.json")).unwrap();
    let targets = grafana["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let filled = |query: &str| query.replace("$instance", ".*").replace("$__rate_interval", "1m");
    let mut queries: Vec<_> = targets.map(|target| filled(target["expr"].as_str().unwrap())).collect();
    // A healthy server passes no threshold, so each rule is asked without its own.
    let measures =
        rules().into_iter().map(|rule| rule["query"].as_str().unwrap().rsplitn(3, ' ').last().unwrap().to_owned());
    // Nor has it been overloaded, so another refusal stands in for that.
    queries.extend(measures.map(|measure| measure.replace("overloaded", "no-such-function")));
    assert!(queries.len() > 30, "{queries:?}");
    for query in queries {
        wait_until(&format!("data for {query}"), || {
            for (function, path) in [("p2", "/"), ("p2", "/trap"), ("nothing", "/")] {
                server.get(function, path);
            }
            let reply = Reply::to(get("/api/v1/query").query(&[("query", &query)])).json();
            assert_eq!(reply["status"], "success", "{query}: {reply}");
            reply["data"]["result"][0]["value"][1].as_str().is_some_and(|value| value != "NaN")
        });
    }
    fs::write(folder.join("scrape"), server.metrics().text + "\n").unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(fs::File::open(folder.join("scrape")).unwrap())).ok();

    let is_raised = |name: &str| rules().iter().any(|rule| rule["name"] == name && rule["state"] != "inactive");
    wait_until("the traps to raise an alert", || is_raised("LinguineFunctionFailing"));
    wait_until("every rule to be evaluated", || rules().iter().all(|rule| rule["health"] == "ok"));
    assert!(!is_raised("LinguineAuditFailure") && !is_raised("LinguineLedgerFull"));
    server.stop(Signal::TERM);
    wait_until("the stop to raise an alert", || is_raised("LinguineDown"));
}

#[test]
fn the_systemd_unit_allows_every_system_call_that_the_sandbox_does() {
    fn expand(name: &str) -> Vec<String> {
        if !name.starts_with('@') {
            return vec![name.to_owned()];
        }
        let group = run(Command::new("systemd-analyze").args(["syscall-filter", name])).ok();
        group.lines().skip(1).map(str::trim).filter(|line| !line.starts_with('#')).flat_map(expand).collect()
    }
    let unit = deployed("linguine.service");
    let filters = unit.lines().filter_map(|line| line.strip_prefix("SystemCallFilter="));
    let allowed: Vec<_> = filters.flat_map(str::split_whitespace).flat_map(expand).collect();

    let rules = fs::read_to_string(repository().join("isolation/src/sandbox/rules.rs")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let needed: Vec<_> = words.filter_map(|word| word.strip_prefix("SYS_")).collect();
    assert!(needed.contains(&"mmap"));
    for call in needed {
        assert!(allowed.iter().any(|allowed| allowed == call), "the unit's filter would refuse {call}");
    }
}

#[test]
fn the_systemd_unit_verifies_without_a_warning_and_is_rated_as_hardened() {
    let folder = tempfile::tempdir().unwrap();
    let unit = folder.path().join("linguine.service");
    fs::write(&unit, deployed("linguine.service").replace("/usr/local/bin/linguine", binary().to_str().unwrap()))
        .unwrap();
    let verified = run(Command::new("systemd-analyze").arg("verify").arg(&unit));
    assert!(verified.status.success() && !verified.stderr.contains("linguine.service"), "{verified:?}");
    run(Command::new("systemd-analyze").args(["security", "--offline=true", "--threshold=25"]).arg(&unit)).ok();
}

#[test]
fn the_json_log_has_one_object_a_line() {
    let mut server = Server::builder().args(["--log-format", "json"]).start();
    server.stop(Signal::TERM);
    let line =
        wait_for("the last line", || server.output().lines().find(|it| it.contains("stopping")).map(String::from));
    let entry: Value = serde_json::from_str(&line).unwrap();
    assert!(entry["level"] == "INFO" && entry["timestamp"].is_string() && entry["message"].is_string(), "{entry}");
}

#[test]
fn doctor_passes_without_toolchains_and_fails_without_a_data_folder() {
    let folder = tempfile::tempdir().unwrap();
    let present = |path: &str| {
        let checks =
            run(linguine().args(["doctor", "--json", "--data"]).arg(folder.path().join("new")).env("PATH", path))
                .json();
        ["seccomp", "Rust"]
            .map(|name| checks.as_array().unwrap().iter().any(|it| it["name"] == name && it["present"] == true))
    };
    assert_eq!([present(&std::env::var("PATH").unwrap()), present("/nowhere")], [[true, true], [true, false]]);
    run(linguine().args(["doctor", "--data"]).arg(binary())).fails_with("data folder");
}

#[test]
fn a_deleted_function_or_tenant_leaves_no_series_and_no_folder() {
    let server = Server::builder().guest(Guest::P2).start();
    server.create_tenant("gone", &[]);
    server.deploy(Guest::P2, "p2", &["--tenant", "gone"]);
    server.deploy(Guest::P2, "brief", &[]);
    for function in ["p2", "p2--gone", "brief"] {
        server.get(function, "/trap").assert_outcome(500, "trap");
    }
    let series =
        || ["linguine_cycles_total", "linguine_invocations_total"].map(|name| server.metrics().values(name, &[]).len());
    assert_eq!((series(), server.data().join("artifacts/gone").exists()), ([3, 6], true));
    server.cli(&["delete", "brief"]).ok();
    server.cli(&["delete", "p2", "--tenant", "gone"]).ok();
    server.cli(&["tenant", "delete", "gone"]).ok();
    wait_until("their series to go", || series() == [1, 2]);
    wait_until("the tenant's folder to go", || !server.data().join("artifacts/gone").exists());
}
