//! Adds the current trace's ID to log lines, whatever their format.

use std::io::{self, Write};

use spanwire_trace::Context;
use spanwire_trace::transport::Header;
use tracing_core::Metadata;
use tracing_subscriber::fmt::MakeWriter;

/// Adds `trace_id` and `span_id` to each line that is logged inside a trace, sampled or not: at the
/// end of a plain line, or as two more members of a JSON one.
///
/// Give it to `map_writer` of a `fmt` layer or subscriber.
pub fn with_trace_ids<W>(writer: W) -> WithTraceIds<W> {
    WithTraceIds(writer)
}

/// What [`with_trace_ids`] gives.
#[derive(Debug, Clone)]
pub struct WithTraceIds<W>(W);

impl<'a, W: MakeWriter<'a>> MakeWriter<'a> for WithTraceIds<W> {
    type Writer = LineWriter<W::Writer>;

    fn make_writer(&'a self) -> Self::Writer {
        LineWriter { place: Context::current().header(), inner: self.0.make_writer() }
    }

    fn make_writer_for(&'a self, metadata: &Metadata<'_>) -> Self::Writer {
        LineWriter { place: Context::current().header(), inner: self.0.make_writer_for(metadata) }
    }
}

/// Writes one event for [`WithTraceIds`].
#[derive(Debug)]
pub struct LineWriter<W> {
    inner: W,
    place: Option<Header>,
}

impl<W: Write> Write for LineWriter<W> {
    /// `fmt` writes an event at once, and so does this, or threads' lines would mix.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        match self.place.take() {
            Some(place) => self.inner.write_all(&with_ids(event, place)?).map(|()| event.len()),
            None => self.inner.write(event),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// An event of several lines has the IDs on its first.
fn with_ids(event: &[u8], Header { trace_id, span_id, .. }: Header) -> io::Result<Vec<u8>> {
    let end = event.iter().position(|&byte| byte == b'\n').unwrap_or(event.len());
    let is_json = event.starts_with(b"{\"") && event[..end].ends_with(b"}");
    let (before, after) = event.split_at(end - usize::from(is_json));
    let mut line = Vec::with_capacity(event.len() + 80);
    line.extend_from_slice(before);
    match is_json {
        true => write!(line, r#","trace_id":"{trace_id}","span_id":"{span_id}""#)?,
        false => write!(line, " trace_id={trace_id} span_id={span_id}")?,
    }
    line.extend_from_slice(after);
    Ok(line)
}
