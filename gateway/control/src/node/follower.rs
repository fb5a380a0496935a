//! Follows the store's changes into the gateway.
//!
//! A function whose compiled code this node lacks stays as it was while that is made, and holds up nothing else.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::StatusCode;
use tokio::time::{sleep, timeout};

use super::specs::{self, Key, Selection, Specs};
use super::{Behind, Progress};
use crate::Control;
use crate::error::Result;
use crate::store::{Change, Subject};

/// A tenant, and the hash of one of its components.
type Code = (String, String);

#[derive(Default)]
pub struct Follower {
    /// The last change that was read, unless everything must be read.
    applied: Option<i64>,
    /// Every function in the store, as of that change.
    known: BTreeSet<Key>,
    /// Functions that wait for compiled code.
    waiting: BTreeMap<Key, Vec<Code>>,
    /// Code that a task is making, or that it failed to make for this reason and will try again.
    fetching: HashMap<Code, Option<String>>,
}

/// Catches up whenever it is woken, and keeps trying while the store is unavailable.
pub async fn run(control: Arc<Control>) {
    loop {
        control.node.wake.notified().await;
        let mut reported = false;
        while let Err(error) = catch_up(&control).await {
            if !std::mem::replace(&mut reported, true) {
                tracing::warn!("serving without the latest changes: {error:#}");
            }
            sleep(Duration::from_millis(250)).await;
        }
        if reported {
            tracing::info!("caught up with the store");
        }
    }
}

/// Brings the gateway up to date with the store. It is safe to repeat after a failure.
pub async fn catch_up(control: &Arc<Control>) -> Result<()> {
    let mut follower = control.node.follower.lock().await;
    timeout(Duration::from_secs(60), follower.catch_up(control)).await.context("the store does not answer")?
}

impl Follower {
    /// Has the next catch-up read everything, as it must when changes may have been lost or renumbered.
    pub fn start_over(&mut self) {
        self.applied = None;
    }

    async fn catch_up(&mut self, control: &Arc<Control>) -> Result<()> {
        let mut db = control.store.snapshot().await?;
        let (latest, changed) = Change::since(&mut db, self.applied).await?;
        let fetched = self.waiting.iter().filter(|(_, code)| code.iter().any(|code| !self.fetching.contains_key(code)));
        let fetched = fetched.map(|((tenant, name), _)| Subject::Function(tenant.clone(), name.clone()));
        let mut subjects: BTreeSet<Subject> = fetched.chain(changed).collect();
        if subjects.contains(&Subject::Everything) {
            subjects = [Subject::Everything, Subject::Routes].into();
            control.tokens.reload_all(&mut db).await?;
            crate::buckets::all_changed(control, &mut db).await?;
        }
        for subject in &subjects {
            let selection = match subject {
                Subject::Everything => Selection::All,
                Subject::Tenant(tenant) => Selection::Tenant(tenant),
                Subject::Function(tenant, name) => Selection::Function(tenant, name),
                Subject::Tokens(tenant) => {
                    control.tokens.reload(&mut db, tenant.as_deref()).await?;
                    continue;
                }
                Subject::Routes => {
                    control.gateway.set_routes(crate::routes::load(&mut db, &control.config.gateway.domain).await?);
                    continue;
                }
            };
            let specs = specs::load(control, &mut db, selection).await?;
            self.apply(control, selection, specs);
        }
        self.applied = Some(latest);
        let progress = Progress { applied: latest, behind: self.behind() };
        control.node.progress.send_if_modified(|old| std::mem::replace(old, progress.clone()) != progress);
        Ok(())
    }

    /// Makes the gateway serve just `specs` of what `selection` covers.
    fn apply(&mut self, control: &Arc<Control>, selection: Selection<'_>, specs: Specs) {
        let [first, last] = selection.bounds();
        for key in self.known.extract_if(&first..=&last, |key| !specs.functions.contains_key(key)) {
            control.gateway.remove_function(&key.0, &key.1);
            self.waiting.remove(&key);
            control.artifacts.collect_soon();
        }
        if !matches!(selection, Selection::Function(..)) {
            let mut tenants = control.node.tenants.lock();
            let is_gone = |name: &String| (&first.0..=&last.0).contains(&name) && !specs.tenants.contains_key(name);
            for (name, _) in tenants.specs.extract_if(|name, _| is_gone(name)) {
                control.gateway.remove_tenant(&name);
            }
            for (name, mut spec) in specs.tenants {
                spec.capped = tenants.capped.contains(&name);
                control.gateway.set_tenant(spec.clone());
                tenants.specs.insert(name, spec);
            }
        }
        for (key, (function, components)) in specs.functions {
            let code = function.versions.iter().zip(components).filter(|((version, _), _)| !version.artifact.exists());
            let missing: Vec<Code> = code.map(|(_, hash)| (key.0.clone(), hash)).collect();
            for code in &missing {
                self.fetching.entry(code.clone()).or_insert_with(|| {
                    control.spawn(|control| fetch(control, code.clone()));
                    None
                });
            }
            if missing.is_empty() {
                control.gateway.set_function(function);
                self.waiting.remove(&key);
            } else {
                self.waiting.insert(key.clone(), missing);
            }
            self.known.insert(key);
        }
    }

    fn behind(&self) -> Vec<Behind> {
        let behind = self.waiting.iter().map(|((tenant, function), code)| Behind {
            tenant: tenant.clone(),
            function: function.clone(),
            failure: code.iter().find_map(|code| self.fetching.get(code)?.clone()),
        });
        behind.collect()
    }
}

/// Compiles a stored component, and then has the follower look again at the functions that wait for it.
async fn fetch(control: Arc<Control>, code: Code) {
    let (tenant, hash) = &code;
    let mut pause = Duration::from_millis(250);
    while let Err(error) = crate::deploy::compile_stored(&control, tenant, hash).await {
        let (status, cause) = error.disclose();
        tracing::error!("cannot compile the component {hash} of {tenant}: {}", cause.escape_debug());
        control.node.follower.lock().await.fetching.insert(code.clone(), Some(cause));
        control.node.wake.notify_one();
        sleep(pause).await;
        // A compiler that was killed may finish next time, but one that keeps refusing or overrunning is costly.
        pause = (pause * 4).min(Duration::from_secs(if status == StatusCode::UNPROCESSABLE_ENTITY { 300 } else { 2 }));
        if !control.node.follower.lock().await.waiting.values().any(|missing| missing.contains(&code)) {
            break;
        }
    }
    control.node.follower.lock().await.fetching.remove(&code);
    control.node.wake.notify_one();
}
