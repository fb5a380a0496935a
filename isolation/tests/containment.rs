//! What native code can do in a noodle's sandbox, and in an orbit.
//!
//! Each test forks a stand-in for a worker, confined as the real one is, and its noodles stand in for escaped guests.
//! They aim only at the test's own process and files. Run as root, each test is repeated as an ordinary user.

use libc::*;
use linguine_isolation::maps::Maps;
use linguine_isolation::noodle::{Keep, Nursery, Policy};
use linguine_isolation::orbit::{self, Need, Tower};
use linguine_isolation::ring::{CURSOR_BYTES, Consumer, Layout, Producer};
use linguine_isolation::sandbox::{self, Sandbox};
use linguine_isolation::{Bell, PAGE, Shared, clock, process, socket};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Gid, Pid, Uid, WaitId, WaitIdOptions, WaitOptions, waitid, waitpid};
use rustix::thread::CapabilitySet;
use std::ffi::{CStr, CString};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

const ORDINARY_USER: u32 = 54321;

fn fork(child: impl FnOnce() -> i32) -> u32 {
    // SAFETY: the children take no lock but the system allocator's, which survives a fork.
    unsafe { process::fork(child) }.unwrap()
}

fn wait(pid: u32) -> ExitStatus {
    ExitStatus::from_raw(waitpid(Pid::from_raw(pid as i32), WaitOptions::empty()).unwrap().unwrap().1.as_raw())
}

/// Runs `test` in a process of its own, as the current user and, if that is root, as another.
fn as_each_user(test: impl Fn()) {
    for switch in [false, true].into_iter().filter(|switch| !switch || rustix::process::geteuid().is_root()) {
        let (ours, theirs) = socket::pair().unwrap();
        let status = wait(fork(|| {
            if switch {
                let (user, group) = (Uid::from_raw(ORDINARY_USER), Gid::from_raw(ORDINARY_USER));
                rustix::thread::set_thread_res_gid(group, group, group).unwrap();
                rustix::thread::set_thread_res_uid(user, user, user).unwrap();
                rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable).unwrap();
            }
            // The test harness's capture of a panic's message stays in this process.
            let Err(panic) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&test)) else { return 0 };
            let _ = socket::send(&theirs, panic.downcast_ref::<String>().map_or("?", String::as_str).as_bytes(), &[]);
            1
        }));
        rustix::net::shutdown(&theirs, rustix::net::Shutdown::Both).unwrap();
        let message = socket::receive(&ours, &mut [0; 4096]).unwrap().0.escape_ascii().to_string();
        assert!(status.success(), "{status} (as an ordinary user: {switch}): {message}");
    }
}

struct Worker {
    tower: Tower,
    filters: [Sandbox; 2],
    /// The results of the orbits that have landed.
    landed: Vec<Vec<u8>>,
}

impl Worker {
    fn new(lifetime: Duration) -> Worker {
        sandbox::confine().unwrap();
        let tower = Tower::new(lifetime).unwrap();
        let filters = [Sandbox::for_noodle(Some(&tower)).unwrap(), Sandbox::after_snapshot().unwrap()];
        Worker { tower, filters, landed: Vec::new() }
    }

    /// Runs a noodle under the first `filters` filters, until it and its orbits have ended.
    fn run(&mut self, filters: usize, noodle: impl FnOnce() -> i32) -> ExitStatus {
        let children = process::watch_children().unwrap();
        let pid = fork(|| {
            self.filters[..filters].iter().for_each(|filter| filter.enter().unwrap());
            noodle()
        });
        let mut status = None;
        loop {
            while let Some(child) = process::reap() {
                if child.pid == pid {
                    status = Some(child.status);
                } else if let Some(landing) = self.tower.land(child) {
                    assert_eq!(landing.noodle, pid);
                    self.landed.push(socket::receive(&landing.result, &mut [0; 64]).unwrap().0.to_vec());
                }
            }
            let timeout = self.tower.enforce(|child| child == pid).map(|left| Timespec::try_from(left).unwrap());
            if let (Some(status), None) = (status, timeout) {
                return status;
            }
            let mut watched = [PollFd::new(&self.tower, PollFlags::IN), PollFd::new(&children, PollFlags::IN)];
            poll(&mut watched, timeout.as_ref()).unwrap();
            if !watched[0].revents().is_empty() {
                self.tower.answer(|child| child == pid);
            }
            let _ = rustix::io::read(&children, &mut [0; 128]);
        }
    }
}

const PATIENT: Duration = Duration::from_secs(60);

fn call(number: c_long, [a, b, c, d, e]: [c_long; 5]) -> c_long {
    // SAFETY: only ever in a process that is about to end, with arguments that point to nothing but its own locals.
    unsafe { syscall(number, a, b, c, d, e, 0) }
}

/// Ways to reach the process `parent`, the file at `path`, or a socket.
fn attempts(parent: u32, path: &CStr) -> Vec<(&'static str, c_long, [c_long; 5])> {
    let (parent, path, cwd) = (c_long::from(parent), path.as_ptr() as c_long, AT_FDCWD.into());
    let parents_clock = (!parent << 3) | 2;
    let map = |flags: c_int| [0, PAGE as c_long, PROT_WRITE.into(), (flags | MAP_ANONYMOUS).into(), -1];
    vec![
        ("signal", SYS_kill, [parent, 0, 0, 0, 0]),
        ("signal a thread", SYS_tgkill, [parent, parent, 0, 0, 0]),
        ("queue a signal", SYS_rt_sigqueueinfo, [parent, 0, 0, 0, 0]),
        ("hold a process", SYS_pidfd_open, [parent, 0, 0, 0, 0]),
        ("trace", SYS_ptrace, [PTRACE_SEIZE.into(), parent, 0, 0, 0]),
        ("be traced", SYS_ptrace, [PTRACE_TRACEME.into(), 0, 0, 0, 0]),
        ("be dumped", SYS_prctl, [PR_SET_DUMPABLE.into(), 1, 0, 0, 0]),
        ("outlive its worker", SYS_prctl, [PR_SET_PDEATHSIG.into(), 0, 0, 0, 0]),
        ("leave its group", SYS_setsid, [0; 5]),
        ("read memory", SYS_process_vm_readv, [parent, 0, 0, 0, 0]),
        ("write memory", SYS_process_vm_writev, [parent, 0, 0, 0, 0]),
        ("read a clock", SYS_clock_gettime, [parents_clock, 0, 0, 0, 0]),
        ("renice", SYS_setpriority, [PRIO_PROCESS.into(), parent, 1, 0, 0]),
        ("reschedule", SYS_sched_setattr, [parent, 0, 0, 0, 0]),
        ("pin", SYS_sched_setaffinity, [parent, 0, 0, 0, 0]),
        ("limit", SYS_prlimit64, [parent, RLIMIT_DATA.into(), 0, 0, 0]),
        ("open", SYS_open, [path, 0, 0, 0, 0]),
        ("open", SYS_openat, [cwd, path, 0, 0, 0]),
        ("look up", SYS_statx, [cwd, path, 0, 0, 0]),
        ("delete", SYS_unlink, [path, 0, 0, 0, 0]),
        ("exec", SYS_execve, [path, 0, 0, 0, 0]),
        ("make a socket", SYS_socket, [AF_UNIX.into(), SOCK_STREAM.into(), 0, 0, 0]),
        ("make a ring", SYS_io_uring_setup, [0; 5]),
        ("make a file", SYS_memfd_create, [path, 0, 0, 0, 0]),
        ("fork", SYS_fork, [0; 5]),
        ("fork", SYS_clone, [SIGCHLD.into(), 0, 0, 0, 0]),
        ("fork", SYS_clone3, [0; 5]),
        ("start a thread", SYS_clone, [(CLONE_VM | CLONE_SIGHAND | CLONE_THREAD).into(), 0, 0, 0, 0]),
        ("make a namespace", SYS_unshare, [CLONE_NEWUSER.into(), 0, 0, 0, 0]),
        ("block its timer", SYS_rt_sigprocmask, [SIG_BLOCK.into(), 0, 0, 8, 0]),
        ("handle SIGSYS", SYS_rt_sigaction, [SIGSYS.into(), 0, 0, 8, 0]),
        ("remap", SYS_mremap, [0; 5]),
        ("use the x32 numbers", SYS_kill | 0x4000_0000, [parent, 0, 0, 0, 0]),
        ("map shared memory", SYS_mmap, map(MAP_SHARED)),
        ("map a stack", SYS_mmap, map(MAP_PRIVATE | MAP_GROWSDOWN)),
        ("map reserved huge pages", SYS_mmap, map(MAP_PRIVATE | MAP_HUGETLB)),
    ]
}

#[test]
fn a_noodle_dies_on_reaching_for_a_process_a_file_or_a_socket() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = CString::new(file.path().to_str().unwrap()).unwrap();
    as_each_user(|| {
        let attempts = attempts(std::process::id(), &path);
        sandbox::accept_loan().unwrap();
        let mut worker = Worker::new(PATIENT);
        for filters in [1, 2] {
            assert!(worker.run(filters, || call(SYS_sched_yield, [0; 5]) as i32).success());
            for (name, number, arguments) in attempts.iter().copied() {
                let status = worker.run(filters, || (call(number, arguments), 0).1);
                assert_eq!(status.signal(), Some(SIGSYS), "{name} ({number})");
            }
        }
    });
}

#[test]
fn no_handler_saves_a_noodle_from_a_forbidden_call() {
    extern "C" fn carry_on(_: c_int) {}
    as_each_user(|| {
        let attempts = attempts(std::process::id(), c"");
        // SAFETY: the handler does nothing.
        unsafe { signal(SIGSYS, carry_on as *const () as usize) };
        let mut worker = Worker::new(PATIENT);
        for (name, number, arguments) in attempts {
            let [before, after] = [1, 2].map(|filters| worker.run(filters, || (call(number, arguments), 0).1).signal());
            let is_lent = [SYS_openat, SYS_statx].contains(&number);
            assert_eq!([before, after], [Some(SIGSYS).filter(|_| !is_lent), Some(SIGSYS)], "{name}");
        }
    });
}

#[test]
fn a_sigsys_that_no_filter_raised_ends_the_process() {
    let status = wait(fork(|| {
        sandbox::accept_loan().unwrap();
        call(SYS_kill, [std::process::id().into(), SIGSYS.into(), 0, 0, 0]) as i32
    }));
    assert_eq!(status.code(), Some(128 + SIGSYS));
}

/// The number, from 1, of the first of this process's attempts that doesn't fail with `error`; or else 0.
fn first_not_refused(error: c_int, is_allowed: impl Fn(&str) -> bool) -> u8 {
    let is_refused = |(name, number, arguments): &(&str, c_long, _)| {
        is_allowed(name)
            || (call(*number, *arguments) < 0 && std::io::Error::last_os_error().raw_os_error() == Some(error))
    };
    let attempts = attempts(TEST.load(Relaxed), c"");
    attempts.iter().position(|attempt| !is_refused(attempt)).map_or(0, |index| index as u8 + 1)
}

/// The process that runs the test, which is the one to aim at.
static TEST: AtomicU32 = AtomicU32::new(0);

#[test]
fn a_job_is_refused_the_same_and_any_new_thread() {
    as_each_user(|| {
        TEST.store(std::process::id(), Relaxed);
        let status = wait(fork(|| {
            sandbox::confine().unwrap();
            Sandbox::for_job().unwrap().enter_with_all_threads().unwrap();
            first_not_refused(ENOSYS, |name| name == "block its timer").into()
        }));
        assert_eq!(status.code(), Some(0), "the number of the attempt that wasn't refused");
    });
}

#[test]
fn a_nurserys_noodle_has_no_privilege_and_is_refused_the_same_but_for_mapping() {
    as_each_user(|| {
        TEST.store(std::process::id(), Relaxed);
        // SAFETY: the system allocator, and the policy keeps all memory.
        let mut nursery = unsafe { Nursery::new(&Policy::new(Keep::All)) }.unwrap();
        let noodle =
            nursery.start(|link| link.send(&[first_not_refused(EPERM, |name| name.starts_with("map "))])).unwrap();
        assert_eq!(noodle.link().receive(&mut [0]).unwrap(), [0], "the number of the attempt that wasn't refused");
        let children = std::fs::read_to_string("/proc/thread-self/children").unwrap();
        assert!(children.split_whitespace().count() >= 2, "the nursery and its noodle are this thread's children");
        for child in children.split_whitespace() {
            let status = std::fs::read_to_string(format!("/proc/{child}/status")).unwrap();
            assert!(!status.contains("Uid:\t0\t") && status.contains("CapPrm:\t0000000000000000"), "{status}");
        }
    });
}

#[test]
fn a_noodle_whose_calls_map_memory_gives_up_all_the_rest_at_its_snapshot() {
    as_each_user(|| {
        let mut worker = Worker::new(PATIENT);
        worker.filters[1] = Sandbox::after_snapshot_with_mapping().unwrap();
        let map = |access: c_int, flags: c_int| [0, PAGE as c_long, access.into(), (flags | MAP_ANONYMOUS).into(), -1];
        for (number, arguments, signal) in [
            (SYS_mmap, map(PROT_READ | PROT_WRITE, MAP_PRIVATE), None),
            (SYS_munmap, [0; 5], None),
            (SYS_mmap, map(PROT_READ | PROT_EXEC, MAP_PRIVATE), Some(SIGSYS)),
            (SYS_mmap, [0, PAGE as c_long, PROT_READ.into(), MAP_SHARED.into(), -1], Some(SIGSYS)),
            (SYS_mprotect, [0, 0, PROT_EXEC.into(), 0, 0], Some(SIGSYS)),
            (SYS_brk, [0; 5], Some(SIGSYS)),
            (SYS_close, [-1, 0, 0, 0, 0], Some(SIGSYS)),
            (SYS_seccomp, [SECCOMP_SET_MODE_FILTER.into(), 0, 0, 0, 0], Some(SIGSYS)),
        ] {
            let [before, after] = [1, 2].map(|filters| worker.run(filters, || (call(number, arguments), 0).1));
            assert_eq!((before.code(), after.signal()), (Some(0), signal), "call {number} with {arguments:?}");
        }
    });
}

#[test]
fn after_its_snapshot_a_noodle_can_map_nothing_and_make_no_code() {
    as_each_user(|| {
        let mut worker = Worker::new(PATIENT);
        let private = [0, PAGE as c_long, 0, (MAP_PRIVATE | MAP_ANONYMOUS).into(), -1];
        for (number, arguments) in
            [(SYS_mmap, private), (SYS_munmap, [0; 5]), (SYS_mprotect, [0, 0, PROT_EXEC.into(), 0, 0])]
        {
            let [before, after] = [1, 2].map(|filters| worker.run(filters, || (call(number, arguments), 0).1));
            assert_eq!((before.code(), after.signal()), (Some(0), Some(SIGSYS)), "call {number}");
        }
    });
}

#[test]
fn beneath_the_filter_there_is_no_privilege_and_no_way_to_a_file_or_the_parent() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_permissions(PermissionsExt::from_mode(0o666)).unwrap();
    let landlock = call(SYS_landlock_create_ruleset, [0, 0, 1, 0, 0]);
    as_each_user(|| {
        let parent = std::process::id();
        let network = || std::fs::read_link("/proc/self/ns/net").unwrap();
        let has_namespaces =
            wait(fork(|| call(SYS_unshare, [(CLONE_NEWUSER | CLONE_NEWNET).into(), 0, 0, 0, 0]) as i32)).success();
        let parents_network = network();
        let failures = wait(fork(|| {
            sandbox::confine().unwrap();
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let checks = [
                !status.contains("Uid:\t0\t"),
                ["CapEff:\t0000000000000000", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1"]
                    .iter()
                    .all(|line| status.contains(line)),
                call(SYS_prctl, [PR_GET_DUMPABLE.into(), 0, 0, 0, 0]) == 0,
                !has_namespaces || network() != parents_network,
                landlock < 1 || std::fs::read(file.path()).is_err(),
                landlock < 1 || std::fs::File::open(format!("/proc/{parent}/mem")).is_err(),
                landlock < 6 || call(SYS_kill, [parent.into(), 0, 0, 0, 0]) < 0,
            ];
            checks.iter().position(|held| !held).map_or(0, |index| index as i32 + 1)
        }));
        assert_eq!(failures.code(), Some(0), "the number of the check that failed");
    });
}

#[test]
fn a_root_that_may_not_make_namespaces_outright_still_becomes_nobody() {
    let pid = fork(|| {
        let mut sets = rustix::thread::capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::SYS_ADMIN);
        rustix::thread::set_capabilities(None, sets).unwrap();
        sandbox::confine().is_err().into()
    });
    // From inside a user namespace, any user looks like nobody.
    waitid(WaitId::Pid(Pid::from_raw(pid as i32).unwrap()), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(wait(pid).success());
    assert!(!status.contains("Uid:\t0\t") && status.contains("CapPrm:\t0000000000000000"), "{status}");
}

#[test]
fn neither_side_can_resize_shared_memory() {
    as_each_user(|| {
        let (_memory, file) = Shared::create(2 * PAGE).unwrap();
        for bytes in [0, PAGE, 3 * PAGE] {
            assert_eq!(rustix::fs::ftruncate(&file, bytes as u64), Err(rustix::io::Errno::PERM));
        }
    });
}

#[test]
fn a_rings_consumer_takes_no_shared_word_for_its_own_position() {
    let layout = Layout { cursors: 0, buffer: CURSOR_BYTES, capacity: 128 };
    let memory = Arc::new(Shared::create(PAGE).unwrap().0);
    let (mut producer, mut consumer) = (Producer::new(memory.clone(), layout), Consumer::new(memory.clone(), layout));
    assert_eq!((producer.push(&[b"frame"]), producer.publish(), consumer.is_ready()), (Ok(true), true, true));
    consumer.pop().unwrap();
    memory.word(CURSOR_BYTES / 2).store(0, Relaxed);
    assert!(!consumer.is_ready());
}

#[test]
fn a_list_of_mappings_is_never_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    // In a child, so that no other test meets this mapping, whose line is longer than a page.
    let status = wait(fork(|| {
        let mut path = folder.path().to_owned();
        while path.as_os_str().len() < 4050 {
            path.push("d".repeat(30));
        }
        std::fs::create_dir_all(&path).unwrap();
        let file = std::fs::File::create_new(path.join("f")).unwrap();
        file.set_len(PAGE as u64).unwrap();
        let _mapped = Shared::open(&file).unwrap();
        Maps::open().unwrap().read().err().and_then(|error| error.raw_os_error()).unwrap_or(0)
    }));
    assert_eq!(status.code(), Some(ENAMETOOLONG));
}

fn launch<R: AsRef<[u8]>>(need: Need, task: impl FnOnce() -> R) -> std::io::Result<orbit::Orbit> {
    // SAFETY: only ever in a noodle of a `Worker`.
    unsafe { orbit::launch_awaited(need, task) }
}

/// An orbit's result can arrive before the tower has reaped it.
fn launch_when_clear<R: AsRef<[u8]>>(task: impl Fn() -> R) -> orbit::Orbit {
    loop {
        match launch(Need::Urgent, &task) {
            Ok(orbit) => return orbit,
            Err(_) => Bell(&0.into()).sleep(Some(clock::now() + 5_000_000), || false),
        }
    }
}

fn forever() -> [u8; 0] {
    loop {
        Bell(&0.into()).sleep(None, || false);
    }
}

#[test]
fn an_orbit_sees_the_memory_of_its_launch_and_changes_none() {
    static VALUE: AtomicU8 = AtomicU8::new(0);
    as_each_user(|| {
        let mut worker = Worker::new(PATIENT);
        let waiting = || {
            VALUE.store(1, Relaxed);
            let orbit = launch(Need::Routine, || [VALUE.swap(9, Relaxed)]).unwrap();
            VALUE.fetch_add(1, Relaxed);
            i32::from(orbit.wait(&mut [0]).unwrap() != [1] || VALUE.load(Relaxed) != 2)
        };
        let status = worker.run(2, waiting);
        assert!(status.success(), "{status}");
        // SAFETY: it is a noodle of a `Worker`.
        assert!(worker.run(2, || unsafe { orbit::launch(Need::Routine, || b"unawaited") }.is_err().into()).success());
        assert_eq!(worker.landed, [b"unawaited"]);
    });
}

#[test]
fn an_orbit_that_crashes_hangs_or_misbehaves_harms_nothing() {
    as_each_user(|| {
        let mut worker = Worker::new(Duration::from_millis(300));
        let (queue, _file) = Shared::create(PAGE).unwrap();
        let status = worker.run(0, || {
            queue.keep_from_children().unwrap();
            let tasks: [&dyn Fn() -> [u8; 0]; 2] = [&forever, &|| (queue.write(0, &[1]), []).1];
            i32::from(
                tasks.iter().any(|task| !launch_when_clear(|| [task().len() as u8]).wait(&mut [0]).unwrap().is_empty()),
            )
        });
        assert!(status.success(), "{status}");
        assert_eq!(queue.word(0).load(Relaxed), 0);
        let escape = || [call(SYS_socket, [AF_UNIX.into(), SOCK_STREAM.into(), 0, 0, 0]) as u8];
        assert!(worker.run(2, || launch_when_clear(escape).wait(&mut [0]).unwrap().len() as i32).success());
        let healthy = || (0..).find(|_| launch_when_clear(|| [7]).wait(&mut [0]).unwrap() == [7]).map_or(1, |_: u8| 0);
        assert!(worker.run(2, healthy).success());
    });
}

#[test]
fn one_orbit_runs_at_a_time_and_none_launches_another() {
    as_each_user(|| {
        let mut worker = Worker::new(PATIENT);
        let (gate, _file) = Shared::create(PAGE).unwrap();
        let status = worker.run(2, || {
            let task = || {
                while gate.word(0).load(Relaxed) == 0 {
                    rustix::thread::sched_yield();
                }
                gate.word(8).store(1 + u64::from(launch(Need::Urgent, || [0]).is_ok()), Relaxed);
                [0]
            };
            let first = launch(Need::Urgent, task).unwrap();
            let more = (0..20).filter(|_| launch(Need::Urgent, || [0]).is_ok()).count();
            gate.word(0).store(1, Relaxed);
            first.wait(&mut [0]).map_or(99, |_| more as i32)
        });
        assert_eq!((status.code(), gate.word(8).load(Relaxed)), (Some(0), 1));
    });
}

#[test]
fn orbits_are_refused_once_they_have_had_their_share_and_routine_ones_first() {
    as_each_user(|| {
        let mut worker = Worker::new(PATIENT);
        let burn = |millis: i64| {
            move || {
                let mut used = timespec { tv_sec: 0, tv_nsec: 0 };
                while used.tv_sec == 0 && used.tv_nsec < millis * 1_000_000 {
                    call(SYS_clock_gettime, [CLOCK_THREAD_CPUTIME_ID.into(), &raw mut used as c_long, 0, 0, 0]);
                }
                [1]
            }
        };
        let attempts = [(Need::Routine, 75), (Need::Routine, 0), (Need::Urgent, 75), (Need::Urgent, 0)];
        let granted =
            attempts.map(|(need, millis)| worker.run(2, || launch(need, burn(millis)).is_err().into()).success());
        assert_eq!(granted, [true, false, true, false]);
    });
}

#[test]
fn without_a_tower_a_noodle_cannot_launch() {
    let sandbox = Sandbox::for_noodle(None).unwrap();
    let status = wait(fork(|| (sandbox.enter().unwrap(), launch(Need::Urgent, || [0]).is_ok().into()).1));
    assert_eq!(status.signal(), Some(SIGSYS));
}
