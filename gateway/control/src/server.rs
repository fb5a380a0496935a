//! A server's life: it starts, takes in the functions named on the command line, opens, and shuts down.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gateway::{DEFAULT_TENANT, Gateway};
use rustix::process::Signal;
use tenant_sdk::Name;
use tenant_sdk::api::{Deployed, Settings};
use tenant_sdk::client::{ADMIN_URL_FILE, OPERATOR_TOKEN_FILE};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::backend::Backend;
use crate::buckets::{self, Buckets};
use crate::dashboard::history::{self, History};
use crate::data_folder::DataFolder;
use crate::deploy::{self, Artifacts};
use crate::node::{Node, cluster, follower};
use crate::store::{Store, journal};
use crate::{Config, Control, SecretsKey, accounts, api, cron, logs, secrets, tokens};

/// How long shutting down waits for each thing that is not a call.
const GRACE: Duration = Duration::from_secs(5);

/// A gateway with its control plane.
pub struct Server {
    control: Arc<Control>,
    admin_url: String,
    admin: JoinHandle<()>,
    /// These two start when the server opens, and each ends at its own step of shutting down.
    cron: OnceLock<JoinHandle<()>>,
    beat: OnceLock<JoinHandle<()>>,
}

impl Server {
    /// Binds both addresses and loads the store. Calls are refused until [`Self::open`].
    pub async fn start(mut config: Config) -> Result<Self> {
        ensure!(
            config.admin.ip().is_loopback() || config.gateway.tls.is_some() || config.admin_behind_proxy,
            "tokens would cross the network in the clear to {}: add --tls-cert and --tls-key, or --admin-behind-proxy \
             if a proxy provides TLS",
            config.admin
        );
        let tls = config.gateway.tls.as_ref().map(gateway::tls::acceptor).transpose()?;
        // Passing a limit on file size (`ulimit -f`) must fail the write, as a full disk does, not kill the server.
        drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
        let folder = DataFolder::open(&config.data)?;
        folder.wait_for_room().await;
        let listener = TcpListener::bind(config.admin).await;
        let listener =
            listener.with_context(|| format!("cannot listen on {}: choose another --admin", config.admin))?;
        let admin_url = format!("{}://{}", config.scheme(), reachable(listener.local_addr()?));
        config.gateway.own_listeners.push(listener.local_addr()?);

        let key = secrets_key(&config, &folder)?;
        let store = match &config.store {
            Some(url) => Store::cluster(url).await?,
            None => Store::embedded(&folder.path("store.db")).await?,
        };
        key.verify(&store, config.forget_secrets).await?;
        let ledger = Arc::new(billing::Ledger::open(folder.path("ledger"))?);
        let node = Node::new(folder.read_or_generate("node.id", 8)?);
        tokens::ensure_operator_token(&store, &folder, &node.id).await?;
        folder.write(ADMIN_URL_FILE, &admin_url)?;

        let backend = Arc::new(Backend {
            tokens: Arc::default(),
            logs: Arc::default(),
            buckets: Arc::new(Buckets::new(store.clone(), node.id.clone(), config.limits.clone())),
            runtime: tokio::runtime::Handle::current(),
        });
        let registry = prometheus::Registry::new();
        let control = Arc::new(Control {
            gateway: Gateway::start(config.gateway.clone(), ledger.clone(), backend.clone())?,
            artifacts: Artifacts::new(&folder, &config.fingerprint),
            tokens: backend.tokens.clone(),
            logs: backend.logs.clone(),
            buckets: backend.buckets.clone(),
            accounts: accounts::Accounts::new(&registry)?,
            history: History::new(),
            links: Default::default(),
            shares: Default::default(),
            registry,
            stopping: Default::default(),
            stopped: Default::default(),
            work: Default::default(),
            config,
            folder,
            store,
            ledger,
            node,
            key,
        });
        follower::catch_up(&control).await?;
        accounts::start(&control).await?;

        control.spawn(follower::run);
        control.spawn(cluster::listen);
        control.spawn(logs::run);
        control.spawn(history::run);
        control.spawn(|control| buckets::run(control.buckets.clone()));
        control.spawn(deploy::collect::run);
        if control.store.cluster_url().is_none() {
            control.spawn(|control| journal::keep_short(control.store.clone(), control.folder.path("store.db-wal")));
        }
        let admin = tokio::spawn(api::listener::serve(control.clone(), listener, tls));
        Ok(Self { control, admin_url, admin, cron: OnceLock::new(), beat: OnceLock::new() })
    }

    /// Where clients on this machine reach functions.
    pub fn address(&self) -> SocketAddr {
        reachable(self.control.gateway.address())
    }

    pub fn admin_url(&self) -> &str {
        &self.admin_url
    }

    pub fn config(&self) -> &Config {
        &self.control.config
    }

    pub fn gateway_runtimes(&self) -> impl Iterator<Item = &tokio::runtime::Handle> {
        self.control.gateway.runtimes()
    }

    pub fn operator_token_file(&self) -> std::path::PathBuf {
        self.control.folder.path(OPERATOR_TOKEN_FILE)
    }

    /// A link that signs a browser in to the dashboard as the operator, once.
    pub fn sign_in_link(&self) -> Result<String> {
        let token = self.control.folder.read(OPERATOR_TOKEN_FILE)?.context("the operator's token is gone")?;
        Ok(format!("{}{}", self.admin_url, self.control.links.add(&token)))
    }

    /// Deploys a component to the default tenant, unless it is the live version already.
    pub async fn deploy(&self, name: &Name, component: &Path, settings: &Settings) -> Result<Deployed> {
        let file = tokio::fs::File::open(component).await?;
        Ok(deploy::from_file(&self.control, DEFAULT_TENANT, name, file, settings).await?)
    }

    /// Starts to answer calls, once this node has compiled every stored function that it can. `waiting` is told how
    /// many are left. `sole` is the default tenant's function that the plain address reaches.
    pub async fn open(&self, sole: Option<&Name>, waiting: impl Fn(usize)) -> Result<()> {
        let control = &self.control;
        self.compiled(&waiting).await?;
        if control.store.cluster_url().is_some() {
            // From here on changes wait for this node, but some may have come just before.
            cluster::report(control).await?;
            self.beat.get_or_init(|| tokio::spawn(cluster::beat(control.clone())));
            self.compiled(&waiting).await?;
        }
        control.gateway.set_sole_function(sole.map(Name::to_string));
        control.gateway.open()?;
        control.node.set_ready(true);
        self.cron.get_or_init(|| tokio::spawn(cron::run(control.clone())));
        Ok(())
    }

    async fn compiled(&self, waiting: &impl Fn(usize)) -> Result<()> {
        follower::catch_up(&self.control).await?;
        let mut progress = self.control.node.progress.subscribe();
        let done = progress.wait_for(|progress| {
            let left = progress.behind.iter().filter(|behind| behind.failure.is_none()).count();
            waiting(left);
            left == 0
        });
        done.await?;
        Ok(())
    }

    /// Stops accepting, lets running calls finish, and saves what they left.
    pub async fn shutdown(self) {
        let control = &self.control;
        control.node.set_ready(false);
        sleep(control.config.drain_delay).await;
        control.stopping.cancel();
        // A time that cron is claiming must reach the gateway before it closes. Running calls are its to wait for.
        if let Some(cron) = self.cron.into_inner() {
            let _ = timeout(GRACE, cron).await;
        }
        control.work.close();
        let _ = timeout(Duration::from_millis(500), control.work.wait()).await;
        control.gateway.shutdown().await;

        accounts::finish(control).await;
        finish("store the last logs", logs::flush(control)).await;
        finish("store the dashboard's history", history::flush(control)).await;
        if let Some(beat) = self.beat.into_inner() {
            beat.abort();
            finish("leave the cluster", cluster::leave(control)).await;
        }
        control.stopped.cancel();
        let _ = timeout(GRACE, self.admin).await;
        let _ = timeout(GRACE, control.store.close()).await;
    }
}

/// Runs a last step, which a store that is unavailable cannot hold up for long.
async fn finish(what: &str, step: impl Future<Output = crate::error::Result<()>>) {
    match timeout(GRACE, step).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!("could not {what}: {error:#}"),
        Err(_) => tracing::warn!("could not {what}: the store does not answer"),
    }
}

fn secrets_key(config: &Config, folder: &DataFolder) -> Result<SecretsKey> {
    if let Some(key) = &config.secrets_key {
        return Ok(key.clone());
    }
    ensure!(
        config.store.is_none(),
        "a cluster needs the secrets' key: set LINGUINE_SECRETS_KEY to the same 64 hex digits on every node, made with \
         `openssl rand -hex 32` for example"
    );
    let key = folder.read_or_generate(secrets::KEY_FILE, 32)?.parse();
    key.with_context(|| format!("{} is damaged", folder.path(secrets::KEY_FILE).display()))
}

/// The address at which this machine reaches a listener that may be bound to every interface.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(std::net::Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(std::net::Ipv6Addr::LOCALHOST.into()),
    }
    address
}
