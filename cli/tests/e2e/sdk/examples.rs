//! Each example does what it says.

use harness::{Method, Reply};
use serde_json::{Value, json};

use super::*;

fn example(name: &str) -> App {
    App::build(&format!("examples/{name}"))
}

#[test]
fn hello_answers() {
    assert_eq!(example("hello").serve(&[], &[]).get("hello", "/there").ok(), "hello from /there");
}

#[test]
fn resize_shrinks_an_image_and_keeps_its_shape() {
    let server = example("resize").serve(&[], &[]);
    let small = server.post("resize", "/16", include_bytes!("apps/64x32.png").as_slice());
    assert_eq!(small.header("content-type"), Some("image/png"));
    assert_eq!(small.body[16..24], [0, 0, 0, 16, 0, 0, 0, 8], "the width and the height");
    assert_eq!(server.post("resize", "/16", "not an image").status, 415);
}

#[test]
fn events_counts_down() {
    let events = example("events").serve(&[], &["--env", "TICK_MS=1"]).get("events", "/?from=1");
    assert_eq!(events.header("content-type"), Some("text/event-stream"));
    assert_eq!(events.ok(), "event: tick\ndata: 1\n\nevent: tick\ndata: 0");
}

#[test]
fn primes_finishes_over_several_retries() {
    let server = example("primes").serve(&[], &[]);
    let attempt = || Reply::to(server.request(Method::GET, "primes", "/2000000").header("idempotency-key", "k"));
    attempt().assert_outcome(503, "paused");
    let answer = harness::wait_for("the count", || Some(attempt()).filter(|reply| reply.outcome() != Some("paused")));
    assert_eq!(answer.ok(), "148933");
}

#[test]
fn notes_keeps_valid_notes() {
    let server = example("notes").serve(&[], &[]);
    assert!(server.post("notes", "/notes", r#"{"title": 7}"#).text().contains("expected string"));
    let note: Value = serde_json::from_slice(&server.post("notes", "/notes", r#"{"title": "tea"}"#).body).unwrap();
    let path = format!("/notes/{}", note["id"].as_str().unwrap());
    assert_eq!(server.get("notes", &path).json(), json!({ "id": note["id"], "title": "tea", "done": false }));
    assert_eq!(server.get("notes", "/notes").json(), json!({ "notes": [note] }));
    assert_eq!(Reply::to(server.request(Method::DELETE, "notes", &path)).status, 204);
    assert_eq!(server.get("notes", &path).status, 404);
}

#[test]
fn webhook_passes_on_only_what_is_signed() {
    let chat = Upstream::start();
    let server =
        example("webhook").serve(&[("WEBHOOK_SECRET", "key"), ("CHAT_URL", &chat.url)], &["--allow", &chat.url]);
    let signature = "sha256=1357481c097bf2863bdc51a54a40dcc664b24d71bc2cbdebf7030759125ea4bc";
    let push = |body| {
        Reply::to(server.request(Method::POST, "webhook", "/").header("x-hub-signature-256", signature).body(body))
    };
    assert_eq!(push(r#"{"ref":"evil","commits":[1,2]}"#).status, 401);
    assert_eq!(push(r#"{"ref":"main","commits":[1,2]}"#).status, 202);
    assert_eq!(chat.next_request().1, r#"{"text":"2 new commits on main"}"#);
}

#[test]
fn uptime_checks_its_site_on_schedule() {
    let (site, app) = (Upstream::start(), example("uptime"));
    let manifest = app.dir.join("linguine.toml");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("* * * * *", "* * * * * *")).unwrap();
    let server = app.serve(&[], &["--env", &format!("SITE={}", site.url), "--allow", &site.url]);
    let page =
        harness::wait_for("a check", || Some(server.get("uptime", "/").ok()).filter(|page| page.contains(": 200")));
    assert!(page.contains(&format!("<h1>{}</h1>", site.url)), "{page}");
}
