//! Summaries of samples.

use std::time::{Duration, Instant};

use harness::Process;

/// The least sample that `fraction` of the samples don't exceed.
pub fn quantile(samples: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut sorted: Vec<f64> = samples.into_iter().collect();
    assert!(!sorted.is_empty(), "there are no samples");
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * fraction).ceil() as usize).max(1) - 1]
}

/// The middle sample, or the mean of the middle two.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let samples: Vec<f64> = samples.into_iter().collect();
    let from_below = quantile(samples.iter().copied(), 0.5);
    let from_above = -quantile(samples.iter().map(|sample| -sample), 0.5);
    from_below.midpoint(from_above)
}

pub fn micros_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e6
}

/// How many microseconds `action` takes.
pub fn micros<T>(action: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    std::hint::black_box(action());
    micros_since(start)
}

/// The CPU time that these processes have used so far.
pub fn cpu_micros(processes: Vec<Process>) -> f64 {
    processes.into_iter().map(Process::cpu_time).sum::<Duration>().as_secs_f64() * 1e6
}

#[test]
fn quantiles_are_by_nearest_rank() {
    assert_eq!(quantile((1..=200).rev().map(f64::from), 0.99), 198.0);
    assert_eq!(median([3.0, 1.0, 2.0]), 2.0);
    assert_eq!(median([4.0, 1.0]), 2.5);
}
