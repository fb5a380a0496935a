//! Spans as OTLP over HTTP, in its JSON encoding.

use super::queue::Sink;
use super::{Event, Kind};
use crate::Traces;
use reqwest::blocking::Client;
use serde_json::{Value, json};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const PATH: &str = "/v1/traces";
const TIMEOUT: Duration = Duration::from_secs(10);
// The numbers of OTLP's enumerations.
const SERVER: u8 = 2;
const CLIENT: u8 = 3;
const UNSET: u8 = 0;
const ERROR: u8 = 2;

pub fn sink(Traces { endpoint, headers, .. }: &Traces) -> Sink {
    let (mut url, headers, mut connected) = (endpoint.clone(), headers.clone(), None);
    url.set_path(&format!("{}{PATH}", endpoint.path().trim_end_matches('/').trim_end_matches(PATH)));
    Box::new(move |events| {
        // Made here, since a blocking client can't be made on a runtime's thread.
        let client = connected.take().map_or_else(|| client(url.scheme() == "https"), Ok)?;
        let resource = json!({ "attributes": [
            text("service.name", "linguine"),
            text("service.version", env!("CARGO_PKG_VERSION")),
            text("host.name", rustix::system::uname().nodename().to_string_lossy()),
        ] });
        let scope = json!({ "scope": { "name": "linguine" }, "spans": Vec::from_iter(events.iter().filter_map(span)) });
        let body = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [scope] }] });
        connected.insert(client).post(url.clone()).headers(headers.clone()).json(&body).send()?.error_for_status()?;
        Ok(())
    })
}

fn client(is_https: bool) -> reqwest::Result<Client> {
    // This fails only when a provider is installed already.
    let _ = std::sync::Arc::unwrap_or_clone(crate::tls::provider()).install_default();
    let builder = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none()).no_proxy();
    if is_https { builder } else { builder.tls_certs_only([]) }.build()
}

fn span(event: &Event) -> Option<Value> {
    let (context, is_inbound) = (event.context?, event.kind == Kind::Inbound);
    let outcome = event.outcome();
    // By OpenTelemetry's conventions a 4xx is the client's error.
    let has_failed = match event.status {
        Some(status) => status >= if is_inbound { 500 } else { 400 } || (event.call.is_some() && outcome != "ok"),
        None => true,
    };
    let name = match &event.function {
        Some((tenant, function, _)) if is_inbound => format!("{tenant}/{function}"),
        _ => event.method.clone(),
    };
    let nanos = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_string();
    Some(json!({
        "traceId": format!("{:032x}", context.trace),
        "spanId": format!("{:016x}", context.span),
        "parentSpanId": context.parent.map_or_else(String::new, |parent| format!("{parent:016x}")),
        "name": name,
        "kind": if is_inbound { SERVER } else { CLIENT },
        "startTimeUnixNano": nanos(event.start),
        "endTimeUnixNano": nanos(event.start + event.duration),
        "attributes": attributes(event),
        "status": if has_failed { json!({ "code": ERROR, "message": outcome }) } else { json!({ "code": UNSET }) },
    }))
}

fn attributes(event: &Event) -> Vec<Value> {
    let (address, port) = crate::ingress::split_port(&event.host);
    let mut all = vec![
        text("http.request.method", &event.method),
        text("server.address", address),
        text("linguine.outcome", event.outcome()),
    ];
    all.extend(port.parse().map(|port: u16| number("server.port", port.into())));
    all.extend((!event.path.is_empty()).then(|| text("url.path", &event.path)));
    all.extend(event.client.map(|client| text("client.address", client)));
    all.extend(event.status.map(|status| number("http.response.status_code", status.into())));
    if let Some((tenant, function, version)) = &event.function {
        all.extend([text("linguine.tenant", tenant), text("faas.name", function), text("faas.version", version)]);
    }
    if let Some((record, cpu)) = event.call {
        all.extend([
            text("faas.invocation_id", record.id),
            number("linguine.cycles", record.cycles().0),
            number("linguine.cpu_ns", cpu.as_nanos() as u64),
            number("linguine.queued_ns", record.queued_ns),
            number("linguine.waiting_ns", record.waiting_ns),
            number("linguine.paused_ns", record.paused_ns),
            number("linguine.memory_bytes", record.memory_bytes),
        ]);
    }
    all
}

fn text(key: &str, value: impl ToString) -> Value {
    json!({ "key": key, "value": { "stringValue": value.to_string() } })
}

/// The encoding writes 64-bit numbers as text.
fn number(key: &str, value: u64) -> Value {
    json!({ "key": key, "value": { "intValue": value.to_string() } })
}
