//! Loading a compiled component, instantiating it, and calling its handler.

use crate::engine::Flavour;
use crate::host::{self, Host, exchange, reactor};
use crate::noodle::port;
use crate::stacks::Stacks;
use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use protocol::{Call, Up, Voice};
use std::future::poll_fn;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use wasmtime::component::{Accessor, Component, ComponentExportIndex, InstancePre, Linker};
use wasmtime::{Engine, Store};
use wasmtime_wasi_http::p2::bindings::http::types::Scheme;
use wasmtime_wasi_http::p2::bindings::{Proxy, ProxyIndices};
use wasmtime_wasi_http::p3::bindings::{Service, ServiceIndices};
use wasmtime_wasi_http::{WasiHttpView, p3};

/// An optional export, run once before the snapshot, when the environment can be read.
const LIFECYCLE: &str = "linguine:guest/lifecycle@0.1.0";

/// An engine and a linker for each flavour, built once by the worker.
pub struct Runtime {
    linkers: [Linker<Host>; 2],
    stacks: Range<usize>,
}

impl Runtime {
    pub fn new() -> Result<Runtime> {
        let stacks = Arc::new(Stacks::reserve()?);
        let linker =
            |flavour: Flavour| host::linker(&Engine::new(flavour.config().with_host_stack(stacks.clone()))?, flavour);
        Ok(Runtime { linkers: [linker(Flavour::Plain)?, linker(Flavour::Concurrent)?], stacks: stacks.range() })
    }

    pub fn stacks(&self) -> Range<usize> {
        self.stacks.clone()
    }

    /// Maps a compiled file, and checks its imports and exports. An error is worded for the tenant.
    pub fn load(&self, artifact: OwnedFd) -> Result<Function> {
        let mut last = [0];
        rustix::io::pread(&artifact, &mut last, (rustix::fs::fstat(&artifact)?.st_size as u64).saturating_sub(1))?;
        let flavour = *Flavour::ALL.get(usize::from(last[0])).context("the compiled file is damaged")?;
        let linker = &self.linkers[flavour as usize];
        // SAFETY: the file is the sandboxed compiler's output, and this process is sandboxed in case that was subverted.
        let component =
            isolation::sandbox::lend(artifact, || unsafe { Component::deserialize_file(linker.engine(), "lent") })?;
        let pre = linker
            .instantiate_pre(&component)
            .map_err(|error| anyhow!("the component needs an import that linguine doesn't offer: {error:#}"))?;
        let export =
            ProxyIndices::new(&pre).map(Export::Proxy).or_else(|_| ServiceIndices::new(&pre).map(Export::Service));
        let export = export.map_err(|_| {
            let exports: Vec<_> =
                component.component_type().exports(linker.engine()).map(|(name, _)| name.to_owned()).collect();
            let is_command = exports.iter().any(|name| name.starts_with("wasi:cli/run"));
            anyhow!(
                "the component {}exports no HTTP handler. It needs wasi:http/incoming-handler@0.2.x or \
                 wasi:http/handler@0.3.x, and exports [{}]",
                if is_command { "is a command, and " } else { "" },
                exports.join(", ")
            )
        })?;
        let lifecycle = component.get_export_index(None, LIFECYCLE);
        let start = lifecycle.and_then(|lifecycle| component.get_export_index(Some(&lifecycle), "start"));
        Ok(Function { flavour, pre, export, start })
    }
}

/// A component that is ready to be instantiated.
pub struct Function {
    flavour: Flavour,
    pre: InstancePre<Host>,
    export: Export,
    start: Option<ComponentExportIndex>,
}

enum Export {
    Proxy(ProxyIndices),
    Service(ServiceIndices),
}

impl Function {
    pub fn instantiate(&self, host: Host) -> wasmtime::Result<Instance> {
        let mut store = host.into_store(self.pre.engine());
        let instance = match self.flavour {
            Flavour::Plain => self.pre.instantiate(&mut store)?,
            Flavour::Concurrent => reactor::block_on(self.pre.instantiate_async(&mut store))??,
        };
        if let Some(start) = &self.start {
            let start = instance.get_typed_func::<(), ()>(&mut store, start)?;
            match self.flavour {
                Flavour::Plain => start.call(&mut store, ())?,
                Flavour::Concurrent => reactor::block_on(start.call_async(&mut store, ()))??,
            }
        }
        let handler = match &self.export {
            Export::Proxy(indices) => Handler::Proxy(indices.load(&mut store, &instance)?),
            Export::Service(indices) => Handler::Service(indices.load(&mut store, &instance)?),
        };
        let has_suspended_task = self.flavour == Flavour::Concurrent && self.start.is_some();
        Ok(Instance { flavour: self.flavour, store, handler, has_suspended_task })
    }
}

/// An instance that has served no call.
pub struct Instance {
    flavour: Flavour,
    store: Store<Host>,
    handler: Handler,
    /// Once wasmtime has run a call concurrently, it keeps a task suspended on a stack that rollback doesn't restore.
    pub has_suspended_task: bool,
}

enum Handler {
    /// WASI 0.2.
    Proxy(Proxy),
    /// WASI 0.3.
    Service(Service),
}

impl Instance {
    /// Where a call on this instance of `function` was when it was stopped.
    ///
    /// # Safety
    /// As [`crate::backtrace::describe`].
    pub unsafe fn backtrace(&self, function: &Function, stopped: Option<preempt::Registers>) -> String {
        // SAFETY: the caller's promise.
        unsafe { crate::backtrace::describe(function.pre.component(), &self.store, stopped) }
    }

    /// Runs the handler, and returns once all that it wrote has been sent.
    pub fn handle(&mut self, call: &Call, tail: Bytes) -> wasmtime::Result<()> {
        self.store.data().limit_heap();
        let request = exchange::request(call, tail)?;
        match &self.handler {
            Handler::Proxy(proxy) => {
                let scheme = if request.uri().scheme_str() == Some("https") { Scheme::Https } else { Scheme::Http };
                let mut http = self.store.data_mut().http();
                let request = http.new_incoming_request(scheme, request)?;
                let out = http.new_response_outparam_from_callback(|response| match response {
                    Ok(response) => exchange::respond(response),
                    Err(code) => declined(&code),
                })?;
                let handle = proxy.wasi_http_incoming_handler().func_handle();
                match self.flavour {
                    Flavour::Plain => handle.call(&mut self.store, (request, out))?,
                    Flavour::Concurrent => reactor::block_on(handle.call_async(&mut self.store, (request, out)))??,
                }
                reactor::wake_all();
                // If it is stuck, the guest left the body unfinished, which the gateway sees.
                let _ = reactor::block_on(exchange::responded());
                Ok(())
            }
            Handler::Service(service) => {
                let (request, _) = p3::Request::from_http(self.store.data_mut().http().hooks, request);
                let serve = self.store.run_concurrent(async |store| serve(service, store, request).await);
                reactor::block_on(serve).unwrap_or(Ok(Ok(())))?
            }
        }
    }
}

async fn serve(service: &Service, store: &Accessor<Host>, request: p3::Request) -> wasmtime::Result<()> {
    match service.handle(store, request).await? {
        Ok(response) => {
            let sent = async {
                exchange::responded().await;
                Ok(())
            };
            exchange::respond(store.with(|store| response.into_http(store, sent))?);
        }
        Err(code) => declined(&code),
    }
    poll_fn(|context| store.poll_no_interesting_tasks(context)).await;
    reactor::wake_all();
    exchange::responded().await;
    Ok(())
}

fn declined(code: &impl std::fmt::Debug) {
    port::send_text(Up::Log(Voice::Platform), &format!("the handler answered with an error: {code:?}"));
}
