//! Launching, pausing, resuming and cancelling.

use linguine_preempt::{self as preempt, Continuation, Linger, Stack, on_cancel, pause, uninterruptible};
use std::alloc::System;
use std::arch::asm;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hint::{black_box, spin_loop};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[global_allocator]
static ALLOCATOR: preempt::Uninterruptible<System> = preempt::Uninterruptible(System);

const SHORT: Duration = Duration::from_micros(100);
const LONG: Duration = Duration::from_secs(600);

fn launch<'a, T>(f: impl FnOnce() -> T + 'a, timeout: Duration) -> Linger<'a, T> {
    // SAFETY: the tests' calls share only atomics and the wrapped allocator, except in sections or with no timer due.
    unsafe { preempt::launch(f, timeout) }.unwrap()
}

fn unfinished<T>(linger: Linger<'_, T>) -> Continuation<'_, T> {
    match linger {
        Linger::Continuation(call) => call,
        Linger::Completion(_) => panic!("the call finished"),
    }
}

/// The result, and how many times the call was resumed.
fn finish<T>(mut linger: Linger<'_, T>, timeout: Duration, mut between: impl FnMut()) -> (T, usize) {
    let mut resumes = 0;
    loop {
        match linger {
            Linger::Completion(value) => return (value, resumes),
            Linger::Continuation(call) => {
                between();
                resumes += 1;
                linger = call.resume(timeout);
            }
        }
    }
}

fn forever() {
    loop {
        spin_loop();
    }
}

fn spin_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

#[test]
fn a_call_runs_on_the_callers_thread_and_returns_its_result() {
    let (id, resumes) = finish(launch(|| std::thread::current().id(), LONG), LONG, || ());
    assert_eq!((id, resumes), (std::thread::current().id(), 0));
}

#[test]
fn a_runaway_is_stopped_no_sooner_than_its_timeout_even_by_an_earlier_calls_timer() {
    drop(launch(|| (), Duration::from_millis(1)));
    let start = Instant::now();
    let call = unfinished(launch(forever, Duration::from_millis(20)));
    assert!(start.elapsed() >= Duration::from_millis(20));
    assert!(!call.paused());
}

#[test]
fn a_short_timeout_is_kept_after_a_long_one() {
    drop(launch(|| (), LONG));
    unfinished(launch(forever, SHORT));
}

#[test]
fn a_call_without_a_limit_ignores_an_earlier_calls_timer() {
    drop(launch(|| (), SHORT));
    assert!(matches!(launch(|| spin_for(20 * SHORT), Duration::MAX), Linger::Completion(())));
}

#[test]
fn a_quieted_timer_interrupts_no_sleep_and_still_stops_a_runaway() {
    let is_interrupted = |quiet: fn()| {
        finish(launch(|| (), Duration::from_millis(200)), LONG, || ());
        quiet();
        // SAFETY: there are no descriptors to point to.
        unsafe { libc::poll(std::ptr::null_mut(), 0, 400) < 0 }
    };
    assert_eq!([is_interrupted(|| ()), is_interrupted(preempt::quiet_timer)], [true, false]);
    unfinished(launch(|| (preempt::quiet_timer(), forever()), SHORT));
}

#[test]
fn a_pause_is_told_from_a_timeout() {
    let call = unfinished(launch(|| (pause(), forever()), LONG));
    assert!(call.paused());
    assert!(!unfinished(call.resume(SHORT)).paused());
}

#[test]
fn a_zero_timeout_only_constructs_and_dropping_then_drops_the_function() {
    let ran = Rc::new(Cell::new(false));
    let held = ran.clone();
    let call = unfinished(launch(move || held.set(true), Duration::ZERO));
    drop(unfinished(call.resume(Duration::ZERO)));
    assert_eq!((ran.get(), Rc::strong_count(&ran)), (false, 1));
}

#[test]
fn the_shortest_timeout_still_makes_progress() {
    let tiny = Duration::from_nanos(1);
    let (sum, resumes) = finish(launch(|| (0..3_000_000u64).map(black_box).sum::<u64>(), tiny), tiny, || ());
    assert_eq!(sum, 4_499_998_500_000);
    assert!(resumes > 0);
}

#[test]
fn a_large_and_aligned_function_arrives_whole() {
    #[repr(align(256))]
    struct Block([u8; 10_000]);
    let block = Block([3; 10_000]);
    let call = launch(move || black_box(&block).0.iter().map(|&b| usize::from(b)).sum::<usize>(), Duration::ZERO);
    assert_eq!(finish(call, LONG, || ()).0, 30_000);
}

#[test]
fn a_panic_reaches_the_caller_and_the_thread_can_launch_again() {
    let call = unfinished(launch(|| (pause(), uninterruptible(|| std::panic::panic_any(7u8))), LONG));
    let panic = catch_unwind(AssertUnwindSafe(|| drop::<Linger<((), ())>>(call.resume(LONG)))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&7u8));
    unfinished(launch(forever, SHORT));
}

#[test]
fn a_call_is_not_left_while_it_unwinds() {
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            spin_for(20 * SHORT);
        }
    }
    let call = || {
        let _slow = Slow;
        std::panic::resume_unwind(Box::new(()))
    };
    let mut leaked = false;
    let result =
        catch_unwind(AssertUnwindSafe(|| finish(launch(call, SHORT), SHORT, || leaked |= std::thread::panicking())));
    assert!(result.is_err() && !leaked);
}

#[test]
fn calls_refuse_to_nest() {
    let panic = catch_unwind(|| drop(launch(|| drop(launch(|| (), LONG)), LONG))).unwrap_err();
    assert!(panic.downcast_ref::<&str>().unwrap().contains("can't launch or resume another"));
}

#[test]
fn a_timeout_waits_for_the_end_of_the_outermost_section() {
    let (ended, went_on) = (AtomicBool::new(false), AtomicBool::new(false));
    let call = || {
        uninterruptible(|| {
            pause();
            uninterruptible(|| spin_for(200 * SHORT));
            ended.store(true, Relaxed);
        });
        went_on.store(true, Relaxed);
    };
    let call = unfinished(unfinished(launch(call, LONG)).resume(SHORT));
    assert!(!call.paused() && ended.load(Relaxed) && !went_on.load(Relaxed));
}

#[test]
fn cancelling_inside_a_section_leaves_the_thread_and_the_stack_ready() {
    let mut stack = Stack::new(1 << 16).unwrap();
    let range = stack.range();
    for _ in 0..100 {
        // SAFETY: neither call shares or owns anything.
        unsafe {
            assert!(unfinished(preempt::launch_on(&mut stack, || uninterruptible(pause), LONG)).paused());
            let mut call = unfinished(preempt::launch_on(&mut stack, forever, SHORT));
            while call.registers().is_none() {
                call = unfinished(call.resume(SHORT));
            }
            assert!(range.contains(&call.registers().unwrap().stack));
        }
    }
}

#[test]
fn pausing_and_sections_are_harmless_outside_a_call() {
    for _ in 0..2 {
        assert_eq!(uninterruptible(|| on_cancel(|| panic!(), || (pause(), 5).1)), 5);
        assert_eq!(preempt::prepare_thread().unwrap(), preempt::prepare_thread().unwrap());
    }
}

#[test]
fn cancelling_runs_the_open_cleanups_innermost_first_and_no_destructor() {
    let log = RefCell::new(Vec::new());
    let note = |word| log.borrow_mut().push(word);
    let owned = Rc::new(());
    let call = |name| {
        let _held = owned.clone();
        on_cancel(|| note("closed"), pause);
        on_cancel(|| note("outer"), || on_cancel(|| note(name), || (pause(), pause())));
    };
    let start = |name| unfinished(unfinished(launch(move || call(name), LONG)).resume(LONG));
    let (first, second, third) = (start("first"), start("second"), start("third"));
    finish(third.resume(LONG), LONG, || ());
    drop(unfinished(first.resume(LONG)));
    drop(second);
    assert_eq!(*log.borrow(), ["first", "outer", "second", "outer"]);
    assert_eq!(Rc::strong_count(&owned), 3);
}

#[test]
fn errno_and_the_rounding_mode_are_each_sides_own() {
    fn set(errno: i32, mode: u32) {
        // SAFETY: `errno` is the thread's, and no arithmetic on floats runs in the changed mode.
        unsafe {
            *libc::__errno_location() = errno;
            asm!("ldmxcsr [{}]", in(reg) &mode);
        }
    }
    fn get() -> (i32, u32) {
        let mut mode = 0u32;
        // SAFETY: writes only the local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut mode) };
        (std::io::Error::last_os_error().raw_os_error().unwrap(), mode)
    }
    let stop = AtomicBool::new(false);
    let call = || {
        set(11, 0x3f80);
        pause();
        while !stop.load(Relaxed) {
            spin_loop()
        }
        get()
    };
    let call = unfinished(launch(call, Duration::ZERO));
    set(22, 0x5f80);
    let mut call = call.resume(LONG);
    for _ in 0..10 {
        assert_eq!(get(), (22, 0x5f80));
        call = unfinished(call).resume(SHORT);
    }
    stop.store(true, Relaxed);
    assert_eq!(finish(call, LONG, || ()).0, (11, 0x3f80));
    assert_eq!(get(), (22, 0x5f80));
    set(0, 0x1f80);
}

#[test]
fn many_threads_interleave_calls_that_allocate_and_use_vector_registers() {
    fn work(seed: u64, rounds: u64) -> (u64, [u64; 8]) {
        let mut map = BTreeMap::new();
        let mut lanes = [seed as f64; 8];
        for i in 0..rounds {
            map.insert((i * seed) % 509, vec![i; (i % 300) as usize]);
            for _ in 0..20 {
                lanes = std::array::from_fn(|lane| lanes[lane] * 0.999 + (lane as u64 + i) as f64);
            }
        }
        (map.values().flatten().sum(), lanes.map(f64::to_bits))
    }
    std::thread::scope(|scope| {
        for seed in 1..=8 {
            scope.spawn(move || {
                let (result, resumes) =
                    finish(launch(|| work(seed, 30_000), SHORT), SHORT, || _ = black_box(work(99, 20)));
                assert_eq!(result, work(seed, 30_000));
                assert!(resumes > 0);
            });
        }
    });
}

#[test]
fn a_blocked_system_call_is_preempted_and_restarted() {
    use std::io::{Read, Write};
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    let call = unfinished(launch(move || reader.read(&mut [0; 8]).unwrap(), 50 * SHORT));
    writer.write_all(b"abc").unwrap();
    assert_eq!(finish(call.resume(LONG), LONG, || ()).0, 3);
}

#[test]
fn a_call_is_not_left_while_on_the_alternate_signal_stack() {
    static HANDLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn slow(_: i32) {
        spin_for(50 * SHORT);
        HANDLED.store(true, Relaxed);
    }
    let stack = Stack::new(1 << 16).unwrap();
    let alternate = libc::stack_t { ss_sp: stack.range().start as *mut _, ss_flags: 0, ss_size: stack.range().len() };
    // SAFETY: the stack outlives its use, and the handler only reads the clock.
    unsafe {
        let (mut action, mut before): (libc::sigaction, libc::stack_t) = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (slow as *const () as usize, libc::SA_ONSTACK);
        libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
        libc::sigaltstack(&alternate, &mut before);
        let mut call = unfinished(launch(|| (libc::raise(libc::SIGUSR1), forever()), Duration::ZERO));
        while !HANDLED.load(Relaxed) {
            call = unfinished(call.resume(SHORT));
            assert!(call.registers().is_none_or(|at| !stack.range().contains(&at.stack)));
        }
        libc::sigaltstack(&before, std::ptr::null_mut());
    }
}

#[test]
fn the_child_of_a_fork_gets_a_timer_of_its_own() {
    let mut stack = Stack::new(1 << 16).unwrap();
    drop(launch(|| (), SHORT));
    // SAFETY: the child neither allocates nor locks, and the call owns nothing.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            let stopped = matches!(preempt::launch_on(&mut stack, forever, 2 * SHORT), Linger::Continuation(_));
            libc::_exit(i32::from(!stopped));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}

#[test]
fn a_thread_gives_back_its_timer_when_it_exits() {
    let has_timer = |tid| std::fs::read_to_string("/proc/self/timers").unwrap().contains(&format!("tid.{tid}\n"));
    let thread = std::thread::spawn(move || {
        preempt::prepare_thread().unwrap();
        // SAFETY: no arguments, no effects.
        let tid = unsafe { libc::gettid() };
        assert!(has_timer(tid));
        tid
    });
    let tid = thread.join().unwrap();
    // The kernel lists a timer whose thread has gone under the id that it had.
    assert!(!has_timer(tid));
}
