//! A noodle's life: enter the sandbox, load one function, take a snapshot, then serve a call and roll back, for ever.

mod memory;
mod orbits;
pub mod port;
mod supervisor;

use crate::guest::{Function, Instance, Runtime};
use crate::host::{self, Host};
use anyhow::{Context, Result};
use isolation::maps::Maps;
use isolation::sandbox::Sandbox;
use isolation::{Shared, heap, process, socket};
use memory::Memory;
use orbits::Orbits;
use port::Port;
use protocol::channel::NoodleEnd;
use protocol::{Call, Ending, Load, Up, Voice};
use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};
use supervisor::Supervisor;

/// The heap that loading takes, beyond what the memory limit gives a call.
const LOADING_BYTES: usize = 32 << 20;

/// What a worker prepares once for all of its noodles.
pub struct Inheritance {
    pub runtime: Runtime,
    pub sandbox: Sandbox,
    pub after_snapshot: Sandbox,
    /// For a function that is instantiated in every call.
    pub after_snapshot_with_mapping: Sandbox,
    pub offers_orbits: bool,
}

/// Runs in a fresh clone of the worker. Returns the exit code.
pub fn run(inheritance: &Inheritance, descriptors: [OwnedFd; 3]) -> i32 {
    // There is nobody to tell but the gateway, which sees the exit.
    live(inheritance, descriptors).map_or(1, |()| 0)
}

fn live(inheritance: &Inheritance, [memory, doorbell, setup]: [OwnedFd; 3]) -> Result<()> {
    rustix::thread::set_name(c"linguine-noodle")?;
    let memory = Shared::open(memory)?;
    memory.keep_from_children()?;
    let mut channel = NoodleEnd::new(memory);
    // SAFETY: the other descriptors belong to the worker's frames, which this process never returns to.
    unsafe { process::close_all_but(&[doorbell.as_fd(), setup.as_fd()]) }?;
    let maps = Maps::open()?;
    let timer = preempt::prepare_thread()?;
    let stack = preempt::Stack::new(crate::stacks::STACK_BYTES)?;
    let blank = host::Blank::new();
    inheritance.sandbox.enter()?;

    // Up to here it was a spare, which knew no tenant.
    let mut descriptors = socket::receive(&setup, &mut [0])?.1;
    let artifact = descriptors.pop().context("the gateway has no use for this noodle")?;
    host::map_shelves(descriptors)?;
    drop(setup);
    let (load, _): (Load, _) = channel.down.pop().ok().flatten().and_then(protocol::decode).context("no load")?;
    let kept = [timer, stack.range(), inheritance.runtime.stacks()];
    let mut port = Port::new(channel, doorbell, &load);
    // SAFETY: one thread, whose handlers allocate only when guest code has faulted. The port stays on this frame, and
    // is used only through `port::with` from here on.
    unsafe {
        heap::take_over(load.limits.memory as usize + LOADING_BYTES, || port::abandon(Ending::MemoryLimit))?;
        port::install(&raw mut port);
    }
    std::panic::set_hook(Box::new(|panic| port::abandon_for(&format!("the host failed: {panic}"))));

    let mut supervisor = Supervisor::new(stack, &load);
    let function = inheritance.runtime.load(artifact).unwrap_or_else(|cause| refuse(&format!("{cause:#}")));
    let program: &'static Program = Box::leak(Box::new(Program { function, load }));
    let instance = program.start(&mut supervisor, blank);
    let (mut memory, instance) = Memory::snapshot(maps, &kept, instance, &program.load.limits)?;
    instance.map_or(&inheritance.after_snapshot_with_mapping, |_| &inheritance.after_snapshot).enter()?;
    port::send(Up::Ready, &[]);
    serve(program, instance, &mut supervisor, &mut memory, Orbits::new(inheritance.offers_orbits))
}

/// A function with its settings.
struct Program {
    function: Function,
    load: Load,
}

impl Program {
    fn instantiate(&'static self, blank: host::Blank) -> wasmtime::Result<Instance> {
        self.function.instantiate(Host::new(blank, &self.load))
    }

    /// Instantiates the function for the snapshot, within limits.
    fn start(&'static self, supervisor: &mut Supervisor, blank: host::Blank) -> Instance {
        let limits = self.load.limits;
        let cpu = limits.start_cpu();
        let deadline = isolation::clock::after(isolation::clock::now(), limits.start_wall());
        let call = Call { deadline, tick: 10_000_000, patience: u64::MAX, ..Call::default() };
        const TOO_BIG: &str = "the function needs more than its memory limit to start";
        match supervisor.run(&call, cpu, None, || self.instantiate(blank)) {
            Ok(Ok(instance)) => instance,
            Ok(Err(_)) if port::with(|port| port.usage.refused) => refuse(TOO_BIG),
            Ok(Err(error)) => refuse(&format!("the function trapped as it started: {error:?}")),
            // These may have stopped it inside the allocator.
            Err(Ending::MemoryLimit) => refuse(TOO_BIG),
            Err(Ending::CpuLimit) => refuse("the function was still starting when its CPU time ran out"),
            Err(Ending::WallLimit) => refuse("the function was still starting when its wall time ran out"),
            Err(_) => refuse("the function trapped as it started"),
        }
    }
}

fn refuse(cause: &str) -> ! {
    port::send_text(Up::Refused, cause);
    port::with(Port::flush);
    process::exit(0)
}

fn serve(
    program: &'static Program,
    instance: Option<*mut Instance>,
    supervisor: &mut Supervisor,
    memory: &mut Memory,
    mut orbits: Orbits,
) -> Result<()> {
    loop {
        let frame = supervisor.next_call(memory)?;
        let (call, tail): (Call, _) = protocol::decode(frame).context("the gateway sent a bad call")?;
        // The instance that the call has entered, if it got so far.
        let entered = Cell::new(None);
        let ending = supervisor.run(&call, program.load.limits.cpu, Some(memory), || {
            host::begin(&call);
            let fresh = || program.instantiate(host::Blank::new()).map(Box::new).map(Box::into_raw);
            let handled = instance.map_or_else(fresh, Ok).and_then(|instance| {
                entered.set(Some(instance));
                // SAFETY: the instance is leaked, and a rollback has undone whatever the last call did with it.
                unsafe { &mut *instance }.handle(&call, tail)
            });
            handled.map_or_else(|error| trapped(&error), |()| Ending::Returned)
        });
        let ending = ending.unwrap_or_else(|ending| ending);
        let cpu = supervisor.finish(ending, memory);
        if let (Ending::CpuLimit | Ending::WallLimit, Some(instance)) = (ending, entered.get()) {
            // SAFETY: the call will never run again, and nothing has run on its stack since it was stopped.
            orbits.post_mortem(call.number, || unsafe {
                (*instance).backtrace(&program.function, supervisor.stopped_at)
            });
        }
        // SAFETY: this frame holds nothing that the call made.
        unsafe { memory.roll_back(ending, cpu) }?;
        orbits.after_rollback(memory);
    }
}

fn trapped(error: &wasmtime::Error) -> Ending {
    port::send_text(Up::Log(Voice::Platform), &format!("{error:?}"));
    if port::with(|port| port.usage.refused) { Ending::MemoryLimit } else { Ending::Trap }
}
