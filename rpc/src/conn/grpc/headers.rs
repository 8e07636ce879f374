//! Metadata as HTTP/2's fields, and the names that gRPC and spanwire keep for themselves.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::wire::Pair;
use crate::{Metadata, Status};

pub(super) const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
pub(super) const GZIP: HeaderValue = HeaderValue::from_static("gzip");

pub(super) const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
pub(super) const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
pub(super) const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
pub(super) const GENERATION: HeaderName = HeaderName::from_static("spanwire-generation");

/// Whether the name belongs to HTTP, gRPC or spanwire, and so is never metadata.
fn is_reserved(name: &str) -> bool {
    match name.strip_prefix("grpc-") {
        Some(rest) => matches!(
            rest,
            "timeout"
                | "encoding"
                | "accept-encoding"
                | "message-type"
                | "status"
                | "message"
                | "status-details-bin"
        ),
        None => matches!(
            name,
            "content-type"
                | "content-length"
                | "te"
                | "host"
                | "connection"
                | "keep-alive"
                | "proxy-connection"
                | "transfer-encoding"
                | "upgrade"
                | "spanwire-key"
                | "spanwire-generation"
                | "spanwire-not-run"
                | "spanwire-redirect"
        ),
    }
}

/// Whether a content type is gRPC with protobuf messages.
pub(super) fn is_grpc(content_type: &HeaderValue) -> bool {
    let kind = content_type.as_bytes().split(|&byte| byte == b';').next().unwrap_or_default();
    let is = |name: &[u8]| kind.trim_ascii().eq_ignore_ascii_case(name);
    is(b"application/grpc") || is(b"application/grpc+proto")
}

/// The field as a number.
pub(super) fn number(value: &HeaderValue) -> Option<u64> {
    value.to_str().ok()?.parse().ok()
}

/// A peer's field, short and escaped, for an error's message.
pub(super) fn quote(value: Option<&HeaderValue>) -> String {
    value.map_or("none".into(), |value| {
        format!("{:?}", String::from_utf8_lossy(&value.as_bytes()[..value.len().min(64)]))
    })
}

pub(super) fn encode_binary(bytes: &[u8]) -> HeaderValue {
    HeaderValue::try_from(STANDARD_NO_PAD.encode(bytes)).expect("base64 is printable")
}

/// Senders may pad, or not.
pub(super) fn decode_binary(text: &[u8]) -> Option<Vec<u8>> {
    let text = text.trim_ascii();
    let text = text.strip_suffix(b"==").or(text.strip_suffix(b"=")).unwrap_or(text);
    STANDARD_NO_PAD.decode(text).ok()
}

/// Adds a peer's field to `pairs`, if it is metadata.
pub(super) fn read(
    name: &str,
    value: &HeaderValue,
    trailer: bool,
    pairs: &mut Vec<Pair>,
) -> Result<(), Status> {
    if is_reserved(name) || !Metadata::is_key(name) {
        return Ok(());
    }
    // One past the most that fit, so that the check of the size fails.
    let room = (Metadata::MAX_ENTRIES + 1).saturating_sub(pairs.len());
    let mut push = |value| pairs.push(Pair { key: name.into(), value, trailer });
    if !name.ends_with("-bin") {
        push(value.as_bytes().into());
        return Ok(());
    }
    // A proxy may have joined several values.
    for part in value.as_bytes().split(|&byte| byte == b',').take(room) {
        let bad = || Status::internal(format!("the value of the metadata {name:?} is not base64"));
        push(decode_binary(part).ok_or_else(bad)?);
    }
    Ok(())
}

/// Adds entries that have passed [`check_request`] or [`check_reply`].
pub(super) fn write(pairs: impl IntoIterator<Item = Pair>, headers: &mut HeaderMap) {
    for Pair { key, value, .. } in pairs {
        let value = match key.ends_with("-bin") {
            true => Ok(encode_binary(&value)),
            // HTTP/2 forbids space around a value, and gRPC allows it to be stripped.
            false => HeaderValue::from_bytes(value.trim_ascii()),
        };
        if let (Ok(name), Ok(mut value)) = (HeaderName::try_from(key), value) {
            // Keeps secrets out of HPACK's table, where their size could be probed.
            value.set_sensitive(name == http::header::AUTHORIZATION);
            headers.append(name, value);
        }
    }
}

pub(super) fn check_request(metadata: &Metadata) -> Result<(), Status> {
    check(metadata, |byte| matches!(byte, b' '..=b'~'))
}

/// A reply may echo whatever a request brought, which is more than a request should bring.
pub(in crate::conn) fn check_reply(metadata: &Metadata) -> Result<(), Status> {
    check(metadata, |byte| byte == b'\t' || !byte.is_ascii_control())
}

fn check(metadata: &Metadata, allowed: fn(u8) -> bool) -> Result<(), Status> {
    for (key, value) in metadata.iter() {
        let problem = if is_reserved(key) {
            "its key is reserved; use another"
        } else if !key.ends_with("-bin") && !value.iter().copied().all(allowed) {
            "its value is not printable ASCII; use a key that ends in `-bin`"
        } else {
            continue;
        };
        let message = format!("metadata {key:?} cannot be sent over gRPC: {problem}");
        return Err(Status::invalid_argument(message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn values(name: &str, text: &'static str) -> Result<Vec<Vec<u8>>, Status> {
        let mut pairs = Vec::new();
        read(name, &HeaderValue::from_static(text), false, &mut pairs)?;
        Ok(pairs.into_iter().map(|pair| pair.value).collect())
    }

    #[test]
    fn any_bytes_survive_under_a_binary_key() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..200 {
            let value = (0..rng.random_range(0..40)).map(|_| rng.random()).collect();
            let sent = vec![Pair { key: "a-bin".into(), value, trailer: true }; 2];
            let (mut headers, mut received) = (HeaderMap::new(), Vec::new());
            write(sent.clone(), &mut headers);
            for (name, value) in &headers {
                read(name.as_str(), value, true, &mut received).unwrap();
            }
            assert_eq!(received, sent);
        }
    }

    #[test]
    fn binary_values_may_be_padded_and_joined_and_text_is_left_whole() {
        assert_eq!(values("a-bin", "YQ==, YWI=,YQ").unwrap(), [&b"a"[..], b"ab", b"a"]);
        assert_eq!(values("a", "x, y").unwrap(), [b"x, y"]);
        assert!(values("a-bin", "not base64").is_err());
        assert!(values("a+b", "x").unwrap().is_empty());
    }
}
