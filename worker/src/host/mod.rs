//! What a guest can import.
//!
//! wasmtime-wasi and wasmtime-wasi-http implement the interfaces. A noodle has no tokio runtime, so the few functions
//! of theirs that would block on one, spawn on one, or keep randomness in the snapshot are replaced here, one module
//! for each capability.

mod blocking;
mod clocks;
mod config;
pub mod exchange;
mod keyvalue;
mod limiter;
mod logs;
mod outbound;
mod random;
pub mod reactor;
mod sockets;

pub use keyvalue::map_shelves;
pub use random::has_drawn as has_drawn_randomness;

use crate::engine::Flavour;
use crate::noodle::port;
use billing::Side;
use protocol::{Call, Load, Voice};
use wasmtime::component::{Linker, Resource, ResourceTable};
use wasmtime::{CallHook, Engine, Store, StoreContextMut};
use wasmtime_wasi::{WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

/// The versions under which wasmtime-wasi defines its interfaces. A guest's import of any compatible one finds them.
const P2: &str = "0.2.12";
const P3: &str = "0.3.0";
/// The table has room for this many at the snapshot, so that most calls needn't grow it.
const USUAL_RESOURCES: usize = 16;

pub fn linker(engine: &Engine, flavour: Flavour) -> wasmtime::Result<Linker<Host>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_sync(&mut linker)?;
    linker.allow_shadowing(true);
    for add in [blocking::add, clocks::add, config::add, keyvalue::add, outbound::add, sockets::add] {
        add(&mut linker)?;
    }
    random::add(&mut linker, P2, "insecure-seed")?;
    if flavour == Flavour::Concurrent {
        wasmtime_wasi::p3::add_to_linker(&mut linker)?;
        wasmtime_wasi_http::p3::add_to_linker(&mut linker)?;
        clocks::add_concurrent(&mut linker)?;
        random::add(&mut linker, P3, "get-insecure-seed")?;
    }
    Ok(linker)
}

/// Readies the host's own state for a call, before any guest code runs in it.
pub fn begin(call: &Call) {
    random::seed(call.seed);
    exchange::begin(call.number);
    logs::begin();
}

/// The part of a host that doesn't depend on the function, which a spare makes in advance.
pub struct Blank(WasiCtxBuilder);

impl Blank {
    pub fn new() -> Blank {
        let mut wasi = WasiCtx::builder();
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        Blank(wasi)
    }
}

/// A store's data.
pub struct Host {
    load: &'static Load,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    table: ResourceTable,
    hooks: outbound::Hooks,
    limiter: limiter::Limiter,
    bookmarks: keyvalue::Bookmarks,
}

impl Host {
    pub fn new(Blank(mut wasi): Blank, load: &'static Load) -> Host {
        let log = |voice| logs::Log { voice, limit: load.limits.log_bytes as usize };
        wasi.envs(&load.env).stdout(log(Voice::Stdout)).stderr(log(Voice::Stderr));
        Host {
            load,
            wasi: wasi.build(),
            http: WasiHttpCtx::new(),
            table: ResourceTable::with_capacity(USUAL_RESOURCES),
            hooks: outbound::Hooks { left: load.limits.outbound_requests.saturating_add(1) },
            limiter: limiter::Limiter(load.limits.memory as usize),
            bookmarks: keyvalue::Bookmarks::new(),
        }
    }

    pub fn into_store(self, engine: &Engine) -> Store<Host> {
        let mut store = Store::new(engine, self);
        store.limiter(|host| &mut host.limiter);
        store.call_hook(|_, hook| {
            switch(hook);
            Ok(())
        });
        store
    }

    /// Gives the host's heap what the guest's memories leave of the limit.
    pub fn limit_heap(&self) {
        self.limiter.limit_heap();
    }
}

#[inline]
fn switch(hook: CallHook) {
    if hook.exiting_host() {
        // The guest may now compute for long, so what it has written goes out first.
        reactor::run_tasks();
    }
    let side = if hook.exiting_host() { Side::Guest } else { Side::Host };
    let ticked = port::with(|port| {
        port.meter.switch(side);
        side == Side::Host && std::mem::take(&mut port.ticked)
    });
    if ticked {
        // A guest that keeps busy never blocks, which is when timers and events are otherwise looked at.
        reactor::catch_up();
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl WasiHttpView for Host {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.hooks }
    }
}

/// The destructor of a resource that only needs to leave the table.
fn drop_resource<T: 'static>(mut store: StoreContextMut<'_, Host>, index: u32) -> wasmtime::Result<()> {
    store.data_mut().table.delete(Resource::<T>::new_own(index))?;
    Ok(())
}
