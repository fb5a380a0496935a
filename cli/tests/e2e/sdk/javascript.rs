use std::process::Command;
use std::sync::LazyLock;

use harness::{Server, run};
use serde_json::{Value, json};

use super::*;

static APP: LazyLock<App> = LazyLock::new(|| App::build("cli/tests/e2e/sdk/apps/js"));

fn serve() -> Server {
    APP.serve(&[("TOKEN", "deployed")], &[])
}

fn build_of(index: &str, warmup: &str) -> Output {
    build(project(&[("linguine.toml", &format!("name = 'a'\nwarmup = [{warmup}]")), ("index.js", index)]).path())
}

#[test]
fn warm_up_is_in_the_image_but_never_hides_what_is_deployed() {
    let server = serve();
    assert_eq!([server.get("js", "/warmed").json(), server.get("js", "/warmed").json()], [2, 2]);
    assert_eq!(server.get("js", "/cached-secret").json(), "deployed");
    let keys = ["GREETING", "MY_DATA", "TOKEN", "my-data"];
    assert_eq!(server.get("js", "/env").json(), json!({ "greeting": "hello", "keys": keys, "has": true }));
    assert_random(&server, "js", 1);
}

#[test]
fn bodies_streams_and_lazy_imports_work() {
    let server = serve();
    assert_echoes(&server, "js");
    assert_eq!(server.get("js", "/lazy").json(), "function");
    assert_eq!(server.get("js", "/text-streams").json(), json!(["a", "😀"]));
    let cloned = server.get("js", "/clone");
    assert_eq!((cloned.status, cloned.header("x-copy"), &*cloned.text()), (201, Some("twice"), "twice"));
}

#[test]
fn every_uncaught_error_is_logged_with_its_message_file_and_line() {
    let server = serve();
    let failed = server.get("js", "/throw");
    assert_eq!((failed.status, &*failed.text()), (500, "Internal Server Error"));
    for route in ["/caught", "/timer", "/background"] {
        server.get("js", route).ok();
    }
    assert_breaks_off(&server, "js");
    for place in ["the handler", "a framework", "a timer", "the background", "a stream"] {
        let log = server.wait_for_log("js", &format!("RangeError: in {place}"));
        let next_line = log.split_once(&format!("in {place}\n")).unwrap().1.lines().next().unwrap();
        assert!(next_line.ends_with("at fail (src/broken.ts:6)"), "{log}");
    }
}

#[test]
fn sound_rollbacks_pass_their_audits() {
    assert_passes_audits(&serve(), "js", &["/random", "/throw", "/text-streams", "/lazy"]);
}

#[test]
fn buckets_hold_text_json_and_bytes() {
    let expected = json!({
        "values": ["é", { "a": 1 }, null],
        "bytes": "00ff",
        "pages": [
            { "keys": [{ "name": "k/bytes" }, { "name": "k/json" }], "list_complete": false, "cursor": "k/json" },
            { "keys": [{ "name": "k/text" }], "list_complete": true },
        ],
        "count": [1, 5],
        "refused": [
            "a bucket holds a string, bytes or a stream: use JSON.stringify for other values",
            "buckets do not support the option expirationTtl",
        ],
    });
    assert_eq!(serve().get("js", "/bucket").json(), expected);
}

#[test]
fn wait_until_outlives_the_response_and_cron_calls_scheduled() {
    let server = serve();
    server.get("js", "/later").ok();
    server.cli(&["kv", "put", "my-data", "go", "yes"]).ok();
    assert_eq!(wait_for_key(&server, "my-data", "later"), "done");
    assert_eq!(wait_for_key(&server, "my-data", "cron"), "* * * * * * +0ms");
}

#[test]
fn fetch_reaches_only_what_is_allowed() {
    let (server, upstream) = (serve(), Upstream::start());
    server.post("js", "/fetch", upstream.url.clone()).ok();
    assert_eq!(upstream.next_request().1, "");
    let unlisted = upstream.url.replace("127.0.0.1", "localhost");
    assert!(server.post("js", "/fetch", unlisted).ok().contains("refused"));
}

#[test]
fn web_crypto_matches_known_vectors() {
    let server = serve();
    let call = |route, body: &Value| server.post("js", route, body.to_string()).json();
    assert_eq!(server.get("js", "/subtle").json(), json!(["digest", "importKey", "sign", "verify"]));

    // FIPS 180: the digests of "abc".
    for (hash, digest) in [
        ("SHA-1", "a9993e364706816aba3e25717850c26c9cd0d89d"),
        ("SHA-256", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
        ("SHA-384", "cb00753f45a35e8bb5a03d699ac65007272c32ab0eded1631a8b605a43ff5bed8086072ba1e7cc2358baeca134c825a7"),
        (
            "SHA-512",
            "ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a\
             2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f",
        ),
    ] {
        assert_eq!(server.post("js", "/digest", hash).json(), digest);
    }

    // RFC 4231, case 2.
    let hmac = json!({
        "algorithm": { "name": "HMAC", "hash": "SHA-256" },
        "key": { "kty": "oct", "k": "SmVmZQ" },
        "data": "what do ya want for nothing?",
        "signature": "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
    });
    assert_eq!(call("/sign", &hmac), hmac["signature"]);
    assert_eq!(server.post("js", "/sign-later", "what do ya want for nothing?").json(), hmac["signature"]);

    // RFC 6979, A.2.5.
    let ecdsa = json!({
        "algorithm": { "name": "ECDSA", "namedCurve": "P-256", "hash": "SHA-256" },
        "key": {
            "kty": "EC",
            "crv": "P-256",
            "x": "YP7UuiVanTHJYet0xjVtaMBJuJI7Yfps5mliLmDyn7Y",
            "y": "eQP-EAi4vJmkGunpVii8ZPLxsgwtfp9Rd6PClNRGIpk",
        },
        "data": "sample",
        "signature": "efd48b2aacb6a8fd1140dd9cd45e81d69d2c877b56aaf991c34d0ea84eaf3716\
                      f7cb1c942d657c41d436c7a1b6e29f65f3e900dbb9aff4064dc4ab2f843acda8",
    });
    let (mut signer, mut resigned) = (ecdsa.clone(), ecdsa.clone());
    signer["key"]["d"] = "ya-p2EW6dRZrXCFXZ7HWk05Qw9s26JsSe4piKxIPZyE".into();
    resigned["signature"] = call("/sign", &signer);
    assert_ne!(call("/sign", &signer), resigned["signature"], "a repeated nonce");

    // Node.js is the reference for RSA.
    let script = "const { privateKey } = crypto.generateKeyPairSync('rsa', { modulusLength: 2048 });
        const signature = crypto.sign('sha256', Buffer.from('sample'), privateKey).toString('hex');
        const algorithm = { name: 'RSASSA-PKCS1-v1_5', hash: 'SHA-256' };
        console.log(JSON.stringify({ algorithm, key: privateKey.export({ format: 'jwk' }), data: 'sample', signature }))";
    let mut rsa =
        run(Command::new("node").args(["-e", &format!("{{ const crypto = require('crypto'); {script} }}")])).json();
    assert_eq!(call("/sign", &rsa), rsa["signature"]);
    rsa["key"] = json!({ "kty": "RSA", "n": rsa["key"]["n"], "e": rsa["key"]["e"] });

    for mut vector in [hmac, ecdsa, resigned, rsa] {
        assert_eq!(call("/verify", &vector), true, "{vector}");
        vector["data"] = "tampered".into();
        assert_eq!(call("/verify", &vector), false, "{vector}");
    }
}

#[test]
fn a_node_import_fails_the_build_by_name() {
    let error = build_of("\nimport fs from 'node:fs'; export default { fetch: fs.read };", "");
    assert!(error.fails_with("\"node:fs\" is a Node.js module").contains("index.js:2"));
}

#[test]
fn a_warm_up_request_that_draws_entropy_fails_the_build_even_if_the_error_is_caught() {
    let index = "export default { fetch(request) {
        try { if (request.url.endsWith('/id')) crypto.randomUUID(); } catch {}
        return new Response();
    } };";
    let error = build_of(index, "'/', '/id'").fails_with("the warm-up request /id failed");
    assert!(error.contains("index.js:2 calls crypto.randomUUID"), "{error}");
}

#[test]
fn an_error_at_the_top_level_fails_the_build_with_its_line() {
    let error =
        build_of("// A comment.\n\nthrow new Error('too soon');\nexport default {};", "").fails_with("too soon");
    assert!(error.contains("index.js:3"), "{error}");
}
