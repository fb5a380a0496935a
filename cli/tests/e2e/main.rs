//! End-to-end tests: each starts the real binary, through the `harness` crate. One module for each topic.

/// Runs each of these functions as two tests: on SQLite, and on PostgreSQL. Each takes a server's command line.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[test] fn $test() { super::$test(harness::Server::builder()) })*
        }
        mod on_postgres {
            $(#[test] fn $test() {
                let postgres = harness::Postgres::shared();
                super::$test(postgres.cluster())
            })*
        }
    };
}

mod billing;
mod both;
mod cancellation;
mod clean_memory;
mod dashboard;
mod differential;
mod escape;
mod guest_limits;
mod http_bodies;
mod http_connections;
mod http_heads;
mod network;
mod orbits;
mod platform;
mod recovery;
mod resumable;
mod scheduler;
mod sdk;
mod serving;
mod trust;
