//! Functions' logs.

use harness::{Builder, Guest, Running, Signal, wait_until};

use super::column;

on_both_stores![
    output_and_failures_are_kept_by_invocation_over_a_restart,
    a_log_is_followed_live_with_each_entry_once,
    only_the_newest_part_of_a_log_is_kept,
];

fn output_and_failures_are_kept_by_invocation_over_a_restart(server: Builder) {
    let mut server = server.guest(Guest::P2).start();
    let logged = server.get("p2", "/log?out=to%00stdout&err=to-stderr");
    let failed = server.get("p2", "/panic");
    assert!(server.stop(Signal::TERM).success());
    server.start_again();

    let entries = |call: &str, field| column(server.cli(&["logs", "p2", "--json", "--invocation", call]), field);
    assert_eq!(entries(logged.invocation(), "text"), ["to\0stdout\n", "to-stderr\n"]);
    assert_eq!(entries(logged.invocation(), "source"), ["stdout", "stderr"]);
    assert!(entries(failed.invocation(), "source").contains(&"platform".into()));
    let text = server.cli(&["logs", "p2"]).ok();
    let reason = text.lines().find(|line| line.contains("the guest's own secret reason")).unwrap();
    assert!(reason.contains(failed.invocation()) && !text.contains('\0'), "{text}");
    server.cli(&["logs", "p3"]).fails_with("no function p3");
}

fn a_log_is_followed_live_with_each_entry_once(server: Builder) {
    let mut server = server.guest(Guest::P2).start();
    let mut command = server.command(&server.token());
    let follower = Running::spawn(command.args(["logs", "p2", "--follow"]), &server.folder().join("followed"));
    for number in 0..4 {
        server.get("p2", &format!("/log?out=entry-{number}")).ok();
        wait_until("the entry to be printed", || follower.output().contains(&format!("entry-{number}")));
    }
    assert_eq!(follower.output().matches("entry-").count(), 4);
    assert!(server.stop(Signal::TERM).success());
}

fn only_the_newest_part_of_a_log_is_kept(server: Builder) {
    let server = server.guest(Guest::P2).args(["--log-size", "16KiB"]).start();
    for number in 0..12 {
        server.get("p2", &format!("/log?out={}&out=entry-{number}.", "~".repeat(4000))).ok();
        server.wait_for_log("p2", &format!("entry-{number}."));
    }
    let log = server.cli(&["logs", "p2"]).ok();
    assert!(log.contains("entry-9.") && !log.contains("entry-6."), "{}", log.replace('~', ""));
    assert_eq!(column(server.cli(&["logs", "p2", "--limit", "1", "--json"]), "version"), [1]);
}
