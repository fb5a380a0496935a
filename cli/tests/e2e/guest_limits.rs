//! A guest gets nothing that it wasn't given, and fails alone when it wants more.

use std::net::TcpListener;

use harness::{Server, wat_component, wat_guest};

use crate::both::{on_both, on_both_alone, on_both_deployed};

#[test]
fn a_guest_has_no_files_sockets_or_environment() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let connect = format!("/connect?port={}", listener.local_addr().unwrap().port());
    on_both(|server, function| {
        let token = format!("/file?path={}", server.data().join("operator.token").display());
        for route in [&token, "/file?path=.", "/listen", &connect] {
            assert!(server.get(function, route).ok().starts_with("refused"), "{route}");
        }
        assert_eq!(server.get(function, "/environment").ok(), "");
    });
    assert!(listener.accept().is_err());
}

#[test]
fn a_component_of_the_oldest_wasi_0_2_runs() {
    let server = Server::shared();
    server.try_deploy(wat_guest("constant"), "oldest", &[]).ok();
    assert_eq!(server.get("oldest", "/42").number(), 42);
}

#[test]
fn a_component_that_cannot_start_is_refused_and_the_live_version_stays() {
    let server = Server::shared();
    let limits = ["--cpu", "200ms", "--memory", "16MiB"];
    server.try_deploy(wat_guest("constant"), "starter", &limits).ok();
    let unknown = r#"(import "acme:widgets/spin@1.0.0" (instance (export "go" (func))))"#;
    let refused = [
        (wat_guest("start-loops"), "CPU"),
        (wat_guest("start-traps"), "unreachable"),
        (wat_guest("start-grows"), "memory"),
        (
            wat_component("unknown", unknown, include_str!("../../../tests/guests/wat/constant.wat")),
            "acme:widgets/spin",
        ),
    ];
    for (component, cause) in refused {
        server.try_deploy(component, "starter", &limits).fails_with(cause);
        assert_eq!(server.get("starter", "/7").number(), 7);
    }
}

#[test]
fn a_failure_tells_the_client_nothing_and_the_tenant_why() {
    on_both_deployed("failing", &["--wall", "10min"], |server, function| {
        for (route, outcome) in [("/no-response", "no-response"), ("/trap", "trap"), ("/panic", "trap")] {
            let reply = server.get(function, route);
            reply.assert_outcome(500, outcome);
            for inside in ["secret", "unreachable", "backtrace", "routes::", ".wasm", ".rs"] {
                assert!(!reply.text().contains(inside), "{reply:?}");
            }
            server.wait_for_log(function, reply.invocation());
        }
        server.wait_for_log(function, "the guest's own secret reason");
        assert!(server.wait_for_log(function, "unreachable").contains("routes::"), "the backtrace has no names");
    });
}

#[test]
fn growth_past_the_memory_limit_is_refused_before_anything_traps() {
    on_both_deployed("growing", &["--memory", "16MiB"], |server, function| {
        assert_eq!(server.get(function, "/grow?mib=12").ok(), "grown");
        let refused = server.get(function, "/grow?mib=17");
        assert_eq!((refused.status, refused.outcome()), (507, None));
        server.get(function, "/hog").assert_outcome(500, "memory-limit");
        server.get(function, "/trap").assert_outcome(500, "trap");
    });
}

#[test]
fn huge_instructions_and_loops_of_host_calls_stop_at_the_cpu_limit() {
    on_both_deployed("huge", &["--cpu", "5ms", "--memory", "1GiB"], |server, function| {
        let routes = ["/forever", "/host-calls", "/fill?mib=1000", "/copy?mib=1000"];
        routes.iter().for_each(|route| server.get(function, route).assert_outcome(504, "cpu-limit"));
        // Had one instruction over 1,000 MiB of new pages run to its end, it would have used far more.
        for record in server.wait_for_records(function, routes.len()) {
            assert!((4_900_000..60_000_000).contains(&record["cpu_ns"].as_u64().unwrap()), "{record}");
        }
    });
}

#[test]
fn sleeping_counts_toward_the_wall_limit_only() {
    on_both_deployed("sleeper", &["--cpu", "50ms", "--wall", "2s"], |server, function| {
        assert_eq!(server.get(function, "/sleep?ms=200").ok(), "slept");
        server.get(function, &format!("/sleep?ms={}", u64::MAX)).assert_outcome(504, "wall-limit");
    });
}

#[test]
fn a_flood_of_host_memory_fails_that_call_alone() {
    on_both_alone(&["--cpu", "1s", "--memory", "4MiB"], |server, function| {
        let fresh = server.get(function, "/state").ok();
        server.get(function, "/flood?of=fields").assert_outcome(500, "memory-limit");
        let only_in_0_2 = (function == "p2").then_some("zeroes");
        for flood in ["resources", "random", "empty-writes"].into_iter().chain(only_in_0_2) {
            let mut connection = server.connect();
            if let Some(head) = connection.request(function, &format!("GET /flood?of={flood}"), &[]).try_head() {
                let stopped = matches!(head.outcome(), Some("memory-limit" | "trap" | "cpu-limit"));
                assert!(stopped || head.status == 200 && !connection.body(head).whole, "a flood of {flood}");
            }
            assert_eq!(server.get(function, "/state").ok(), fresh, "after a flood of {flood}");
        }
        assert!(server.process().bytes("status", "VmHWM") < 100 << 20, "the gateway was flooded");
        for noodle in server.noodles() {
            // Its peak includes the whole of the program's code, which it shares with its worker.
            let code = noodle.bytes("status", "VmExe");
            assert!(noodle.bytes("status", "VmHWM") < code + (50 << 20), "a noodle was flooded");
        }
        assert_eq!(server.metrics().values("linguine_noodle_crashes_total", &[]), [0.0]);
    });
}

#[test]
fn an_outbound_request_is_denied_with_the_standard_error_whatever_its_timeouts_and_path() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let fetch = format!("/fetch?url=http://{}/", listener.local_addr().unwrap());
    on_both(|server, function| {
        assert!(server.get(function, &fetch).text().contains("HttpRequestDenied"));
        for odd in ["timeout=0", &format!("timeout={}", u64::MAX), "pad=65533", "pad=65534", "pad=65535", "pad=70000"] {
            let reply = server.get(function, &format!("{fetch}&{odd}"));
            assert_eq!((reply.status, reply.outcome()), (502, None), "{odd}");
        }
    });
    assert!(listener.accept().is_err());
}

#[test]
fn log_output_is_shown_as_text_and_cut_at_the_limit() {
    on_both_deployed("noisy", &["--cpu", "30s"], |server, function| {
        server.get(function, "/log?out=a%1B[2Jb%FF%0Dc%C2%9B<script>&err=on-stderr").ok();
        let log = server.wait_for_log(function, "on-stderr");
        assert!(log.contains("<script>") && !log.contains(['\x1b', '\r', '\u{9b}']), "{log:?}");

        assert_eq!(server.get(function, &format!("/log?times=1000&out={}", "~".repeat(999))).ok(), "logged");
        let kept = server.wait_for_log(function, "limit").matches('~').count();
        assert!((1..=256 << 10).contains(&kept), "{kept} bytes were kept");
    });
}
