use serde_json::json;

use super::*;

#[test]
fn the_guest_library_reaches_buckets_secrets_cron_and_the_network() {
    let upstream = Upstream::start();
    let report_url = format!("REPORT_URL={}", upstream.url);
    let server = App::build("cli/tests/e2e/sdk/apps/rust").serve(&[("TOKEN", "deployed")], &["--env", &report_url]);

    assert_eq!(["b", "a", "b"].map(|page| server.get("rust", &format!("/pages/{page}")).json()), [1, 1, 2]);
    assert_eq!(server.get("rust", "/pages").json(), json!(["page/a", "page/b"]));
    harness::Reply::to(server.request(harness::Method::DELETE, "rust", "/pages/a")).ok();
    harness::wait_until("the deletion", || server.get("rust", "/pages").json() == json!(["page/b"]));

    assert_eq!(upstream.next_request().0["authorization"], "deployed");
    assert_eq!(wait_for_key(&server, "visits", "report"), "\"* * * * * *\"");
    assert_eq!(server.post("rust", "/", "").status, 403);

    server.get("rust", "/broken").assert_outcome(500, "trap");
    assert!(server.wait_for_log("rust", "in the handler").contains("panicked at src/main.rs:15"));
}
