//! Which addresses an outbound request may reach.

use crate::Settings;
use ipnet::{Ipv4Net, Ipv6Net};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6(first: u16, second: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

/// From IANA's registries of special-purpose addresses.
const SPECIAL_V4: [Ipv4Net; 15] = [
    v4([0, 0, 0, 0], 8),        // this network
    v4([10, 0, 0, 0], 8),       // private
    v4([100, 64, 0, 0], 10),    // carrier-grade NAT
    v4([127, 0, 0, 0], 8),      // loopback
    v4([168, 63, 129, 16], 32), // looks public, but is Azure's channel to its host
    v4([169, 254, 0, 0], 16),   // link-local, with the clouds' metadata services
    v4([172, 16, 0, 0], 12),    // private
    v4([192, 0, 0, 0], 24),     // protocol assignments
    v4([192, 0, 2, 0], 24),     // documentation
    v4([192, 88, 99, 0], 24),   // 6to4 relays
    v4([192, 168, 0, 0], 16),   // private
    v4([198, 18, 0, 0], 15),    // benchmarking
    v4([198, 51, 100, 0], 24),  // documentation
    v4([203, 0, 113, 0], 24),   // documentation
    v4([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];
const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
const SPECIAL_V6: [Ipv6Net; 4] = [
    v6(0x2001, 0, 23),     // protocol assignments, with Teredo's tunnels to IPv4
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x2002, 0, 16),     // 6to4's tunnels to IPv4
    v6(0x3fff, 0, 20),     // documentation
];
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

/// Why an address can't be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Prohibited {
    #[error("its address isn't public. The operator can open a private network with --allow-private")]
    Private,
    #[error("its address is this server's own. Call the tenant's other functions at http://NAME.internal/")]
    Own,
}

/// Decides whether a request may connect to `target`. `is_local` says whether an address is one of this machine's.
pub fn check(settings: &Settings, target: SocketAddr, is_local: impl Fn(SocketAddr) -> bool) -> Result<(), Prohibited> {
    let address = innermost(target.ip());
    if !is_public(address) && !settings.allow_private.iter().any(|network| network.contains(&address)) {
        return Err(Prohibited::Private);
    }
    let reaches = |listener: &SocketAddr| match listener.ip().to_canonical() {
        _ if listener.port() != target.port() => false,
        // Connecting to the unspecified address means connecting to this machine.
        _ if address.is_unspecified() => true,
        any if any.is_unspecified() => address.is_loopback() || is_local(SocketAddr::new(address, target.port())),
        one => one == address,
    };
    if settings.own_listeners.iter().any(reaches) { Err(Prohibited::Own) } else { Ok(()) }
}

/// The IPv4 address that an IPv6 one stands for, if it does.
fn innermost(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(outer) if NAT64.contains(&outer) => Ipv4Addr::from_bits(outer.to_bits() as u32).into(),
        _ => address.to_canonical(),
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !SPECIAL_V4.iter().any(|network| network.contains(&address)),
        IpAddr::V6(address) => {
            GLOBAL_V6.contains(&address) && !SPECIAL_V6.iter().any(|network| network.contains(&address))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict on a machine whose one address beside loopback is 11.0.0.1.
    fn verdict(private: &[&str], listeners: &[&str], target: &str) -> Result<(), Prohibited> {
        let settings = Settings {
            allow_private: private.iter().map(|network| network.parse().unwrap()).collect(),
            own_listeners: listeners.iter().map(|listener| listener.parse().unwrap()).collect(),
            ..Settings::default()
        };
        check(&settings, target.parse().unwrap(), |target| target.ip() == IpAddr::from([11, 0, 0, 1]))
    }

    #[test]
    fn addresses_that_are_not_public_are_refused() {
        let hosts = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.254 168.63.129.16 \
            169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 240.0.0.1 \
            255.255.255.255 [::] [::1] [fe80::1] [fec0::1] [fc00::1] [fd00:ec2::254] [ff02::1] [2001:db8::1] [100::1]";
        for host in hosts.split(' ') {
            assert_eq!(verdict(&[], &[], &format!("{host}:80")), Err(Prohibited::Private), "{host}");
        }
    }

    #[test]
    fn a_private_ipv4_address_inside_an_ipv6_one_is_refused() {
        let hosts = "::ffff:127.0.0.1 ::ffff:a9fe:a9fe ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 \
            64:ff9b:1::10.0.0.1 2002:7f00:1:: 2001:0:1:2:3:4:80ff:fffe";
        for host in hosts.split(' ') {
            assert_eq!(verdict(&[], &[], &format!("[{host}]:80")), Err(Prohibited::Private), "{host}");
        }
    }

    #[test]
    fn public_addresses_next_to_private_ones_are_allowed() {
        let hosts = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.0 172.15.255.255 172.32.0.0 \
            223.255.255.255 [2001:200::1] [2a00::1] [::ffff:11.0.0.0] [64:ff9b::11.0.0.0]";
        for host in hosts.split(' ') {
            assert_eq!(verdict(&[], &[], &format!("{host}:80")), Ok(()), "{host}");
        }
    }

    #[test]
    fn the_operator_opens_only_the_networks_named() {
        let open = |target| verdict(&["10.1.0.0/16", "::/0"], &[], target).is_ok();
        assert!(open("10.1.2.3:80") && open("[::ffff:10.1.2.3]:80") && open("[fd00::1]:80"));
        assert!(!open("10.2.0.1:80") && !open("[::ffff:10.2.0.1]:80"));
    }

    #[test]
    fn the_platforms_listeners_stay_closed_when_every_network_is_open() {
        let verdict = |target| verdict(&["0.0.0.0/0", "::/0"], &["127.0.0.1:8081", "[::]:443"], target);
        let own = "127.0.0.1:8081 [::ffff:127.0.0.1]:8081 0.0.0.0:8081 [::]:8081 127.9.9.9:443 [::1]:443 11.0.0.1:443";
        own.split(' ').for_each(|target| assert_eq!(verdict(target), Err(Prohibited::Own), "{target}"));
        let others = "127.0.0.1:8082 127.0.0.2:8081 11.0.0.2:443 11.0.0.1:80";
        others.split(' ').for_each(|target| assert_eq!(verdict(target), Ok(()), "{target}"));
    }
}
