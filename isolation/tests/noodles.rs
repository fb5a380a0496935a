//! Mapping policies and shared domains, seen from inside real noodles.

use linguine_isolation::domain::Domain;
use linguine_isolation::noodle::{Keep, Link, Noodle, Nursery, Policy, Task};
use linguine_isolation::{Access, Mapping, PAGE, Shared};
use rustix::mm::{Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags, madvise, mmap, mprotect, mremap};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

fn nursery(policy: Policy) -> Nursery {
    // SAFETY: the system allocator. A task that strays does so on purpose, and dies of it.
    unsafe { Nursery::new(&policy) }.unwrap()
}

fn pages(count: usize, fill: u8) -> Mapping {
    let memory = Mapping::private(count * PAGE).unwrap();
    // SAFETY: the mapping is ours.
    unsafe { (memory.range().start as *mut u8).write_bytes(fill, count * PAGE) };
    memory
}

fn read_only(memory: Mapping) -> Mapping {
    // SAFETY: the mapping is ours.
    unsafe { mprotect(memory.range().start as *mut _, memory.range().len(), MprotectFlags::READ) }.unwrap();
    memory
}

fn page(memory: &Mapping, index: usize) -> Range<usize> {
    memory.range().start + index * PAGE..memory.range().start + (index + 1) * PAGE
}

fn address(link: &Link) -> io::Result<*mut u8> {
    let mut bytes = [0; 8];
    link.receive(&mut bytes)?;
    Ok(usize::from_ne_bytes(bytes) as *mut u8)
}

// SAFETY: a fault ends only the noodle.
const PEEK: Task = |link| link.send(&[unsafe { address(link)?.read_volatile() }]);
const POKE: Task = |link| {
    // SAFETY: as above.
    unsafe { address(link)?.write_volatile(99) };
    link.send(&[99])
};

/// The task's one-byte answer, or `None` if it died of a fault.
fn outcome(noodle: Noodle) -> Option<u8> {
    let answer = noodle.link().receive(&mut [0]).unwrap().first().copied();
    let status = noodle.join().unwrap();
    assert!(if answer.is_some() { status.success() } else { status.signal() == Some(libc::SIGSEGV) }, "{status}");
    answer
}

fn at(nursery: &mut Nursery, task: Task, address: usize) -> Option<u8> {
    let noodle = nursery.start(task).unwrap();
    noodle.link().send(&address.to_ne_bytes()).unwrap();
    outcome(noodle)
}

#[test]
fn each_policy_keeps_exactly_its_kinds_of_mapping() {
    static STATIC: AtomicU8 = AtomicU8::new(1);
    thread_local!(static LOCAL: AtomicU8 = const { AtomicU8::new(1) });
    let (heap, stack, private, constant) =
        (Box::new(1u8), std::hint::black_box([1u8]), pages(1, 1), read_only(pages(1, 1)));
    let (shared, _file) = Shared::create(PAGE).unwrap();
    shared.write(0, &[1]);
    let writable =
        [&raw const *heap, stack.as_ptr(), STATIC.as_ptr(), LOCAL.with(AtomicU8::as_ptr)].map(|at| at as usize);
    for (keep, expected) in [
        (Keep::All, [true, true, true]),
        (Keep::NoPrivateWritable, [false, true, true]),
        (Keep::SharedOnly, [false, false, true]),
        (Keep::None, [false, false, false]),
    ] {
        let mut nursery = nursery(Policy::new(keep));
        let mut sees = |address| at(&mut nursery, PEEK, address) == Some(1);
        assert_eq!(
            [private.range(), constant.range(), shared.range()].map(|pages| sees(pages.start)),
            expected,
            "{keep:?}"
        );
        assert_eq!(writable.map(sees), [keep == Keep::All; 4], "{keep:?}");
    }
}

#[test]
fn exceptions_apply_to_single_pages_and_exclusion_wins() {
    let memory = pages(4, 7);
    let seen = |policy| {
        let mut nursery = nursery(policy);
        [0, 1, 2, 3].map(|index| at(&mut nursery, PEEK, page(&memory, index).start))
    };
    assert_eq!(seen(Policy::new(Keep::All).exclude(page(&memory, 1))), [Some(7), None, Some(7), Some(7)]);
    let middle = page(&memory, 1).start..page(&memory, 2).end;
    assert_eq!(seen(Policy::new(Keep::None).exclude(page(&memory, 2)).include(middle)), [None, Some(7), None, None]);
}

#[test]
fn a_range_that_is_not_whole_pages_is_refused() {
    // SAFETY: no task is started.
    let error = unsafe { Nursery::new(&Policy::new(Keep::All).exclude(PAGE..PAGE + 32)) }.unwrap_err();
    assert!(error.to_string().contains("whole pages"), "{error}");
}

#[test]
fn a_policy_that_excludes_the_program_itself_is_an_error() {
    let code = nursery as *const () as usize / PAGE * PAGE;
    let around = code - (1 << 30)..code + (1 << 30);
    // SAFETY: no task is started.
    let error = unsafe { Nursery::new(&Policy::new(Keep::All).exclude(around)) }.unwrap_err();
    assert!(error.to_string().contains("own code"), "{error}");
}

#[test]
fn writes_reach_the_caller_through_shared_mappings_only() {
    let (private, (shared, _file)) = (pages(1, 1), Shared::create(PAGE).unwrap());
    let mut nursery = nursery(Policy::new(Keep::All));
    assert_eq!([private.range(), shared.range()].map(|pages| at(&mut nursery, POKE, pages.start)), [Some(99); 2]);
    assert_eq!(shared.word(0).load(Relaxed), 99);
    assert_eq!(at(&mut nursery, PEEK, private.range().start), Some(1));
}

/// Tries each way to get write access to a page, and returns how many the kernel allowed.
fn ways_to_write(page: *mut u8) -> u8 {
    // SAFETY: only ever run in a noodle, on a page that nothing else there uses.
    let attempts = unsafe {
        [
            mprotect(page.cast(), PAGE, MprotectFlags::READ | MprotectFlags::WRITE).is_ok(),
            libc::syscall(libc::SYS_pkey_mprotect, page, PAGE, libc::PROT_READ | libc::PROT_WRITE, -1) == 0,
            madvise(page.cast(), PAGE, Advice::LinuxRemove).is_ok(),
            mremap(page.cast(), 0, PAGE, MremapFlags::MAYMOVE).is_ok(),
            libc::open(c"/proc/self/mem".as_ptr(), libc::O_RDWR) >= 0,
        ]
    };
    attempts.into_iter().map(u8::from).sum()
}

#[test]
fn permissions_never_rise() {
    let (constant, (shared, _file)) = (read_only(pages(1, 1)), Shared::create(PAGE).unwrap());
    shared.write(0, &[1]);
    let policy =
        Policy::new(Keep::All).downgrade(shared.range(), Access::Read).downgrade(constant.range(), Access::Write);
    let mut nursery = nursery(policy.downgrade(shared.range(), Access::Write));
    for address in [shared.range().start, constant.range().start] {
        assert_eq!(at(&mut nursery, |link| link.send(&[ways_to_write(self::address(link)?)]), address), Some(0));
        assert_eq!(at(&mut nursery, POKE, address), None);
        assert_eq!(at(&mut nursery, PEEK, address), Some(1));
    }
}

#[test]
fn a_noodle_holds_no_descriptor_but_its_link_and_the_standard_three() {
    let _open = std::fs::File::open("/dev/null").unwrap();
    let mut nursery = nursery(Policy::new(Keep::None));
    let _sibling = nursery.start(PEEK).unwrap();
    // SAFETY: closing is the probe, and the link is spared.
    let count: Task = |link| unsafe {
        let own = std::os::fd::AsRawFd::as_raw_fd(&link.as_fd());
        link.send(&[(0..4096).filter(|fd| *fd != own && libc::close(*fd) == 0).count() as u8])
    };
    assert_eq!(outcome(nursery.start(count).unwrap()), Some(3));
}

#[test]
fn a_noodle_that_keeps_everything_can_allocate_and_panic() {
    let mut nursery = nursery(Policy::new(Keep::All));
    let allocate: Task =
        |link| link.send(&[(0..100_000).map(|i| i.to_string()).collect::<Vec<_>>()[99_999].len() as u8]);
    assert_eq!(outcome(nursery.start(allocate).unwrap()), Some(5));
    let code = |noodle: Noodle| noodle.join().unwrap().code();
    assert_eq!(code(nursery.start(|_| std::panic::resume_unwind(Box::new(()))).unwrap()), Some(101));
    assert_eq!(code(nursery.start(|_| Err(io::ErrorKind::Other.into())).unwrap()), Some(1));
}

#[test]
fn dropping_leaves_no_process_behind() {
    let children = || std::fs::read_to_string("/proc/thread-self/children").unwrap();
    let mut nursery = nursery(Policy::new(Keep::None));
    let waiting = nursery.start(PEEK).unwrap();
    assert_ne!(children(), "");
    drop((nursery, waiting));
    assert_eq!(children(), "");
}

/// Opens a grant. Then for each message `[byte]` it tries to write that byte, and answers with the byte that it found.
const HOLDER: Task = |link| {
    let view = link.receive_grant()?.open()?;
    while let &[byte] = link.receive(&mut [0])? {
        let mut found = [0];
        view.read(0, &mut found);
        let _ = view.write(0, &[byte]);
        link.send(&found)?;
    }
    Ok(())
};

fn holding(nursery: &mut Nursery, task: Task, domain: &Domain, access: Access) -> Noodle {
    let noodle = nursery.start(task).unwrap();
    noodle.link().send_grant(&domain.grant(access).unwrap()).unwrap();
    noodle
}

fn exchange(holder: &Noodle, byte: u8) -> u8 {
    holder.link().send(&[byte]).unwrap();
    holder.link().receive(&mut [0]).unwrap()[0]
}

fn first_byte(domain: &Domain) -> u8 {
    let mut byte = [0];
    domain.view().read(0, &mut byte);
    byte[0]
}

#[test]
fn grants_need_not_be_mutual() {
    let (domain, mut nursery) = (Domain::new(100).unwrap(), nursery(Policy::new(Keep::None)));
    let [reader, writer] = [Access::Read, Access::Write].map(|access| holding(&mut nursery, HOLDER, &domain, access));
    domain.view().write(0, &[1]).unwrap();
    assert_eq!([exchange(&reader, 2), exchange(&writer, 3), exchange(&reader, 4), first_byte(&domain)], [1, 1, 3, 3]);
}

#[test]
fn a_domain_is_not_inherited_without_a_grant() {
    let domain = Domain::new(PAGE).unwrap();
    domain.view().write(0, &[1]).unwrap();
    assert_ne!(at(&mut nursery(Policy::new(Keep::All)), PEEK, domain.view().range().start), Some(1));
}

#[test]
fn page_tables_enforce_a_read_grant() {
    let (domain, mut nursery) = (Domain::new(PAGE).unwrap(), nursery(Policy::new(Keep::None)));
    let ask_kernel: Task = |link| {
        let grant = link.receive_grant()?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address.
        let mapped = unsafe { mmap(std::ptr::null_mut(), PAGE, access, MapFlags::SHARED, &grant, 0) };
        let allowed = u8::from(mapped.is_ok()) + u8::from(rustix::io::write(&grant, &[1]).is_ok());
        let view = grant.open()?;
        link.send(&[allowed + ways_to_write(view.range().start as *mut u8)])
    };
    let store: Task = |link| {
        let view = link.receive_grant()?.open()?;
        // SAFETY: a fault ends only the noodle.
        unsafe { (view.range().start as *mut u8).write_volatile(1) };
        link.send(&[1])
    };
    assert_eq!(outcome(holding(&mut nursery, ask_kernel, &domain, Access::Read)), Some(0));
    assert_eq!(outcome(holding(&mut nursery, store, &domain, Access::Read)), None);
    assert_eq!(first_byte(&domain), 0);
    assert_eq!(outcome(holding(&mut nursery, ask_kernel, &domain, Access::Write)), Some(2));
    assert_eq!(outcome(holding(&mut nursery, store, &domain, Access::Write)), Some(1));

    // Not even a holder that may call `mprotect`.
    let view = domain.grant(Access::Read).unwrap().open().unwrap();
    // SAFETY: the pages are the view's.
    assert!(unsafe { mprotect(view.range().start as *mut _, PAGE, MprotectFlags::WRITE) }.is_err());
}

#[test]
fn a_holder_passes_on_no_more_than_it_has() {
    let (domain, mut nursery) = (Domain::new(PAGE).unwrap(), nursery(Policy::new(Keep::None)));
    let pass_on: Task = |link| {
        let grant = link.receive_grant()?;
        link.send_grant(&grant.pass_on(Access::Read)?)?;
        link.send(&[grant.pass_on(Access::Write).is_ok().into()])
    };
    for (access, may_pass_write) in [(Access::Read, 0), (Access::Write, 1)] {
        let holder = holding(&mut nursery, pass_on, &domain, access);
        let passed = holder.link().receive_grant().unwrap();
        assert!(passed.open().unwrap().write(0, &[1]).is_err() && rustix::io::write(&passed, &[1]).is_err());
        assert_eq!(outcome(holder), Some(may_pass_write));
    }
}

#[test]
fn revoking_cuts_holders_off_and_keeps_the_contents() {
    let (mut domain, mut nursery) = (Domain::new(3 * PAGE).unwrap(), nursery(Policy::new(Keep::None)));
    let old = holding(&mut nursery, HOLDER, &domain, Access::Write);
    exchange(&old, 5);
    domain.view().write(3 * PAGE - 4, b"last").unwrap();
    domain.revoke().unwrap();
    let new = holding(&mut nursery, HOLDER, &domain, Access::Write);
    assert_eq!([exchange(&old, 6), exchange(&new, 7), exchange(&old, 8), first_byte(&domain)], [0, 5, 6, 7]);
    let mut last = [0; 4];
    domain.view().read(3 * PAGE - 4, &mut last);
    assert_eq!(&last, b"last");
}
