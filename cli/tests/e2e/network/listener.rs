//! TLS, HTTP/2 and proxies on the functions' address.

use std::fs;

use harness::{Certificate, Guest, Method, Reply, Server, in_parallel, wait_until};
use reqwest::Version;
use reqwest::blocking::{Client, ClientBuilder};
use tempfile::TempDir;

const HOST: &str = "p2.localhost";

fn serve_tls(certificate: &Certificate) -> (Server, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key] = certificate.write(folder.path());
    (
        Server::builder().guest(Guest::P2).env("LINGUINE_TLS_CERT", certificate).env("LINGUINE_TLS_KEY", key).start(),
        folder,
    )
}

fn client_of(server: &Server, client: ClientBuilder) -> (Client, String) {
    (client.resolve(HOST, server.address()).build().unwrap(), format!("https://{HOST}:{}", server.address().port()))
}

#[test]
fn https_speaks_both_versions_of_http_and_tells_the_function_its_scheme() {
    let certificate = Certificate::new(&[HOST]);
    let (server, _files) = serve_tls(&certificate);
    for (client, version) in
        [(certificate.client(), Version::HTTP_2), (certificate.client().http1_only(), Version::HTTP_11)]
    {
        let (client, url) = client_of(&server, client);
        let response = client.get(format!("{url}/inspect")).send().unwrap();
        assert_eq!(response.version(), version);
        let seen = response.text().unwrap();
        assert!(seen.starts_with("GET https p2.localhost:") && seen.contains("proto=https"), "{seen}");
    }
}

#[test]
fn streams_of_one_http_2_connection_pass_a_sleeping_one_and_keep_their_bodies_apart() {
    let certificate = Certificate::new(&[HOST]);
    let (server, _files) = serve_tls(&certificate);
    let (client, url) = client_of(&server, certificate.client());
    let asleep = client.get(format!("{url}/drip?n=2&ms=600000")).send().unwrap();
    assert_eq!(asleep.version(), Version::HTTP_2);
    in_parallel(8, |index| {
        let body = vec![index as u8; 700_000 + index];
        assert!(Reply::to(client.post(format!("{url}/echo")).body(body.clone())).body == body);
    });
    assert!(Reply::try_to(client.get(format!("{url}/trap-in-body"))).is_err());
    assert_eq!(Reply::to(client.get(&url)).ok(), "hello");
}

#[test]
fn a_renewed_certificate_is_served_without_a_restart_and_a_broken_one_never_is() {
    let (old, new) = (Certificate::new(&[HOST]), Certificate::new(&[HOST]));
    let (server, files) = serve_tls(&old);
    let answers = |(client, url): &(Client, String)| client.get(url).send().is_ok_and(|reply| reply.status() == 200);
    let connected = client_of(&server, old.client());
    assert!(answers(&connected));

    fs::write(files.path().join("key.pem"), "half written").unwrap();
    wait_until("a warning", || {
        assert!(answers(&client_of(&server, old.client())));
        server.output().contains("keeping the old certificate")
    });
    new.write(files.path());
    wait_until("the new certificate", || answers(&client_of(&server, new.client())));
    assert!(answers(&connected) && !answers(&client_of(&server, old.client())));
}

#[test]
fn only_a_trusted_proxy_speaks_for_its_clients() {
    for (trusted, scheme, address) in [("127.0.0.1/32", "https", "192.0.2.1"), ("10.0.0.0/8", "http", "127.0.0.1")] {
        let server = Server::builder().guest(Guest::P2).args(["--trusted-proxy", trusted]).start();
        let customary = [("x-forwarded-for", "192.0.2.66, 192.0.2.1"), ("x-forwarded-proto", "https")];
        let standard = [("forwarded", "for=192.0.2.66"), ("forwarded", "for=192.0.2.1;proto=https")];
        for headers in [customary, standard] {
            let request = server.request(Method::GET, "p2", "/inspect");
            let seen =
                Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).ok();
            let told = format!("forwarded: for={address};proto={scheme}\nx-forwarded-for: {address}");
            assert!(seen.starts_with(&format!("GET {scheme} ")) && seen.ends_with(&told), "{seen}");
            assert!(!seen.contains("192.0.2.66"), "{seen}");
        }
        // The same connection may carry another client's request next.
        assert!(server.get("p2", "/inspect").ok().ends_with("x-forwarded-for: 127.0.0.1"));
    }
}
