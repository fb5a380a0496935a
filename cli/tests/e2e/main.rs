//! End-to-end tests: each starts the real binary, through the `harness` crate. One module for each topic.

mod billing;
mod both;
mod clean_memory;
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
