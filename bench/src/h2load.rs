//! Load from `h2load`, which unlike wrk speaks HTTP/2, and can stop after a number of calls. So no call is left
//! half done, to go uncounted or to slow the next contender.

use std::io::Write;
use std::process::Command;

use crate::load::Endpoint;

#[derive(Clone, Copy)]
pub struct Protocol {
    pub http2: bool,
    pub tls: bool,
}

impl Protocol {
    pub const PLAIN: Protocol = Protocol { http2: false, tls: false };

    pub fn scheme(self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// What h2load calls it.
    fn id(self) -> &'static str {
        match (self.http2, self.tls) {
            (false, _) => "http/1.1",
            (true, false) => "h2c",
            (true, true) => "h2",
        }
    }
}

/// One POST, to be sent again and again on each of some connections, one call at a time.
#[derive(Clone, Copy)]
pub struct Posts<'a> {
    pub endpoint: &'a Endpoint,
    pub target: &'a str,
    pub content_type: &'a str,
    pub body: &'a [u8],
    pub protocol: Protocol,
    pub connections: usize,
}

impl Posts<'_> {
    /// Sends about `calls`, the same number on each connection, and returns how many were answered in a second.
    pub fn per_second(&self, calls: usize) -> f64 {
        let Posts { endpoint, target, protocol, connections, .. } = *self;
        let calls = calls.max(1).next_multiple_of(connections);
        let mut body = tempfile::NamedTempFile::new().unwrap();
        body.write_all(self.body).unwrap();

        let mut h2load = Command::new("h2load");
        h2load.args([format!("-n{calls}"), format!("-c{connections}"), "-N60s".into()]);
        h2load.args((!protocol.http2).then_some("--h1"));
        h2load.args(["-H", &format!("content-type: {}", self.content_type), "-d"]).arg(body.path());
        h2load.arg(format!("--connect-to={}", endpoint.address));
        h2load.arg(format!("{}://{}.localhost{target}", protocol.scheme(), endpoint.function));
        let report = harness::run(&mut h2load).ok();

        assert!(report.contains(&format!("Application protocol: {}\n", protocol.id())), "another protocol: {report}");
        let before = |label: &str| {
            let (text, _) = report.split_once(label).unwrap_or_else(|| panic!("no {label:?} in {report}"));
            text.split_whitespace().next_back().unwrap().parse::<f64>().unwrap()
        };
        endpoint.add_errors(calls as u64 - before(" succeeded,").min(before(" 2xx,")) as u64);
        before(" req/s,")
    }
}
