//! Measures linguine beside its peers.

fn main() {}
