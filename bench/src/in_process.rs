//! The baseline with no server: a new instance for each request, on the wasmtime that linguine is built with, its
//! pooling allocator tuned, and no epochs.

use std::path::Path;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use tokio::runtime::Runtime;
use wasmtime::component::{Component, Linker, ResourceTable};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, Result, Store};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types::Scheme;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView};

pub const IN_PROCESS: &str = "new instance, in process";

/// A WASI 0.2 component that is ready to instantiate.
pub struct InProcess {
    component: ProxyPre<Host>,
    runtime: Runtime,
}

impl InProcess {
    pub fn load(file: &Path) -> Result<InProcess> {
        let mut pool = PoolingAllocationConfig::new();
        pool.pagemap_scan(Enabled::Auto).linear_memory_keep_resident(16 << 20).table_keep_resident(1 << 20);
        pool.table_elements(100_000);
        let engine = Engine::new(Config::new().allocation_strategy(pool))?;
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        let component = ProxyPre::new(linker.instantiate_pre(&Component::from_file(&engine, file)?)?)?;
        Ok(InProcess { component, runtime: tokio::runtime::Builder::new_current_thread().enable_time().build()? })
    }

    /// Instantiates, calls, reads the response's body, and drops the instance.
    pub fn get(&self, target: &str) -> Result<Bytes> {
        self.runtime.block_on(async {
            let host = Host {
                wasi: WasiCtx::builder().build(),
                http: WasiHttpCtx::new(),
                table: ResourceTable::new(),
                hooks: NoOutbound,
            };
            let mut store = Store::new(self.component.engine(), host);
            let instance = self.component.instantiate_async(&mut store).await?;

            let nothing = Empty::<Bytes>::new().map_err(|never| -> Error { match never {} });
            let request = http::Request::get(target).header("host", "bench.localhost").body(nothing)?;
            let request = store.data_mut().http().new_incoming_request(Scheme::Http, request)?;
            let (respond, response) = tokio::sync::oneshot::channel();
            let respond = store.data_mut().http().new_response_outparam(respond)?;

            let handle = instance.wasi_http_incoming_handler().call_handle(&mut store, request, respond);
            let read = async { Ok(response.await??.into_body().collect().await?) };
            Ok(tokio::try_join!(handle, read)?.1.to_bytes())
        })
    }
}

struct Host {
    wasi: WasiCtx,
    http: WasiHttpCtx,
    table: ResourceTable,
    hooks: NoOutbound,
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

struct NoOutbound;

type Later<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

impl WasiHttpHooks for NoOutbound {
    fn send_request(
        &mut self,
        _: http::Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Later<()>,
    ) -> Later<(http::Response<WasiBody>, Later<()>)> {
        Box::new(async { Err(Error::HttpRequestDenied) })
    }
}
