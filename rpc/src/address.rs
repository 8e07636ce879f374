//! Where a server is, and how people write that.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::ConfigError;

/// Where one server, or one peer, is.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// An IP address and a port.
    Tcp(SocketAddr),
    /// The path of a Unix socket.
    Unix(PathBuf),
    /// In this process, through [`local`](crate::local).
    Memory,
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Address::Tcp(address)
    }
}

/// Prints what [`connect`](crate::connect) reads.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Tcp(address) => address.fmt(f),
            Address::Unix(path) => write!(f, "unix:{}", path.display()),
            Address::Memory => f.write_str("memory"),
        }
    }
}

/// How a client's address says to speak to its servers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Scheme {
    None,
    Grpc,
    Grpcs,
}

impl Scheme {
    /// Takes the scheme off a list of servers. The first has it, and the others may repeat it.
    pub(crate) fn split(list: &str) -> Result<(Scheme, String), ConfigError> {
        let parts: Vec<_> = list.split(',').map(Scheme::strip).collect();
        let scheme = parts[0].0;
        if parts.iter().any(|part| part.0 != scheme && part.0 != Scheme::None) {
            let problem = "a channel's servers share one scheme, which goes before the first";
            return Err(ConfigError::Address { address: list.into(), problem });
        }
        Ok((scheme, parts.iter().map(|part| part.1).collect::<Vec<_>>().join(",")))
    }

    fn strip(text: &str) -> (Scheme, &str) {
        match text.trim().split_once("://") {
            Some((name, rest)) if name.eq_ignore_ascii_case("grpc") => (Scheme::Grpc, rest),
            Some((name, rest)) if name.eq_ignore_ascii_case("grpcs") => (Scheme::Grpcs, rest),
            _ => (Scheme::None, text),
        }
    }
}

/// An address as it is written: exact, or a name to look up.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Target {
    Exact(Address),
    Name { host: String, port: u16 },
}

impl Target {
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let bad = |problem| Err(ConfigError::Address { address: text.into(), problem });
        let text = text.trim();
        if let Some(path) = text.strip_prefix("unix:").filter(|rest| rest.parse::<u16>().is_err()) {
            return match path.trim_prefix("//") {
                "" => bad("expected a path after `unix:`"),
                _ if cfg!(not(unix)) => bad("this system has no Unix sockets"),
                path => Ok(Target::Exact(Address::Unix(path.into()))),
            };
        }
        if text.contains("://") {
            return bad(
                "leave out the scheme, as in `payments:7000`; only a client of gRPC has one, `grpc://` or `grpcs://`",
            );
        }
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(Target::Exact(address.into()));
        }
        let Some((host, port)) = text.rsplit_once(':') else {
            return bad("expected a host and a port, as in `payments:7000`, or `unix:PATH`");
        };
        if host.contains(':') {
            return bad("an IPv6 address goes in brackets, then a port, as in `[::1]:7000`");
        }
        let Ok(port) = port.parse() else {
            return bad("the port is not a number from 0 to 65535");
        };
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        if host.is_empty() || !host.bytes().all(allowed) {
            return bad("expected a host name or an IP address before the port");
        }
        Ok(Target::Name { host: host.to_ascii_lowercase(), port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        let name = |host: &str| Target::Name { host: host.into(), port: 7000 };
        assert_eq!(Target::parse(" Payments:7000\n").unwrap(), name("payments"));
        assert_eq!(Target::parse("unix:7000").unwrap(), name("unix"));
        let v6 = Target::Exact(Address::Tcp("[::1]:1".parse().unwrap()));
        assert_eq!(Target::parse("[::1]:1").unwrap(), v6);
        #[cfg(unix)]
        for text in ["unix:/run/a", "unix:///run/a"] {
            assert_eq!(Target::parse(text).unwrap(), Target::Exact(Address::Unix("/run/a".into())));
        }
    }

    #[test]
    fn a_bad_address_is_named_with_its_problem() {
        for (text, problem) in [
            ("", "expected a host and a port"),
            ("payments", "expected a host and a port"),
            ("http://payments:7000", "leave out the scheme"),
            ("payments:70000", "the port is not a number"),
            (":7000", "expected a host name"),
            ("pay ments:7000", "expected a host name"),
            ("::1:7000", "an IPv6 address goes in brackets"),
            ("unix:", "expected a path"),
        ] {
            let error = Target::parse(text).unwrap_err().to_string();
            assert!(error.starts_with(&format!("bad address {text:?}: {problem}")), "{error}");
        }
    }
}
