//! What must hold for any input to each of the project's own parsers.
//!
//! The fuzz targets call these checks, and so does an ordinary test, on the seeds and on seeded mutations of them.
//! They may depend on any crate that holds a parser, and trust no input.

pub mod ledger;
pub mod manifest;
pub mod messages;
pub mod ring;
