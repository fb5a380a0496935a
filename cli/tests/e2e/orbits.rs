//! Post-mortems and audits.

use harness::{Guest, Server, wait_for, wait_until, wat_component, wat_guest};

use crate::escape;

/// The frames that the log gives for an invocation, once it has any.
fn backtrace(server: &Server, function: &str, invocation: &str) -> String {
    wait_for("a backtrace", || {
        let log = server.cli(&["logs", function, "--json"]).json();
        let entries = log.as_array().unwrap().iter().filter(|entry| entry["invocation"] == invocation);
        let text: String = entries.map(|entry| entry["text"].as_str().unwrap()).collect();
        Some(text.split_once("the function was in:")?.1.to_owned())
    })
}

#[test]
fn a_call_that_runs_out_of_cpu_gets_a_named_backtrace() {
    let guest = r#"
        (import "host" "random" (func $random (result i64)))
        (memory (export "memory") 1)
        (func $computes (loop $again (br $again)))
        (func $calls_the_host (loop $again (drop (call $random)) (br $again)))
        (func $chooses (param i64) (if (i64.eqz (local.get 0)) (then (call $computes)) (else (call $calls_the_host))))
        (func $starts (export "run") (param i64) (result i64) (call $chooses (local.get 0)) (i64.const 0))"#;
    let server = Server::builder().args([wat_component("stuck", "", guest)]).args(["--cpu", "50ms"]).start();
    for (target, innermost) in [("/0", "computes"), ("/1", "calls_the_host"), ("/0", "computes")] {
        let reply = server.get("stuck", target);
        reply.assert_outcome(504, "cpu-limit");
        assert!(!reply.text().contains(innermost));
        let frames = backtrace(&server, "stuck", reply.invocation());
        let names: Vec<_> = frames.split_whitespace().filter(|word| !word.ends_with(':')).take(3).collect();
        assert_eq!(names, [innermost, "chooses", "starts"], "{frames}");
    }
}

#[test]
fn rust_guests_get_demangled_backtraces_and_serve_on() {
    let server = Server::builder().guest(Guest::P2).guest(Guest::P3).args(["--cpu", "100ms", "--wall", "2s"]).start();
    for (function, target) in [("p2", "/forever"), ("p3", "/forever"), ("p2", "/sleep?ms=60000")] {
        let reply = server.get(function, target);
        assert_eq!((reply.status, server.get(function, "/count").ok().as_str()), (504, "1"));
        let frames = backtrace(&server, function, reply.invocation());
        assert!(frames.contains("routes::") && !frames.contains(": _ZN"), "{function} {target}: {frames}");
    }
    assert_eq!(server.metrics().sum("linguine_noodle_crashes_total", &[]), 0.0);
}

#[test]
fn sound_rollbacks_pass_their_audits() {
    // The last is instantiated afresh for each call, so its rollbacks unmap memory too.
    for file in [Guest::P2.path(), Guest::P3.path(), wat_guest("seeds-at-start")] {
        let server = Server::builder().args([&file]).start();
        let function = file.file_stem().unwrap().to_str().unwrap();
        let mut targets = ["/scribble?mib=1", "/random", "/trap"].into_iter().chain(["/"; 10]).cycle();
        wait_until("two audits", || {
            targets.by_ref().take(100).for_each(|target| drop(server.get(function, target)));
            server.metrics().sum("linguine_rollback_audits_total", &[]) >= 2.0
        });
        assert_eq!(server.metrics().sum("linguine_rollback_audit_failures_total", &[]), 0.0);
    }
}

#[test]
fn a_noodle_whose_memory_outlives_a_rollback_is_retired_and_counted() {
    let server = Server::start();
    // Behind the tracker's back: `mprotect(rdi, 4096, READ | WRITE); inc qword [rdi]; mov rax, [rdi]`
    let arguments = [0xbe, 0, 0x10, 0, 0, 0xba, 3, 0, 0, 0];
    escape::deploy(
        &server,
        "leaky",
        &[],
        &[&arguments, &escape::system_call(10), &[0x48, 0xff, 0x07, 0x48, 0x8b, 0x07], escape::RETURN],
    );
    wait_until("memory to outlive a rollback", || server.get("leaky", "/").number() > 1);
    wait_until("a failed audit", || {
        (0..100).for_each(|_| drop(server.get("leaky", "/")));
        server.metrics().sum("linguine_rollback_audit_failures_total", &[]) >= 1.0
    });
    assert!(server.output().contains("its memory differed from its snapshot"));
    assert!(server.get("leaky", "/").number() < 256);
}
