//! From an empty folder to an answer, in each language.

use harness::{Guest, linguine};

use super::*;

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
