//! A request's headers: what a client writes, and what a server makes of them.

use std::net::Ipv6Addr;
use std::time::Duration;

use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use prost::Message;
use spanwire_trace::{Context, w3c};

use super::headers::{self, ACCEPT_ENCODING, ENCODING, GENERATION, GRPC, GZIP, TIMEOUT, quote};
use crate::conn::{Key, Opening, Peer};
use crate::wire::Extras;
use crate::{Address, ConnectionError, Metadata, Status};

const KEY: HeaderName = HeaderName::from_static("spanwire-key");
const AGENT: &str = concat!("grpc-rust-spanwire/", env!("CARGO_PKG_VERSION"));

/// A timeout's units, in nanoseconds.
const UNITS: [(u8, u64); 6] = [
    (b'n', 1),
    (b'u', 1_000),
    (b'm', 1_000_000),
    (b'S', 1_000_000_000),
    (b'M', 60_000_000_000),
    (b'H', 3_600_000_000_000),
];
const MAX_TIMEOUT_VALUE: u128 = 99_999_999;

/// An attempt's headers, but for those that its connection adds. `extras` is an encoded [`Extras`].
pub(crate) fn request_headers(context: &Context, extras: &[u8]) -> Result<HeaderMap, Status> {
    let mut headers = HeaderMap::with_capacity(8);
    headers.insert(TE, HeaderValue::from_static("trailers"));
    headers.insert(CONTENT_TYPE, GRPC);
    headers.insert(ACCEPT_ENCODING, GZIP);
    let mut agent = HeaderValue::from_static(AGENT);
    if !extras.is_empty() {
        let extras = Extras::decode(extras).unwrap_or_default();
        let metadata = Metadata(extras.metadata);
        headers::check_request(&metadata)?;
        // gRPC puts the application's name before the library's.
        if let Some(own) = metadata.get("user-agent") {
            agent = format!("{own} {AGENT}").trim_start().try_into().unwrap_or(agent);
        }
        headers::write(metadata.0, &mut headers);
        if let Some(hash) = extras.key_hash {
            headers.insert(KEY, unindexed(hash.into()));
            headers.insert(GENERATION, extras.generation.into());
        }
    }
    headers.insert(USER_AGENT, agent);
    w3c::inject(context, |name, value| {
        if let Ok(value) = HeaderValue::from_str(value) {
            headers.insert(name, if name == "traceparent" { unindexed(value) } else { value });
        }
    });
    Ok(headers)
}

/// A request's scheme and authority.
pub(super) fn origin(peer: &Peer, host: &str) -> String {
    let scheme = if peer.is_encrypted() { "https" } else { "http" };
    let origin = match peer.address() {
        Address::Tcp(at) if host.parse::<Ipv6Addr>().is_ok() => {
            format!("{scheme}://[{host}]:{}", at.port())
        }
        Address::Tcp(at) => format!("{scheme}://{host}:{}", at.port()),
        _ => format!("{scheme}://{host}"),
    };
    // A channel with a resolver of its own may have any name.
    match Uri::try_from(&origin) {
        Ok(uri) if uri.path() == "/" && uri.query().is_none() => origin,
        _ => format!("{scheme}://localhost"),
    }
}

/// Keeps a value that never repeats from pushing those that do out of HPACK's table.
fn unindexed(mut value: HeaderValue) -> HeaderValue {
    value.set_sensitive(true);
    value
}

/// Rounded up, so that the server does not give up before the client.
pub(super) fn write_timeout(left: Duration) -> HeaderValue {
    let nanos = left.as_nanos().max(1);
    // In milliseconds, calls with the same timeout mostly repeat a header, which then takes a byte.
    let units = &UNITS[if left < Duration::from_millis(100) { 1 } else { 2 }..];
    let mut values = units.iter().map(|&(unit, size)| (nanos.div_ceil(size.into()), unit));
    let (value, unit) =
        values.find(|value| value.0 <= MAX_TIMEOUT_VALUE).unwrap_or((MAX_TIMEOUT_VALUE, b'H'));
    format!("{value}{}", char::from(unit)).try_into().expect("digits and a letter are printable")
}

fn read_timeout(text: &[u8]) -> Option<Duration> {
    let (unit, digits) = text.split_last()?;
    let &(_, size) = UNITS.iter().find(|(known, _)| known == unit)?;
    if digits.len() > 8 || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    Duration::from_nanos(size).checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
}

/// What a client can do, by its headers.
#[derive(Clone, Copy, Default)]
pub(super) struct Caller {
    pub(super) sends_gzip: bool,
    pub(super) reads_gzip: bool,
    /// Whether it is spanwire's client.
    pub(super) kin: bool,
}

/// A call's header, as a server has read it.
pub(super) struct Request {
    pub(super) caller: Caller,
    uri: Uri,
    timeout: Option<Duration>,
    trace: w3c::Incoming,
    metadata: Metadata,
    key: Key,
    /// That of the trace's headers.
    size: usize,
}

impl Request {
    /// An error comes with its HTTP status.
    pub(super) fn read(parts: Parts) -> Result<Self, (StatusCode, Status)> {
        let content_type = parts.headers.get(CONTENT_TYPE);
        if !content_type.is_some_and(headers::is_grpc) {
            let message = format!(
                "this port speaks gRPC with protobuf, and the content type is {}",
                quote(content_type)
            );
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, Status::invalid_argument(message)));
        }
        if parts.method != Method::POST {
            let status = Status::internal("a gRPC request's HTTP method must be POST");
            return Err((StatusCode::METHOD_NOT_ALLOWED, status));
        }
        let mut request = Request {
            caller: Caller::default(),
            uri: parts.uri,
            timeout: None,
            trace: w3c::Incoming::default(),
            metadata: Metadata::new(),
            key: None,
            size: 0,
        };
        for (name, value) in &parts.headers {
            request.field(name.as_str(), value)?;
        }
        if let Some((_, generation)) = &mut request.key {
            *generation = parts.headers.get(GENERATION).and_then(headers::number).unwrap_or(0);
        }
        Ok(request)
    }

    fn field(&mut self, name: &str, value: &HeaderValue) -> Result<(), (StatusCode, Status)> {
        let (bytes, malformed) = (value.as_bytes(), |status| (StatusCode::BAD_REQUEST, status));
        self.size += if w3c::HEADERS.contains(&name) { bytes.len() } else { 0 };
        match name {
            "grpc-timeout" => {
                self.timeout = Some(read_timeout(bytes).ok_or_else(|| {
                    malformed(Status::internal(format!(
                        "`{TIMEOUT}` is {}: expected up to 8 digits, and H, M, S, m, u or n",
                        quote(Some(value))
                    )))
                })?);
            }
            "grpc-encoding" if bytes == b"gzip" => self.caller.sends_gzip = true,
            "grpc-encoding" if bytes != b"identity" => {
                let message =
                    format!("`{ENCODING}` is {}, and the server reads gzip", quote(Some(value)));
                return Err((StatusCode::OK, Status::unimplemented(message)));
            }
            "grpc-accept-encoding" => {
                let mut names = bytes.split(|&byte| byte == b',');
                self.caller.reads_gzip |= names.any(|name| name.trim_ascii() == b"gzip");
            }
            "spanwire-key" => self.key = headers::number(value).map(|hash| (hash, 0)),
            "user-agent" if bytes == AGENT.as_bytes() => self.caller.kin = true,
            _ if self.trace.read(name, bytes) => {}
            _ => {
                if name == "user-agent" {
                    // A library's name comes last, after any that was passed on as metadata.
                    let last = bytes.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
                    self.caller.kin = last.starts_with(b"grpc-rust-spanwire/");
                }
                headers::read(name, value, false, &mut self.metadata.0).map_err(malformed)?;
            }
        }
        Ok(())
    }
}

impl Opening for Request {
    fn method(&self) -> &[u8] {
        let path = self.uri.path();
        path.trim_prefix('/').as_bytes()
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    fn size(&self) -> usize {
        self.size + self.metadata.size()
    }

    fn unpack(
        self,
        base: &Context,
        method: &str,
    ) -> Result<(Context, Metadata, Key), ConnectionError> {
        Ok((self.trace.context(base, method), self.metadata, self.key))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_timeout_is_rounded_up_by_a_hundredth_at_most() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..2000 {
            let left = Duration::from_nanos(rng.random::<u64>() >> rng.random_range(0..64));
            let read = read_timeout(write_timeout(left).as_bytes()).unwrap();
            assert!(left <= read && read <= left + left / 100 + Duration::from_micros(1));
        }
        assert_eq!(write_timeout(Duration::MAX), "99999999H");
        assert_eq!(write_timeout(Duration::ZERO), "1u");
    }

    #[test]
    fn only_digits_and_a_unit_are_a_timeout() {
        for text in ["", "S", "5", "5s", "-5S", "+5S", "5.0S", " 5S", "123456789n", "٣S"] {
            assert_eq!(read_timeout(text.as_bytes()), None, "{text}");
        }
        assert_eq!(read_timeout(b"99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
    }
}
