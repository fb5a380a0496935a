//! The access log: a line of JSON for each request to a function.

use super::Event;
use super::queue::Sink;
use anyhow::Context;
use billing::InvocationId;
use serde::Serialize;
use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

#[derive(Serialize)]
struct Line<'a> {
    time: Option<jiff::Timestamp>,
    client: Option<IpAddr>,
    method: &'a str,
    host: &'a str,
    path: &'a str,
    status: Option<u16>,
    outcome: &'a str,
    wall_ns: u128,
    tenant: Option<&'a str>,
    function: Option<&'a str>,
    version: Option<u32>,
    invocation: Option<InvocationId>,
    cpu_ns: Option<u128>,
    bytes_in: Option<u64>,
    bytes_out: Option<u64>,
    trace: Option<String>,
}

/// `-` is stdout. A file is opened for each batch, so that it can be rotated with no signal.
pub fn sink(path: &Path) -> anyhow::Result<Sink> {
    let path = path.to_owned();
    let append = move |text: &[u8]| {
        let written = match path.to_str() {
            Some("-") => std::io::stdout().write_all(text),
            _ => File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&path)
                .and_then(|mut file| file.write_all(text)),
        };
        written.with_context(|| format!("can't write {}. Choose another file with --access-log", path.display()))
    };
    append(b"")?;
    Ok(Box::new(move |events| {
        let mut text = Vec::new();
        for event in events {
            serde_json::to_writer(&mut text, &line(event))?;
            text.push(b'\n');
        }
        append(&text)
    }))
}

fn line(event: &Event) -> Line<'_> {
    let (function, record) = (event.function.as_ref(), event.call.map(|(record, _)| record));
    Line {
        time: event.start.try_into().ok(),
        client: event.client,
        method: &event.method,
        host: &event.host,
        path: &event.path,
        status: event.status,
        outcome: event.outcome(),
        wall_ns: event.duration.as_nanos(),
        tenant: function.map(|(tenant, ..)| tenant.as_str()),
        function: function.map(|(_, function, _)| function.as_str()),
        version: function.map(|(.., version)| *version),
        invocation: record.map(|record| record.id),
        cpu_ns: event.call.map(|(_, cpu)| cpu.as_nanos()),
        bytes_in: record.map(|record| record.bytes_in),
        bytes_out: record.map(|record| record.bytes_out),
        trace: event.context.map(|context| format!("{:032x}", context.trace)),
    }
}
