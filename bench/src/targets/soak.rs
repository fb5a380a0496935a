//! A long run of mixed tenants, deploys, runaways and kills. It checks every answer, that the ledger matches what
//! the clients saw, and that memory and descriptors stay flat. Under load those follow the number of noodles, which
//! swings widely, so they are also compared at rest, where a small leak shows.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Guest, Method, Output, Process, Reply, Server, Signal, in_parallel};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Bench;
use crate::report::{Goal, Row};
use crate::stats::median;

const TENANTS: [(&str, Guest); 4] = [("a", Guest::P2), ("b", Guest::P3), ("c", Guest::P2), ("d", Guest::P3)];
const CLIENTS: usize = 12;

/// What [`Soak::holdings`] gives, and in which unit.
const HOLDINGS: [(&str, &str); 4] =
    [("All memory", "MiB"), ("The gateway's memory", "MiB"), ("All descriptors", ""), ("Processes", "")];
/// A little over the default `--idle-timeout`, after which each function is down to one noodle.
const REST: Duration = Duration::from_secs(11);

#[derive(Default)]
struct Counts {
    /// Calls that reached a function, whatever came of them.
    calls: AtomicU64,
    /// Those of them that failed as a kill makes them.
    crashed: AtomicU64,
    refused: AtomicU64,
    wrong: AtomicU64,
    kills: AtomicU64,
    killed_compilers: AtomicU64,
    deploys: AtomicU64,
}

/// One quarter of the run.
struct Soak<'a> {
    server: &'a Server,
    counts: &'a Counts,
    quarter: u64,
    end: Instant,
}

pub fn soak(bench: &Bench) -> Vec<Row> {
    let period = Duration::from_secs(bench.size(20 * 60, 60));
    let (server, counts) = (Server::builder().args(["--cpu", "50ms", "--memory", "32MiB"]).start(), Counts::default());
    for (tenant, guest) in TENANTS {
        server.create_tenant(tenant, &[]);
        server.deploy(guest, "f", &["--tenant", tenant, "--env", &format!("TENANT={tenant}")]);
    }
    let quarters = [0, 1, 2, 3].map(|quarter| {
        let soak = Soak { server: &server, counts: &counts, quarter, end: Instant::now() + period / 4 };
        let loaded = soak.run(period / 480);
        thread::sleep(REST);
        let rested = soak.holdings();
        eprintln!("  {loaded:.0?} under load, and {rested:.0?} at rest");
        [loaded, rested]
    });

    let usage = server.cli(&["usage", "--json"]).json();
    let recorded: f64 = usage.as_array().unwrap().iter().map(|row| row["invocations"].as_f64().unwrap()).sum();
    let known_crashes = server.metrics().sum("linguine_invocations_total", &[("outcome", "crashed")]);
    let Counts { calls, crashed, refused, wrong, kills, killed_compilers, deploys } = counts;
    let [calls, crashed, refused, wrong, kills, killed_compilers, deploys] =
        [calls, crashed, refused, wrong, kills, killed_compilers, deploys].map(|count| count.into_inner() as f64);
    let mut rows = vec![
        Row::new(format!("Records after {} s", period.as_secs()), recorded, "calls")
            .beside("the clients' count", calls)
            .errors((wrong + (recorded - calls).abs()) as u64, 0),
        Row::new(format!("Ended by {kills} kills"), crashed, "calls")
            .goal(Goal::AtMost(known_crashes.min(kills * CLIENTS as f64))),
        Row::new(
            format!("Refused, through {deploys} deploys and {killed_compilers} killed compilers"),
            refused,
            "calls",
        )
        .goal(Goal::AtMost(0.0)),
    ];
    for (state, when) in ["in the last quarter", "at rest after it"].into_iter().enumerate() {
        rows.extend(HOLDINGS.into_iter().enumerate().map(|(index, (name, unit))| {
            Row::new(format!("{name}, {when}"), quarters[3][state][index], unit)
                .beside("second quarter", quarters[1][state][index])
                .goal(Goal::RatioAtMost(1.15))
        }));
    }
    rows.into_iter().map(Row::required).collect()
}

impl Soak<'_> {
    /// Returns the median holdings, of samples this far apart.
    fn run(&self, pause: Duration) -> [f64; 4] {
        let mut samples = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                in_parallel(CLIENTS, |client| self.repeat(client as u64, Duration::ZERO, |random| self.call(random)))
            });
            scope.spawn(|| self.repeat(100, Duration::from_millis(1500), |random| self.kill(random)));
            scope.spawn(|| self.repeat(101, Duration::from_secs(2), |random| self.deploy(random)));
            scope.spawn(|| self.repeat(102, Duration::from_secs(3), |random| self.compile(random)));
            self.repeat(103, pause, |_| samples.push(self.holdings()));
        });
        std::array::from_fn(|index| median(samples.iter().map(|sample| sample[index])))
    }

    /// Does `action` until the end, with pauses between.
    fn repeat(&self, seed: u64, pause: Duration, mut action: impl FnMut(&mut StdRng)) {
        let mut random = StdRng::seed_from_u64(1000 * self.quarter + seed);
        while Instant::now() < self.end {
            action(&mut random);
            thread::sleep(pause);
        }
    }

    fn call(&self, random: &mut StdRng) {
        let (tenant, _) = TENANTS.choose(random).unwrap();
        let word = format!("{:016x}", random.random::<u64>());
        // The target, the body to send, and the answer or the outcome that is right.
        let (target, body, expected): (&str, String, Result<String, &str>) = match random.random_range(0..1000) {
            0..3 => ("/forever", word, Err("cpu-limit")),
            3..6 => ("/recurse", word, Err("trap")),
            6..20 => ("/trap", word, Err("trap")),
            20..30 => ("/scribble?mib=2", word, Ok("clean".into())),
            30..60 => ("/sleep?ms=20", word, Ok("slept".into())),
            60..100 => ("/log?out=soaking", word, Ok("logged".into())),
            100..300 => {
                let body = word.repeat(1 << random.random_range(0..15));
                ("/echo", body.clone(), Ok(body))
            }
            300..650 => ("/env?name=TENANT", word, Ok(tenant.to_string())),
            _ => ("/count", word, Ok("1".into())),
        };
        let request = self.server.request(Method::POST, &format!("f--{tenant}"), target).body(body);
        match Reply::try_to(request) {
            Ok(reply) if reply.outcome().map_or_else(|| Ok(reply.text()), Err) == expected => {}
            Ok(reply) if matches!(reply.outcome(), Some("overloaded" | "over-quota")) => {
                self.counts.refused.fetch_add(1, Relaxed);
                return;
            }
            Ok(reply) if reply.outcome() == Some("crashed") => _ = self.counts.crashed.fetch_add(1, Relaxed),
            // A kill breaks off a body that has begun.
            Err(error) if !error.is_timeout() && !error.is_connect() => _ = self.counts.crashed.fetch_add(1, Relaxed),
            other => {
                eprintln!("{target} of {tenant} got {other:?}");
                self.counts.wrong.fetch_add(1, Relaxed);
            }
        }
        self.counts.calls.fetch_add(1, Relaxed);
    }

    fn kill(&self, random: &mut StdRng) {
        let workers =
            || self.server.process().children().into_iter().filter(|child| !child.children().is_empty()).collect();
        let victims: Vec<Process> = if random.random_bool(0.1) { workers() } else { self.server.noodles() };
        victims.choose(random).inspect(|victim| victim.signal(Signal::KILL));
        self.counts.kills.fetch_add(1, Relaxed);
    }

    fn deploy(&self, random: &mut StdRng) {
        let (tenant, guest) = *TENANTS.choose(random).unwrap();
        let env = [format!("TENANT={tenant}"), format!("RELEASE={}", random.random::<u32>())];
        let deployed =
            self.server.try_deploy(guest.path(), "f", &["--tenant", tenant, "--env", &env[0], "--env", &env[1]]);
        self.count_deploy(&deployed);
    }

    /// Deploys a component that is new, kills its compiler half of the time, and deletes it again.
    fn compile(&self, random: &mut StdRng) {
        // A custom section with an empty name.
        let section = [&[0, 9, 0][..], &random.random::<[u8; 8]>()].concat();
        let file = self.server.folder().join("new.wasm");
        fs::write(&file, [fs::read(harness::wat_guest("constant")).unwrap(), section].concat()).unwrap();
        let deployed = thread::scope(|scope| {
            let (deploy, is_doomed) = (scope.spawn(|| self.server.try_deploy(&file, "new", &[])), random.random());
            while is_doomed && !deploy.is_finished() {
                thread::sleep(Duration::from_millis(2));
                self.server.process().compiler().inspect(|compiler| compiler.signal(Signal::KILL));
            }
            deploy.join().unwrap()
        });
        if deployed.stderr.contains("compiler was stopped") {
            self.counts.killed_compilers.fetch_add(1, Relaxed);
        } else if self.count_deploy(&deployed) {
            self.server.cli(&["delete", "new"]).ok();
        }
    }

    /// Returns whether it succeeded. Anything else is wrong.
    fn count_deploy(&self, deployed: &Output) -> bool {
        let succeeded = deployed.status.success();
        if !succeeded {
            eprintln!("A deploy failed: {}", deployed.stderr);
        }
        if succeeded { &self.counts.deploys } else { &self.counts.wrong }.fetch_add(1, Relaxed);
        succeeded
    }

    fn holdings(&self) -> [f64; 4] {
        let (family, mib) = (self.server.process().family(), |bytes: u64| bytes as f64 / f64::from(1 << 20));
        let descriptors: usize = family.iter().copied().map(Process::descriptors).sum();
        [mib(self.server.memory()), mib(self.server.process().memory()), descriptors as f64, family.len() as f64]
    }
}
