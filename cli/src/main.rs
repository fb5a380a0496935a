//! A microsecond-scale, multi-tenant serverless worker.

fn main() {}
