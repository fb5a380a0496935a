//! `wasi:sockets` 0.2, denied at each way in, so that none of its other functions can be reached.

use super::{Host, P2};
use wasmtime::Result;
use wasmtime::component::{ComponentNamedList, Lift, Linker, Resource};
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::ResolveAddressStream;
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpAddressFamily};
use wasmtime_wasi::p2::{Network, TcpSocket, UdpSocket};

pub fn add(linker: &mut Linker<Host>) -> Result<()> {
    deny::<(IpAddressFamily,), TcpSocket>(linker, "tcp-create-socket", "create-tcp-socket")?;
    deny::<(IpAddressFamily,), UdpSocket>(linker, "udp-create-socket", "create-udp-socket")?;
    deny::<(Resource<Network>, String), ResolveAddressStream>(linker, "ip-name-lookup", "resolve-addresses")
}

fn deny<P, R>(linker: &mut Linker<Host>, interface: &str, function: &str) -> Result<()>
where
    P: ComponentNamedList + Lift + 'static,
    R: 'static,
{
    let mut interface = linker.instance(&format!("wasi:sockets/{interface}@{P2}"))?;
    interface.func_wrap(function, |_, _: P| Ok((Err::<Resource<R>, _>(ErrorCode::AccessDenied),)))
}
