//! On one tokio thread, short tasks wait behind long ones, unless the long ones are preemptible.

use linguine_preempt::Preemptible;
use std::hint::black_box;
use std::time::{Duration, Instant};
use tokio::task::{JoinError, JoinSet, LocalSet};

const QUANTUM: Duration = Duration::from_micros(200);

/// Computes without ever yielding.
async fn compute(steps: u64) {
    black_box((0..steps).map(black_box).sum::<u64>());
}

/// Queues four long tasks and then twenty short ones, and returns how long the last short one took.
async fn slowest_short_task(preempt: bool) -> Result<Duration, JoinError> {
    let (mut long, mut short) = (JoinSet::new(), JoinSet::new());
    for _ in 0..4 {
        let task = compute(100_000_000);
        if preempt {
            // SAFETY: the task shares nothing with the thread, and doesn't allocate.
            long.spawn_local(unsafe { Preemptible::new(task, QUANTUM) });
        } else {
            long.spawn_local(task);
        }
    }
    let start = Instant::now();
    for _ in 0..20 {
        short.spawn_local(async move { (compute(1_000).await, start.elapsed()).1 });
    }
    let mut slowest = Duration::ZERO;
    while let Some(took) = short.join_next().await {
        slowest = slowest.max(took?);
    }
    long.join_all().await;
    Ok(slowest)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), JoinError> {
    for (name, preempt) in [("ordinary", false), ("preemptible", true)] {
        let slowest = LocalSet::new().run_until(slowest_short_task(preempt)).await?;
        println!("behind {name} long tasks, the short ones finished within {slowest:.1?}");
    }
    Ok(())
}
