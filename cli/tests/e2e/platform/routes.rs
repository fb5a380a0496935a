//! Custom hosts.

use harness::{Builder, Method, Reply};

use super::{column, deploy};

on_both_stores![a_tenant_routes_hosts_within_its_own_domains_and_no_others];

fn a_tenant_routes_hosts_within_its_own_domains_and_no_others(server: Builder) {
    let server = server.start();
    let acme = server.create_tenant("acme", &["--domain", "Acme.Example", "--domain", "localhost"]);
    let zed = server.create_tenant("zed", &["--domain", "notacme.example"]);
    for overlapping in ["acme.example", "shop.acme.example", "example"] {
        server.cli(&["tenant", "set", "zed", "--domain", overlapping]).fails_with("overlaps");
    }
    deploy(&server, "site", 1, &["--tenant", "acme"]);
    deploy(&server, "api", 2, &["--tenant", "acme"]);
    deploy(&server, "site", 3, &["--tenant", "zed"]);
    server.cli_as(&acme, &["route", "add", "www.acme.example", "site"]).ok();
    server.cli_as(&acme, &["route", "add", "https://WWW.acme.example/1/*", "api"]).ok();
    for reserved in ["site--zed.localhost", "www.shop.localhost"] {
        server.cli_as(&acme, &["route", "add", reserved, "site"]).fails_with("kept for functions");
    }
    server.cli_as(&zed, &["route", "add", "www.acme.example/2", "site"]).fails_with("not within a domain");
    server.cli_as(&zed, &["route", "remove", "www.acme.example"]).fails_with("no route");

    let at = |path| Reply::to(server.request_to_host(Method::GET, "WWW.acme.example:8080", path));
    assert_eq!(["/0", "/1", "/1/2", "/12"].map(|path| at(path).number()), [1, 2, 2, 1]);
    server.cli_as(&acme, &["delete", "api"]).ok();
    assert_eq!(at("/1").number(), 1);
    assert_eq!(column(server.cli_as(&acme, &["route", "list", "--json"]), "pattern"), ["www.acme.example/"]);

    server.cli(&["tenant", "set", "acme", "--remove-domain", "acme.example"]).ok();
    at("/0").assert_outcome(404, "no-such-function");
    server.cli(&["tenant", "set", "zed", "--domain", "acme.example"]).ok();
    server.cli_as(&zed, &["route", "add", "www.acme.example", "site"]).ok();
    assert_eq!(at("/0").number(), 3);
    server.cli_as(&zed, &["route", "remove", "www.acme.example"]).ok();
    at("/0").assert_outcome(404, "no-such-function");
}
