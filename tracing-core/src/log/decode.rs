//! Decodes a block's payload. Every function gives `None` for one that is malformed.

use std::sync::{Arc, LazyLock};

use super::format::{
    Input, MAX_ATTRIBUTES, MAX_NAME, MAX_OWN_PAYLOAD, MAX_SHARED_ATTRIBUTES, MAX_SHARED_BYTES,
    MAX_SPANS, has,
};
use super::{Notes, SpanView, Summary, ValueView};
use crate::notes::tag;
use crate::record::CallRecord;
use crate::transport::STATUS_NAMES;
use crate::{Attributes, Link, Resource, Scope, SpanId, SpanKind, TraceId, keys};

pub(super) fn summary(input: &mut Input<'_>) -> Option<Summary> {
    let mut next = || input.array().map(u64::from_le_bytes);
    Some(Summary {
        writer: next()?,
        spans_before: next()?,
        dropped_before: next()?,
        start: next()?,
        end: next()?,
    })
}

/// Shows those of the payload's `count` spans whose trace is `wanted`. No span costs an allocation.
pub(super) fn visit(
    mut input: Input<'_>,
    count: u32,
    mut wanted: impl FnMut(TraceId) -> bool,
    mut show: impl FnMut(&SpanView<'_>),
) -> Option<()> {
    if count > MAX_SPANS || input.0.len() > MAX_OWN_PAYLOAD {
        return None;
    }
    summary(&mut input)?;
    let tables = Tables::read(&mut input)?;
    let mut rows = Rows::new(input);
    let mut notes = Notes::default();
    for _ in 0..count {
        let row = rows.read()?;
        if wanted(row.trace_id) {
            let view = tables.view(row, notes)?;
            show(&view);
            notes = view.notes;
        }
    }
    rows.input.0.is_empty().then_some(())
}

/// A span as it is stored.
pub(super) struct Row<'a> {
    pub(super) shape: usize,
    pub(super) trace_id: TraceId,
    pub(super) span_id: SpanId,
    pub(super) parent_id: Option<SpanId>,
    pub(super) start: u64,
    pub(super) duration: u64,
    pub(super) flags: u8,
    weight: f32,
    pub(super) call: Option<CallRecord>,
    pub(super) notes: &'a [u8],
}

/// The spans yet to be read, and what they may take from those before.
pub(super) struct Rows<'a> {
    input: Input<'a>,
    start: u64,
    flags: u8,
    weight: f32,
    traces: [Option<TraceId>; 256],
}

impl<'a> Rows<'a> {
    pub(super) fn new(input: Input<'a>) -> Self {
        Rows { input, start: 0, flags: 0, weight: 0.0, traces: [None; 256] }
    }

    #[inline]
    pub(super) fn read(&mut self) -> Option<Row<'a>> {
        let input = &mut self.input;
        let head = input.byte().filter(|&head| head < has::NOTES << 1)?;
        let has = |bit: u8| head & bit != 0;
        let shape = input.index()?;
        let trace_id = if has(has::KNOWN_TRACE) {
            self.traces[usize::from(input.byte()?)]?
        } else {
            let bytes = input.array()?;
            *self.traces[usize::from(bytes[15])].insert(TraceId::from_bytes(bytes)?)
        };
        let span_id = SpanId::from_bytes(input.array()?)?;
        let parent_id = if has(has::PARENT) { SpanId::from_bytes(input.array()?) } else { None };
        self.start = self.start.wrapping_add_signed(input.signed()?);
        let duration = input.varint()?;
        if has(has::SAMPLING) {
            self.flags = input.byte()?;
            let weight = input.array().map(f32::from_le_bytes);
            self.weight = weight.filter(|weight| (0.0..f32::INFINITY).contains(weight))?;
        }
        let mut call = None;
        if has(has::CALL) {
            call = Some(CallRecord {
                request_bytes: input.varint()?,
                response_bytes: input.varint()?,
                code: if has(has::CODE) { input.byte()? } else { 0 },
                wait_ns: if has(has::WAIT) { input.varint()? } else { 0 },
            });
        }
        let notes = if has(has::NOTES) { input.sized()? } else { &[] };
        let Rows { start, flags, weight, .. } = *self;
        Some(Row {
            shape,
            trace_id,
            span_id,
            parent_id,
            start,
            duration,
            flags,
            weight,
            call,
            notes,
        })
    }
}

/// What a block's spans share.
struct Tables {
    keys: Vec<Arc<str>>,
    resource: Arc<Resource>,
    shapes: Vec<(SpanKind, Arc<str>, Attributes)>,
}

impl Tables {
    fn read(input: &mut Input<'_>) -> Option<Tables> {
        let keys: Vec<_> = (0..input.varint()?).map(|_| name(input)).collect::<Option<_>>()?;
        let notes = Notes::default().read(input.sized()?, &keys, 0)?;
        let resource = Resource {
            attributes: notes.owned_attributes(),
            dropped_attributes: notes.dropped[0],
            schema_url: String::new(),
        };
        let count = input.varint().filter(|&count| count <= MAX_SPANS.into())?;
        let shape = |_| {
            let (kind, name) = (SpanKind::from_number(input.byte()?.into()), name(input)?);
            let shared = Notes::default().read(input.sized()?, &keys, 0)?.owned_attributes();
            let sizes = shared.iter().map(|(key, v)| key.len() + v.as_str().map_or(0, str::len));
            (shared.len() <= MAX_SHARED_ATTRIBUTES && sizes.sum::<usize>() <= MAX_SHARED_BYTES)
                .then_some((kind, name, shared))
        };
        let shapes = (0..count).map(shape).collect::<Option<_>>()?;
        Some(Tables { keys, resource: Arc::new(resource), shapes })
    }

    /// It reuses the memory of `notes`.
    #[inline]
    fn view<'a>(&'a self, row: Row<'a>, mut notes: Notes<'a>) -> Option<SpanView<'a>> {
        static SCOPE: LazyLock<Arc<Scope>> =
            LazyLock::new(|| Arc::new(Scope { name: "spanwire".into(), ..Scope::default() }));
        let (kind, name, shared) = self.shapes.get(row.shape)?;
        notes.attributes.clear();
        notes.events.clear();
        notes.links.clear();
        (notes.error, notes.trace_state, notes.dropped) = Default::default();
        if let Some(call) = row.call {
            notes.attributes.extend(call_attributes(call, *kind, name));
        }
        notes.attributes.extend(shared.iter().map(|(key, value)| (key, ValueView::Shared(value))));
        Some(SpanView {
            trace_id: row.trace_id,
            span_id: row.span_id,
            parent_id: row.parent_id,
            name,
            kind: *kind,
            start: row.start,
            duration: row.duration,
            weight: row.weight,
            flags: row.flags.into(),
            resource: &self.resource,
            scope: &SCOPE,
            notes: notes.read(row.notes, &self.keys, row.start)?,
        })
    }
}

#[inline]
fn call_attributes(
    call: CallRecord,
    kind: SpanKind,
    name: &Arc<str>,
) -> impl Iterator<Item = (&Arc<str>, ValueView<'_>)> {
    const UNKNOWN: usize = 2;
    static STATUSES: LazyLock<[Arc<str>; 17]> = LazyLock::new(|| STATUS_NAMES.map(Arc::from));
    static KEYS: LazyLock<[Arc<str>; 5]> = LazyLock::new(|| {
        use keys::*;
        [RPC_METHOD, RPC_STATUS, REQUEST_SIZE, RESPONSE_SIZE, WAIT].map(Arc::from)
    });
    let int = |number: u64| ValueView::Int(number.try_into().unwrap_or(i64::MAX));
    let values = [
        ValueView::SharedStr(name),
        ValueView::SharedStr(STATUSES.get(usize::from(call.code)).unwrap_or(&STATUSES[UNKNOWN])),
        int(call.request_bytes),
        int(call.response_bytes),
        int(call.wait_ns),
    ];
    KEYS.iter().zip(values).take(if kind == SpanKind::Server { 5 } else { 4 })
}

impl<'a> Notes<'a> {
    /// Reads notes on top of the attributes that it has, which they replace key by key.
    #[inline]
    fn read(mut self, bytes: &'a [u8], keys: &'a [Arc<str>], start: u64) -> Option<Self> {
        let (mut input, given) = (Input(bytes), self.attributes.len());
        while let Some(tag) = input.byte() {
            match tag {
                tag::BOOL..=tag::STR => {
                    let (key, value) = (keys.get(input.index()?)?, value(tag, &mut input)?);
                    match self.attributes[..given].iter_mut().find(|old| old.0 == key) {
                        Some(old) => old.1 = value,
                        None => self.attributes.push((key, value)),
                    }
                }
                tag::EVENT => {
                    self.events.push((start.saturating_add(input.varint()?), input.text()?));
                }
                tag::LINK => self.links.push(Link {
                    trace_id: TraceId::from_bytes(input.array()?)?,
                    span_id: SpanId::from_bytes(input.array()?)?,
                    flags: input.byte()?.into(),
                    trace_state: String::new(),
                    attributes: Vec::new(),
                    dropped_attributes: 0,
                }),
                tag::ERROR => self.error = Some(input.text()?),
                tag::TRACE_STATE => self.trace_state = input.text()?,
                tag::DROPPED => {
                    for count in &mut self.dropped {
                        *count = u32::from_le_bytes(input.array()?);
                    }
                }
                _ => return None,
            }
        }
        (self.attributes.len() <= MAX_ATTRIBUTES).then_some(self)
    }
}

/// A key, or a span's name.
fn name(input: &mut Input<'_>) -> Option<Arc<str>> {
    input.text().filter(|text| text.len() <= MAX_NAME).map(Arc::from)
}

#[inline]
fn value<'a>(tag: u8, input: &mut Input<'a>) -> Option<ValueView<'a>> {
    Some(match tag {
        tag::BOOL => ValueView::Bool(input.byte()? != 0),
        tag::INT => ValueView::Int(input.signed()?),
        tag::FLOAT => ValueView::Float(f64::from_le_bytes(input.array()?)),
        _ => ValueView::Str(input.text()?),
    })
}
