//! T10: starting a noodle beside forking, for a caller with many mappings. Each is timed until the child is heard from.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use isolation::noodle::{Keep, Nursery, Policy};
use isolation::{Mapping, PAGE, process, socket};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::Bench;
use crate::report::{Goal, Row};
use crate::stats::{median, micros, micros_since};

const MAPPINGS: usize = 500;
/// Long enough for the nursery to have its next noodle ready.
const GAP: Duration = Duration::from_millis(1);

/// As in the thesis: a page each, with gaps so that the kernel can't merge them.
fn touched_mappings() -> Vec<Mapping> {
    let all: Vec<Mapping> = (0..2 * MAPPINGS).map(|_| Mapping::private(PAGE).expect("a page")).collect();
    // SAFETY: each page is ours.
    all.into_iter().step_by(2).inspect(|page| unsafe { (page.range().start as *mut u8).write_volatile(1) }).collect()
}

fn fork() -> f64 {
    let (ours, theirs) = socket::pair().expect("sockets");
    let start = Instant::now();
    // SAFETY: the child makes one system call, and takes no lock.
    let pid = unsafe { process::fork(|| socket::send(&theirs, b"!", &[]).is_err().into()) }.expect("a process");
    assert_eq!(socket::receive(&ours, &mut [0]).expect("a message").0, b"!");
    let took = micros_since(start);
    waitpid(Pid::from_raw(pid as i32), WaitOptions::empty()).expect("it is our child");
    took
}

fn nursery() -> Nursery {
    // SAFETY: the system's allocator, and a task that uses only its stack.
    unsafe { Nursery::new(&Policy::new(Keep::SharedOnly)) }.expect("a nursery")
}

/// The time for each of `count` noodles started in a row. Ending them isn't timed.
fn start(nursery: &mut Nursery, count: usize) -> f64 {
    let mut noodles = Vec::with_capacity(count);
    let start_one = |_| {
        let noodle = nursery.start(|link| link.send(b"!")).expect("a noodle");
        assert_eq!(noodle.link().receive(&mut [0]).expect("a message"), b"!");
        noodle
    };
    micros(|| noodles.extend((0..count).map(start_one))) / count as f64
}

pub fn beside_fork(bench: &Bench) -> Vec<Row> {
    let _mappings = touched_mappings();
    let contenders: [fn(&mut Nursery) -> f64; 4] = [
        |_| fork(),
        |nursery| start(nursery, 1),
        |nursery| start(nursery, 20),
        |_| {
            let mut kept = None;
            micros(|| kept = Some(nursery()))
        },
    ];
    let mut nursery = nursery();
    let [fork, single, burst, setup] = bench.alternately(contenders, |contender| {
        median((0..bench.size(100, 20)).map(|_| {
            std::thread::sleep(GAP);
            contender(&mut nursery)
        }))
    });
    let row = |name, cost| Row::new(name, cost, "µs").beside("fork", fork);
    vec![
        row("Starting a noodle", single)
            .goal(Goal::RatioAtMost(0.1))
            .note("The nursery clones one noodle ahead of demand. A burst waits for each clone."),
        row("Each of 20 noodles in a burst", burst),
        row("Making the nursery, once", setup),
    ]
}
