//! `linguine kv`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use tenant_sdk::Name;
use tenant_sdk::api::{Access, Bucket, Grant};
use tenant_sdk::client::Method;

use crate::context::Context;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a key's value
    Get { bucket: Name, key: String },
    /// Set a key's value
    Put {
        bucket: Name,
        key: String,
        /// [default: the bytes of stdin]
        #[arg(allow_negative_numbers = true)]
        value: Option<OsString>,
    },
    /// List the buckets, or one bucket's keys
    List { bucket: Option<Name> },
    /// Delete a key, or all of a bucket's
    Delete {
        bucket: Name,
        #[arg(required_unless_present = "all")]
        key: Option<String>,
        /// Delete every key
        #[arg(long, conflicts_with = "key")]
        all: bool,
    },
    /// Let another of the tenant's functions read a bucket
    Grant {
        bucket: Name,
        function: Name,
        /// Let it only read, which is the default
        #[arg(long, group = "access")]
        read: bool,
        /// Let it write too
        #[arg(long, group = "access")]
        write: bool,
        /// Take its access away
        #[arg(long, group = "access")]
        revoke: bool,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let entry = |method, bucket: &Name, key: &str| {
            client.request(method, &format!("/buckets/{bucket}/value")).query(&[("key", key)])
        };
        match self {
            Self::Get { bucket, key } => {
                let value = client.send(entry(Method::GET, &bucket, &key))?.bytes()?;
                if context.json {
                    let text =
                        str::from_utf8(&value).context("the value is not text: leave out --json for its bytes")?;
                    output::json(&json!({ "key": key, "value": text }))
                } else if io::stdout().is_terminal() {
                    output::line(String::from_utf8_lossy(&value))
                } else {
                    output::bytes(&value)
                }
            }
            Self::Put { bucket, key, value } => {
                let value = value.map_or_else(read_value, |value| Ok(value.into_encoded_bytes()))?;
                let result = json!({ "key": key, "bytes": value.len() });
                client.send(entry(Method::PUT, &bucket, &key).body(value))?;
                context.print(&result, format_args!("Set {key:?} in {bucket}"))
            }
            Self::List { bucket: Some(bucket) } => {
                let keys: Vec<String> = client.list(&format!("/buckets/{bucket}/keys"))?;
                match context.json {
                    true => output::json(&keys),
                    false => keys.iter().try_for_each(|key| output::line(key.replace('\n', "\\n"))),
                }
            }
            Self::List { bucket: None } => context.list(
                &client.list("/buckets")?,
                ["NAME", "OWNER", "SIZE", "GRANTS"],
                |bucket: &Bucket| {
                    let grants = bucket.grants.iter().map(describe).collect::<Vec<_>>().join(", ");
                    [bucket.name.clone(), bucket.owner.clone().unwrap_or_default(), output::size(bucket.bytes), grants]
                },
                "There are no buckets. Name one in a manifest's `buckets`, or use `linguine kv put`.",
            ),
            Self::Delete { bucket, key: Some(key), .. } => {
                client.send(entry(Method::DELETE, &bucket, &key))?;
                context.print(&json!({ "deleted": key }), format_args!("Deleted {key:?} from {bucket}"))
            }
            Self::Delete { bucket, key: None, .. } => {
                client.delete(&format!("/buckets/{bucket}"))?;
                context.print(&json!({ "deleted": bucket }), format_args!("Deleted every key of {bucket}"))
            }
            Self::Grant { bucket, function, write, revoke, .. } => {
                let access = match (write, revoke) {
                    (_, true) => Access::None,
                    (true, _) => Access::Write,
                    _ => Access::Read,
                };
                let path = format!("/buckets/{bucket}/grants");
                let grant: Grant = client.call(Method::POST, &path, &Grant { function, access })?;
                context.print(&grant, format_args!("{} {bucket}", describe(&grant)))
            }
        }
    }
}

fn describe(grant: &Grant) -> String {
    let verb = match grant.access {
        Access::None => "cannot open",
        Access::Read => "reads",
        Access::Write => "reads and writes",
    };
    format!("{} {verb}", grant.function)
}

fn read_value() -> Result<Vec<u8>> {
    let mut value = Vec::new();
    io::stdin().take(protocol::MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut value)?;
    ensure!(value.len() <= protocol::MAX_VALUE_BYTES, "a value holds at most 1MiB: split it over several keys");
    Ok(value)
}
