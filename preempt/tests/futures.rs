//! Preemptible futures on tokio.

use linguine_preempt::{Preemptible, Uninterruptible, on_cancel, pause, uninterrupted};
use std::alloc::System;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: Uninterruptible<System> = Uninterruptible(System);

const QUANTUM: Duration = Duration::from_micros(200);

fn preemptible<'a, F: Future + 'a>(future: F, quantum: Duration) -> Preemptible<'a, F> {
    // SAFETY: the tests' futures share only atomics and the wrapped allocator, and use tokio in sections.
    unsafe { Preemptible::new(future, quantum) }
}

fn poll_once<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

#[tokio::test]
async fn a_poll_that_never_yields_lets_other_tasks_and_timers_run() {
    let released = Arc::new(AtomicBool::new(false));
    let release = released.clone();
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_millis(2)).await;
        release.store(true, Relaxed);
    });
    let hog = async {
        while !released.load(Relaxed) {
            std::hint::spin_loop()
        }
        uninterrupted(async { tokio::time::sleep(Duration::from_millis(1)).await }).await;
        "done"
    };
    assert_eq!(preemptible(hog, QUANTUM).await, "done");
}

#[test]
fn a_task_that_moves_to_a_new_waker_in_mid_poll_is_not_lost() {
    struct Count(AtomicUsize);
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    let woken = Arc::new(Count(AtomicUsize::new(0)));
    let waits = poll_fn(|_| (pause(), Poll::<()>::Pending).1);
    let mut future = preemptible(waits, Duration::MAX);
    assert!(poll_once(&mut future, Waker::noop()).is_pending());
    assert!(poll_once(&mut future, &Waker::from(woken.clone())).is_pending());
    assert_eq!(woken.0.load(Relaxed), 1);
}

#[test]
fn dropping_between_polls_drops_the_future() {
    let owned = Arc::new(());
    let held = owned.clone();
    let mut future = preemptible(async move { (pending::<()>().await, held) }, Duration::MAX);
    assert!(poll_once(&mut future, Waker::noop()).is_pending());
    drop(future);
    assert_eq!(Arc::strong_count(&owned), 1);
}

#[test]
fn dropping_in_mid_poll_cancels_it() {
    let cleaned = AtomicBool::new(false);
    {
        let mut future = pin!(preemptible(async { on_cancel(|| cleaned.store(true, Relaxed), pause) }, Duration::MAX));
        assert!(poll_once(&mut future, Waker::noop()).is_pending());
        assert!(!cleaned.load(Relaxed));
    }
    assert!(cleaned.load(Relaxed));
}
