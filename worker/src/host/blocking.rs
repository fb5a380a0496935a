//! The blocking functions of `wasi:io`: the library's own futures, run on the noodle's reactor.

use super::reactor::block_on;
use super::{Host, P2};
use wasmtime::Result;
use wasmtime::component::{Linker, Resource, ResourceTable, ResourceType};
use wasmtime_wasi::p2::bindings::io::poll::{Host as _, HostPollable};
use wasmtime_wasi::p2::bindings::io::streams::{HostInputStream as In, HostOutputStream as Out};
use wasmtime_wasi::p2::bindings::sync::io::streams::{Host as _, StreamError};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, DynPollable, StreamResult};

type Input = Resource<DynInputStream>;
type Output = Resource<DynOutputStream>;

pub fn add(linker: &mut Linker<Host>) -> Result<()> {
    let mut poll = linker.instance(&format!("wasi:io/poll@{P2}"))?;
    poll.func_wrap("poll", |mut store, (list,): (Vec<Resource<DynPollable>>,)| {
        Ok((block_on(store.data_mut().table.poll(list))??,))
    })?;
    poll.func_wrap("[method]pollable.block", |mut store, (pollable,): (Resource<DynPollable>,)| {
        block_on(HostPollable::block(&mut store.data_mut().table, pollable))?
    })?;
    poll.func_wrap("[method]pollable.ready", |mut store, (pollable,): (Resource<DynPollable>,)| {
        Ok((block_on(HostPollable::ready(&mut store.data_mut().table, pollable))??,))
    })?;

    let mut streams = linker.instance(&format!("wasi:io/streams@{P2}"))?;
    streams.resource("input-stream", ResourceType::host::<DynInputStream>(), super::drop_resource::<DynInputStream>)?;
    streams.resource(
        "output-stream",
        ResourceType::host::<DynOutputStream>(),
        super::drop_resource::<DynOutputStream>,
    )?;
    macro_rules! blocking {
        ($name:literal, $method:path, $($argument:ident: $kind:ty),+) => {
            streams.func_wrap($name, |mut store, ($($argument,)+): ($($kind,)+)| {
                let table = &mut store.data_mut().table;
                let result = block_on($method(table, $($argument),+))?;
                answer(table, result)
            })?
        };
    }
    blocking!("[method]input-stream.blocking-read", In::blocking_read, stream: Input, len: u64);
    blocking!("[method]input-stream.blocking-skip", In::blocking_skip, stream: Input, len: u64);
    blocking!("[method]output-stream.blocking-flush", Out::blocking_flush, stream: Output);
    blocking!("[method]output-stream.blocking-splice", Out::blocking_splice, stream: Output, from: Input, len: u64);
    blocking!("[method]output-stream.blocking-write-and-flush", Out::blocking_write_and_flush, stream: Output, bytes: Vec<u8>);
    blocking!("[method]output-stream.blocking-write-zeroes-and-flush", Out::blocking_write_zeroes_and_flush, stream: Output, len: u64);
    Ok(())
}

fn answer<T>(table: &mut ResourceTable, result: StreamResult<T>) -> Result<(Result<T, StreamError>,)> {
    match result {
        Ok(value) => Ok((Ok(value),)),
        Err(error) => Ok((Err(table.convert_stream_error(error)?),)),
    }
}
