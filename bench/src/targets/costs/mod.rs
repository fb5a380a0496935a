//! What running a server costs its functions: being watched, being audited, losing a process, and being one of several.

mod cluster;
mod orbits;
mod recovery;
mod watching;

use crate::Bench;
use crate::report::Row;

const HELLO: &str = "rust-hello";
const CONNECTIONS: u32 = 64;

pub fn of_running_it(bench: &Bench) -> Vec<Row> {
    let measures = [
        watching::dashboard_open,
        watching::telemetry_on,
        orbits::share_of_cpu,
        recovery::after_kills,
        cluster::changes,
    ];
    measures.into_iter().flat_map(|measure| measure(bench)).collect()
}
