//! How long each command takes on a large server, and each route that the dashboard's pages call.

mod estate;

use std::fs;
use std::time::Instant;

use harness::{Output, Server, wat_guest};

use self::estate::Estate;
use crate::report::{Goal, Row};
use crate::stats::micros;
use crate::{Bench, dashboard};

const PROMPT: Goal = Goal::AtMost(1000.0);
const YOUNG_HISTORY: &str = "The charts' history can't be backdated, so it held only the benchmark's own calls.";

/// Each command, and text that it must print. They run in this order, and leave the server ready for another round.
/// `OLDEST` and `LOGGED` stand for the ids of calls, and `TOKEN` for what the command before printed.
const COMMANDS: [(&str, &str); 41] = [
    ("list", "f99"),
    ("versions talker", "100"),
    ("split talker 99=50 100=50", "99=50%"),
    ("rollback talker 100", "version 100"),
    ("deploy constant.wasm --name extra", "Deployed"),
    ("secret set extra KEY value", "KEY"),
    ("secret list extra", "KEY"),
    ("secret delete extra KEY", "KEY"),
    ("tenant set default --domain shop.example", "default"),
    ("route add shop.example extra", "extra"),
    ("route list", "shop.example"),
    ("route remove shop.example", "shop.example"),
    ("kv grant large extra", "reads"),
    ("delete extra", "extra"),
    ("kv put large new value", "new"),
    ("kv get large k9999", "pasta"),
    ("kv delete large new", "new"),
    ("kv list", "large"),
    ("kv list large", "k9999"),
    ("logs talker", "chatter"),
    ("logs talker --limit 10000", "chatter"),
    ("logs talker --invocation LOGGED", "chatter"),
    ("invocations", "storage"),
    ("invocations f90 --tenant t9", "f90"),
    ("invocations --id OLDEST", "OLDEST"),
    ("usage", "t9"),
    ("usage --since 10h", "t9"),
    ("usage --tenant t1 --by hour", "f0"),
    ("invoice", "QUANTITY"),
    ("plan set standard plan.toml", "standard"),
    ("plan list", "standard"),
    ("plan delete standard", "standard"),
    ("tenant create extra", "extra"),
    ("tenant list", "t9"),
    ("tenant show default", "default"),
    ("tenant suspend default", "default"),
    ("tenant resume default", "default"),
    ("tenant delete extra", "extra"),
    ("token create", "lgn_"),
    ("token revoke TOKEN", "Revoked"),
    ("token list", "t9"),
];

pub fn on_a_large_server(bench: &Bench) -> Vec<Row> {
    let start = Instant::now();
    let estate = Estate::build(bench);
    let mut rows = vec![Row::new(format!("Making {}", estate.summary), start.elapsed().as_secs_f64(), "s")];
    rows.extend(commands(bench, &estate));
    rows.extend(routes(bench, &estate));
    rows.extend(backup_and_restore(&estate.server));
    rows
}

impl Estate {
    fn with_ids(&self, text: &str) -> String {
        text.replace("OLDEST", &self.oldest_call).replace("LOGGED", &self.logged_call)
    }
}

/// Runs a command, and returns what it printed if it succeeded with `shows` in that.
fn run(server: &Server, command: &str, shows: &str) -> Option<String> {
    let Output { status, stdout, stderr, .. } = server.cli(&Vec::from_iter(command.split_whitespace()));
    if status.success() && stdout.contains(shows) {
        return Some(stdout);
    }
    eprintln!("`{command}` didn't print {shows:?}: {stdout:.500}{stderr}");
    None
}

fn commands(bench: &Bench, estate: &Estate) -> Vec<Row> {
    let server = &estate.server;
    fs::copy(wat_guest("constant"), server.folder().join("constant.wasm")).unwrap();
    fs::write(server.folder().join("plan.toml"), "[prices]\nmillion_requests = '0.20'").unwrap();
    let (mut printed, mut failed) = (None::<String>, Vec::new());
    let times = bench.alternately(COMMANDS, |&(command, shows)| {
        let line = estate.with_ids(command).replace("TOKEN", &printed.take().unwrap_or_default());
        let millis = micros(|| printed = run(server, &line, &estate.with_ids(shows))) / 1e3;
        failed.extend(printed.is_none().then_some(command));
        millis
    });
    let row = |((command, _), millis)| {
        let errors = failed.iter().filter(|failure| **failure == command).count();
        Row::new(format!("`{command}`"), millis, "ms").goal(PROMPT).errors(errors as u64, 0)
    };
    COMMANDS.into_iter().zip(times).map(row).collect()
}

fn routes(bench: &Bench, estate: &Estate) -> Vec<Row> {
    let invoice = estate.server.cli(&["invoice", "--json"]).json();
    let month = invoice["month"].as_str().unwrap();
    let (invoice, since) = (format!("/invoices/{month}?tenant=default"), format!("?since={month}-01T00:00:00Z"));
    let others = [
        ("/whoami", "operator"),
        ("/rankings?of=functions&range=24h&sort=cpu&limit=25", "f0"),
        ("/rankings?of=functions&range=24h&sort=name&search=t9/f90&limit=25", "f90"),
        ("/rankings?of=functions&tenant=t9&range=24h&sort=cpu&limit=25", "t9"),
        ("/rankings?of=tenants&range=24h&sort=cpu&limit=25", "default"),
        ("/tenants/default", "stored_bytes"),
        ("/history?tenant=default&range=24h", "latency_ns"),
        ("/functions/talker?tenant=default", "talker"),
        ("/invocations?tenant=default&function=f0&failed=true&limit=10", "items"),
        ("/invocations?id=OLDEST", "OLDEST"),
        ("/functions/talker/logs?tenant=default&invocation=LOGGED", "chatter"),
        (&invoice, "million_requests"),
        (&format!("/usage{since}"), "t9"),
        (&format!("/usage.csv{since}"), "t9"),
    ];
    let overviews = ["5m", "24h", "30d"].into_iter().flat_map(dashboard::overview);
    let parts: Vec<_> = overviews.chain(dashboard::function("talker")).collect();
    let mut routes: Vec<_> = parts.iter().map(|part| (&*part.route, &*part.shows)).chain(others).collect();
    routes.sort_unstable();
    routes.dedup();
    let measure = |(route, shows): (&str, &str)| {
        let (target, shows) = (estate.with_ids(route), estate.with_ids(shows));
        let mut errors = 0;
        let mut load = || errors += u64::from(!dashboard::load(&estate.server, &target, &shows));
        let [millis] = bench.alternately([()], |()| micros(&mut load) / 1e3);
        let note = route.starts_with("/history").then_some(YOUNG_HISTORY);
        Row::new(format!("`GET {route}`"), millis, "ms").goal(PROMPT).errors(errors, 0).note(note)
    };
    routes.into_iter().map(measure).collect()
}

/// These handle the whole store, so they run once, and have no target.
fn backup_and_restore(server: &Server) -> [Row; 2] {
    [("backup all.backup", "Wrote"), ("restore all.backup --replace", "Restored")].map(|(command, shows)| {
        let mut failed = false;
        let millis = micros(|| failed = run(server, command, shows).is_none()) / 1e3;
        Row::new(format!("`{command}`, once"), millis, "ms").errors(failed.into(), 0)
    })
}
