use std::sync::LazyLock;

use harness::Server;
use serde_json::json;

use super::*;

static APP: LazyLock<App> = LazyLock::new(|| App::build("cli/tests/e2e/sdk/apps/python"));

fn serve(flags: &[&str]) -> Server {
    APP.serve(&[("TOKEN", "deployed")], flags)
}

#[test]
fn a_module_sees_the_deployed_variables_and_secrets_as_it_loads() {
    let server = serve(&["--env", "N=7", "--env", "LEVEL=INFO"]);
    let expected = json!(["deployed", "deployed", 7, "ValueError: TOKEN is not a valid int"]);
    assert_eq!(server.get("python", "/env").json(), expected);
    server.wait_for_log("python", "the level came from the server");
    assert_eq!(
        [server.get("python", "/warmed").json(), server.get("python", "/warmed").json()],
        [json!([2]), json!([2])]
    );
    assert_random(&server, "python", 1);
}

#[test]
fn a_module_that_lacks_its_secret_deploys_and_says_which() {
    let server = APP.serve(&[], &[]);
    assert_eq!(server.get("python", "/warmed").status, 500);
    server.wait_for_log("python", "Set TOKEN with `linguine secret set`");
}

#[test]
fn randomness_drawn_as_a_module_loads_differs_on_every_call() {
    for source in ["DRAW=random", "DRAW=secrets"] {
        assert_random(&serve(&["--env", source]), "python", 0);
    }
}

#[test]
fn imports_codecs_templates_and_data_files_work_at_request_time() {
    let server = serve(&[]);
    assert_eq!(server.get("python", "/lazy").json(), json!([2, "kettle,24\n", "82", true]));
    assert_eq!(server.get("python", "/page?name=%3Cb%3E").ok(), "<p>&lt;b&gt;</p>");
    let style = server.get("python", "/static/site.css");
    assert_eq!((&*style.ok(), style.header("content-type")), ("p { color: teal; }", Some("text/css; charset=utf-8")));
    let files = server.get("python", "/files").json();
    assert_eq!((&files["found"], &files["hidden"]), (&json!(["shop/prices.csv", "static/site.css"]), &json!(false)));
    assert!(files["write"].as_str().unwrap().contains("read-only"), "{files}");
    assert_echoes(&server, "python");
}

#[test]
fn an_uncaught_error_is_logged_with_its_message_file_and_line() {
    let server = serve(&[]);
    assert_eq!(server.get("python", "/throw").status, 500);
    assert!(server.wait_for_log("python", "LookupError: in the handler").contains("shop/__init__.py\", line 7"));
    assert_breaks_off(&server, "python");
    assert!(server.wait_for_log("python", "LookupError: in a stream").contains("File \"shop/__init__.py\", line 7"));
}

#[test]
fn sound_rollbacks_pass_their_audits() {
    assert_passes_audits(&serve(&[]), "python", &["/random", "/throw", "/page?name=a", "/files"]);
}

#[test]
fn requests_urllib_and_fetch_go_through_outbound_http() {
    let (server, upstream) = (serve(&[]), Upstream::start());
    assert_eq!(server.post("python", "/fetch", upstream.url.clone()).json(), json!(["requests", "urllib", "fetch"]));
    let unlisted = server.post("python", "/fetch", upstream.url.replace("http:", "https:")).json();
    for (error, kind) in unlisted.as_array().unwrap().iter().zip(["ConnectionError", "URLError", "PermissionError"]) {
        assert!(error.as_str().is_some_and(|error| error.starts_with(kind) && error.contains("`allow`")), "{error}");
    }
}

#[test]
fn buckets_work_in_the_call_and_after_its_response() {
    let server = serve(&[]);
    let expected = json!({
        "values": ["é", { "a": 1 }, null],
        "keys": ["k/json", "k/text"],
        "count": [1, 5],
        "unlisted": "BucketError",
    });
    assert_eq!(server.get("python", "/bucket").json(), expected);
    server.get("python", "/later").ok();
    server.cli(&["kv", "put", "data", "go", "yes"]).ok();
    assert_eq!(wait_for_key(&server, "data", "later"), "done");
}

#[test]
fn a_native_package_fails_the_build_by_name() {
    let app = "def app(request):\n    import ujson\n    return ujson.dumps(1)\n";
    let dir = project(&[("linguine.toml", "name = 'a'"), ("requirements.txt", "ujson"), ("app.py", app)]);
    build(dir.path()).fails_with("the package ujson needs native code");
}

#[test]
fn a_warm_up_request_that_draws_entropy_fails_the_build() {
    let app = "import uuid\ndef app(request):\n    return str(request.path == '/id' and uuid.uuid4())\n";
    let dir = project(&[("linguine.toml", "name = 'a'\nwarmup = ['/', '/id']"), ("app.py", app)]);
    build(dir.path()).fails_with("the warm-up request /id failed: app.py:3 draws randomness");
}
