//! A server with ten times the usual data.

use harness::{Guest, Server, in_parallel, wat_guest};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::Bench;
use crate::arrivals::zipf;
use crate::functions::deploy_copies;
use crate::ledger::backfill;

/// The tenant `default` has a tenth of the functions, and the tenants `t1`, `t2` and so on share the rest. It also has
/// `talker`, with a full log and 100 versions, and `storage`, with the bucket `large`.
pub struct Estate {
    pub server: Server,
    /// How much there is of everything.
    pub summary: String,
    pub oldest_call: String,
    /// A call of `talker`.
    pub logged_call: String,
}

impl Estate {
    pub fn build(bench: &Bench) -> Estate {
        let (tenants, functions, records, keys) =
            bench.size((100, 10_000_usize, 1_000_000, 100_000), (10, 1000, 100_000, 10_000));
        let mut server = Server::builder().guest(Guest::P2).config("[limits]\nfunctions = 2000").start();
        let share = |tenant| match tenant {
            0 => ("default".to_owned(), functions / 10),
            _ => (format!("t{tenant}"), (functions - functions / 10).div_ceil(tenants - 1)),
        };
        let (constant, mut names) = (wat_guest("constant"), Vec::new());
        for (tenant, count) in (0..tenants).map(share) {
            if tenant != "default" {
                server.create_tenant(&tenant, &[]);
            }
            deploy_copies(&server, &tenant, &constant, count);
            names.extend((0..count).map(|index| (tenant.clone(), format!("f{index}"))));
        }

        let (skew, mut random) = (zipf(names.len()), StdRng::seed_from_u64(0));
        let calls = (0..records).map(|_| &names[random.sample(&skew)]);
        let (oldest, _) = backfill(&mut server, calls.map(|(tenant, function)| (&**tenant, &**function)));
        (0..100).for_each(|_| server.deploy(Guest::P2, "talker", &[]));
        let logged_call = fill_log(&server);
        fill_bucket(&server, keys);

        let summary = format!("{tenants} tenants, {} functions, {records} records and {keys} keys", names.len());
        Estate { server, summary, oldest_call: oldest.to_string(), logged_call }
    }
}

/// Logs 40,000 lines, which is more than is kept. Returns the last call's id.
fn fill_log(server: &Server) -> String {
    let target = format!("/log?times=2000&out={}", "chatter.".repeat(15));
    let mut last = String::new();
    for _ in 0..20 {
        let reply = server.get("talker", &target);
        assert_eq!(reply.ok(), "logged");
        last = reply.invocation().into();
        // Reading the log empties its buffer, which would otherwise overflow.
        server.cli(&["logs", "talker", "--limit", "1"]).ok();
    }
    last
}

fn fill_bucket(server: &Server, keys: usize) {
    const CLIENTS: usize = 4;
    // As many as fit in a URL.
    const BATCH: usize = 500;
    server.deploy(Guest::Storage, "storage", &["--bucket", "large"]);
    in_parallel(CLIENTS, |client| {
        for first in (client * BATCH..keys).step_by(CLIENTS * BATCH) {
            let pairs: String = (first..first + BATCH).map(|key| format!("&key=k{key}&value=pasta")).collect();
            server.get("storage", &format!("/set-many?bucket=large&times=20{pairs}")).ok();
        }
    });
}
