//! What is measured. `docs/performance.md` explains each target.

mod billing;
mod bulk;
mod capabilities;
mod commands;
mod costs;
mod density;
mod dispatch;
mod http;
mod noodle_start;
mod preemption;
mod soak;
mod store;
mod time_isolation;
mod wide;

use crate::Bench;
use crate::report::Row;

type Measure = fn(&Bench) -> Vec<Row>;

pub const ALL: &[(&str, Measure)] = &[
    ("T1", http::hello_throughput),
    ("T2", http::hello_latency),
    ("T3", http::other_throughputs),
    ("frameworks", http::frameworks),
    ("T4", bulk::computing_and_bodies),
    ("T6", time_isolation::beside_runaways),
    ("T7", time_isolation::past_the_limit),
    ("T8", time_isolation::undisturbed_long_call),
    ("mixed", time_isolation::mixed_lengths),
    ("T9", preemption::operations),
    ("T10", noodle_start::beside_fork),
    // After T10, whose fork would otherwise have this gateway's mappings to copy.
    ("T5", dispatch::without_a_socket),
    ("T11", density::after_eviction),
    ("T12", density::warm_memory),
    ("T13", density::crowds),
    ("T14", billing::costs_and_accuracy),
    ("reports", billing::reports),
    ("T15", capabilities::buckets_and_calls),
    ("T16", density::idle_cpu),
    ("start", store::start_with_many_functions),
    ("postgres", store::on_postgres),
    ("wide", wide::real_work),
    ("commands", commands::on_a_large_server),
    ("costs", costs::of_running_it),
    ("soak", soak::soak),
];
