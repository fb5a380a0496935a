//! T14: what the meter and the ledger cost, and how true the bill is. And reports over ten million records.

use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use billing::{Frequency, Ledger, Meter, Side, Tally};
use harness::Server;
use rustix::time::{ClockId, clock_gettime};

use crate::functions::{serving_probe, spin_for};
use crate::ledger::{backfill, fill, total};
use crate::load::Endpoint;
use crate::report::{Goal, Row};
use crate::stats::cpu_micros;
use crate::{Bench, stats};

pub fn costs_and_accuracy(bench: &Bench) -> Vec<Row> {
    [meter_switch(bench)].into_iter().chain(ledgers_share(bench)).chain([against_the_kernel(bench)]).collect()
}

fn meter_switch(bench: &Bench) -> Row {
    const SWITCHES: usize = 1_000_000;
    let mut meter = Meter::new(Frequency::measure());
    meter.resume();
    let [nanos] = bench.alternately([()], |()| {
        let sides = [Side::Guest, Side::Host].into_iter().cycle().take(SWITCHES);
        stats::micros(|| sides.for_each(|side| black_box(&mut meter).switch(side))) * 1e3 / SWITCHES as f64
    });
    Row::new("A meter switch", nanos, "ns").goal(Goal::AtMost(25.0))
}

fn blocks_in(ledger: &Path) -> usize {
    let files = ledger.read_dir().unwrap().map(|file| file.unwrap().path());
    let segments = files.filter(|path| path.extension().is_some_and(|extension| extension == "ledger"));
    segments.map(|path| std::fs::read(path).unwrap().windows(4).filter(|bytes| bytes == b"LGR1").count()).sum()
}

/// A server can't run without its ledger, so the ledger's work is repeated alone, in the batches that the server wrote.
fn ledgers_share(bench: &Bench) -> [Row; 2] {
    let server = bench.serving("rust-hello").start();
    let endpoint = Endpoint::on(&server, "rust-hello");
    let before = cpu_micros(server.process().family());
    endpoint.wrk("/", 64, bench.size(5, 1));
    let (spent, calls) = (cpu_micros(server.process().family()) - before, total(&server, "invocations"));
    let batch = (calls as usize / blocks_in(&server.data().join("ledger"))).max(1);

    let records = bench.size(1_000_000, 200_000);
    let own_cpu = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let [micros] = bench.alternately([()], |()| {
        let folder = tempfile::tempdir().unwrap();
        let (ledger, before) = (Ledger::open(&folder).unwrap(), own_cpu());
        fill(&ledger, std::iter::repeat_n(("default", "rust-hello"), records), batch, Duration::from_secs(10));
        ledger.tally(&mut Tally::default()).unwrap();
        ledger.sync().unwrap();
        (own_cpu() - before).as_secs_f64() * 1e6 / records as f64
    });
    [
        Row::new(format!("The ledger's CPU for a record, {batch} to a write"), micros * 1e3, "ns"),
        Row::new("The ledger's share of the server's CPU for rust-hello", 100.0 * micros * calls / spent, "%")
            .goal(Goal::AtMost(5.0))
            .errors(endpoint.errors(), 0),
    ]
}

fn against_the_kernel(bench: &Bench) -> Row {
    let server = serving_probe().start();
    let (endpoint, work) = (Endpoint::on(&server, "p2"), spin_for(&server, 20_000.0));
    let cores = std::thread::available_parallelism().unwrap().get();
    let calls =
        |count| harness::in_parallel(2 * cores, |_| (0..count).for_each(|_| drop(endpoint.caller().get(&work))));
    let done = AtomicBool::new(false);
    // Two calls for each core, and two threads that only the kernel schedules.
    let (billed, counted) = std::thread::scope(|scope| {
        for _ in 0..2 * cores {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let measured = scope.spawn(|| {
            calls(3);
            let before = (total(&server, "cpu_ns") / 1e3, cpu_micros(server.noodles()));
            calls(bench.size(30, 5));
            let counted = cpu_micros(server.noodles()) - before.1;
            (total(&server, "cpu_ns") / 1e3 - before.0, counted)
        });
        let measured = measured.join();
        done.store(true, Ordering::Relaxed);
        measured.unwrap()
    });
    Row::new(
        "20 ms calls at 4× overload: the bill against the kernel's clock",
        100.0 * (billed / counted - 1.0).abs(),
        "%",
    )
    .goal(Goal::AtMost(2.0))
    .errors(endpoint.errors(), 0)
}

/// A day of calls to a thousand functions, and to one that is called once in 100,000.
pub fn reports(bench: &Bench) -> Vec<Row> {
    let records = bench.size(10_000_000, 1_000_000);
    let mut server = Server::start();
    let names: Vec<_> = (0..1000).map(|number| format!("function-{number}")).collect();
    let functions = (0..records).map(|index| if index % 100_000 == 0 { "rare" } else { &names[index % names.len()] });
    let (oldest, catching_up) = backfill(&mut server, functions.map(|function| ("default", function)));
    let oldest = oldest.to_string();
    let commands: [&[&str]; 7] = [
        &["invocations"],
        &["invocations", "rare"],
        &["invocations", "--id", &oldest],
        &["usage"],
        &["usage", "--since", "10h"],
        &["invoice"],
        &["plan", "list"],
    ];
    let times = bench.alternately(commands, |command| stats::micros(|| server.cli(command).ok()) / 1e3);
    let rows = commands.iter().zip(times).map(|(command, time)| {
        let command = command.join(" ").replace(&oldest, "OLDEST");
        Row::new(format!("`{command}` with {records} records"), time, "ms").goal(Goal::AtMost(1000.0))
    });
    rows.chain([Row::new("Starting, and rolling them all up", catching_up / 1e6, "s")]).collect()
}
