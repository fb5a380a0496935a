//! `linguine backup` and `restore`.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use tenant_sdk::api::{Restored, SECRETS_KEY_HEADER};
use tenant_sdk::client::{Method, write_private};

use crate::context::Context;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save all that a running server stores, except the secrets' key
    Backup { file: PathBuf },
    /// Load a backup into a running server
    Restore {
        file: PathBuf,
        /// Go ahead even if the server has tenants, functions or buckets, which are then lost
        #[arg(long, visible_alias = "force")]
        replace: bool,
        /// The backed-up server's secrets.key, if this server's key differs
        #[arg(long, value_name = "FILE")]
        secrets_key_file: Option<PathBuf>,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self {
            Self::Backup { file } => {
                let name = file.display();
                ensure!(file.is_file() || !file.exists(), "{name} is not a regular file: name one for the backup");
                let backup = client.send(client.request(Method::GET, "/backup"))?;
                let bytes = write_private(&file, backup).with_context(|| format!("cannot write {name}"))?;
                output::note(
                    "Secrets are encrypted in it: keep secrets.key, or LINGUINE_SECRETS_KEY, to restore them.",
                )?;
                context.print(
                    &json!({ "file": file, "bytes": bytes }),
                    format_args!("Wrote {name} ({})", output::size(bytes)),
                )
            }
            Self::Restore { file, replace, secrets_key_file } => {
                let backup = File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
                ensure!(!file.is_dir(), "{} is a folder: give a file that `linguine backup` wrote", file.display());
                let mut request = client.request(Method::POST, "/restore").query(&[("replace", replace)]).body(backup);
                if let Some(path) = secrets_key_file {
                    let key = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
                    key.parse::<control::SecretsKey>().with_context(|| format!("cannot use {}", path.display()))?;
                    request = request.header(SECRETS_KEY_HEADER, key.trim());
                }
                // Or else a refused token would show as an upload that broke off.
                client.send(client.request(Method::GET, "/nodes"))?;
                let progress = output::progress(format!("Restoring {}", file.display()));
                let restored: Restored = client.json(request)?;
                drop(progress);
                let Restored { tenants, functions } = restored;
                context.print(&restored, format_args!("Restored. Tenants: {tenants}. Functions: {functions}."))
            }
        }
    }
}
