//! HTTP/2 and TLS. The peer speaks neither, so they are set beside linguine's own plain HTTP/1.1.

use harness::{Certificate, Reply};

use super::CONNECTIONS;
use super::contest::{posts, throughputs};
use super::jobs::Job;
use crate::Bench;
use crate::h2load::Protocol;
use crate::load::Endpoint;
use crate::report::Row;

pub fn beside_plain_http(bench: &Bench, plain: &Endpoint, job: &Job) -> Vec<Row> {
    let (name, host) = (&plain.function, format!("{}.localhost", plain.function));
    let (certificate, folder) = (Certificate::new(&[&host]), tempfile::tempdir().unwrap());
    let [chain, key] = certificate.write(folder.path());
    let secure = bench.serving(name).env("LINGUINE_TLS_CERT", chain).env("LINGUINE_TLS_KEY", key).start();

    let cases = [
        ("HTTP/1.1", Protocol::PLAIN),
        ("HTTP/2", Protocol { http2: true, tls: false }),
        ("HTTP/1.1 with TLS", Protocol { http2: false, tls: true }),
        ("HTTP/2 with TLS", Protocol { http2: true, tls: true }),
    ];
    let cases = cases.map(|(label, protocol)| {
        let address = if protocol.tls { secure.address() } else { plain.address };
        let client = certificate.client().resolve(&host, address);
        let client = if protocol.http2 { client.http2_prior_knowledge() } else { client.http1_only() };
        let url = format!("{}://{host}:{}{}", protocol.scheme(), address.port(), job.target);
        let request = client.build().unwrap().post(url).header("content-type", job.content_type);
        job.check(&Reply::to(request.body(job.body.clone())));
        (label, protocol, Endpoint::new(address, name))
    });

    let loads = cases.each_ref().map(|(_, protocol, endpoint)| posts(job, endpoint, *protocol, CONNECTIONS));
    let speeds = throughputs(bench, loads, 1.5);
    let rows = cases.iter().zip(speeds).skip(1).map(|((label, _, endpoint), speed)| {
        let row = Row::new(format!("{name}, {}, {label}", job.name), speed, "req/s");
        row.beside("plain HTTP/1.1", speeds[0]).errors(endpoint.errors(), cases[0].2.errors())
    });
    rows.collect()
}
