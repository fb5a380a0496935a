//! Where a request is going. It is parsed once, so the `allow` list, the pool and the socket all mean the same place.

use http::Uri;
use std::fmt;
use url::Host;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub is_https: bool,
    /// As a browser reads it: `0x7f.1` and `2130706433` are both 127.0.0.1.
    pub host: Host,
    pub port: u16,
}

impl Origin {
    pub fn of(uri: &Uri) -> Option<Origin> {
        let is_https = match uri.scheme_str()? {
            "https" => true,
            "http" => false,
            _ => return None,
        };
        let authority = uri.authority().filter(|authority| !authority.as_str().contains('@'))?;
        let port = match authority.as_str().strip_prefix(authority.host())? {
            "" | ":" => default_port(is_https),
            port => port.strip_prefix(':')?.parse().ok()?,
        };
        Some(Origin { is_https, host: Host::parse(authority.host()).ok()?, port })
    }

    /// The function that `NAME.internal` names.
    pub fn function(&self) -> Option<&str> {
        let Host::Domain(name) = &self.host else { return None };
        name.strip_suffix('.').unwrap_or(name).strip_suffix(".internal").filter(|name| !name.contains('.'))
    }

    /// The value of `Host`.
    pub fn authority(&self) -> String {
        let Origin { is_https, host, port } = self;
        if *port == default_port(*is_https) { host.to_string() } else { format!("{host}:{port}") }
    }
}

fn default_port(is_https: bool) -> u16 {
    if is_https { 443 } else { 80 }
}

/// As an `allow` line spells it.
impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://{}", if self.is_https { "https" } else { "http" }, self.authority())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(url: &str) -> Option<Origin> {
        Origin::of(&url.parse().ok()?)
    }

    #[test]
    fn every_spelling_of_an_address_is_that_address() {
        for host in ["127.0.0.1", "127.1", "0x7f.1", "0177.0.0.1", "2130706433", "0x7F000001", "127.0.0.1."] {
            assert_eq!(origin(&format!("http://{host}/")).unwrap().host, Host::<String>::Ipv4([127, 0, 0, 1].into()));
        }
        assert_eq!(origin("http://[0:0::0001]:81/").unwrap().to_string(), "http://[::1]:81");
        assert_eq!(origin("https://API.Example.com:443/a?b").unwrap().to_string(), "https://api.example.com");
    }

    #[test]
    fn a_url_that_could_be_read_two_ways_is_refused() {
        for url in ["http://a.example@b.example/", "http://a:65536/", "http://a:b/", "ftp://a/", "http://[::1%25lo]/"] {
            assert_eq!(origin(url), None, "{url}");
        }
    }

    #[test]
    fn only_one_label_before_internal_names_a_function() {
        assert_eq!(origin("http://Auth.Internal./").unwrap().function(), Some("auth"));
        for url in ["http://db.corp.internal/", "http://internal/", "http://a.internal.example/"] {
            assert_eq!(origin(url).unwrap().function(), None, "{url}");
        }
    }
}
