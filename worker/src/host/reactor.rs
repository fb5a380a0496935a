//! The noodle's executor: one thread, no descriptors, and nothing that a rollback can't undo.
//!
//! All waiting is for the gateway or the clock. Whatever waits leaves its waker here, and any news wakes them all;
//! a call waits for few things at once. Beside the future being blocked on run *tasks*, which send bodies.

use super::exchange;
use crate::noodle::port::{self, Pause};
use isolation::clock;
use std::cell::{Cell, RefCell};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

type Task = Pin<Box<dyn Future<Output = ()>>>;

struct Reactor {
    /// Counts wake-ups. One waker serves every future, nested ones included, and each notes the count that it has seen.
    wakes: Cell<u64>,
    tasks_saw: Cell<u64>,
    tasks: RefCell<Vec<Task>>,
    waiters: RefCell<Vec<Waker>>,
    earliest: Cell<u64>,
}

thread_local! {
    // Never dropped, so that first using it registers no destructor.
    static REACTOR: std::mem::ManuallyDrop<Reactor> = const {
        std::mem::ManuallyDrop::new(Reactor {
            wakes: Cell::new(0),
            tasks_saw: Cell::new(0),
            tasks: RefCell::new(Vec::new()),
            waiters: RefCell::new(Vec::new()),
            earliest: Cell::new(u64::MAX),
        })
    };
}

/// The future waits for something that nothing can bring about.
#[derive(Debug, thiserror::Error)]
#[error("the function waits for something that can never happen, such as room in a body that it hasn't sent yet")]
pub struct Stuck;

/// Runs a future, and the tasks, pausing the call while they all wait.
#[inline]
pub fn block_on<F: Future>(future: F) -> Result<F::Output, Stuck> {
    let mut future = pin!(future);
    loop {
        let seen = wakes();
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker())) {
            return Ok(value);
        }
        run_tasks();
        if wakes() == seen {
            wait()?;
        }
    }
}

fn wait() -> Result<(), Stuck> {
    let (is_hopeless, earliest) = REACTOR.with(|reactor| (reactor.waiters.borrow().is_empty(), reactor.earliest.get()));
    if is_hopeless {
        return Err(Stuck);
    }
    port::pause(Pause::Event(earliest));
    catch_up();
    Ok(())
}

/// Takes in the gateway's events and looks at the clock, without waiting.
pub fn catch_up() {
    let earliest = REACTOR.with(|reactor| reactor.earliest.get());
    if exchange::receive() || (earliest != u64::MAX && clock::now() >= earliest) {
        wake_all();
    }
}

/// Wakes all that wait. Those that still care will say so again.
pub fn wake_all() {
    REACTOR.with(|reactor| {
        reactor.earliest.set(u64::MAX);
        reactor.waiters.take().into_iter().for_each(Waker::wake);
    });
}

/// Has the current future woken when the gateway sends anything, or the monotonic clock reaches `deadline`.
pub fn wait_for_news<T>(context: &Context<'_>, deadline: u64) -> Poll<T> {
    REACTOR.with(|reactor| {
        reactor.earliest.set(reactor.earliest.get().min(deadline));
        let mut waiters = reactor.waiters.borrow_mut();
        // A guest that polls in a loop would otherwise add a waker each time round.
        if !waiters.iter().rev().take(16).any(|waiter| waiter.will_wake(context.waker())) {
            waiters.push(context.waker().clone());
        }
    });
    Poll::Pending
}

/// Adds a task. A task must not add another.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    REACTOR.with(|reactor| reactor.tasks.borrow_mut().push(Box::pin(task)));
    note_wake(std::ptr::null());
}

/// Polls the tasks until none has been woken.
#[inline]
pub fn run_tasks() {
    REACTOR.with(|reactor| {
        while reactor.tasks_saw.replace(reactor.wakes.get()) != reactor.wakes.get() {
            let waker = waker();
            reactor
                .tasks
                .borrow_mut()
                .retain_mut(|task| task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        }
    });
}

#[inline]
fn wakes() -> u64 {
    REACTOR.with(|reactor| reactor.wakes.get())
}

fn note_wake(_: *const ()) {
    REACTOR.with(|reactor| reactor.wakes.set(reactor.wakes.get() + 1));
}

#[inline]
fn waker() -> Waker {
    static TABLE: RawWakerVTable =
        RawWakerVTable::new(|data| RawWaker::new(data, &TABLE), note_wake, note_wake, |_| {});
    // SAFETY: the waker has no data, and its functions only touch the calling thread's counter.
    unsafe { Waker::new(std::ptr::null(), &TABLE) }
}
