//! Receives and inflates a request's body, within limits of size, time and total memory.

use std::borrow::Cow;
use std::io::Read;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;

use super::failure::Failure;
use super::state::Collector;

/// The most that a body may hold, both as sent and inflated.
pub(super) const MAX_BODY: usize = 16 << 20;
/// The most that may have arrived and not be stored yet, over each of HTTP and gRPC.
pub(super) const MAX_BODIES: usize = 2 * MAX_BODY;

/// A body that has arrived. It counts against the collector's memory until it is dropped.
pub(super) struct Received {
    bytes: Vec<u8>,
    compression: Compression,
    room: OwnedSemaphorePermit,
}

#[derive(Clone, Copy)]
enum Compression {
    None,
    Gzip,
    Deflate,
}

impl Received {
    pub(super) async fn from(request: Request, collector: &Collector) -> Result<Self, Failure> {
        let (compression, body) = (compression(&request)?, request.into_body());
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > MAX_BODY {
            return Err(too_large("is"));
        }
        // Room is taken as bytes arrive, so that a slow client holds only what it has sent.
        let room = |bytes: usize| {
            let permits = collector.body_bytes.clone().try_acquire_many_owned(bytes as u32);
            permits.map_err(|_| Failure::busy("requests' bodies"))
        };
        let bytes = Vec::with_capacity(announced.min(MAX_BODY / 8));
        let mut received = Received { bytes, compression, room: room(0)? };
        let receive = async {
            let mut chunks = body.into_data_stream();
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| Failure::invalid("the body was cut short"))?;
                if received.bytes.len() + chunk.len() > MAX_BODY {
                    return Err(too_large("is"));
                }
                received.room.merge(room(chunk.len())?);
                received.bytes.extend_from_slice(&chunk);
            }
            Ok(received)
        };
        tokio::time::timeout(collector.patience, receive).await.map_err(|_| {
            let message = format!("the body did not arrive within {:?}", collector.patience);
            Failure::new(StatusCode::REQUEST_TIMEOUT, message)
        })?
    }

    pub(super) fn inflated(&self) -> Result<Cow<'_, [u8]>, Failure> {
        let decoder: &mut dyn Read = match self.compression {
            Compression::None => return Ok(Cow::Borrowed(&self.bytes)),
            Compression::Gzip => &mut MultiGzDecoder::new(&*self.bytes),
            Compression::Deflate => &mut ZlibDecoder::new(&*self.bytes),
        };
        let mut inflated = Vec::new();
        match decoder.take(MAX_BODY as u64 + 1).read_to_end(&mut inflated) {
            Ok(len) if len > MAX_BODY => Err(too_large("inflates to")),
            Ok(_) => Ok(Cow::Owned(inflated)),
            Err(error) => Err(Failure::invalid(format!("the body does not inflate: {error}"))),
        }
    }
}

fn compression(request: &Request) -> Result<Compression, Failure> {
    let name = request.headers().get(header::CONTENT_ENCODING).map(|value| value.as_bytes());
    match &*String::from_utf8_lossy(name.unwrap_or_default()).to_ascii_lowercase() {
        "" | "identity" | "none" => Ok(Compression::None),
        "gzip" | "x-gzip" => Ok(Compression::Gzip),
        "deflate" => Ok(Compression::Deflate),
        other => Err(Failure::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("Content-Encoding {other:?} is not supported; use gzip or none"),
        )),
    }
}

fn too_large(verb: &str) -> Failure {
    let message = format!("the body {verb} more than {} MiB; send smaller batches", MAX_BODY >> 20);
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}
