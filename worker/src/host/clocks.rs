//! Waiting on the monotonic clock.

use super::{Host, P2, P3, reactor};
use isolation::clock;
use std::future::poll_fn;
use std::task::Poll;
use wasmtime::component::{Linker, Resource};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock::Host as _;
use wasmtime_wasi::p2::{DynPollable, Pollable};

/// A moment on the machine's monotonic clock.
struct Deadline(u64);

impl Deadline {
    fn after(nanos: u64) -> Deadline {
        Deadline(clock::now().saturating_add(nanos))
    }

    /// The guest's clock counts from its own start.
    fn at(host: &mut Host, instant: u64) -> Result<Deadline> {
        Ok(Deadline::after(instant.saturating_sub(host.clocks().now()?)))
    }

    async fn reached(&self) {
        poll_fn(
            |context| if clock::now() >= self.0 { Poll::Ready(()) } else { reactor::wait_for_news(context, self.0) },
        )
        .await
    }

    fn subscribe(self, mut store: StoreContextMut<'_, Host>) -> Result<(Resource<DynPollable>,)> {
        let table = &mut store.data_mut().table;
        let deadline = table.push(self)?;
        Ok((wasmtime_wasi::p2::subscribe(table, deadline)?,))
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Deadline {
    async fn ready(&mut self) {
        self.reached().await
    }
}

pub fn add(linker: &mut Linker<Host>) -> Result<()> {
    let mut clock = linker.instance(&format!("wasi:clocks/monotonic-clock@{P2}"))?;
    clock.func_wrap("subscribe-duration", |store, (nanos,): (u64,)| Deadline::after(nanos).subscribe(store))?;
    clock.func_wrap("subscribe-instant", |mut store, (instant,): (u64,)| {
        Deadline::at(store.data_mut(), instant)?.subscribe(store)
    })
}

pub fn add_concurrent(linker: &mut Linker<Host>) -> Result<()> {
    let mut clock = linker.instance(&format!("wasi:clocks/monotonic-clock@{P3}"))?;
    clock.func_wrap_concurrent("wait-for", |_, (nanos,): (u64,)| {
        Box::pin(async move {
            Deadline::after(nanos).reached().await;
            Ok(())
        })
    })?;
    clock.func_wrap_concurrent("wait-until", |store, (instant,): (u64,)| {
        Box::pin(async move {
            store.with(|mut store| Deadline::at(store.data_mut(), instant))?.reached().await;
            Ok(())
        })
    })
}
