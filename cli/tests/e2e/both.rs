//! Runs a check on the WASI 0.2 guest and then on the 0.3 one. A failure's output says which it was on.

use harness::{Guest, Server};

pub const WASI: [Guest; 2] = [Guest::P2, Guest::P3];

/// Passes the shared server, and the guest's name there.
pub fn on_both(check: impl Fn(&Server, &str)) {
    let server = Server::shared();
    for guest in WASI {
        println!("on {}", guest.name());
        check(&server, guest.name());
    }
}

/// The same, on functions of the test's own, whose logs and records hold nothing else.
pub fn on_both_deployed(name: &str, flags: &[&str], check: impl Fn(&Server, &str)) {
    let server = Server::shared();
    for guest in WASI {
        let function = format!("{name}-{}", guest.name());
        println!("on {function}");
        server.deploy(guest, &function, flags);
        check(&server, &function);
    }
}

/// The same, each on a server of its own, whose processes do nothing else.
pub fn on_both_alone(flags: &[&str], check: impl Fn(&Server, &str)) {
    for guest in WASI {
        println!("on {}", guest.name());
        check(&Server::builder().guest(guest).args(flags).start(), guest.name());
    }
}
