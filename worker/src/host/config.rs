//! `wasi:config`: the same settings and secrets as the environment holds.

use super::Host;
use wasmtime::Result;
use wasmtime::component::{ComponentType, Linker, Lower};

/// The values are in memory, so neither case ever occurs.
#[derive(ComponentType, Lower)]
#[component(variant)]
#[expect(dead_code, reason = "the interface's type has these cases")]
enum Error {
    #[component(name = "upstream")]
    Upstream(String),
    #[component(name = "io")]
    Io(String),
}

pub fn add(linker: &mut Linker<Host>) -> Result<()> {
    // Pre-releases match only themselves, and guests in the wild use both.
    for version in ["0.2.0-rc.1", "0.2.0-draft"] {
        let mut config = linker.instance(&format!("wasi:config/store@{version}"))?;
        config.func_wrap("get", |store, (key,): (String,)| {
            let value = store.data().load.env.iter().find(|(name, _)| *name == key).map(|(_, value)| value.as_str());
            Ok((Ok::<_, Error>(value),))
        })?;
        config.func_wrap("get-all", |store, (): ()| Ok((Ok::<_, Error>(store.data().load.env.as_slice()),)))?;
    }
    Ok(())
}
