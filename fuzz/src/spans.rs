//! Spans to start from, and what must hold for any spans that a reader gives.

use spanwire_collector::{Adjusted, analysis, fuzzing};
use spanwire_trace::otlp::{self, ReadError, Rejected};
use spanwire_trace::{Span, SpanId, Trace, TraceId};

/// Sixteen spans in six traces, with every kind of content.
pub fn varied() -> Vec<Span> {
    let mut models = Vec::new();
    let json = include_bytes!("../../collector/tests/fixtures/every-field.json");
    otlp::read_json(json, |span| models.push(span)).unwrap();
    let copy = |(n, model): (u64, &Span)| Span {
        trace_id: TraceId::new(u128::from(1 + n / 3)).unwrap(),
        span_id: SpanId::new(n + 1).unwrap(),
        parent_id: SpanId::new(n).filter(|_| n % 3 != 0),
        start: model.start + n * 7_000_000_000,
        duration: model.duration << (n % 5),
        ..model.clone()
    };
    (0..16).zip(models.iter().cycle()).map(copy).collect()
}

/// The store keeps them exactly, and however their parents point, a walk meets each span once,
/// and the critical path is in one place at a time.
pub fn check_kept(spans: &[Span]) {
    assert_same(&fuzzing::round_trip(spans).unwrap(), spans);
    for spans in spans.chunk_by(|a, b| a.trace_id == b.trace_id) {
        let trace = Adjusted::new(Trace::new(spans.to_vec())).trace;
        let mut met: Vec<_> = trace.walk_indices().map(|(_, index)| index).collect();
        met.sort_unstable();
        assert!(met.into_iter().eq(0..trace.spans().len()));
        let critical = analysis::critical_path(&trace);
        assert!(critical.iter().all(|section| section.start <= section.end));
        assert!(critical.is_sorted_by(|a, b| a.end <= b.start));
    }
}

/// What the spans are after export and import, which is the same in both of OTLP's encodings.
pub fn through_otlp(spans: &[Span]) -> Vec<Span> {
    let (mut json, mut from_json, mut from_protobuf) = (Vec::new(), Vec::new(), Vec::new());
    otlp::write_json(spans, &mut json).unwrap();
    otlp::read_json(&json, |span| from_json.push(span)).unwrap();
    otlp::read_protobuf(&otlp::to_protobuf(spans), |span| from_protobuf.push(span)).unwrap();
    assert_same(&from_json, &from_protobuf);
    assert_eq!(from_json.len(), spans.len());
    from_json
}

/// Equal in any order, with NaN equal to itself.
#[track_caller]
pub fn assert_same(a: &[Span], b: &[Span]) {
    let sorted = |spans: &[Span]| {
        // Resources that differ only in the sign of a zero are one resource in OTLP.
        let text = |span| format!("{span:?}").replace("Float(-0.0)", "Float(0.0)");
        let mut texts: Vec<_> = spans.iter().map(text).collect();
        texts.sort_unstable();
        texts
    };
    if a != b {
        assert_eq!(sorted(a), sorted(b));
    }
}

/// What must hold for either reader of OTLP, which `read` runs on `request`.
pub fn check_otlp(request: &[u8], read: impl Fn(&mut Vec<Span>) -> Result<Rejected, ReadError>) {
    let mut spans = Vec::new();
    let outcome = crate::within_memory(128 * request.len() + (40 << 10), || read(&mut spans));
    let told = outcome.map_or_else(|error| error.to_string(), |rejected| rejected.reason);
    assert!(!told.contains(char::is_control), "{told:?}");
    check_kept(&spans);
    assert_same(&through_otlp(&spans), &spans);
}
