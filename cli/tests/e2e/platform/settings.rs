//! The server's flags, variables and config file, its data folder, and the admin address.

use std::fs;

use harness::{Guest, Method, Output, Reply, Server, wait_until};

use super::{answering, certify};

/// Runs a `serve` that should refuse to start, in a folder that holds `config` as `c.toml`.
fn refused(config: &str, flags: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("c.toml"), config).unwrap();
    let base = ["serve", "--config", "c.toml", "--data", "data", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"];
    harness::run(harness::linguine().current_dir(&folder).args(base).args(flags))
}

#[test]
fn a_flag_beats_its_variable_which_beats_the_config_file() {
    let config =
        "\u{feff}cpu = '1 MS'\r\nwall = '1s'\r\nidle-timeout = '1min'\r\n[limits]\r\nmemory = '64MB'\r\nrate = 9\r\n";
    let server = Server::builder().config(config).env("LINGUINE_CPU", "2ms").env("LINGUINE_WALL", "2s");
    let server = server.args(["--cpu", "3ms"]).start();
    let limits = &server.cli(&["tenant", "show", "default", "--json"]).json()["limits"];
    assert_eq!([&limits["cpu"], &limits["wall"], &limits["memory"], &limits["max_cpu"]], ["3ms", "2s", "64MB", "30s"]);
    assert_eq!(limits["rate"], 9);
}

#[test]
fn a_mistake_in_the_settings_is_refused_with_its_line_and_the_fix() {
    for (config, fix) in [
        ("\nlisen = '127.0.0.1:0'", "did you mean `listen`"),
        ("\ncpu = 50", "\"50ms\""),
        ("\nadmin = '8081'", "127.0.0.1:8080"),
        ("\nallow_private = ['10/8']", "10.0.0.0/8"),
        ("[limits]\nrate = '10/s'", "without quotes or a unit"),
        ("[limits]\nconcurency = 1", "did you mean `concurrency`"),
    ] {
        assert!(refused(config, &[]).fails_with(fix).contains("c.toml:2:"), "{config}");
    }
    refused("", &["--tls-cert", "c.pem"]).fails_with("go together");
    refused("", &["--store", "no-url"]).fails_with("LINGUINE_SECRETS_KEY");
    refused("", &["--public-url", "example.com"]).fails_with("https://example.com");
    refused("", &["--data", "c.toml"]).fails_with("--data");
    refused("", &["missing.wasm"]).fails_with("missing.wasm");
    refused("", &[answering(1).to_str().unwrap(), answering(2).to_str().unwrap()]).fails_with("named answer");
}

#[test]
fn the_documented_config_file_is_accepted() {
    let page = include_str!("../../../../docs/configuration.md");
    let server = Server::builder().config(page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap()).start();
    let deployed = server.try_deploy(answering(4), "app", &["--json"]).json();
    assert_eq!(deployed["url"], "https://app.example.com");
    assert_eq!(Reply::to(server.request_to_host(Method::GET, "app.example.com", "/0")).number(), 4);
}

#[test]
fn a_second_server_is_refused_the_same_folder_or_port() {
    let server = Server::shared();
    refused("", &["--data", server.data().to_str().unwrap()]).fails_with("another server is using");
    refused("", &["--admin", server.admin_url.trim_start_matches("http://")]).fails_with("choose another --admin");
    refused("", &["--listen", &server.address().to_string()]).fails_with(&server.address().to_string());
    assert_eq!(server.get("p2", "/").ok(), "hello");
    server.cli(&["list"]).ok();
}

#[test]
fn a_damaged_store_is_reported_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let (store, damaged) = (folder.path().join("store.db"), "damaged ".repeat(1000));
    fs::write(&store, &damaged).unwrap();
    refused("", &["--data", folder.path().to_str().unwrap()]).fails_with("not a database");
    assert_eq!(fs::read_to_string(store).unwrap(), damaged);
}

#[test]
fn the_curl_lines_that_the_server_prints_work() {
    for builder in [
        Server::builder(),
        Server::builder().args([answering(1)]),
        Server::builder().args([answering(1)]).args(["--domain", "example.test"]),
    ] {
        let output = builder.guest(Guest::P2).start();
        let line = output.output().lines().rfind(|line| line.starts_with("  curl ")).unwrap().to_owned();
        assert_eq!(
            harness::run(std::process::Command::new("sh").args(["-c", &line]).env("no_proxy", "*")).ok(),
            "hello\n"
        );
    }
}

#[test]
fn an_admin_address_beyond_loopback_needs_tls() {
    // The data folder is unusable, so neither server gets as far as listening.
    refused("", &["--admin", "0.0.0.0:0", "--data", "c.toml"]).fails_with("--admin-behind-proxy");
    refused("", &["--admin", "0.0.0.0:0", "--admin-behind-proxy", "--data", "c.toml"]).fails_with("data folder");
}

#[test]
fn the_admin_address_speaks_tls_and_takes_a_new_certificate_without_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let client = certify(folder.path());
    let [certificate, key] = ["certificate.pem", "key.pem"].map(|name| folder.path().join(name));
    let server = Server::builder().env("LINGUINE_TLS_CERT", &certificate).env("LINGUINE_TLS_KEY", key).start();
    let health = format!("{}/healthz", server.admin_url);
    assert_eq!(client.get(&health).send().unwrap().version(), reqwest::Version::HTTP_2);
    server.cli(&["list"]).fails_with("certificate");
    harness::run(server.command(&server.token()).env("SSL_CERT_FILE", &certificate).arg("list")).ok();

    let renewed = certify(folder.path());
    wait_until("the new certificate", || renewed.get(&health).send().is_ok());
}

#[test]
fn a_draining_server_fails_its_readiness_check_while_it_still_answers() {
    let mut server = Server::builder().guest(Guest::P2).args(["--drain-delay", "1h"]).start();
    server.process().signal(harness::Signal::TERM);
    wait_until("the check to fail", || Reply::to(server.admin(Method::GET, "/readyz")).status == 503);
    assert_eq!(server.get("p2", "/").ok(), "hello");
    assert!(!server.stop(harness::Signal::INT).success(), "a second signal stops it at once, and says so");
}

#[test]
fn completions_cover_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(harness::run(harness::linguine().args(["completions", shell])).ok().contains("rollback"));
    }
}

#[test]
fn a_beginners_slip_is_named() {
    let server = Server::start();
    server.cli(&["secret", "set", "API_KEY", "value"]).fails_with("name the function first");
    server.cli_as("", &["list"]).fails_with("the token is empty");
    assert!(server.cli(&["tenant", "create", "acme", "--cap", "5"]).stderr.contains("set --plan too"));
    assert!(server.cli(&["tenant", "set", "acme", "--cap", "6"]).stderr.contains("set --plan too"));
    assert_eq!(server.cli(&["tenant", "set", "acme", "--cap", "0"]).stderr, "");
}
