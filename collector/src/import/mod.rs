//! Reads files of traces: OTLP JSON, Jaeger JSON and Zipkin v2 JSON, also as lines.
//!
//! ```
//! let zipkin = r#"[{"traceId": "a", "id": "b", "name": "pay", "timestamp": 5, "duration": 2}]"#;
//! let mut spans = Vec::new();
//! spanwire_collector::import::read(zipkin.as_bytes(), |batch| Ok(spans.extend_from_slice(batch)))?;
//! assert_eq!((&*spans[0].name, spans[0].duration), ("pay", 2000));
//! # Ok::<(), spanwire_collector::import::ImportError>(())
//! ```

mod document;
mod jaeger;
mod tags;
mod zipkin;

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeSeed;
use spanwire_trace::Span;
use spanwire_trace::otlp::Rejected;

use self::document::{Item, Output, Spans};
use crate::StoreError;
use crate::batch::Batcher;

/// How the files that people pack traces in begin.
const PACKERS: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "gzip"),
    (b"PK\x03", "zip"),
    (b"\x28\xb5\x2f", "zstd"),
    (b"\xfd7z", "xz"),
    (b"BZh", "bzip2"),
];

/// Why a file was not read to its end. The spans before the fault are kept.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// It cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is in none of the formats. The text gives the line and column.
    #[error("{0}")]
    Format(String),
    /// Writing its spans failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Reads any number of JSON documents, tells each one's format by its contents, and gives their
/// spans to `write` in batches. Spans without valid IDs are left out and counted.
///
/// It holds one Jaeger trace, one item of OTLP's `resourceSpans`, or the last 50,000 or so Zipkin
/// spans in memory, not the file.
pub fn read(
    source: impl Read,
    write: impl FnMut(&[Span]) -> Result<(), StoreError>,
) -> Result<Rejected, ImportError> {
    let mut importer = Importer::new(write);
    let outcome = importer.read(source);
    importer.finish()?;
    outcome.map(|found| found.rejected)
}

/// Does as [`read`] does for one file after another, and lets small files share a batch.
pub struct Importer<'a>(Spans<'a>);

/// What a file held.
#[derive(Debug, Default)]
pub struct Found {
    /// How many spans were taken.
    pub spans: u64,
    /// Those that were not.
    pub rejected: Rejected,
}

impl<'a> Importer<'a> {
    /// One that gives its batches to `write`.
    pub fn new(write: impl FnMut(&[Span]) -> Result<(), StoreError> + 'a) -> Self {
        Importer(Batcher::new(Box::new(write)))
    }

    /// Reads a file. Its last spans wait for the next one, or for [`finish`](Self::finish).
    pub fn read(&mut self, source: impl Read) -> Result<Found, ImportError> {
        let text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let mut text = BufReader::with_capacity(1 << 16, text);
        let head = text.fill_buf()?;
        if let Some((_, packer)) = PACKERS.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(ImportError::Format(format!(
                "it is packed with {packer}; unpack it first"
            )));
        }
        let mut json = serde_json::Deserializer::from_reader(text);
        let mut output = Output::new(&mut self.0);
        let parsed = loop {
            let next = match json.end() {
                Err(more) if !more.is_io() => Item(&mut output).deserialize(&mut json),
                end => break end,
            };
            if next.is_err() {
                break next;
            }
        };
        let found = output.finish()?;
        match parsed {
            Ok(()) => Ok(found),
            Err(error) if error.is_io() => Err(ImportError::Io(error.into())),
            Err(error) if error.is_data() => Err(ImportError::Format(error.to_string())),
            Err(error) => Err(ImportError::Format(format!("it is not valid JSON: {error}"))),
        }
    }

    /// Writes the spans that wait.
    pub fn finish(self) -> Result<(), StoreError> {
        self.0.finish()
    }
}

/// Microseconds as nanoseconds. What is missing, negative or out of range is 0.
fn nanos(micros: Option<f64>) -> u64 {
    // Microseconds since 1970 fit a float's 53 bits, which nanoseconds do not.
    let micros = micros.filter(|micros| (0.0..9e15).contains(micros)).unwrap_or(0.0);
    micros as u64 * 1000 + (micros.fract() * 1000.0).round() as u64
}

/// An ID that may be absent: missing, empty or all zero.
fn optional_id<T: std::str::FromStr>(text: Option<&str>) -> Result<Option<T>, T::Err> {
    text.filter(|text| !text.trim().trim_matches('0').is_empty()).map(str::parse).transpose()
}
