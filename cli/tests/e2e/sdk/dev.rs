use harness::{Reply, Running, Signal, wait_until};

use super::*;

#[test]
fn dev_rebuilds_on_change_and_keeps_serving_the_last_good_build() {
    let folder = project(&[]);
    let (dir, _turn) = (folder.path().join("live"), turn());
    run(harness::linguine().args(["new", "live", "--lang", "rust"]).current_dir(folder.path())).ok();
    run(sharing_builds(harness::linguine()).arg("build").arg(&dir)).ok();
    fs::write(dir.join(".env"), "# Secrets for `dev`.\r\nGREETING=\"hi there\"\r\n").unwrap();

    let mut command = sharing_builds(harness::linguine());
    command.arg("dev").arg(&dir).args(["--listen", "127.0.0.1:0"]);
    let mut dev = Running::spawn(&mut command, &folder.path().join("output"));
    let url = dev.wait_for_line("Ready at ");
    let client = harness::client().build().unwrap();
    let get = |path: &str| Reply::to(client.get(format!("{}{path}", url.trim_end_matches('/'))));
    assert_eq!(get("/").ok(), "hi there, world");

    let source = dir.join("src/main.rs");
    let original = fs::read_to_string(&source).unwrap();
    fs::write(&source, "fn broken(").unwrap();
    dev.wait_for_line("The last good build is still being served");
    assert_eq!(get("/").ok(), "hi there, world");

    fs::write(
        &source,
        original.replace("    format!(", "    println!(\"a \\x1b[2J line\");\n    format!(").replace("world", "all"),
    )
    .unwrap();
    wait_until("the new build", || get("/").ok() == "hi there, all");
    let missing = get("/missing");
    wait_until("the call's status and cycles", || {
        dev.output()
            .lines()
            .any(|line| line.contains(missing.invocation()) && line.contains("404") && line.contains("cycles"))
    });
    wait_until("the call's log", || dev.output().contains("[2J line"));
    assert!(!dev.output().contains("a \x1b[2J"), "an escape reached the terminal");

    let family = dev.process().family();
    dev.process().signal(Signal::TERM);
    assert!(dev.wait_for_exit().success());
    wait_until("its server to end", || family.iter().all(|process| !process.is_alive()));
}
