//! T5: from the dispatcher to a noodle and back, with no socket, beside instantiating in this process.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use billing::Ledger;
use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use gateway::{Backend, CompileLimits, FunctionSpec, Gateway, LogEntry, Settings, TenantSpec, VersionSpec};
use protocol::{BucketError, BucketReply, BucketRequest};
use tokio::runtime::Runtime;

use crate::in_process::{IN_PROCESS, InProcess};
use crate::report::{Goal, Row};
use crate::{Bench, stats};

const TENANT: &str = "bench";

pub fn without_a_socket(bench: &Bench) -> Vec<Row> {
    let (runtime, folder) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let gateway = start_gateway(folder.path());
    let period = Duration::from_millis(bench.size(500, 200));

    let mut rows = Vec::new();
    for name in ["rust-hello", "js-hello", "py-hello"] {
        // The baseline lacks the interfaces that the SDK's builds of these import.
        if !bench.wants(name) || name != "rust-hello" && bench.in_corpus(name).is_none() {
            continue;
        }
        let component = bench.component(name);
        runtime.block_on(deploy(&gateway, name, &component, &folder.path().join(name)));
        let baseline = InProcess::load(&component).unwrap();
        let instantiating = || {
            let start = Instant::now();
            let mut calls = 0.0;
            while start.elapsed() < period {
                baseline.get("/").unwrap();
                calls += 1.0;
            }
            stats::micros_since(start) / calls
        };
        let dispatching = |at_once| {
            runtime
                .block_on(gateway.runtimes().next().unwrap().spawn(call(gateway.clone(), name, at_once, period)))
                .unwrap()
        };
        let contenders: [&dyn Fn() -> f64; 3] = [&|| dispatching(1), &|| dispatching(32), &instantiating];
        contenders.iter().for_each(|warm_up| _ = warm_up());
        let [alone, batched, baseline] = bench.alternately(contenders, |measure| measure());

        let row =
            |how: &str, value| Row::new(format!("{name}, no socket, {how}"), value, "µs").beside(IN_PROCESS, baseline);
        rows.push(row("a round trip", alone).goal((name == "rust-hello").then_some(Goal::RatioAtMost(1.0 / 3.0))));
        rows.push(row("each of 32 at once", batched));
    }
    runtime.block_on(gateway.shutdown());
    rows
}

/// Keeps `at_once` calls in flight throughout `period`. Returns the microseconds that passed for each.
async fn call(gateway: Gateway, function: &str, at_once: usize, period: Duration) -> f64 {
    let start = Instant::now();
    let one_after_another = async |_| {
        let mut calls = 0.0;
        while start.elapsed() < period {
            assert_eq!(gateway.call(TENANT, function, http::Request::new(Bytes::new())).await, 200);
            calls += 1.0;
        }
        calls
    };
    let calls: f64 = join_all((0..at_once).map(one_after_another)).await.into_iter().sum();
    stats::micros_since(start) / calls
}

/// The real gateway with its real ledger, on one thread.
fn start_gateway(folder: &Path) -> Gateway {
    let settings =
        Settings { listen: ([127, 0, 0, 1], 0).into(), threads: 1.try_into().unwrap(), ..Settings::default() };
    let ledger = Arc::new(Ledger::open(folder.join("ledger")).unwrap());
    let gateway = Gateway::start(settings, ledger, Arc::new(NoStore)).unwrap();
    gateway.set_tenant(TenantSpec {
        name: TENANT.into(),
        suspended: false,
        capped: false,
        concurrency: 1024,
        rate: None,
        memory: None,
        weight: 1,
        request_body_bytes: 0,
    });
    gateway.open().unwrap();
    gateway
}

async fn deploy(gateway: &Gateway, name: &str, component: &Path, artifact: &Path) {
    let limits = CompileLimits { time: Duration::from_secs(120), memory: 2 << 30 };
    gateway::compile(File::open(component).unwrap(), File::create(artifact).unwrap(), limits).await.unwrap();
    let version = VersionSpec {
        number: 1,
        artifact: artifact.into(),
        limits: Default::default(),
        env: Vec::new(),
        public: true,
        resumable: false,
        allow: Vec::new(),
        buckets: Vec::new(),
    };
    gateway.set_function(FunctionSpec { tenant: TENANT.into(), name: name.into(), versions: vec![(version, 100)] });
}

/// These functions need nothing of the control plane.
struct NoStore;

impl Backend for NoStore {
    fn log(&self, entry: LogEntry<'_>) {
        eprintln!("{entry:?}");
    }

    fn authorizes(&self, _: &str, _: &str) -> bool {
        false
    }

    fn bucket(&self, _: &str, _: BucketRequest) -> BoxFuture<'static, Result<BucketReply, BucketError>> {
        unreachable!("no function here has a bucket")
    }
}
