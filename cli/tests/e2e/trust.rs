//! What a noodle holds, and what happens when it runs native code. `isolation`'s own tests try each system call.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use harness::{Builder, Guest, Method, Process, Reply, Running, Server, Signal, wait_for, wait_until, wat_component};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::escape;

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Runs `test` on a server of the current user's and, if that is root, on one of an ordinary user's.
fn as_each_user(builder: Builder, test: impl Fn(&mut Server)) {
    test(&mut builder.clone().start());
    if is_root() {
        test(&mut builder.unprivileged().start());
    }
}

fn filters(process: Process) -> u32 {
    process.field("status", "Seccomp_filters").map_or(0, |count| count.parse().unwrap())
}

/// The workers and the noodles, once every noodle has entered its filter.
fn settled(server: &Server) -> Vec<Process> {
    let workers = server.process().children();
    let is_filtered = |noodle: &Process| filters(*noodle) > filters(workers[0]);
    let noodles =
        wait_for("every noodle to be filtered", || Some(server.noodles()).filter(|all| all.iter().all(is_filtered)));
    [workers, noodles].concat()
}

/// Each readable mapping's addresses and name.
fn mappings(process: Process) -> Vec<(Range<u64>, String)> {
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [start, end] = <[_; 2]>::from(fields[0].split_once('-')?).map(|hex| u64::from_str_radix(hex, 16).unwrap());
        fields[1].starts_with('r').then(|| (start..end, fields.get(5).map_or("", |name| name).to_owned()))
    };
    process.read("maps").lines().filter_map(parse).collect()
}

/// All that a process can read, but for the program's own files and pages that it has never touched.
fn memory_of(process: Process) -> Vec<u8> {
    let open = |file| File::open(format!("/proc/{}/{file}", process.pid()));
    let (Ok(memory), Ok(pagemap)) = (open("mem"), open("pagemap")) else { return Vec::new() };
    let (mut bytes, mut page) = (Vec::new(), [0; 4096]);
    for (range, name) in mappings(process) {
        let mut entries = vec![0; (range.end - range.start) as usize / 512];
        pagemap.read_at(&mut entries, range.start / 512).unwrap();
        let is_given = name.ends_with(".cwasm") || name.starts_with("/memfd:");
        for (address, entry) in range.step_by(4096).zip(entries.chunks(8)) {
            // The top bits say: present, swapped, and a file's.
            let is_own = entry[7] & 0xc0 != 0 && entry[7] & 0x20 == 0;
            if (is_given || is_own) && memory.read_exact_at(&mut page, address).is_ok() && page != [0; 4096] {
                bytes.extend_from_slice(&page);
            }
        }
    }
    bytes
}

/// Each occurrence of a marker, on a line. The tests aren't optimised, and would take a minute over this themselves.
fn search(bytes: &[u8], markers: &[&str]) -> String {
    let mut grep = Command::new("grep");
    grep.args(["--text", "--only-matching", "--fixed-strings", "-e", &markers.join("\n")]).env("LC_ALL", "C");
    let mut grep = grep.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    grep.stdin.take().unwrap().write_all(bytes).unwrap();
    String::from_utf8(grep.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn workers_and_noodles_have_no_privilege_and_noodles_are_filtered() {
    as_each_user(Server::builder().guest(Guest::P2).env("PLANTED", "in-the-environment"), |server| {
        server.get("p2", "/").ok();
        for process in settled(server) {
            let (status, memory) = (process.read("status"), fs::metadata(format!("/proc/{}/mem", process.pid())));
            // The noodle that tried the deploy out may be ending just now.
            if !process.is_alive() {
                continue;
            }
            let field =
                |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim_matches([':', '\t']);
            assert!(field("Uid").split_whitespace().all(|user| user != "0"));
            assert_eq!([field("CapPrm"), field("CapEff")], ["0000000000000000"; 2]);
            assert_eq!([field("NoNewPrivs"), &process.read("environ")], ["1", ""]);
            // The kernel gives these files to root when a process can't be dumped or traced.
            assert_eq!(memory.unwrap().uid(), 0);
        }
    });
}

#[test]
fn without_seccomp_the_server_refuses_to_start() {
    as_each_user(Server::builder(), |server| {
        // This server only lends its user, its folder and its copy of the binary.
        let (user, binary) = (server.process().user(), fs::read_link(format!("/proc/{}/exe", server.process().pid())));
        let mut serve = Command::new(binary.unwrap());
        serve.args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--data", "refused"]);
        serve.env_clear().current_dir(server.folder()).uid(user);

        let (missing, rules) = (SeccompAction::Errno(libc::ENOSYS as u32), [(libc::SYS_seccomp, vec![])].into());
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, missing, TargetArch::x86_64).unwrap();
        // A filter binds only the thread that enters it, and what that starts.
        let spawn = || {
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
            Running::spawn(&mut serve, &server.folder().join("refusal"))
        };
        let mut refusing = std::thread::scope(|scope| scope.spawn(spawn).join().unwrap());
        let (status, output) = (refusing.wait_for_exit(), refusing.output());
        assert!(status.code() == Some(1) && output.contains("noodles need seccomp") && !output.contains("Serving"));
    });
}

#[test]
fn every_thread_of_a_compiler_is_confined_and_limited() {
    let limits = "[limits]\ncompile_time = '77s'\ncompile_memory = '1GiB'";
    as_each_user(Server::builder().cold().config(limits).env("PLANTED", "in-the-environment"), |server| {
        let (gateway, component) = (server.process(), Guest::P2.path());
        std::thread::scope(|scope| {
            let deploy = scope.spawn(|| server.try_deploy(&component, "p2", &[]));
            let is_confined = |compiler: &Process| filters(*compiler) > filters(gateway);
            let compiler = wait_for("a filtered compiler", || gateway.compiler().filter(is_confined));
            compiler.signal(Signal::STOP);
            let threads: Vec<_> = compiler.of_each_thread("status").collect();
            let limits = ["Max cpu time", "Max data size", "Max file size"].map(|name| compiler.limit(name));
            let (environment, descriptors) = (compiler.read("environ"), compiler.descriptors());
            compiler.signal(Signal::KILL);
            deploy.join().unwrap().fails_with("compiler was stopped");

            assert_eq!(limits, ["77", "1073741824", "1073741824"]);
            assert!(descriptors <= 3, "it holds {descriptors} descriptors");
            assert!(!environment.contains("PLANTED"));
            assert!(threads.len() > 1);
            let filtered = format!("Seccomp_filters:\t{}\n", filters(gateway) + 1);
            for status in threads {
                let lines = [filtered.as_str(), "CapPrm:\t0000000000000000", "NoNewPrivs:\t1"];
                assert!(lines.iter().all(|line| status.contains(line)) && !status.contains("Uid:\t0\t"), "{status}");
            }
        });
    });
}

#[test]
fn a_compiler_that_runs_out_of_memory_fails_only_its_own_deploy() {
    let server = Server::builder().config("[limits]\ncompile_memory = '128MiB'").start();
    // The compiler makes an image of the memory up to its last byte of data, and copies that twice.
    let with_data_at = |address: u32| {
        let data = format!(r#"(data (i32.const 1024) "first") (data (i32.const {address}) "last")"#);
        let run = r#"(func (export "run") (param i64) (result i64) (i64.const 7))"#;
        wat_component("sized", "", &format!(r#"(memory (export "memory") 1000) {data} {run}"#))
    };
    server.try_deploy(with_data_at(2048), "app", &[]).ok();
    server.try_deploy(with_data_at(60 << 20), "app", &[]).fails_with("128 MiB of memory");
    assert_eq!(server.get("app", "/").number(), 7);
}

#[test]
fn code_compiled_for_another_engine_or_cpu_is_never_run() {
    as_each_user(Server::builder().cold(), |server| {
        let artifact = escape::deploy(server, "app", &[], &[&[0x31, 0xc0, 0xb0, 7], escape::RETURN]);
        assert_eq!(server.get("app", "/").number(), 7);
        let name = artifact.file_stem().unwrap().to_str().unwrap();
        let (component, engine) = name.split_once('-').unwrap();
        assert_eq!(server.cli(&["versions", "app", "--json"]).json()[0]["component"], component);
        server.stop(Signal::TERM);
        fs::rename(&artifact, artifact.with_file_name(format!("{component}-{}.cwasm", "0".repeat(engine.len()))))
            .unwrap();
        server.start_again();
        assert_eq!(server.get("app", "/").number(), 0);
    });
}

#[test]
fn no_noodle_or_worker_holds_a_token_or_anything_of_another_function() {
    as_each_user(Server::builder().args(["--cpu", "50ms"]), |server| {
        let token = server.create_tenant("victim", &[]);
        let victim = r#"(memory (export "memory") 1) (data (i32.const 2048) "planted-data")
            (func $planted-name (export "run") (param i64) (result i64)
              (loop $again (br_if $again (i64.eq (local.get 0) (i64.const 1)))) (i64.const 0))"#;
        server.try_deploy(wat_component("vault", "", victim), "vault", &["--tenant", "victim"]).ok();
        server.cli_as(&token, &["secret", "set", "vault", "KEY", "planted-secret"]).ok();
        let call = |target| {
            Reply::to(server.request(Method::GET, "vault--victim", target).header("x-card", "planted-request"))
        };
        call("/0").ok();
        call("/1").assert_outcome(504, "cpu-limit");
        wait_until("a post-mortem", || server.cli_as(&token, &["logs", "vault"]).ok().contains("planted-name"));
        // More than there are spares, so that some are cloned after all of that.
        for name in ["a", "b", "c", "d", "e", "f"] {
            server.deploy(Guest::P2, name, &[]);
            server.get(name, "/").ok();
        }

        let processes = settled(server);
        if !is_root() {
            // Only root may look. That nobody else can is then what there is to check.
            return assert!(
                processes.iter().all(|process| File::open(format!("/proc/{}/mem", process.pid())).is_err())
            );
        }
        let planted = ["planted-data", "planted-name", "planted-secret", "planted-request"];
        let operators = server.token();
        let markers = [&planted[..], &[token.as_str(), operators.as_str()]].concat();
        let mut found_at_home = [false; 4];
        for process in processes {
            let (memory, mapped) = (search(&memory_of(process), &markers), mappings(process));
            let links = fs::read_dir(format!("/proc/{}/fd", process.pid())).into_iter().flatten();
            let held: Vec<_> = links
                .flatten()
                .flat_map(|link| fs::read_link(link.path()))
                .map(|to| to.display().to_string())
                .collect();
            let mut files: Vec<_> = mapped.iter().map(|(_, name)| name).chain(&held).collect();
            assert!(files.iter().filter(|name| name.starts_with("/memfd:")).count() <= 1, "{files:?}");
            files.retain(|name| name.starts_with(server.data().to_str().unwrap()));
            files.dedup();
            assert!(files.len() <= 1 && files.iter().all(|name| name.ends_with(".cwasm")), "{files:?}");

            assert!(!memory.contains(&token) && !memory.contains(&operators));
            let is_victims = files.iter().any(|name| name.contains("/victim/"));
            for (marker, found) in planted.iter().zip(&mut found_at_home).filter(|(marker, _)| memory.contains(*marker))
            {
                assert!(is_victims, "{marker} is in a process that holds {files:?}");
                *found = true;
            }
        }
        assert_eq!(found_at_home, [true; 4], "the search misses what is there");
    });
}

#[test]
fn a_forbidden_system_call_kills_the_noodle_and_quarantines_its_version() {
    as_each_user(Server::builder().guest(Guest::P2), |server| {
        escape::deploy(server, "harmless", &[], &[&escape::system_call(24), &[0xb0, 7], escape::RETURN]);
        assert_eq!(server.get("harmless", "/").number(), 7, "sched_yield is allowed, and native code does run");
        escape::deploy(server, "forks", &[], &[&escape::system_call(57), escape::RETURN]);
        server.get("forks", "/").assert_outcome(502, "crashed");
        server.wait_for_log("forks", "forbidden system call");
        assert_eq!(server.metrics().sum("linguine_quarantines_total", &[]), 1.0);
        assert!(server.output().contains("forbidden system call"));
        assert_eq!(server.get("p2", "/").ok(), "hello");
    });
}

#[test]
fn a_noodle_can_make_no_code_even_if_it_instantiates_in_every_call() {
    as_each_user(Server::builder(), |server| {
        // `mprotect(rdi, 4096, access)`
        let protect = |access| [&[0xbe, 0, 0x10, 0, 0, 0xba, access, 0, 0, 0][..], &escape::system_call(10)].concat();
        let (read, execute) = (protect(1), protect(5));
        escape::deploy_seeded(server, "reads", &[&read, &[0xb0, 7], escape::RETURN]);
        assert_eq!([server.get("reads", "/").number(), server.get("reads", "/").number()], [7, 7]);
        escape::deploy_seeded(server, "seeded", &[&execute, escape::RETURN]);
        escape::deploy(server, "plain", &[], &[&execute, escape::RETURN]);
        for function in ["seeded", "plain"] {
            server.get(function, "/").assert_outcome(502, "crashed");
            server.wait_for_log(function, "forbidden system call");
        }
    });
}

#[test]
fn a_noodle_that_gets_round_its_memory_limit_is_caught_by_the_kernels_count() {
    as_each_user(Server::builder(), |server| {
        let round = [
            // `add rdi, 1 MiB`; `mprotect(rdi, 1 MiB, READ | WRITE)`
            &[0x48, 0x81, 0xc7, 0, 0, 0x10, 0, 0xbe, 0, 0, 0x10, 0, 0xba, 3, 0, 0, 0][..],
            &escape::system_call(10),
            // Fill it with `rep stosb`, and make it read-only, so that the data limit forgets it.
            &[0x89, 0xf1, 0x57, 0xb0, 1, 0xf3, 0xaa, 0x5f, 0xb2, 1],
            &escape::system_call(10),
        ]
        .concat();
        // `mov ebx, 544`, and after each round `dec ebx; jnz`.
        let (count, repeat) = ([0xbb, 0x20, 2, 0, 0], [0xff, 0xcb, 0x75, (round.len() as u8 + 4).wrapping_neg()]);
        let limits = ["--memory", "4MiB", "--cpu", "30s", "--wall", "80s"];
        escape::deploy(server, "hoards", &limits, &[&count, &round, &repeat, escape::SPIN]);
        server.get("hoards", "/").assert_outcome(502, "crashed");
        server.wait_for_log("hoards", "more memory than its limit");
    });
}

#[test]
fn a_noodle_that_stops_its_timer_is_killed_and_billed_what_the_kernel_counted() {
    as_each_user(Server::builder(), |server| {
        // `push 0` four times; `mov rdx, rsp`; zero `edi`, `esi` and `r10d`; then `timer_settime`.
        let disarm = [0x6a, 0, 0x6a, 0, 0x6a, 0, 0x6a, 0, 0x48, 0x89, 0xe2, 0x31, 0xff, 0x31, 0xf6, 0x45, 0x31, 0xd2];
        escape::deploy(server, "hides", &["--cpu", "10ms"], &[&disarm, &escape::system_call(223), escape::SPIN]);
        server.get("hides", "/").assert_outcome(502, "crashed");
        server.wait_for_log("hides", "more CPU time than it reported");
        let billed = server.wait_for_records("hides", 1)[0]["cpu_ns"].as_f64().unwrap() / 1e9;
        let metrics = server.metrics();
        let counted = metrics.sum("linguine_audit_kernel_cpu_seconds_total", &[]);
        assert!(
            billed > 0.05 && billed >= counted * 0.9 && billed <= counted * 1.01,
            "billed {billed} s of {counted} s"
        );
        assert_eq!(metrics.sum("linguine_audit_failures_total", &[]), 1.0);
    });
}

#[test]
fn an_escaped_guest_cannot_multiply_through_orbits() {
    as_each_user(Server::builder(), |server| {
        // In a loop, and in every child too: `clone(CLONE_PARENT | SIGCHLD, 0)`.
        let arguments = [0xbf, 0x11, 0x80, 0, 0, 0x31, 0xf6];
        escape::deploy(
            server,
            "bomb",
            &["--cpu", "300ms", "--wall", "1s"],
            &[&arguments, &escape::system_call(56), &[0xeb, 0xf0]],
        );
        let known = |server: &Server| server.noodles().len();
        let spares = wait_for("the spares", || Some(known(server)).filter(|count| *count >= 2));
        std::thread::scope(|scope| {
            let call = scope.spawn(|| server.get("bomb", "/"));
            while !call.is_finished() {
                // Spares being replaced, the call's noodle, one kept warm beside it, and one orbit.
                assert!(known(server) <= 2 * spares + 3);
            }
            assert!(call.join().unwrap().outcome().is_some());
        });
        server.cli(&["delete", "bomb"]).ok();
        wait_until("only spares to be left", || {
            server.noodles().into_iter().all(|noodle| filters(noodle) <= filters(server.process().children()[0]) + 1)
        });
    });
}

#[test]
fn nonsense_in_a_noodles_shared_memory_ends_that_noodle_and_nothing_else() {
    as_each_user(Server::builder().guest(Guest::P2), |server| {
        let gateway =
            File::options().read(true).write(true).open(format!("/proc/{}/mem", server.process().pid())).unwrap();
        for (round, byte) in [0xff, 0x08, 0xa5].into_iter().enumerate() {
            let (name, marker) = (format!("liar{round}"), format!("/work?ms=60000&round={round}"));
            server.deploy(Guest::P2, &name, &[]);
            std::thread::scope(|scope| {
                let call = scope.spawn(|| server.get(&name, &marker));
                server.wait_for_log(&name, "started");
                // The gateway's view of the memory is the noodle's too, and this one can be reached without being root.
                let holds_call = |(range, name): &(Range<u64>, String)| {
                    let mut start = [0; 8192];
                    name.starts_with("/memfd:")
                        && gateway.read_exact_at(&mut start, range.start).is_ok()
                        && String::from_utf8_lossy(&start).contains(&marker)
                };
                let (channel, _) = mappings(server.process()).into_iter().find(holds_call).unwrap();
                gateway.write_all_at(&vec![byte; (channel.end - channel.start) as usize], channel.start).unwrap();
                assert!(call.join().unwrap().outcome().is_some());
            });
            assert_eq!(server.get("p2", "/").ok(), "hello");
            assert_eq!(server.metrics().sum("linguine_noodle_crashes_total", &[]), round as f64 + 1.0);
        }
    });
}
