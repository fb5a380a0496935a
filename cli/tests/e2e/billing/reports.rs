//! `invocations` and `usage`.

use harness::{Guest, Server};
use jiff::{Timestamp, ToSpan};

use super::{add_past_calls, number, record, rows, sum};

#[test]
fn invocations_come_newest_first_by_function_time_and_number() {
    let mut server = Server::builder().guest(Guest::P2).start();
    add_past_calls(&mut server, &[Timestamp::now() - 3.hours(), Timestamp::now() - 1.hours()]);
    let ids: Vec<_> = (0..3).map(|_| server.get("p2", "/").invocation().to_owned()).collect();
    let listed = rows(&server, &["invocations", "p2", "--limit", "2"]);
    assert_eq!(listed.iter().map(|record| record["id"].as_str().unwrap()).collect::<Vec<_>>(), [&ids[2], &ids[1]]);
    assert_eq!(rows(&server, &["invocations"]).len(), 5);
    assert_eq!(rows(&server, &["invocations", "old", "--since", "2h"]).len(), 1);
    assert!(server.cli(&["invocations"]).ok().contains(&ids[0]));
    server.cli(&["invocations", "--id", "123"]).fails_with("32 hexadecimal digits");
    server.cli(&["invocations", "--tenant", "nobody"]).fails_with("no tenant nobody");
}

#[test]
fn a_long_listing_has_every_record_once() {
    let mut server = Server::start();
    add_past_calls(&mut server, &vec![Timestamp::now(); billing::Findings::MOST + 50]);
    super::assert_billed_once(&server, &[]);
    assert_eq!(rows(&server, &["invocations", "--limit", "20010"]).len(), 20_010);
}

#[test]
fn usage_adds_up_over_any_stretch_of_time() {
    let mut server = Server::start();
    let past = ["2025-01-31T23:59:59Z", "2025-02-01T00:00:00Z", "2025-02-14T12:30:00Z", "2025-03-01T01:00:00Z"];
    let recent = Timestamp::now() - 10.minutes();
    let times: Vec<Timestamp> =
        past.iter().map(|time| time.parse().unwrap()).chain([recent, recent - 2.minutes()]).collect();
    add_past_calls(&mut server, &times);
    let count = |flags: &[&str]| sum(&rows(&server, &[&["usage"], flags].concat()), "invocations");
    assert_eq!(count(&[]), 6);
    assert_eq!(count(&["--since", "2025-02-01", "--until", "2025-03-01"]), 2);
    assert_eq!(count(&["--since", "2025-01-31T23:00:00Z", "--until", "2025-03-01T02:00:00Z"]), 4);
    assert_eq!(count(&["--since", "2025-02-14T14:00:00+01:00", "--until", "2025-12-01"]), 1);
    assert_eq!(count(&["--since", &recent.to_string()]), 1);
    assert_eq!(count(&["--since", "1h"]), 2);

    let months = rows(&server, &["usage", "--by", "month", "--until", "2025-12-01"]);
    let months: Vec<_> =
        months.iter().map(|row| (&row["start"].as_str().unwrap()[..7], number(row, "cycles"))).collect();
    assert_eq!(months, [("2025-01", 1_000_000), ("2025-02", 2_000_000), ("2025-03", 1_000_000)]);
    assert_eq!(rows(&server, &["usage", "--by", "minute", "--since", "1h"]).len(), 2);
    server.cli(&["usage", "--by", "minute", "--since", "2025-01-01"]).fails_with("--by hour");
    server.cli(&["usage", "--since", "1h", "--until", "2h"]).fails_with("later than");
}

#[test]
fn usage_comes_as_csv_with_the_same_figures() {
    let server = Server::builder().guest(Guest::P2).start();
    assert_eq!(server.cli(&["usage", "--csv"]).ok().lines().count(), 1, "a header even with no rows");
    record(&server, server.get("p2", "/").invocation());
    let (csv, json) = (server.cli(&["usage", "--csv"]).ok(), rows(&server, &["usage"]).remove(0));
    let [header, row] = csv.lines().collect::<Vec<_>>()[..] else { panic!("{csv}") };
    assert_eq!(header.split(',').count(), json.as_object().unwrap().len());
    for (column, cell) in header.split(',').zip(row.split(',')) {
        assert_eq!(json[column].to_string().trim_matches('"'), cell);
    }
}

#[test]
fn a_tenant_sees_only_its_own_records_which_outlast_it() {
    let server = Server::builder().guest(Guest::P2).start();
    let token = server.create_tenant("acme", &[]);
    server.deploy(Guest::P2, "p2", &["--tenant", "acme"]);
    let others = server.get("p2", "/").invocation().to_owned();
    server.get("p2--acme", "/").ok();
    for command in ["usage", "invocations"] {
        let own = server.cli_as(&token, &[command, "--json"]).json();
        assert_eq!((own.as_array().unwrap().len(), &own[0]["tenant"]), (1, &"acme".into()));
        server.cli_as(&token, &[command, "--tenant", "default"]).fails_with("does not manage");
        assert_eq!(rows(&server, &[command]).len(), 2);
    }
    assert_eq!(server.cli_as(&token, &["invocations", "--id", &others, "--json"]).ok().trim(), "[]");
    server.cli(&["tenant", "delete", "acme"]).ok();
    assert_eq!(sum(&rows(&server, &["usage", "--tenant", "acme"]), "invocations"), 1);
}
