//! Deploys, versions and the traffic between them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use harness::{Builder, Guest, Method, Reply, Server, Signal, in_parallel, wait_until, wat_guest};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{answer, answering, column, deploy, files, project, under_load};

on_both_stores![
    versions_are_deployed_rolled_back_split_and_deleted,
    deploys_under_load_lose_no_request,
    concurrent_deploys_each_get_a_version_of_their_own,
    code_is_compiled_once_for_a_tenant_and_collected_with_its_last_function,
    listings_come_in_pages_with_nothing_missed_or_repeated,
    a_server_killed_during_deploys_has_each_function_whole,
];

fn versions_are_deployed_rolled_back_split_and_deleted(server: Builder) {
    let server = server.start();
    let deployed = server.try_deploy(answering(10), "app", &["--json"]).json();
    assert_eq!(deployed["url"], format!("http://app.localhost:{}", server.address().port()));
    assert_eq!(answer(&server, "app"), 10);
    server.cli(&["rollback", "app"]).fails_with("first version");
    deploy(&server, "app", 20, &[]);
    deploy(&server, "app", 30, &[]);
    assert_eq!(answer(&server, "app"), 30);

    for (args, expected) in [(&["app"][..], 20), (&["app"], 10), (&["app", "v3"], 30)] {
        server.cli(&[&["rollback"], args].concat()).ok();
        assert_eq!(answer(&server, "app"), expected);
    }
    server.cli(&["rollback", "app", "9"]).fails_with("no version 9");
    server.cli(&["split", "app", "1=50", "2=40"]).fails_with("add up to 90");
    server.cli(&["split", "app", "1=50", "1=50"]).fails_with("twice");
    server.cli(&["split", "app", "1=50", "9=50"]).fails_with("no version 9");
    assert_eq!(answer(&server, "app"), 30);

    server.cli(&["split", "app", "1=80%", "3=20"]).ok();
    assert_eq!(column(server.cli(&["versions", "app", "--json"]), "percent"), [20, 0, 80]);
    let answers: Vec<_> = (0..400).map(|_| answer(&server, "app")).collect();
    let [first, third] = [10, 30].map(|number| answers.iter().filter(|answer| **answer == number).count());
    assert!(first + third == 400 && (30..140).contains(&third), "{first} and {third}");
    assert_eq!(server.cli(&["rollback", "app", "--json"]).json()["traffic"], json!([{"version": 1, "percent": 100}]));

    server.cli(&["delete", "app"]).ok();
    server.get("app", "/").assert_outcome(404, "no-such-function");
    assert_eq!(server.cli(&["list", "--json"]).json(), json!([]));
    server.cli(&["delete", "app"]).fails_with("no function app");
}

fn deploys_under_load_lose_no_request(server: Builder) {
    let server = server.start();
    deploy(&server, "app", 0, &[]);
    let deploys = || {
        for number in 1..=6 {
            deploy(&server, "app", number, &[]);
            assert_eq!(answer(&server, "app"), number);
        }
    };
    for answers in under_load(|| answer(&server, "app"), deploys) {
        assert!(answers.is_sorted(), "a client saw an old version after a new one");
    }
}

#[test]
fn a_running_call_finishes_on_its_version_even_if_that_is_deleted() {
    let server = Server::start();
    server.deploy(Guest::P2, "app", &[]);
    let mut upload = server.connect();
    upload.send("POST /echo HTTP/1.1\r\nhost: app.localhost\r\ncontent-length: 4\r\n\r\nab");
    wait_until("the call to start", || server.metrics().sum("linguine_calls_in_flight", &[]) > 0.0);
    deploy(&server, "app", 2, &[]);
    assert_eq!(answer(&server, "app"), 2);
    server.cli(&["delete", "app"]).ok();
    upload.send("cd");
    assert_eq!(upload.response().reply.ok(), "abcd");
}

fn concurrent_deploys_each_get_a_version_of_their_own(server: Builder) {
    let server = server.start();
    let deploy = |number| server.try_deploy(answering(number as i64), "app", &["--json"]).json()["version"].as_i64();
    let versions = in_parallel(6, deploy);
    assert_eq!(BTreeSet::from_iter(versions.clone()), (1..=6).map(Some).collect());
    assert_eq!(versions[answer(&server, "app") as usize], Some(6));
}

#[test]
fn what_is_not_an_http_component_is_refused_with_the_cause_and_leaves_nothing() {
    let server = Server::builder().cold().start();
    deploy(&server, "app", 1, &[]);
    let [compiled] = &files(&server.data().join("artifacts"))[..] else { panic!("one component was compiled") };
    let whole = fs::read(answering(2)).unwrap();
    let stored = || server.cli(&["tenant", "show", "default", "--json"]).json()["stored_bytes"].clone();
    let before = stored();
    for (bytes, cause) in [
        (Vec::new(), "empty"),
        (b"export default {}".to_vec(), "WebAssembly"),
        (wat::parse_str("(module)").unwrap(), "core"),
        (wat::parse_str("(component)").unwrap(), "wasi:http"),
        (whole[..whole.len() / 2].to_vec(), "end-of-file"),
        (fs::read(compiled).unwrap(), "precompiled"),
    ] {
        fs::write(server.folder().join("bad.wasm"), bytes).unwrap();
        server.try_deploy("bad.wasm", "app", &[]).fails_with(cause);
    }
    assert_eq!((answer(&server, "app"), stored()), (1, before));
    assert_eq!(column(server.cli(&["versions", "app", "--json"]), "version"), [1]);
    wait_until("only the live code to be left", || files(&server.data().join("artifacts")).len() == 1);
    assert_eq!(files(&server.data().join("incoming")).len(), 0);
}

#[test]
fn a_folder_is_deployed_by_its_manifest_and_flags_override_that() {
    let server = Server::start();
    let folder = project(&server, Guest::P2, "[limits]\ncpu = '20 MS'\n[env]\nA = 'manifest'\nB = 'manifest'");
    harness::run(server.command(&server.token()).current_dir(&folder).args(["deploy", "--env", "B=a=flag"])).ok();
    assert_eq!(server.get("project", "/environment").ok(), "A=manifest\nB=a=flag");
    server.get("project", "/forever").assert_outcome(504, "cpu-limit");

    server
        .try_deploy(project(&server, Guest::P2, "pubilc = false"), "project", &[])
        .fails_with("did you mean `public`");
    server.try_deploy(&folder, "project", &["--cpu", "31s"]).fails_with("above the ceiling of 30s");
    server.try_deploy(&folder, "project", &["--cpu", "1us"]).fails_with("100us");
    server.try_deploy(&folder, "project", &["--memory", "64"]).fails_with("64MiB");
    server.try_deploy(&folder, "project", &["--env", &format!("A={}", "x".repeat(70_000))]).fails_with("64KiB");
    server.try_deploy(&folder, "My_App", &[]).fails_with("my-app");
    server.try_deploy("missing.wasm", "project", &[]).fails_with("missing.wasm");
    assert_eq!(column(server.cli(&["list", "--json"]), "version"), [1]);
}

fn code_is_compiled_once_for_a_tenant_and_collected_with_its_last_function(server: Builder) {
    let server = server.cold().config("[limits]\nversions = 1").start();
    let compiled =
        || Vec::from_iter(files(&server.data().join("artifacts")).iter().flat_map(fs::metadata).map(|m| m.ino()));
    deploy(&server, "a", 1, &[]);
    let first = compiled();
    deploy(&server, "b", 1, &[]);
    deploy(&server, "a", 1, &[]);
    assert_eq!((first.len(), compiled()), (1, first));

    (2..=5).for_each(|number| deploy(&server, "a", number, &[]));
    assert_eq!(column(server.cli(&["versions", "a", "--json"]), "version"), [6, 5]);
    server.cli(&["delete", "a"]).ok();
    wait_until("only b's code to be left", || compiled().len() == 1);
    assert_eq!(answer(&server, "b"), 1);
    server.cli(&["delete", "b"]).ok();
    wait_until("no code to be left", || compiled().is_empty());
    assert_eq!(server.cli(&["tenant", "show", "default", "--json"]).json()["stored_bytes"], 0);
}

#[test]
fn compiled_code_that_is_lost_is_made_again_from_the_store() {
    let mut server = Server::builder().args([answering(7)]).start();
    deploy(&server, "app", 1, &[]);
    deploy(&server, "app", 2, &[]);
    server.stop(Signal::TERM);
    fs::remove_dir_all(server.data().join("artifacts")).unwrap();
    server.start_again();
    assert_eq!(answer(&server, "app"), 2);
    server.cli(&["rollback", "app"]).ok();
    assert_eq!(answer(&server, "app"), 1);
    // Serving the same file again made no new version.
    assert_eq!((answer(&server, "answer"), column(server.cli(&["list", "--json"]), "version")), (7, vec![json!(1); 2]));
}

#[test]
fn one_tenants_stuck_deploys_hold_up_no_other_tenants() {
    let server = Server::start();
    server.create_tenant("slow", &[]);
    let stuck = |index: usize| {
        let mut command = server.command(&server.token());
        command.args(["deploy", "--tenant", "slow", "--cpu", "30s"]).arg(wat_guest("start-loops"));
        harness::Running::spawn(&mut command, &server.folder().join(format!("deploy-{index}")))
    };
    let stuck: Vec<_> = (0..8).map(stuck).collect();
    wait_until("a start function to run", || !server.noodles().is_empty());
    deploy(&server, "app", 1, &[]);
    assert!(stuck.iter().all(|deploy| deploy.process().is_alive()));
}

fn listings_come_in_pages_with_nothing_missed_or_repeated(server: Builder) {
    let server = server.start();
    let names = ["a", "a-b", "a0", "aa", "b"];
    names.iter().for_each(|name| deploy(&server, name, 1, &[]));
    deploy(&server, "a-b", 2, &[]);
    server.cli(&["split", "a-b", "1=50", "2=50"]).ok();
    let pages = |path: &str, field: &str| {
        let (mut seen, mut after) = (Vec::new(), None);
        loop {
            let request = server.admin(Method::GET, path).query(&[("after", after)]).bearer_auth(server.token());
            let page = Reply::to(request).json();
            seen.push(Vec::from_iter(page["items"].as_array().unwrap().iter().map(|item| item[field].clone())));
            after = page["next"].as_str().map(String::from);
            if after.is_none() {
                return json!(seen);
            }
        }
    };
    assert_eq!(pages("/api/v1/functions?limit=2", "name"), json!([["a", "a-b"], ["a0", "aa"], ["b"]]));
    assert_eq!(pages("/api/v1/functions/a-b/versions?limit=1", "version"), json!([[2], [1]]));
}

fn a_server_killed_during_deploys_has_each_function_whole(server: Builder) {
    let (mut server, mut random) = (server.start(), StdRng::seed_from_u64(3));
    let deploy =
        |server: &Server, number: i64| server.try_deploy(answering(number), "app", &["--env", &format!("N={number}")]);
    deploy(&server, 0).ok();
    let start = Instant::now();
    deploy(&server, 1).ok();
    let (one_deploy, mut live) = (start.elapsed(), 1);
    for number in 2..14 {
        let acknowledged = std::thread::scope(|scope| {
            let deploying = scope.spawn(|| deploy(&server, number).status.success());
            std::thread::sleep(one_deploy.mul_f64(random.random_range(0.3..1.2)));
            server.process().signal(Signal::KILL);
            deploying.join().unwrap()
        });
        server.wait_for_exit();
        server.start_again();

        let now = answer(&server, "app");
        assert!(now == number || (now == live && !acknowledged), "{live}, then {number}, became {now}");
        let newest = &server.cli(&["versions", "app", "--json"]).json()[0];
        assert_eq!((&newest["percent"], &newest["settings"]["env"]["N"]), (&json!(100), &json!(now.to_string())));
        live = now;
    }
}
