//! A long run of mixed tenants, deploys, runaways and kills. It checks every answer, that the ledger matches what
//! the clients saw, and that memory and descriptors stay flat.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Guest, Method, Process, Reply, Server, Signal, in_parallel};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Bench;
use crate::report::{Goal, Row};
use crate::stats::median;

const TENANTS: [(&str, Guest); 4] = [("a", Guest::P2), ("b", Guest::P3), ("c", Guest::P2), ("d", Guest::P3)];
const CLIENTS: usize = 12;

struct Soak {
    server: Server,
    end: Instant,
    /// Calls that reached a function, whatever came of them.
    calls: AtomicU64,
    /// Those of them that a kill ended.
    crashed: AtomicU64,
    refused: AtomicU64,
    wrong: AtomicU64,
}

pub fn soak(bench: &Bench) -> Vec<Row> {
    let period = Duration::from_secs(bench.size(20 * 60, 60));
    let server = Server::builder().args(["--cpu", "50ms", "--memory", "32MiB"]).start();
    for (tenant, guest) in TENANTS {
        server.create_tenant(tenant, &[]);
        server.deploy(guest, "f", &["--tenant", tenant, "--env", &format!("TENANT={tenant}")]);
    }
    let [calls, crashed, refused, wrong] = Default::default();
    let soak = Soak { server, end: Instant::now() + period, calls, crashed, refused, wrong };

    let (samples, kills, deploys) = thread::scope(|scope| {
        scope.spawn(|| {
            in_parallel(CLIENTS, |client| soak.repeat(client as u64, Duration::ZERO, |random| soak.call(random)))
        });
        let kills = scope.spawn(|| soak.repeat(100, Duration::from_millis(1500), |random| soak.kill(random)));
        let deploys = scope.spawn(|| soak.repeat(101, Duration::from_secs(2), |random| soak.deploy(random)));
        let mut samples = Vec::new();
        soak.repeat(102, period / 120, |_| samples.push(soak.holdings()));
        (samples, kills.join().unwrap(), deploys.join().unwrap())
    });

    // Usage includes a call within two seconds of its end.
    thread::sleep(Duration::from_secs(3));
    let usage = soak.server.cli(&["usage", "--json"]).json();
    let recorded: f64 = usage.as_array().unwrap().iter().map(|row| row["invocations"].as_f64().unwrap()).sum();
    let [calls, crashed, refused] = [&soak.calls, &soak.crashed, &soak.refused].map(|count| count.load(Relaxed) as f64);
    let flat = |name: &str, unit, index: usize| {
        let quarters: Vec<f64> = samples
            .chunks(samples.len().div_ceil(4))
            .map(|part| median(part.iter().map(|sample| sample[index])))
            .collect();
        Row::new(format!("{name}, last quarter"), quarters[3], unit)
            .beside("second quarter", quarters[1])
            .goal(Goal::RatioAtMost(1.15))
    };
    vec![
        Row::new(format!("Records after {} s", period.as_secs()), recorded, "calls")
            .beside("the clients' count", calls)
            .errors(soak.wrong.load(Relaxed) + (recorded - calls).abs() as u64, 0),
        Row::new(format!("Ended by {kills} kills"), crashed, "calls").goal(Goal::AtMost((kills * CLIENTS) as f64)),
        Row::new(format!("Refused, through {deploys} deploys"), refused, "calls").goal(Goal::AtMost(0.0)),
        flat("All memory", "MiB", 0),
        flat("The gateway's memory", "MiB", 1),
        flat("All descriptors", "", 2),
    ]
}

impl Soak {
    /// Does `action` until the end, with pauses between. Returns how often.
    fn repeat(&self, seed: u64, pause: Duration, mut action: impl FnMut(&mut StdRng)) -> usize {
        let mut random = StdRng::seed_from_u64(seed);
        let turn = |_| {
            action(&mut random);
            thread::sleep(pause);
        };
        (0..).take_while(|_| Instant::now() < self.end).map(turn).count()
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
                self.refused.fetch_add(1, Relaxed);
                return;
            }
            Ok(reply) if reply.outcome() == Some("crashed") => _ = self.crashed.fetch_add(1, Relaxed),
            // A kill breaks off a body that has begun.
            Err(error) if !error.is_timeout() && !error.is_connect() => _ = self.crashed.fetch_add(1, Relaxed),
            other => {
                eprintln!("{target} of {tenant} got {other:?}");
                self.wrong.fetch_add(1, Relaxed);
            }
        }
        self.calls.fetch_add(1, Relaxed);
    }

    fn kill(&self, random: &mut StdRng) {
        let workers =
            || self.server.process().children().into_iter().filter(|child| !child.children().is_empty()).collect();
        let victims: Vec<Process> = if random.random_bool(0.1) { workers() } else { self.server.noodles() };
        victims.choose(random).inspect(|victim| victim.signal(Signal::KILL));
    }

    fn deploy(&self, random: &mut StdRng) {
        let (tenant, guest) = *TENANTS.choose(random).unwrap();
        let env = [format!("TENANT={tenant}"), format!("RELEASE={}", random.random::<u32>())];
        let deployed =
            self.server.try_deploy(guest.path(), "f", &["--tenant", tenant, "--env", &env[0], "--env", &env[1]]);
        if !deployed.status.success() {
            // A kill may have ended the noodle that was trying the new version. The old one then stays.
            eprintln!("A deploy failed: {}", deployed.stderr);
        }
    }

    fn holdings(&self) -> [f64; 3] {
        let descriptors: usize = self.server.process().family().into_iter().map(Process::descriptors).sum();
        let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        [mib(self.server.memory()), mib(self.server.process().memory()), descriptors as f64]
    }
}
