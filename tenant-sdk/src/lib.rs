//! What a tenant needs to go from an empty folder to a deployed function: the manifest, project templates, builds
//! for each language, and the admin client.
//!
//! It depends on nothing that serves. It runs on the tenant's machine with the tenant's rights, so it trusts the
//! project that it builds; the server uses only its validated types, which trust no input.

#![forbid(unsafe_code)]

pub mod api;
pub mod build;
pub mod client;
pub mod manifest;
mod name;
pub mod scaffold;
mod text_type;
pub mod toml_file;
pub mod units;

pub use name::Name;
pub use text_type::Invalid;
