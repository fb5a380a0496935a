//! Backups, and restoring them on either store.

use std::fs;

use harness::{Builder, Guest, Method, Reply, Server};

use super::{answer, column, deploy, under_load};

on_both_stores![a_backup_taken_under_load_restores_whole, a_bad_restore_changes_nothing];

fn a_backup_taken_under_load_restores_whole(target: Builder) {
    let (source, target) = (Server::start(), target.start());
    let token = source.create_tenant("acme", &["--domain", "acme.example", "--weight", "3"]);
    (1..=2).for_each(|number| deploy(&source, "app", number, &["--tenant", "acme"]));
    source.cli_as(&token, &["route", "add", "acme.example", "app"]).ok();
    source.deploy(Guest::Storage, "counter", &["--bucket", "counts"]);
    source.cli(&["secret", "set", "counter", "KEY", "value"]).ok();
    (0..150).for_each(|key| _ = source.get("counter", &format!("/increment?bucket=counts&key=k{key}")).ok());
    let count = |server: &Server| server.get("counter", "/increment?bucket=counts&key=n").ok().parse::<u32>().unwrap();
    let backup = source.folder().join("backup");
    let backup = backup.to_str().unwrap();
    let mut bounds = 0..0;
    under_load(
        || count(&source),
        || {
            bounds.start = count(&source);
            source.cli(&["backup", backup]).ok();
            bounds.end = count(&source);
        },
    );

    target.cli(&["restore", backup]).fails_with("--secrets-key-file");
    target.cli(&["restore", backup, "--secrets-key-file", source.data().join("secrets.key").to_str().unwrap()]).ok();
    assert!(bounds.contains(&(count(&target) - 1)));
    assert!((0..150).all(|key| target.get("counter", &format!("/increment?bucket=counts&key=k{key}")).ok() == "2"));
    assert_eq!(target.get("counter", "/config?key=KEY").ok(), "value");
    assert_eq!(Reply::to(target.request_to_host(Method::GET, "acme.example", "/0")).number(), 2);
    let show = ["tenant", "show", "acme", "--json"];
    assert_eq!(target.cli_as(&token, &show).json(), source.cli(&show).json());
    target.cli_as(&token, &["rollback", "app"]).ok();
    assert_eq!(answer(&target, "app--acme"), 1);
    target.cli_as(&source.token(), &["tenant", "list"]).ok();
}

#[test]
fn a_backup_holds_the_usage_and_logs_of_a_call_that_has_just_ended() {
    let (source, target) = (Server::builder().guest(Guest::P2).start(), Server::start());
    let backup = source.folder().join("backup");
    let backup = backup.to_str().unwrap();
    source.get("p2", "/log?out=last-words").ok();
    source.cli(&["backup", backup]).ok();
    target.cli(&["restore", backup]).ok();
    assert_eq!(column(target.cli(&["usage", "--json"]), "invocations"), [1]);
    assert!(target.cli(&["logs", "p2"]).ok().contains("last-words"));
}

fn a_bad_restore_changes_nothing(server: Builder) {
    let server = server.start();
    deploy(&server, "old", 1, &[]);
    server.cli(&["backup", "backup"]).ok();
    deploy(&server, "new", 2, &[]);
    let whole = fs::read(server.folder().join("backup")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (bytes, cause) in [(&whole[..whole.len() - 1], "damaged"), (&flipped, "damaged"), (b"", "not a backup")] {
        fs::write(server.folder().join("bad"), bytes).unwrap();
        server.cli(&["restore", "bad", "--replace"]).fails_with(cause);
    }
    server.cli(&["restore", "backup"]).fails_with("--replace");
    assert_eq!(column(server.cli(&["list", "--json"]), "name"), ["new", "old"]);

    server.cli(&["restore", "backup", "--replace"]).ok();
    assert_eq!(answer(&server, "old"), 1);
    server.get("new", "/0").assert_outcome(404, "no-such-function");
}
