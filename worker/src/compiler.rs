//! The process that turns one tenant's bytes into native code, inside a sandbox.

use crate::engine::Flavour;
use anyhow::{Context, Result};
use isolation::process;
use isolation::sandbox::{self, Sandbox};
use protocol::process::REFUSED;
use rustix::process::{Pid, Resource};
use std::io::{Read, Write};
use wasmtime::Engine;

/// Below every call, but not so low that a busy server never finishes a deploy.
const NICENESS: i32 = 5;
const EMPTY_MODULE: &[u8] = b"\0asm\x01\0\0\0";

pub fn run() -> Result<i32> {
    let mut arguments = std::env::args().skip(1).map(|argument| argument.parse::<u64>());
    let mut next = || anyhow::Ok(arguments.next().context("a compiler needs its gateway and its limits")??);
    let (gateway, seconds, bytes) = (next()?, next()?, next()?);
    process::limit(Resource::Cpu, seconds)?;
    rustix::process::nice(NICENESS)?;
    let engines = [Engine::new(&Flavour::Plain.config())?, Engine::new(&Flavour::Concurrent.config())?];
    sandbox::confine()?;
    process::follow(Pid::from_raw(gateway.try_into()?).context("the gateway has no pid")?)?;
    // The engine starts its threads on first use, and under the filter there can be no more.
    engines[0].precompile_module(EMPTY_MODULE)?;
    process::die_of_faults();
    let sandbox = Sandbox::for_job()?;
    // Its output was in its memory first, so it is no larger.
    [Resource::Data, Resource::Fsize].into_iter().try_for_each(|resource| process::limit(resource, bytes))?;
    sandbox.enter_with_all_threads()?;

    let mut component = Vec::new();
    std::io::stdin().read_to_end(&mut component)?;
    match compile(&engines, &component) {
        Ok((code, flavour)) => {
            let mut output = std::io::stdout().lock();
            output.write_all(&code).and_then(|()| output.write_all(&[flavour as u8])).and_then(|()| output.flush())?;
            Ok(0)
        }
        Err(cause) => {
            eprintln!("{cause}");
            Ok(REFUSED)
        }
    }
}

fn compile([plain, concurrent]: &[Engine; 2], component: &[u8]) -> Result<(Vec<u8>, Flavour), String> {
    match component {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            Err("this is a core WebAssembly module, not a component. Build it for \
            wasm32-wasip2, with a wasi:http handler"
                .into())
        }
        [0, b'a', b's', b'm', ..] => {
            // A component that needs concurrency fails the first engine's validation, before any code is compiled.
            let compiled = plain.precompile_component(component).map(|code| (code, Flavour::Plain));
            compiled
                .or_else(|_| concurrent.precompile_component(component).map(|code| (code, Flavour::Concurrent)))
                .map_err(|error| format!("the component is invalid or truncated: {error:#}"))
        }
        [0x7f, b'E', b'L', b'F', ..] => Err("this is native code or a precompiled artifact, which could escape the \
            sandbox. Deploy the .wasm component that it was made from"
            .into()),
        [] => Err("the file is empty".into()),
        _ => Err("this is not a WebAssembly component: it doesn't start with \\0asm".into()),
    }
}
