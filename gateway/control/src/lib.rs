//! The control plane: the store, the admin API, and all that keeps a node's gateway in step with the store.
//!
//! The store is the truth. A request to the API changes it in one numbered [`store::Change`], and each node follows
//! those changes into its gateway, so calls are served from memory and never wait for the store.
//!
//! It depends on `gateway`, `billing` and the SDK's checked types, never on wasmtime. It trusts the operator and the
//! store. It trusts no request, component or log text.
//!
//! A feature is a module, joined to the rest by one line in each place that it needs:
//!
//! | To add | Write | And list it in |
//! | --- | --- | --- |
//! | Routes | `fn routes() -> api::Routes` | `api::routes` |
//! | Tables | `migrations/NNNN_name.sql` | `store::schema::MIGRATIONS` |
//! | A background task | `async fn run(control: Arc<Control>)` | `Server::start` |

#![forbid(unsafe_code)]

mod accounts;
mod api;
mod backend;
mod backup;
mod buckets;
mod config;
mod cron;
mod dashboard;
mod data_folder;
mod deploy;
mod error;
mod functions;
mod logs;
mod node;
mod routes;
mod secrets;
mod server;
mod store;
mod tenants;
mod tokens;

use std::sync::Arc;

use gateway::Gateway;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use accounts::Export;
pub use config::Config;
pub use secrets::SecretsKey;
pub use server::Server;

/// What the API's handlers and the background tasks share.
struct Control {
    config: Config,
    folder: data_folder::DataFolder,
    store: store::Store,
    gateway: Gateway,
    ledger: Arc<billing::Ledger>,
    accounts: accounts::Accounts,
    node: node::Node,
    key: SecretsKey,
    tokens: Arc<tokens::Tokens>,
    logs: Arc<logs::Buffer>,
    buckets: Arc<buckets::Buckets>,
    artifacts: deploy::Artifacts,
    history: dashboard::history::History,
    links: dashboard::sign_in::Links,
    shares: api::Shares,
    /// The control plane's own metrics, served after the gateway's.
    registry: prometheus::Registry,
    /// Cancelled when the server is told to stop, while the gateway still answers.
    stopping: CancellationToken,
    /// Cancelled once the last call has ended.
    stopped: CancellationToken,
    /// Work that starts calls or changes, and so must end before the gateway does.
    work: TaskTracker,
}

impl Control {
    /// Runs a background task until the last call has ended.
    fn spawn<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, task: impl FnOnce(Arc<Self>) -> F) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task(self.clone())));
    }
}

/// `bytes` random bytes, in hex.
fn random_hex(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).expect("the kernel gives random bytes");
    hex::encode(random)
}
