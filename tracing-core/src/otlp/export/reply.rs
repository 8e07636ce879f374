//! What a server's reply means for the spans that were sent.

use std::io::Read;
use std::time::{Duration, SystemTime};

use prost::Message;
use reqwest::blocking::Response;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use serde_json::Value;

use super::Failure;

const MAX_BODY: u64 = 1 << 20;
const MAX_REASON_CHARS: usize = 300;

/// Spans were dealt with for good: taken, but for those that were refused.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Receipt {
    /// How many were refused, and would be again.
    pub refused: u64,
    /// Why, or a warning from the server, or empty.
    pub reason: String,
}

impl Receipt {
    /// The receipt for the spans of both.
    pub fn and(self, other: Receipt) -> Receipt {
        let reason = if self.reason.is_empty() { other.reason } else { self.reason };
        Receipt { refused: self.refused + other.refused, reason }
    }
}

/// A server's reply.
#[derive(Debug)]
pub struct Reply {
    /// Its HTTP status.
    pub status: u16,
    /// Its body, if that is JSON, or else null.
    pub json: Value,
    server: String,
    content_type: String,
    retry_after: Option<Duration>,
    body: Vec<u8>,
}

/// OTLP's `ExportTraceServiceResponse`.
#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_spans: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

/// `google.rpc.Status`, the body of an error.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Reply {
    pub(super) fn read(server: String, response: Response) -> Reply {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let content_type = header(CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
        let retry_after = header(RETRY_AFTER).and_then(|text| wait(text, SystemTime::now()));
        let (status, mut body) = (response.status().as_u16(), Vec::new());
        // The status has settled the spans' fate, even if the rest is cut off.
        let _ = response.take(MAX_BODY).read_to_end(&mut body);
        let json = serde_json::from_slice(&body).unwrap_or_default();
        Reply { status, json, server, content_type, retry_after, body }
    }

    /// What became of a request with this many spans, by OTLP's rules. The exception is a reply
    /// that faults the address or the credentials: it says nothing of the spans, so they are kept.
    pub fn receipt(&self, spans: u64) -> Result<Receipt, Failure> {
        match self.status {
            200..300 if self.content_type.starts_with("text/html") => {
                Err(self.failure("; that is a web page, so check the URL"))
            }
            200..300 => {
                let PartialSuccess { rejected_spans, error_message } = self.partial_success();
                let refused = u64::try_from(rejected_spans).unwrap_or(0).min(spans);
                Ok(Receipt { refused, reason: shorten(&error_message) })
            }
            408 | 429 | 502..=504 => Err(self.failure("")),
            401 | 403 | 407 => Err(self.failure("; check the token or OTEL_EXPORTER_OTLP_HEADERS")),
            300..=399 | 404 | 405 | 415 | 421 => Err(self.failure("; check the URL and protocol")),
            _ => Ok(Receipt { refused: spans, reason: self.failure("").message }),
        }
    }

    /// This reply as a reason to try again, with `advice` at the end of its text.
    pub fn failure(&self, advice: &str) -> Failure {
        let text = if self.content_type.contains("protobuf") {
            Status::decode(&*self.body).unwrap_or_default().message
        } else if self.content_type.starts_with("text/plain") {
            String::from_utf8_lossy(&self.body).into_owned()
        } else {
            self.json["message"].as_str().unwrap_or_default().into()
        };
        let text = shorten(&text);
        let colon = if text.is_empty() { "" } else { ": " };
        let message = format!("{} answered {}{colon}{text}{advice}", self.server, self.status);
        Failure { message, retry_after: self.retry_after }
    }

    fn partial_success(&self) -> PartialSuccess {
        if self.json.is_null() {
            let response = ExportResponse::decode(&*self.body).unwrap_or_default();
            return response.partial_success.unwrap_or_default();
        }
        // A spanwire collector answers span blocks with the same fields, at the top.
        let fields = self.json.get("partialSuccess").unwrap_or(&self.json);
        let count = &fields["rejectedSpans"];
        PartialSuccess {
            rejected_spans: count.as_i64().or_else(|| count.as_str()?.parse().ok()).unwrap_or(0),
            error_message: fields["errorMessage"].as_str().unwrap_or_default().into(),
        }
    }
}

fn shorten(text: &str) -> String {
    text.trim().chars().take(MAX_REASON_CHARS).collect()
}

/// `Retry-After` is a number of seconds or a date.
fn wait(text: &str, now: SystemTime) -> Option<Duration> {
    let seconds = text.trim().parse().ok().map(Duration::from_secs);
    seconds.or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(now).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        let texts = ["7", "Thu, 01 Jan 1970 00:01:30 GMT", "Thu, 01 Jan 1970 00:00:30 GMT", "-1"];
        let waits = texts.map(|text| wait(text, now).map(|wait| wait.as_secs()));
        assert_eq!(waits, [Some(7), Some(30), None, None]);
    }
}
