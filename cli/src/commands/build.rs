//! `linguine build`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use tenant_sdk::build::{Built, build};

use crate::context::Context;
use crate::output;

#[derive(clap::Args)]
pub struct Build {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl Build {
    pub fn run(self, context: &Context) -> Result<()> {
        let Built { manifest, component, fresh } = build(&self.dir)?;
        let (path, bytes) = (component.display().to_string(), component.metadata()?.len());
        let text = match fresh {
            true => format!("{path} is up to date"),
            false => format!("Built {path} ({})", output::size(bytes)),
        };
        context.print(&json!({ "name": manifest.name, "component": path, "bytes": bytes, "fresh": fresh }), text)
    }
}
