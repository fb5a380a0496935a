//! The origins that a function may send requests to.

use std::fmt;
use std::str::FromStr;

use url::Host;

use crate::Invalid;
use crate::text_type::{refuse, serde_as_text};

/// One line of `allow`: `SCHEME://HOST[:PORT]`. The host may be `*` or start with `*.`, and the port may be `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowRule {
    https: bool,
    hosts: Hosts,
    /// `None` for any port.
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Any,
    /// Every name that ends in this, which starts with a dot.
    Under(String),
    One(Host),
}

serde_as_text!(AllowRule, "an origin, such as \"https://api.example.com\"");

impl AllowRule {
    /// Whether the rule covers a request. `host` is spelt as in a URL, in any case; `port` is the one to connect to.
    pub fn permits(&self, https: bool, host: &str, port: u16) -> bool {
        let Some(host) = parse_host(host) else { return false };
        let host_matches = match (&self.hosts, &host) {
            (Hosts::Any, _) => true,
            (Hosts::Under(suffix), Host::Domain(name)) => name.len() > suffix.len() && name.ends_with(suffix),
            (Hosts::Under(_), _) => false,
            (Hosts::One(allowed), host) => allowed == host,
        };
        host_matches && self.https == https && self.port.is_none_or(|allowed| allowed == port)
    }
}

fn default_port(https: bool) -> u16 {
    if https { 443 } else { 80 }
}

fn parse_host(text: &str) -> Option<Host> {
    Host::parse(text.strip_suffix('.').unwrap_or(text)).ok().filter(|_| !text.contains('*'))
}

impl FromStr for AllowRule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_lowercase();
        let (https, rest) = match lower.split_once("://") {
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) => (false, rest),
            Some(_) => refuse!("{text:?} must start with https:// or http://"),
            None => refuse!("{text:?} needs a scheme: write {:?}", format!("https://{lower}")),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if !matches!(path, "" | "/" | "/*") {
            let origin = &lower[..lower.len() - path.len()];
            refuse!("{text:?} has a path, but a rule allows a whole origin: write {origin:?}");
        }
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            None => (authority, Some(default_port(https))),
            Some((host, "*")) => (host, None),
            Some((host, port)) => match port.parse() {
                Ok(port @ 1..) => (host, Some(port)),
                _ => refuse!("{text:?} has a bad port: use a number from 1 to 65535, or *"),
            },
        };
        let hosts = match host.strip_prefix("*.") {
            _ if host == "*" => Some(Hosts::Any),
            Some(parent) => match parse_host(parent) {
                Some(Host::Domain(parent)) => Some(Hosts::Under(format!(".{parent}"))),
                _ => None,
            },
            None => parse_host(host).map(Hosts::One),
        };
        match hosts {
            Some(hosts) => Ok(Self { https, hosts, port }),
            None => refuse!("{text:?} has a bad host: write it as in https://api.example.com or https://*.example.com"),
        }
    }
}

impl fmt::Display for AllowRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.https { "https://" } else { "http://" })?;
        match &self.hosts {
            Hosts::Any => f.write_str("*")?,
            Hosts::Under(suffix) => write!(f, "*{suffix}")?,
            Hosts::One(host) => write!(f, "{host}")?,
        }
        match self.port {
            None => f.write_str(":*"),
            Some(port) if port == default_port(self.https) => Ok(()),
            Some(port) => write!(f, ":{port}"),
        }
    }
}
