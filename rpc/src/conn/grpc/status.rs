//! A call's status as gRPC's trailers, and what stands for one when HTTP ends a call.

use h2::Reason;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use prost::Message;
use prost_types::{Any, Duration};

use super::headers::{GENERATION, decode_binary, encode_binary, number, quote};
use crate::wire::End;
use crate::{Code, Status};

pub(super) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const DETAILS: HeaderName = HeaderName::from_static("grpc-status-details-bin");
const NOT_RUN: HeaderName = HeaderName::from_static("spanwire-not-run");
const REDIRECT: HeaderName = HeaderName::from_static("spanwire-redirect");

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// Other clients refuse trailers over 8 KiB, and escaping can triple a message.
const MAX_FOREIGN_MESSAGE: usize = 2 * 1024;

/// Writes the status. Only `kin`, a spanwire client, is told that a call has not run: a service
/// that is not may pass the trailers on to its own caller, for whom they would be false.
pub(super) fn write(mut end: End, kin: bool, trailers: &mut HeaderMap) {
    if end.code == 0 {
        trailers.insert(STATUS, HeaderValue::from_static("0"));
        return;
    }
    trailers.insert(STATUS, end.code.into());
    if !kin {
        end.message.truncate(end.message.floor_char_boundary(MAX_FOREIGN_MESSAGE));
    }
    if let Ok(message) = HeaderValue::try_from(escape(&end.message)) {
        trailers.insert(MESSAGE, message);
    }
    if kin && end.not_run {
        trailers.insert(NOT_RUN, HeaderValue::from_static("1"));
        if let Some(to) = HeaderValue::try_from(&end.redirect).ok().filter(|to| !to.is_empty()) {
            trailers.insert(REDIRECT, to);
            trailers.insert(GENERATION, end.generation.into());
        }
    }
    if !kin && end.not_run && end.code == Code::ResourceExhausted as u32 {
        // Without this, clients such as OTLP's exporters take the refusal to be final.
        end.details.push(retry_info());
    }
    if !end.details.is_empty() {
        // These three fields are `google.rpc.Status`.
        let End { code, message, details, .. } = end;
        let status = End { code, message, details, ..End::default() };
        trailers.insert(DETAILS, encode_binary(&status.encode_to_vec()));
    }
}

/// A `google.rpc.RetryInfo`, whose one field is how long to wait.
fn retry_info() -> Any {
    let mut value = Vec::new();
    prost::encoding::message::encode(1, &Duration { seconds: 1, nanos: 0 }, &mut value);
    Any { type_url: "type.googleapis.com/google.rpc.RetryInfo".into(), value }
}

fn escape(message: &str) -> String {
    let mut text = utf8_percent_encode(message, ESCAPED).to_string();
    // HTTP/2 forbids space around a value.
    if text.starts_with(' ') {
        text.replace_range(..1, "%20");
    }
    if text.ends_with(' ') {
        text.replace_range(text.len() - 1.., "%20");
    }
    text
}

pub(super) fn read(trailers: &HeaderMap) -> End {
    let status = trailers.get(STATUS);
    let code = match status.and_then(number) {
        Some(0) => return End::default(),
        Some(code) => u32::try_from(code).unwrap_or(u32::MAX),
        None => {
            let message = format!("the reply has no valid `grpc-status`: {}", quote(status));
            return End::of(&Status::unknown(message));
        }
    };
    let field = |name| trailers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    let details = decode_binary(field(DETAILS)).and_then(|bytes| End::decode(&*bytes).ok());
    End {
        code,
        message: percent_decode(field(MESSAGE)).decode_utf8_lossy().into(),
        details: details.filter(|status| status.code == code).unwrap_or_default().details,
        not_run: trailers.contains_key(NOT_RUN),
        redirect: String::from_utf8_lossy(field(REDIRECT)).into(),
        generation: trailers.get(GENERATION).and_then(number).unwrap_or(0),
    }
}

/// The code of a reply that is not gRPC's, such as a proxy's.
pub(super) fn of_http(status: StatusCode) -> Code {
    match status.as_u16() {
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    }
}

/// The code of a stream that was reset.
pub(super) fn of_reset(reason: Reason) -> Code {
    match reason {
        Reason::REFUSED_STREAM => Code::Unavailable,
        Reason::CANCEL => Code::Cancelled,
        Reason::ENHANCE_YOUR_CALM => Code::ResourceExhausted,
        Reason::INADEQUATE_SECURITY => Code::PermissionDenied,
        _ => Code::Internal,
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn any_message_survives_as_printable_text_with_no_space_around_it() {
        let mut rng = SmallRng::seed_from_u64(1);
        let letters = [' ', '%', '2', '0', '\r', '\n', '\t', '\0', '\x7f', 'é', '😈'];
        for _ in 0..500 {
            let message = (0..rng.random_range(0..6)).map(|_| letters[rng.random_range(0..11)]);
            let end = End::of(&Status::aborted(message.collect::<String>()));
            let mut trailers = HeaderMap::new();
            write(end.clone(), false, &mut trailers);
            let text = trailers[MESSAGE].to_str().unwrap();
            assert_eq!(text, text.trim());
            assert_eq!(read(&trailers), end);
        }
    }

    #[test]
    fn other_clients_are_told_that_a_call_refused_for_overload_may_be_sent_again() {
        let details = |not_run| {
            let mut trailers = HeaderMap::new();
            write(
                End { not_run, ..End::of(&Status::resource_exhausted("")) },
                false,
                &mut trailers,
            );
            read(&trailers).details
        };
        let type_url = "type.googleapis.com/google.rpc.RetryInfo".into();
        assert_eq!(details(true), [Any { type_url, value: vec![0x0a, 2, 0x08, 1] }]);
        assert_eq!(details(false), []);
    }

    #[test]
    fn a_badly_escaped_message_is_kept() {
        let fields = [(STATUS, "5"), (MESSAGE, "100% of %ff %4")];
        let trailers = fields.map(|(name, value)| (name, HeaderValue::from_static(value)));
        assert_eq!(read(&trailers.into_iter().collect()).message, "100% of \u{fffd} %4");
    }
}
