//! Functions that do real work, in each language, beside the peer.
//!
//! The base case is the first language's template, flat out on 64 connections of plain HTTP/1.1, to one function.
//! Each row departs from it in one way, except that every language does every job.

mod contest;
mod jobs;
mod picture;
mod protocols;
mod skew;

use self::contest::Contest;
use self::jobs::Job;
use crate::Bench;
use crate::report::Row;

const CONNECTIONS: usize = 64;
const FUNCTIONS: [&str; 3] = ["wide-rust", "wide-js", "wide-python"];

pub fn real_work(bench: &Bench) -> Vec<Row> {
    let (base, image) = (Job::template(), Job::image());
    let others = [Job::regex(), Job::gzip(), Job::json(10_000)];
    let sizes = bench.size(&[1000, 100_000, 1_000_000, 10_000_000][..], &[1000, 1_000_000]);
    let documents: Vec<_> = sizes.iter().copied().map(Job::json).collect();

    let mut rows = Vec::new();
    for (index, name) in FUNCTIONS.into_iter().filter(|name| bench.wants(name)).enumerate() {
        eprintln!("  {name}");
        let contest = Contest::start(bench, name);
        let (row, slower_speed) = contest.flat_out(&base, CONNECTIONS);
        rows.push(row);
        // The usual image libraries of the other languages need native code.
        let jobs = others.iter().chain((name == "wide-rust").then_some(&image));
        rows.extend(jobs.map(|job| contest.flat_out(job, CONNECTIONS).0));
        // Sixty-four of the largest at once would measure the tenant's memory quota.
        rows.extend([&base].into_iter().chain(&documents).map(|job| contest.one_at_a_time(job)));
        rows.push(contest.at_a_fixed_rate(&base, slower_speed / 2.0));
        if index == 0 {
            rows.push(contest.flat_out(&base, 1000).0);
            rows.extend(protocols::beside_plain_http(bench, &contest.ours, &base));
            rows.extend(skew::beside_one_function(bench, &contest.server, name, &base, slower_speed));
        }
    }
    rows
}
