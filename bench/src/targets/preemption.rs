//! T9: the operations on a preemptible call, beside a thread's life.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::Duration;

use preempt::{Continuation, Linger};

use crate::Bench;
use crate::report::{Goal, Row};
use crate::stats::{median, micros};

/// A real limit, so that the timer's share of the cost is counted.
const TIMEOUT: Duration = Duration::from_millis(10);
/// Operations between readings of the clock. It is as many stacks as a thread pools.
const BATCH: usize = 16;

fn launch<T: 'static>(f: fn() -> T) -> Linger<'static, T> {
    // SAFETY: the functions here share nothing and own nothing.
    unsafe { preempt::launch(f, TIMEOUT) }.expect("a stack and a timer")
}

fn pausing() -> Linger<'static, ()> {
    launch(|| {
        loop {
            preempt::pause();
        }
    })
}

fn unfinished(linger: Linger<'_, ()>) -> Continuation<'_, ()> {
    let Linger::Continuation(call) = linger else { panic!("an endless call has finished") };
    call
}

pub fn operations(bench: &Bench) -> Vec<Row> {
    // Each returns the microseconds that a batch took.
    let contenders: [fn() -> f64; 4] = [
        || micros(|| (0..BATCH).for_each(|_| std::thread::spawn(|| ()).join().expect("it does nothing"))),
        || micros(|| (0..BATCH).for_each(|_| drop(black_box(launch(|| black_box(1)))))),
        || {
            let call = pausing();
            let mut kept = None;
            micros(|| kept = Some((0..BATCH).fold(call, |call, _| unfinished(call).resume(TIMEOUT))))
        },
        || {
            let calls: [_; BATCH] = std::array::from_fn(|_| unfinished(pausing()));
            micros(|| drop(calls))
        },
    ];
    let nanos = |batch: &fn() -> f64| median((0..bench.size(500, 50)).map(|_| batch())) * 1e3 / BATCH as f64;
    let [thread, operations @ ..] = bench.alternately(contenders, nanos);
    let names = ["Launch of a call that completes", "Pause and resume", "Cancel"];
    let row = |(name, cost)| Row::new(name, cost, "ns").beside("a thread's create and join", thread);
    names.into_iter().zip(operations).map(|measured| row(measured).goal(Goal::RatioAtMost(0.05))).collect()
}
