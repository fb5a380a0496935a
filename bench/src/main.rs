//! Measures linguine beside its peers, and prints each figure against its target.
//!
//! It may depend on any crate of the project. It sends load only to servers that it started, on loopback.
//! Machines differ and are noisy, so contenders run alternately, and each figure is a median of several rounds.
#![deny(unsafe_code)]

mod arrivals;
mod corpus;
mod dashboard;
mod functions;
mod h2load;
mod in_process;
mod ledger;
mod load;
mod peers;
mod report;
mod stats;
mod targets;

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::report::Row;

// T5 runs a gateway in this process, whose workers are this binary again.
#[global_allocator]
static ALLOCATOR: worker::Allocator<mimalloc::MiMalloc> = worker::Allocator(mimalloc::MiMalloc);

/// Measures linguine beside its peers.
#[derive(Parser)]
pub struct Bench {
    /// The targets to measure [default: all but the soak test]
    #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(targets::ALL.iter().map(|target| target.0)))]
    targets: Vec<String>,
    /// Short runs and few functions: enough to try a change, too noisy to quote
    #[arg(long)]
    quick: bool,
    /// In T3, T11, wide and the check of the corpus, only these functions
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// In T12, T13 and T16, deploy one component under many names, and save compiling thousands
    #[arg(long)]
    copies: bool,
    /// A folder with a `build` script and `cases.json`, whose functions are checked and then timed
    #[arg(long, env = "CORPUS")]
    corpus: Option<PathBuf>,
    /// A folder that holds the corpus's components already
    #[arg(long, env = "CORPUS_BUILT", requires = "corpus")]
    corpus_built: Option<PathBuf>,
}

impl Bench {
    /// The size of something: `full`, or `quick` in a quick run.
    pub fn size<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// Measures the contenders in turn, round after round, and returns the median for each.
    pub fn alternately<C, const N: usize>(&self, contenders: [C; N], mut measure: impl FnMut(&C) -> f64) -> [f64; N] {
        let rounds: Vec<_> = (0..self.size(5, 2)).map(|_| contenders.each_ref().map(&mut measure)).collect();
        std::array::from_fn(|contender| stats::median(rounds.iter().map(|round| round[contender])))
    }

    pub fn wants(&self, function: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == function)
    }

    fn selects(&self, target: &str) -> bool {
        let by_default = self.targets.is_empty() && target != "soak";
        by_default || self.targets.iter().any(|name| name.eq_ignore_ascii_case(target))
    }
}

fn main() -> ExitCode {
    worker::run_if_child();
    let bench = Bench::parse();
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })
        .expect("the soft limit may rise to the hard");

    let (mut rows, mut failed) = (Vec::<(&str, Row)>::new(), Vec::new());
    // A wrong answer is never worth timing, so a failed check ends the run.
    corpus::check(&bench);
    for &(name, measure) in targets::ALL.iter().filter(|target| bench.selects(target.0)) {
        eprintln!("Measuring {name}");
        match panic::catch_unwind(AssertUnwindSafe(|| measure(&bench))) {
            Ok(measured) => rows.extend(measured.into_iter().map(|row| (name, row))),
            Err(_) => failed.push(name),
        }
    }
    println!("{}", report::table(&rows));
    if !failed.is_empty() {
        eprintln!("These could not be measured, for the reasons above: {}", failed.join(", "));
    }
    ExitCode::from(u8::from(!failed.is_empty() || rows.iter().any(|(_, row)| row.errors > 0)))
}
