//! End-to-end tests: each starts the real binary, through the `harness` crate. One module for each topic.
mod billing;
