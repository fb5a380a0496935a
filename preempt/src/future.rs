//! Futures that can't hog their executor.

use crate::call::{Continuation, Linger, launch};
use crate::switch::uninterruptible;
use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// A future whose every `poll` returns within a quantum, however long the wrapped future computes. A poll that is cut
/// short wakes its own task, and carries on when the executor next gets to it.
///
/// It isn't `Send`, so on tokio it runs under `spawn_local`. Dropping it between the wrapped future's polls drops that
/// future. Dropping it in the middle of one cancels the poll and leaks the future, which may be half changed.
pub struct Preemptible<'a, F: Future> {
    state: State<'a, F>,
    quantum: Duration,
}

/// The wrapped future comes back with the result of each poll, so a cancelled poll takes it along.
type Polled<F> = (Pin<Box<F>>, Poll<<F as Future>::Output>);

enum State<'a, F: Future> {
    Between(Pin<Box<F>>),
    /// With the waker that the unfinished poll was given, which must outlive it.
    Within(Continuation<'a, Polled<F>>, Rc<Waker>),
    Finished,
}

impl<'a, F: Future + 'a> Preemptible<'a, F> {
    /// # Safety
    /// Each poll of `future` is a call, under the contract of [`launch`]. An executor keeps its state in thread-locals
    /// and locks, so create and await its timers, sockets and channels inside [`uninterrupted`].
    pub unsafe fn new(future: F, quantum: Duration) -> Self {
        // With a zero timeout no poll would ever begin.
        Preemptible { state: State::Between(Box::pin(future)), quantum: quantum.max(Duration::from_nanos(1)) }
    }
}

impl<F: Future> Unpin for Preemptible<'_, F> {}

impl<'a, F: Future + 'a> Future for Preemptible<'a, F> {
    type Output = F::Output;

    /// # Panics
    /// If the wrapped future does, or the kernel refuses a stack or a timer.
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let (linger, waker) = match mem::replace(&mut self.state, State::Finished) {
            State::Between(mut future) => {
                let waker = Rc::new(context.waker().clone());
                let lent = Rc::as_ptr(&waker);
                let poll = move || {
                    // SAFETY: the waker is kept for as long as this call is.
                    let poll = future.as_mut().poll(&mut Context::from_waker(unsafe { &*lent }));
                    (future, poll)
                };
                // SAFETY: the promise made to `new`.
                (unsafe { launch(poll, self.quantum) }.expect("no stack or timer for a preemptible future"), waker)
            }
            State::Within(poll, waker) => (poll.resume(self.quantum), waker),
            State::Finished => panic!("a preemptible future was polled after it finished"),
        };
        match linger {
            Linger::Completion((_, Poll::Ready(output))) => return Poll::Ready(output),
            Linger::Completion((future, Poll::Pending)) => {
                self.state = State::Between(future);
                // The future is waiting on the waker from the start of its poll. Another poll gives it the new one.
                if !waker.will_wake(context.waker()) {
                    context.waker().wake_by_ref();
                }
            }
            Linger::Continuation(poll) => {
                self.state = State::Within(poll, waker);
                context.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }
}

/// Awaits `future` with each poll an uninterruptible section. Give it an `async` block, so that what the block awaits is
/// created and dropped in a section too.
pub async fn uninterrupted<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|context| uninterruptible(|| future.as_mut().poll(context))).await
}
