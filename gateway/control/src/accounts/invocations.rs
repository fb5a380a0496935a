//! Single records. They stay in the ledger of the node that served the call, so in a cluster a search is announced
//! through the store, and each node leaves what it found there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::Query;
use billing::{Findings, InvocationId, Search};
use jiff::Timestamp;
use serde::Deserialize;
use tenant_sdk::Name;
use tokio::time::Instant;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::on_ledger;
use super::reports::check_known;
use crate::api::{App, Routes, Scope, TenantQuery};
use crate::error::{Error, Result};
use crate::node::cluster;
use crate::{Control, random_hex, store};

/// How long the other nodes have to answer.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_invocations))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct InvocationQuery {
    function: Option<Name>,
    /// A response's `linguine-invocation` header.
    #[param(value_type = Option<String>)]
    id: Option<InvocationId>,
    /// Only calls whose outcome is neither `ok` nor `paused`.
    failed: Option<bool>,
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// The `next` of the previous page.
    #[param(value_type = Option<String>)]
    after: Option<InvocationId>,
    /// Records in the page: 100 unless given, 20,000 at most.
    limit: Option<usize>,
}

/// One record for each call, newest first. The operator sees every tenant's unless one is named.
#[utoipa::path(
    get,
    path = "/invocations",
    params(TenantQuery, InvocationQuery),
    responses((status = OK, body = Findings))
)]
async fn list_invocations(control: App, scope: Scope, Query(query): Query<InvocationQuery>) -> Result<Json<Findings>> {
    let limit = query.limit.unwrap_or(100).clamp(1, Findings::MOST);
    let search = Search {
        tenant: (!scope.everyone).then(|| scope.tenant.clone()),
        function: query.function.map(|name| name.to_string()),
        id: query.id,
        failed: query.failed == Some(true),
        since: query.since.map(|time| time.as_nanosecond().clamp(0, u64::MAX.into()) as u64),
        before: query.after,
        // One more tells whether another page follows.
        limit: limit + 1,
    };
    if scope.caller.tenant().is_none() && !scope.everyone {
        check_known(&mut *control.store.snapshot().await?, &scope.tenant).await?;
    }
    let (here, elsewhere) = tokio::join!(search_here(&control, search.clone()), ask_others(&control, &search));
    let mut found = here?;
    for other in elsewhere.unwrap_or_else(|error| vec![missing("the other nodes", error)]) {
        found.items.extend(other.items);
        found.warnings.extend(other.warnings);
    }
    found.items.sort_unstable_by_key(|invocation| std::cmp::Reverse(invocation.id));
    if found.items.len() > limit {
        found.items.truncate(limit);
        found.next = found.items.last().map(|invocation| invocation.id);
    }
    Ok(Json(found))
}

fn missing(whose: &str, cause: Error) -> Findings {
    Findings {
        warnings: vec![format!("the records of {whose} are left out: {}", cause.disclose().1)],
        ..Findings::default()
    }
}

async fn search_here(control: &Control, search: Search) -> Result<Findings> {
    let items = on_ledger(control, move |ledger| ledger.search(&search)).await??;
    let damaged = control.accounts.damaged_bytes.get();
    let warning = format!("{damaged} bytes of the ledger are damaged, so records may be missing: see the server's log");
    Ok(Findings { items, next: None, warnings: if damaged > 0 { vec![warning] } else { Vec::new() } })
}

async fn ask_others(control: &Control, search: &Search) -> Result<Vec<Findings>> {
    let peers = cluster::peers(control).await?.into_iter().map(|(peer, _)| peer);
    let (live, dead): (Vec<_>, Vec<_>) = peers.partition(|peer| peer.live);
    let (mut awaited, mut answers) = (BTreeSet::from_iter(live.into_iter().map(|peer| peer.id)), Vec::new());
    if !awaited.is_empty() {
        answers = collect_findings(control, search, &mut awaited).await?;
    }
    let silent = awaited.into_iter().chain(dead.into_iter().map(|peer| peer.id));
    let warnings = silent.map(|node| format!("node {node} does not answer, so its records are left out")).collect();
    answers.push(Findings { warnings, ..Findings::default() });
    Ok(answers)
}

/// Announces a search, and takes each node that answers in time off `awaited`.
async fn collect_findings(control: &Control, search: &Search, awaited: &mut BTreeSet<String>) -> Result<Vec<Findings>> {
    let id = random_hex(16);
    let mut db = control.store.write().await?;
    control.store.notify(&mut db, &serde_json::to_string(&(&control.node.id, &id, search))?).await?;
    db.commit().await?;
    let (deadline, mut answers) = (Instant::now() + PATIENCE, Vec::new());
    while !awaited.is_empty() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(15)).await;
        let mut db = control.store.write().await?;
        let collect =
            sqlx::query_as::<_, (String, String)>("DELETE FROM findings WHERE search = $1 RETURNING node, found");
        for (node, found) in collect.bind(&id).fetch_all(&mut *db).await? {
            awaited.remove(&node);
            answers.push(serde_json::from_str(&found)?);
        }
        db.commit().await?;
    }
    Ok(answers)
}

/// Answers the other nodes' searches.
pub async fn answer_searches(control: Arc<Control>) {
    let mut messages = control.node.messages.subscribe();
    loop {
        // The asker of a search that was missed is told that this node didn't answer.
        let Ok(message) = messages.recv().await else { continue };
        let Ok((asker, id, search)) = serde_json::from_str::<(String, String, Search)>(&message) else { continue };
        if asker != control.node.id {
            control.spawn(async move |control| {
                if let Err(error) = leave_findings(&control, &id, search).await {
                    tracing::warn!("cannot answer another node's search of the ledger: {error:#}");
                }
            });
        }
    }
}

async fn leave_findings(control: &Control, id: &str, search: Search) -> Result<()> {
    let node = &control.node.id;
    let found = search_here(control, search).await.unwrap_or_else(|error| missing(&format!("node {node}"), error));
    let mut db = control.store.write().await?;
    let insert = sqlx::query("INSERT INTO findings VALUES ($1, $2, $3, $4)").bind(id).bind(node);
    insert.bind(serde_json::to_string(&found)?).bind(store::now()).execute(&mut *db).await?;
    Ok(db.commit().await?)
}
