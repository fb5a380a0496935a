//! Tokens, and what each may see and touch.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use harness::{Builder, Guest, Method, Reply, Server, Signal};
use serde_json::{Value, json};

use super::{answer, column, deploy, files, holds, project};

on_both_stores![no_route_serves_another_tenants_token_or_none, tokens_are_kept_hashed_and_stop_working_when_revoked,];

#[test]
fn an_ordinary_users_server_guards_its_routes_and_tokens_too() {
    no_route_serves_another_tenants_token_or_none(Server::builder().unprivileged());
    tokens_are_kept_hashed_and_stop_working_when_revoked(Server::builder().unprivileged());
}

/// The method and path of every operation in the API's description.
fn operations(server: &Server) -> Vec<(Method, String)> {
    let description = Reply::to(server.admin(Method::GET, "/api/v1/openapi.json").bearer_auth(server.token())).json();
    let paths = description["paths"].as_object().unwrap().iter();
    let operations = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| (method.to_uppercase().parse().unwrap(), path.clone()))
    });
    operations.collect()
}

fn no_route_serves_another_tenants_token_or_none(server: Builder) {
    let server = server.start();
    let victim = server.create_tenant("victim", &["--domain", "victim.example"]);
    let stranger = server.create_tenant("stranger", &[]);
    let metrics = server.cli(&["token", "create", "--metrics"]).ok().trim().to_owned();
    (1..=2).for_each(|number| deploy(&server, "theirs", number, &["--tenant", "victim", "--bucket", "theirs"]));
    for command in ["secret set theirs THEIRS x", "kv put theirs theirs x", "route add victim.example theirs"] {
        server.cli_as(&victim, &command.split(' ').collect::<Vec<_>>()).ok();
    }
    let state = || {
        let listings =
            ["tenant show victim", "versions theirs", "secret list theirs", "kv list", "route list", "token list"];
        listings.map(|command| {
            server.cli_as(&victim, &[&command.split(' ').collect::<Vec<_>>()[..], &["--json"]].concat()).json()
        })
    };
    let before = state();
    let (component, token) = (before[1][0]["component"].as_str().unwrap(), before[5][0]["id"].as_str().unwrap());

    // Each request would succeed if it were the victim's own.
    let body = |path: &str| match path.rsplit('/').next().unwrap() {
        "versions" => json!({ "component": component }),
        "traffic" => json!([{ "version": 1, "percent": 100 }]),
        "THEIRS" => json!({ "value": "stolen" }),
        "grants" => json!({ "function": "theirs", "access": "write" }),
        "routes" => json!({ "pattern": "victim.example/x", "function": "theirs" }),
        "tenants" => json!({ "name": "new" }),
        _ => json!({}),
    };
    let operations = operations(&server);
    assert!(operations.len() >= 30, "{operations:?}");
    for (method, path) in operations {
        let values = [("{tenant}", "victim"), ("{secret}", "THEIRS"), ("{sha256}", component), ("{id}", token)];
        let path = values.iter().fold(path, |path, (place, value)| path.replace(place, value));
        let path = path
            .split('/')
            .map(|part| if part.starts_with('{') { "theirs" } else { part })
            .collect::<Vec<_>>()
            .join("/");
        let send = |token: Option<&str>, tenant: Option<&str>| {
            let query = [("tenant", tenant), ("key", Some("theirs")), ("pattern", Some("victim.example"))];
            let request = server.admin(method.clone(), &path).query(&query).json(&body(&path));
            Reply::to(token.into_iter().fold(request, |request, token| request.bearer_auth(token)))
        };
        let forged = format!("{}{}", &victim[..victim.len() - 64], "0".repeat(64));
        for (token, status) in [(None, 401), (Some(&*forged), 401), (Some(&*metrics), 403), (Some(&*stranger), 403)] {
            let reply = send(token, Some("victim"));
            assert_eq!((reply.status, &reply.json()["status"]), (status, &json!(status)), "{method} {path}: {reply:?}");
        }
        // Naming no tenant, the stranger acts on its own, which has nothing.
        let reply = send(Some(&stranger), None);
        let leaks = ["victim", "theirs", token].iter().any(|theirs| reply.text().contains(theirs));
        assert!(reply.status < 500 && (reply.status >= 400 || !leaks), "{method} {path}: {reply:?}");
    }
    assert_eq!((state(), answer(&server, "theirs--victim")), (before, 2));
}

#[test]
fn every_schema_that_the_description_refers_to_is_in_it() {
    let server = Server::shared();
    let reply = Reply::to(server.admin(Method::GET, "/api/v1/openapi.json").bearer_auth(server.token()));
    let (description, text) = (reply.json(), reply.text());
    let names: Vec<_> = text.split("#/components/schemas/").skip(1).flat_map(|rest| rest.split('"').next()).collect();
    assert!(names.contains(&"Deploy"));
    for name in names {
        assert!(description["components"]["schemas"][name].is_object(), "{name} is missing");
    }
}

#[test]
fn a_malformed_request_gets_a_problem_that_names_the_cause() {
    let server = Server::shared();
    for (method, path, body, cause) in [
        (Method::POST, "/api/v1/tenants", "{", "EOF"),
        (Method::POST, "/api/v1/tenants", r#"{"nmae": "a"}"#, "nmae"),
        (Method::GET, "/api/v1/functions/a%00b", "", "not a name"),
        (Method::GET, "/api/v1/functions?limit=many", "", "limit"),
        (Method::GET, "/api/v1/function", "", "openapi.json"),
    ] {
        let request = server.admin(method, path).bearer_auth(server.token()).header("content-type", "application/json");
        let reply = Reply::to(request.body(body));
        assert!(reply.status / 100 == 4 && reply.json()["detail"].as_str().unwrap().contains(cause), "{reply:?}");
    }
}

fn tokens_are_kept_hashed_and_stop_working_when_revoked(server: Builder) {
    let server = server.start();
    let first = server.create_tenant("acme", &[]);
    let second = server.cli_as(&first, &["token", "create", "--label", "ci", "--json"]).json();
    let (id, token) = (second["id"].as_str().unwrap(), second["token"].as_str().unwrap());
    assert_eq!(column(server.cli_as(token, &["token", "list", "--json"]), "tenant"), ["acme"; 2]);
    server.cli_as(token, &["token", "create", "--operator"]).fails_with("only the operator");
    server.cli_as(token, &["token", "create", "--metrics"]).fails_with("only the operator");
    server.cli(&["backup", "backup"]).ok();
    for file in files(server.folder())
        .iter()
        .filter(|file| !file.ends_with("operator.token") && file.metadata().unwrap().len() < 1 << 24)
    {
        assert!(!holds(file, token) && !holds(file, &server.token()), "{file:?} holds a token");
    }

    server.cli_as(&first, &["token", "revoke", id]).ok();
    server.cli_as(token, &["list"]).fails_with("revoked");
    server.cli_as(&first, &["list"]).ok();
    server.cli(&["token", "revoke", &server.token()]).fails_with("last token");

    let metrics = server.cli(&["token", "create", "--metrics"]).ok();
    let scrape = |token: &str| Reply::to(server.admin(Method::GET, "/metrics").bearer_auth(token.trim())).status;
    assert_eq!([scrape(&metrics), scrape(&first), scrape(token)], [200, 403, 401]);
}

#[test]
fn the_operators_token_lasts_until_its_file_is_deleted_and_no_file_is_open_to_others() {
    let mut server = Server::start();
    let first = server.token();
    server.stop(Signal::TERM);
    server.start_again();
    assert_eq!(server.token(), first);
    for name in ["operator.token", "secrets.key", "store.db", "store.db-wal"] {
        assert_eq!(server.data().join(name).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
    server.stop(Signal::TERM);
    fs::remove_file(server.data().join("operator.token")).unwrap();
    server.start_again();
    server.cli_as(&first, &["list"]).fails_with("revoked");
    server.cli(&["list"]).ok();
}

#[test]
fn a_private_function_answers_only_its_own_tenants_tokens() {
    let server = Server::start();
    let [own, other] = ["default", "other"].map(|tenant| {
        server.cli(&["tenant", "create", tenant]);
        server.cli(&["token", "create", "--tenant", tenant]).ok().trim().to_owned()
    });
    server.try_deploy(project(&server, Guest::P2, "public = false"), "app", &[]).ok();
    let call = |token: &str| {
        Reply::to(
            server.request(Method::GET, "app", "/inspect").header("linguine-authorization", format!("Bearer {token}")),
        )
    };
    server.get("app", "/").assert_outcome(401, "unauthorized");
    call(&other).assert_outcome(401, "unauthorized");
    assert!(!call(&own).ok().contains(&own), "the function saw the token");
    server.cli(&["token", "revoke", &own]).ok();
    call(&own).assert_outcome(401, "unauthorized");
}

#[test]
fn commands_use_the_saved_login_or_else_the_local_server() {
    let server = Server::start();
    let token = server.create_tenant("acme", &[]);
    let run = |args: &[&str]| {
        let mut command = server.command("");
        harness::run(
            command
                .env_remove("LINGUINE_URL")
                .env_remove("LINGUINE_TOKEN")
                .env("LINGUINE_DATA", server.data())
                .args(args),
        )
    };
    let tenants = || column(run(&["token", "list", "--json"]), "tenant");
    assert!(tenants().contains(&Value::Null));

    run(&["login", &server.admin_url, "--token", "wrong"]).fails_with("unknown or revoked");
    run(&["login", &server.url, "--token", &token]).fails_with("admin address");
    run(&["login", &server.admin_url, "--token", &token]).ok();
    assert_eq!(tenants(), ["acme"]);
    let saved = server.folder().join("config/linguine/login.toml");
    assert_eq!(saved.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    run(&["logout"]).ok();
    assert!(tenants().contains(&Value::Null));
}
