//! Who a request is from: the other end of its connection, or whoever a trusted proxy there speaks for.

use http::HeaderMap;
use ipnet::IpNet;
use protocol::head;
use std::net::{IpAddr, SocketAddr};

pub struct Client {
    pub address: IpAddr,
    pub scheme: &'static str,
    /// The headers that tell a function its address, encoded.
    pub forwarded: Vec<u8>,
}

impl Client {
    pub fn new(address: IpAddr, scheme: &'static str) -> Client {
        let address = address.to_canonical();
        let node = if address.is_ipv6() { format!("\"[{address}]\"") } else { address.to_string() };
        let mut forwarded = Vec::new();
        for field in ["forwarded", &format!("for={node};proto={scheme}"), "x-forwarded-for", &address.to_string()] {
            head::put(&mut forwarded, field.as_bytes());
        }
        Client { address, scheme, forwarded }
    }

    /// The client that this one speaks for, if it is one of `proxies`.
    #[inline]
    pub fn behind(&self, proxies: &[IpNet], headers: &HeaderMap) -> Option<Client> {
        is_among(proxies, self.address).then(|| self.relayed(proxies, headers))
    }

    fn relayed(&self, proxies: &[IpNet], headers: &HeaderMap) -> Client {
        let hops = from_last(headers, "forwarded").map(|hop| (parameter(hop, "for"), parameter(hop, "proto")));
        let standard = origin(proxies, hops);
        let scheme = from_last(headers, "x-forwarded-proto").next().and_then(known_scheme);
        let customary = origin(proxies, from_last(headers, "x-forwarded-for").map(|node| (Some(node), None)));
        let address = agreed(standard.map(|hop| hop.0), customary.map(|hop| hop.0));
        let scheme = agreed(standard.and_then(|hop| hop.1), scheme);
        Client::new(address.unwrap_or(self.address), scheme.unwrap_or(self.scheme))
    }
}

fn is_among(proxies: &[IpNet], address: IpAddr) -> bool {
    proxies.iter().any(|network| network.contains(&address))
}

/// A proxy that writes one kind of header passes the other on as its client wrote it, and nothing says which is which.
fn agreed<T: PartialEq>(one: Option<T>, other: Option<T>) -> Option<T> {
    match (one, other) {
        (Some(one), Some(other)) => (one == other).then_some(one),
        (one, other) => one.or(other),
    }
}

/// Follows hops, each an address and a scheme, back from the nearest. The first that isn't a trusted proxy is the
/// client, and could have made up all before it.
fn origin<'a>(
    proxies: &[IpNet],
    hops: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>,
) -> Option<(IpAddr, Option<&'static str>)> {
    let mut farthest = None;
    for (address, scheme) in hops.map_while(|(node, scheme)| Some((node_address(node?)?, scheme))) {
        farthest = Some((address, scheme.and_then(known_scheme)));
        if !is_among(proxies, address) {
            break;
        }
    }
    farthest
}

/// A header's items, last first. Quotes are ignored, so that one which a client left open can't swallow a proxy's item.
fn from_last<'a>(headers: &'a HeaderMap, name: &'static str) -> impl Iterator<Item = &'a str> {
    let items = headers.get_all(name).into_iter().rev().flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
    items.map(|item| str::from_utf8(item).unwrap_or_default().trim())
}

fn parameter<'a>(hop: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = hop.split(';').filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
}

/// Reads an address, with or without brackets and a port.
fn node_address(node: &str) -> Option<IpAddr> {
    let address = node.parse().map(|socket: SocketAddr| socket.ip()).or_else(|_| node.trim_matches(['[', ']']).parse());
    address.ok().map(|address| address.to_canonical())
}

fn known_scheme(name: &str) -> Option<&'static str> {
    ["http", "https"].into_iter().find(|scheme| scheme.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Who a request from 10.0.0.1 is taken to be from, when 10.0.0.0/8 is trusted.
    fn seen(lines: &[&str]) -> String {
        let fields = lines.iter().map(|line| line.split_once(": ").unwrap());
        let value = |text: &str| http::HeaderValue::from_bytes(text.as_bytes()).unwrap();
        let headers = fields.map(|(name, text)| (name.parse().unwrap(), value(text))).collect();
        let client = Client::new([10, 0, 0, 1].into(), "http").behind(&["10.0.0.0/8".parse().unwrap()], &headers);
        client.map(|client| format!("{} {}", client.address, client.scheme)).unwrap()
    }

    #[test]
    fn the_client_is_the_nearest_hop_that_is_not_a_trusted_proxy() {
        assert_eq!(seen(&["x-forwarded-for: 192.0.2.66, 192.0.2.1, 10.0.0.2"]), "192.0.2.1 http");
        assert_eq!(seen(&["x-forwarded-for: 192.0.2.66", "x-forwarded-for: 192.0.2.1:4711"]), "192.0.2.1 http");
        assert_eq!(seen(&["x-forwarded-for: 2001:db8::1", "x-forwarded-proto: HTTPS"]), "2001:db8::1 https");
        let chain = "forwarded: for=192.0.2.66, For=\"[2001:db8::1]:4711\";proto=https, for=10.0.0.2;proto=http";
        assert_eq!(seen(&[chain]), "2001:db8::1 https");
        assert_eq!(seen(&["x-forwarded-for: 10.0.0.3, 10.0.0.2"]), "10.0.0.3 http");
        assert_eq!(seen(&[]), "10.0.0.1 http");
    }

    #[test]
    fn what_a_client_wrote_before_its_proxys_item_changes_nothing() {
        assert_eq!(seen(&["forwarded: for=\"192.0.2.66, for=192.0.2.1"]), "192.0.2.1 http");
        assert_eq!(seen(&["x-forwarded-for: é, 192.0.2.1"]), "192.0.2.1 http");
        assert_eq!(seen(&["forwarded: for=192.0.2.66, for=unknown"]), "10.0.0.1 http");
        assert_eq!(seen(&["x-forwarded-proto: javascript"]), "10.0.0.1 http");
    }

    #[test]
    fn headers_that_disagree_are_not_believed() {
        assert_eq!(seen(&["forwarded: for=192.0.2.66", "x-forwarded-for: 192.0.2.1"]), "10.0.0.1 http");
        assert_eq!(seen(&["forwarded: for=192.0.2.1", "x-forwarded-for: 192.0.2.1"]), "192.0.2.1 http");
    }
}
