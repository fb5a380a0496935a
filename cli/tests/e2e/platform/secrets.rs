//! Secrets.

use std::fs;

use harness::{Builder, Guest, Server, Signal};

use super::{cli_with_input, column, files, holds};

on_both_stores![a_secret_reaches_its_own_function_at_once_and_is_never_shown];

#[test]
fn an_ordinary_users_server_guards_its_secrets_too() {
    a_secret_reaches_its_own_function_at_once_and_is_never_shown(Server::builder().unprivileged());
}

fn a_secret_reaches_its_own_function_at_once_and_is_never_shown(server: Builder) {
    let mut server = server.start();
    server.deploy(Guest::P2, "app", &["--env", "KEY=plain"]);
    server.deploy(Guest::P2, "other", &[]);
    let seen = |server: &Server| server.get("app", "/environment").ok();
    assert_eq!(seen(&server), "KEY=plain");
    cli_with_input(&server, &["secret", "set", "app", "KEY"], b"hunter\ntwo\r\n").ok();
    assert_eq!(seen(&server), "KEY=hunter\ntwo");
    server.cli(&["secret", "set", "app", "KEY=a=marked-value"]).ok();
    assert_eq!(server.get("other", "/environment").ok(), "");

    server.deploy(Guest::P2, "app", &["--env", "KEY=plain"]);
    server.stop(Signal::KILL);
    server.start_again();
    assert_eq!(seen(&server), "KEY=a=marked-value");
    assert_eq!(column(server.cli(&["secret", "list", "app", "--json"]), "name"), ["KEY"]);
    server.cli(&["backup", "backup"]).ok();
    for file in files(server.folder()).iter().filter(|file| file.metadata().unwrap().len() < 1 << 24) {
        assert!(!holds(file, "marked-value"), "{file:?} holds the secret");
    }

    server.cli(&["secret", "set", "app", "KEY", &"x".repeat(70_000)]).fails_with("64KiB");
    server.cli(&["secret", "set", "app", "KEY"]).fails_with("empty");
    server.cli(&["secret", "set", "nothing", "KEY", "x"]).fails_with("no function");
    assert_eq!(seen(&server), "KEY=a=marked-value");
    server.cli(&["secret", "delete", "app", "KEY"]).ok();
    assert_eq!(seen(&server), "KEY=plain");
}

#[test]
fn a_server_with_the_wrong_key_refuses_to_start_and_loses_nothing_unless_told_to() {
    let mut server = Server::builder().guest(Guest::P2).start();
    server.cli(&["secret", "set", "p2", "KEY", "value"]).ok();
    server.stop(Signal::TERM);
    let serve = |server: &Server, key: &str| {
        let mut command = harness::linguine();
        command.args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--data"]).arg(server.data());
        command.env("LINGUINE_SECRETS_KEY", key);
        command
    };
    harness::run(&mut serve(&server, "short")).fails_with("64 hex digits");
    harness::run(&mut serve(&server, &"0".repeat(64))).fails_with("--forget-secrets");
    server.start_again();
    assert_eq!(server.get("p2", "/env?name=KEY").ok(), "value");

    server.stop(Signal::TERM);
    fs::write(server.data().join("secrets.key"), "0".repeat(64)).unwrap();
    let output = server.folder().join("forgetting");
    let mut forgetting = harness::Running::spawn(serve(&server, &"0".repeat(64)).arg("--forget-secrets"), &output);
    forgetting.wait_for_line("Admin at ");
    drop(forgetting);
    server.start_again();
    assert_eq!(server.get("p2", "/env?name=KEY").status, 404);
}
