//! `linguine new`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tenant_sdk::build::Language;
use tenant_sdk::{Name, scaffold};

use crate::context::Context;

#[derive(clap::Args)]
pub struct New {
    /// The function's name, and its new folder's
    name: Name,
    #[arg(long, value_name = "rust|js|ts|python")]
    lang: Language,
}

impl New {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { name, lang } = self;
        scaffold::create(Path::new(name.as_str()), &name, lang)?;
        let steps = [
            ("linguine dev", "Serves it here, and rebuilds on change."),
            (scaffold::test_command(lang), "Runs its test."),
            ("linguine deploy", "Makes it live."),
        ];
        let steps = steps.map(|(command, what)| format!("\n  {command:24} # {what}")).concat();
        context.print(&json!({ "name": name }), format_args!("Created {name}. Next:\n  cd {name}{steps}"))
    }
}
