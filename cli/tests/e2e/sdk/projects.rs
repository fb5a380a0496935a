//! From an empty folder to an answer, in each language.

use std::os::unix::fs::MetadataExt;

use harness::{Guest, linguine};

use super::*;

/// Runs `new`, the test that it suggests, and `deploy`, and then calls the function.
fn starts_from_nothing(language: &str, source: &str) {
    let server = Server::start();
    let dir = server.folder().join("fresh");
    let advice = server.cli(&["new", "fresh", "--lang", language]).ok();
    assert!(
        fs::read_to_string(dir.join(".gitignore")).unwrap().contains("/.env\n"),
        "`dev`'s secrets would be committed"
    );
    let test = advice.lines().find_map(|line| line.strip_suffix("# Runs its test.")).unwrap();
    {
        let _turn = turn();
        run(sharing_builds(Command::new("sh")).args(["-c", test]).current_dir(&dir)).ok();
        run(sharing_builds(server.command(&server.token())).arg("deploy").current_dir(&dir)).ok();
    }
    assert_eq!(server.get("fresh", "/?name=curl").ok(), "hello, curl");

    let component = dir.join("dist/fresh.wasm");
    let bytes = fs::read(&component).unwrap();
    assert!(!bytes.windows(20).any(|window| window == b"wasi:keyvalue/store@"), "other hosts would refuse it");

    let identity = || component.metadata().map(|file| (file.ino(), file.modified().unwrap())).unwrap();
    let before = identity();
    assert!(build(&dir).ok().contains("up to date"));
    fs::write(dir.join(source), "\n\nnot code at all (\n").unwrap();
    assert!(build(&dir).fails_with(source).contains('3'));
    assert_eq!(identity(), before, "neither an unchanged project nor a broken one touches the component");
}

#[test]
fn rust_starts_from_nothing() {
    starts_from_nothing("rust", "src/main.rs");
}

#[test]
fn javascript_starts_from_nothing() {
    starts_from_nothing("js", "src/index.js");
}

#[test]
fn typescript_starts_from_nothing() {
    starts_from_nothing("ts", "src/index.ts");
}

#[test]
fn python_starts_from_nothing() {
    starts_from_nothing("python", "app.py");
}

#[test]
fn new_overwrites_nothing() {
    let dir = project(&[]);
    let new = |name: &str| run(linguine().args(["new", name, "--lang", "js"]).current_dir(dir.path()));
    new("mine").ok();
    fs::write(dir.path().join("mine/src/index.js"), "my work").unwrap();
    new("mine").fails_with("already exists");
    assert_eq!(fs::read_to_string(dir.path().join("mine/src/index.js")).unwrap(), "my work");
    new("My_App").fails_with("\"my-app\"");
}

#[test]
fn a_missing_toolchain_is_named_with_how_to_get_it() {
    for (file, advice) in [("Cargo.toml", "rustup.rs"), ("index.js", "nodejs.org"), ("app.py", "python.org")] {
        let dir = project(&[("linguine.toml", "name = 'a'"), (file, "")]);
        let mut command = linguine();
        command.env("PATH", dir.path()).env("LINGUINE_CACHE", dir.path().join(".cache"));
        run(command.arg("build").arg(dir.path())).fails_with(advice);
    }
}

#[test]
fn a_project_without_a_manifest_or_a_main_says_what_to_add() {
    build(project(&[]).path()).fails_with("linguine new");
    build(project(&[("linguine.toml", "name = 'a'")]).path()).fails_with("set `main`");
    build(project(&[("linguine.toml", "name = 'a'\nmain = 'gone.ts'")]).path()).fails_with("gone.ts is not a file");
}

#[test]
fn main_may_be_a_built_component() {
    let dir = project(&[("linguine.toml", "name = 'ready'\nmain = 'made.wasm'")]);
    fs::copy(Guest::P2.path(), dir.path().join("made.wasm")).unwrap();
    let built = run(linguine().args(["build", "--json"]).current_dir(dir.path())).json();
    let component = dir.path().join(built["component"].as_str().unwrap());
    assert!(fs::read(component).unwrap() == fs::read(Guest::P2.path()).unwrap());
}

#[test]
fn a_part_of_a_project_given_in_its_place_points_to_the_folder() {
    let server = Server::start();
    let dir = project(&[("linguine.toml", "name = 'part'\nmain = 'made.wasm'\npublic = false"), ("index.js", "")]);
    fs::copy(Guest::P2.path(), dir.path().join("made.wasm")).unwrap();
    let inside = |args: &[&str]| run(server.command(&server.token()).args(args).current_dir(dir.path()));
    inside(&["build"]).ok();
    inside(&["build", "dist"]).fails_with("the project's own folder");
    inside(&["build", "index.js"]).fails_with("is not a folder");
    inside(&["deploy", "index.js"]).fails_with("give its project's folder, .");
    assert!(inside(&["deploy", "dist/part.wasm"]).stderr.contains("without its manifest's settings"));
    inside(&["deploy", "linguine.toml"]).ok();
    server.get("part", "/").assert_outcome(401, "unauthorized");
}
