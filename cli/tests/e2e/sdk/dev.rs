use harness::{Guest, Reply, Running, Signal, wait_until};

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

#[test]
fn dev_keeps_out_of_the_way_of_a_real_server() {
    let server = Server::start();
    let dir = project(&[("linguine.toml", "name = 'draft'\nmain = 'made.wasm'")]);
    fs::copy(Guest::P2.path(), dir.path().join("made.wasm")).unwrap();
    let linguine = || {
        let mut command = harness::linguine();
        command.env("XDG_CONFIG_HOME", server.folder()).env("LINGUINE_DATA", server.data()).current_dir(dir.path());
        command
    };
    run(linguine().args(["login", &server.admin_url, "--token", &server.token()])).ok();
    // If this fails, something else has the port, which does as well.
    let _taken = std::net::TcpListener::bind("127.0.0.1:8080");

    let mut dev = Running::spawn(linguine().arg("dev"), &dir.path().join("output"));
    let url = dev.wait_for_line("Ready at ");
    assert_eq!(Reply::to(harness::client().build().unwrap().get(url)).ok(), "hello");
    assert!(dev.output().contains("/#code="));
    assert_eq!(run(linguine().args(["list", "--json", "--data", ".linguine/dev"])).json()[0]["name"], "draft");
    assert_eq!(run(linguine().args(["list", "--json"])).ok().trim(), "[]");

    wait_until("the call's line", || dev.output().contains(" cycles"));
    assert_eq!(dev.output().matches("Ready at").count(), 1, "its own output is no change to the project");
}
