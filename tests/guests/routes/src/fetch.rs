//! Routes that make outbound requests. Their parameters: `url`; `method` (GET by default); `header`, as
//! `NAME:VALUE`; `timeout`, in nanoseconds; and `pad`, a number of bytes to add to the path before a `?`.

use crate::bodies::pump;
use crate::{Call, Fallible, Head, Query, Sink, Source, reply};

fn start<C: Call>(url: &str, query: &Query) -> Fallible<(C::Sink, C::Pending)> {
    let (scheme, rest) = url.split_once("://").ok_or("no scheme")?;
    let (authority, target) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
    let padding = query.optional_number("pad").map(|length| "a".repeat(length as usize) + "?q");
    let header = |text: String| text.split_once(':').map(|(name, value)| (name.into(), value.into()));
    let head = Head {
        method: query.texts("method").next().unwrap_or("GET".into()),
        scheme: scheme.into(),
        authority: authority.into(),
        target: format!("{target}{}", padding.unwrap_or_default()),
        headers: query.texts("header").filter_map(header).collect(),
    };
    C::send(&head, query.optional_number("timeout"))
}

/// Streams this request's body out, and the response back. A failure is a 502 whose body names the error.
pub async fn relay<C: Call>(call: &mut C, query: &Query) {
    let exchange = async {
        let (upload, pending) = start::<C>(&query.text("url"), query)?;
        // If the upload fails, the response says why.
        _ = pump(call.body(), upload).await;
        C::receive(pending).await
    };
    match exchange.await {
        Ok((status, headers, body)) => _ = pump(body, call.respond(status, &headers)).await,
        Err(error) => reply(call, 502, format!("failed: {error}\n").as_bytes()).await,
    }
}

/// Starts a request for every `url`, `times` times over, before it waits for any. Gives a line for each:
/// `STATUS BODY` or `failed: ERROR`.
pub async fn all<C: Call>(query: &Query) -> String {
    let mut started = Vec::new();
    for url in (0..query.number("times").max(1)).flat_map(|_| query.texts("url")) {
        started.push(match start::<C>(&url, query) {
            Ok((upload, pending)) => {
                _ = upload.finish(None).await;
                Ok(pending)
            }
            Err(error) => Err(error),
        });
    }
    let mut lines = Vec::new();
    for pending in started {
        lines.push(summary::<C>(pending).await.unwrap_or_else(|error| format!("failed: {error}")));
    }
    lines.join("\n")
}

async fn summary<C: Call>(pending: Fallible<C::Pending>) -> Fallible<String> {
    let (status, _, mut body) = C::receive(pending?).await?;
    let mut bytes = Vec::new();
    while let Some(chunk) = body.read().await? {
        bytes.extend(chunk);
    }
    Ok(format!("{status} {}", String::from_utf8_lossy(&bytes).trim_end()))
}
