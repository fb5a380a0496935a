//! Usage as CloudEvents.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use harness::{Server, wait_for, wait_until};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{add_past_calls, sum};

fn at(time: &str) -> Timestamp {
    format!("2025-06-01T{time}Z").parse().unwrap()
}

#[test]
fn closed_minutes_are_appended_to_a_file_and_late_usage_makes_another_event() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("usage.jsonl");
    let mut server = Server::builder().config(&format!("export_file = {path:?}")).start();
    let events = |count| {
        let text = wait_for("events", || {
            std::fs::read_to_string(&path).ok().filter(|text| text.matches('\n').count() >= count)
        });
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>()
    };
    let still_open = Timestamp::now() + jiff::SignedDuration::from_hours(1);
    add_past_calls(&mut server, &[at("10:00:01"), at("10:00:59"), still_open]);
    let first = events(1).remove(0);
    let mut expected = json!({
        "specversion": "1.0",
        "type": "linguine.usage",
        "source": "linguine",
        "id": first["id"],
        "subject": "default",
        "time": "2025-06-01T10:00:00Z",
        "datacontenttype": "application/json",
        "data": {
            "function": "old",
            "window_start": "2025-06-01T10:00:00Z",
            "window_end": "2025-06-01T10:01:00Z",
            "invocations": 2,
            "errors": 0,
            "cycles": 2_000_000,
            "memory_gb_seconds": "0",
            "bytes_in": 0,
            "bytes_out": 0,
        },
    });
    expected["data"]["cpu_ns"] = first["data"]["cpu_ns"].clone();
    assert_eq!(first, expected);

    add_past_calls(&mut server, &[at("10:00:30")]);
    let all = wait_for("the late event", || Some(events(2)).filter(|all| all.last() != Some(&first)));
    let distinct: BTreeMap<_, _> = all.iter().map(|event| (event["id"].to_string(), event["data"].clone())).collect();
    assert_eq!(sum(&distinct.into_values().collect::<Vec<_>>(), "invocations"), 3);
}

#[derive(Default)]
struct Receiver {
    is_up: bool,
    /// Every event sent, and whether it was accepted.
    seen: Vec<(Value, bool)>,
}

#[test]
fn a_receiver_that_fails_and_recovers_gets_each_event_under_one_id() {
    let receiver = Arc::new(Mutex::new(Receiver::default()));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/api/v1/events", listener.local_addr().unwrap());
    let ingest = axum::routing::post({
        let receiver = receiver.clone();
        async move |headers: HeaderMap, body: String| {
            assert_eq!(headers["content-type"], "application/cloudevents-batch+json");
            assert_eq!(headers["authorization"], "Bearer sesame");
            let Receiver { is_up, seen } = &mut *receiver.lock().unwrap();
            seen.extend(serde_json::from_str::<Vec<Value>>(&body).unwrap().into_iter().map(|event| (event, *is_up)));
            if *is_up { StatusCode::NO_CONTENT } else { StatusCode::SERVICE_UNAVAILABLE }
        }
    });
    runtime.spawn(axum::serve(listener, axum::Router::new().route("/api/v1/events", ingest)).into_future());

    let config = format!("export_url = '{url}'\nexport_token = 'sesame'");
    let mut server = Server::builder().config(&config).start();
    let minutes: Vec<_> = (0..120).map(|minute| at("00:00:00") + jiff::SignedDuration::from_mins(minute)).collect();
    add_past_calls(&mut server, &minutes);
    wait_until("a retry", || receiver.lock().unwrap().seen.len() >= 200);
    wait_until("the metric", || server.metrics().sum("linguine_export_events_waiting", &[]) == 120.0);
    server.stop(harness::Signal::KILL);
    receiver.lock().unwrap().is_up = true;
    server.start_again();
    wait_until("delivery", || receiver.lock().unwrap().seen.iter().filter(|(_, accepted)| *accepted).count() == 120);

    let mut by_id = BTreeMap::new();
    for (event, _) in &receiver.lock().unwrap().seen {
        assert_eq!(by_id.entry(event["id"].to_string()).or_insert(event.clone()), event, "a retry differs");
    }
    let data: Vec<_> = by_id.values().map(|event| event["data"].clone()).collect();
    assert_eq!((data.len(), sum(&data, "invocations")), (120, 120));
}
