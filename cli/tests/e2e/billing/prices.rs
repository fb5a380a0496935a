//! Plans, invoices and spending caps.

use billing::Month;
use harness::{Guest, Output, Server, Signal, wait_for};
use jiff::Timestamp;
use rust_decimal::Decimal;
use serde_json::Value;

use super::{all_records, number, record, rows, sum};

/// One unit of money for each request.
pub const ONE_EACH: &str = "[prices]\nmillion_requests = 1000000";

pub fn set_plan(server: &Server, name: &str, text: &str) -> Output {
    std::fs::write(server.folder().join("plan.toml"), text).unwrap();
    server.cli(&["plan", "set", name, "plan.toml"])
}

pub fn invoice(server: &Server) -> Value {
    server.cli(&["invoice", "--month", &Month::of(Timestamp::now()).to_string(), "--json"]).json()
}

fn decimal(value: &Value) -> Decimal {
    value.as_str().unwrap().parse().unwrap()
}

/// A server whose default tenant is on the plan `basic`.
fn server_on(plan: &str) -> Server {
    let server = Server::builder().guest(Guest::P2).start();
    set_plan(&server, "basic", plan).ok();
    server.cli(&["tenant", "set", "default", "--plan", "basic"]).ok();
    server
}

pub fn call(server: &Server, times: usize) {
    (0..times).for_each(|_| drop(server.get("p2", "/").ok()));
}

#[test]
fn an_invoice_is_the_exact_price_of_the_records() {
    let server = server_on(
        "currency = 'EUR'\n[prices]\nbillion_cycles = 0.07\nmillion_requests = 0.3\nmemory_gb_seconds = 0.0000125\n\
         gb_out = 0.11\n[free]\nmillion_requests = 0.000001",
    );
    for target in ["/", "/sleep?ms=20", "/trap"] {
        record(&server, server.get("p2", target).invocation());
    }
    let records = all_records(&server);
    let held = |it: &Value| {
        u128::from(number(it, "memory_bytes")) * u128::from(number(it, "cpu_ns") + number(it, "waiting_ns"))
    };
    let byte_seconds = (records.iter().map(held).sum::<u128>() / 1_000_000_000) as u64;
    let billionths = |count: u64| Decimal::new(count as i64, 9);
    let expected = [
        billionths(sum(&records, "cycles")) * Decimal::new(7, 2),
        Decimal::new(6, 7),
        billionths(byte_seconds) * Decimal::new(125, 7),
        billionths(sum(&records, "bytes_out")) * Decimal::new(11, 2),
    ];
    assert!(expected.iter().all(|amount| *amount > Decimal::ZERO));
    let invoice = invoice(&server);
    let amounts: Vec<_> = invoice["lines"].as_array().unwrap().iter().map(|line| decimal(&line["amount"])).collect();
    assert_eq!(amounts, expected);
    assert_eq!(decimal(&invoice["total"]), expected.iter().sum());
    assert_eq!(["tenant", "currency", "due"].map(|field| invoice[field].as_str().unwrap()), ["default", "EUR", "0.00"]);
    assert!(server.cli(&["invoice"]).ok().contains("0.00 EUR"));
    assert_eq!(server.cli(&["invoice", "--month", "2020-01", "--json"]).json()["total"], "0");
    server.cli(&["invoice", "--month", "January"]).fails_with("YYYY-MM");
}

#[test]
fn a_change_of_plan_does_not_reprice_the_past() {
    let server = server_on(ONE_EACH);
    call(&server, 1);
    set_plan(&server, "basic", "[prices]\nmillion_requests = 10000000").ok();
    call(&server, 2);
    set_plan(&server, "dear", "[prices]\nmillion_requests = 100000000").ok();
    server.cli(&["tenant", "set", "default", "--plan", "dear"]).ok();
    call(&server, 3);
    server.cli(&["plan", "delete", "dear"]).fails_with("default is on the plan");
    server.cli(&["tenant", "set", "default", "--plan", "none"]).ok();
    call(&server, 4);
    server.cli(&["plan", "delete", "dear"]).ok();
    assert_eq!(invoice(&server)["total"], "321");
    assert_eq!(rows(&server, &["plan", "list"]).iter().map(|plan| &plan["name"]).collect::<Vec<_>>(), ["basic"]);
}

#[test]
fn a_months_invoice_has_one_currency() {
    let server = server_on(ONE_EACH);
    set_plan(&server, "basic", &format!("currency = 'JPY'\ndecimals = 0\n{ONE_EACH}")).ok();
    call(&server, 1);
    set_plan(&server, "basic", ONE_EACH).fails_with("one currency");
    let invoice = invoice(&server);
    assert_eq!(["currency", "due"].map(|field| invoice[field].as_str().unwrap()), ["JPY", "1"]);
}

#[test]
fn bad_plans_and_caps_are_refused_and_tenants_set_neither() {
    let server = Server::start();
    set_plan(&server, "basic", "[prices]\nrequests = 1").fails_with("million_requests");
    set_plan(&server, "basic", "[prices]\ngb_out = -1").fails_with("out of range");
    server.cli(&["plan", "set", "basic", "missing.toml"]).fails_with("missing.toml");
    server.cli(&["tenant", "create", "acme", "--plan", "basic"]).fails_with("no plan basic");
    server.cli(&["tenant", "create", "acme", "--cap", "$5"]).fails_with("such as 25");
    set_plan(&server, "basic", ONE_EACH).ok();
    let token = server.create_tenant("acme", &["--plan", "basic", "--cap", "5"]);
    server.cli_as(&token, &["plan", "set", "basic", "plan.toml"]).fails_with("only the operator");
    server.cli_as(&token, &["tenant", "set", "acme", "--cap", "none"]).fails_with("only the operator");
    server.cli_as(&token, &["invoice", "--tenant", "default"]).fails_with("does not manage");
}

#[test]
fn a_cap_stops_one_tenant_through_a_restart_until_it_is_raised() {
    let mut server = server_on(&format!("{ONE_EACH}\n[free]\nmillion_requests = 0.000002"));
    server.create_tenant("acme", &["--plan", "basic"]);
    server.deploy(Guest::P2, "p2", &["--tenant", "acme"]);
    server.cli(&["tenant", "set", "default", "--cap", "3"]).ok();
    call(&server, 4);
    assert_eq!(invoice(&server)["total"], "2");
    call(&server, 1);
    let refused = wait_for("the cap", || Some(server.get("p2", "/")).filter(|reply| reply.status != 200));
    refused.assert_outcome(429, "over-quota");
    assert!(refused.header("retry-after").is_some());
    server.get("p2--acme", "/").ok();

    let spent = invoice(&server)["total"].clone();
    server.stop(Signal::KILL);
    server.start_again();
    server.get("p2", "/").assert_outcome(429, "over-quota");
    assert_eq!(invoice(&server)["total"], spent, "refusals are free");
    server.cli(&["tenant", "set", "default", "--cap", "1000000"]).ok();
    call(&server, 1);
}
