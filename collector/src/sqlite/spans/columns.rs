//! Rows and their values as columns of bytes: the contents of a block.

use std::sync::Arc;

use spanwire_trace::{SpanId, TraceId};

use super::{Dictionary, Row, SlotType, Spans};
use crate::sqlite::codec::{Damaged, Decoded, Put, Take};

/// A value goes in the column that its key's hash picks. Keys that share one only compress worse.
const COLUMNS: usize = 128;
/// How many rows back a parent is looked for, before its ID is written out.
const PARENT_REACH: usize = 64;

/// The codes for a row's parent. A higher one counts rows back, from 1.
const NO_PARENT: usize = 0;
const SAME_PARENT: usize = 1;
const OTHER_PARENT: usize = 2;

/// Encodes one block after another from the same spans.
pub(in crate::sqlite) struct Encoder<'a> {
    spans: &'a Spans,
    compress: bool,
    columns: [Vec<u8>; COLUMNS],
    /// Each text's number among all that blocks have spelled out, from 1.
    numbers: Vec<u32>,
    spelled: u32,
    spelled_before_block: u32,
    text_bytes: usize,
}

impl<'a> Encoder<'a> {
    pub(in crate::sqlite) fn new(spans: &'a Spans, compress: bool) -> Self {
        Encoder {
            spans,
            compress,
            columns: [const { Vec::new() }; COLUMNS],
            numbers: vec![0; spans.texts.len()],
            spelled: 0,
            spelled_before_block: 0,
            text_bytes: 0,
        }
    }

    /// How many bytes of text the values added so far hold.
    pub(in crate::sqlite) fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    #[inline]
    pub(in crate::sqlite) fn add_values(&mut self, row: &Row) {
        for (slot, value) in self.spans.slots(row) {
            let column = &mut self.columns[slot.key_hash as usize % COLUMNS];
            match slot.kind {
                SlotType::Int => column.signed(value),
                SlotType::Bits => column.extend_from_slice(&value.to_le_bytes()),
                SlotType::Text | SlotType::Nested => {
                    let number = &mut self.numbers[value as usize];
                    // 0 introduces a text that is new to the block.
                    column.number(number.saturating_sub(self.spelled_before_block).into());
                    if *number <= self.spelled_before_block {
                        self.spelled += 1;
                        *number = self.spelled;
                        let text = self.spans.text(value);
                        self.text_bytes += text.len();
                        column.sized(text);
                    }
                }
            }
        }
    }

    /// Writes the values added so far, and starts the next block.
    pub(in crate::sqlite) fn write_values(&mut self, out: &mut Vec<u8>) {
        out.packed(&joined(&mut self.columns), self.compress);
        (self.spelled_before_block, self.text_bytes) = (self.spelled, 0);
    }

    pub(in crate::sqlite) fn write_rows(&self, rows: &[Row], out: &mut Vec<u8>) {
        let micros = rows.iter().all(|row| row.start % 1000 == 0 && row.duration % 1000 == 0);
        let scaled = |nanos: u64| if micros { nanos / 1000 } else { nanos };
        // IDs and times are noise to a compressor, so they are kept from it.
        let mut noise = Vec::with_capacity(rows.len() * 20);
        let mut columns = [(); 6].map(|()| Vec::with_capacity(rows.len()));
        let [lengths, origins, shapes, weights, parents, parent_ids] = &mut columns;
        noise.count(rows.len());
        noise.push(micros.into());
        let (mut start, mut weight) = (0, 0);
        for trace in rows.chunk_by(|a, b| a.trace == b.trace) {
            noise.extend_from_slice(&trace[0].trace.to_bytes());
            lengths.count(trace.len());
            for (at, row) in trace.iter().enumerate() {
                noise.extend_from_slice(&row.span.to_bytes());
                noise.signed(scaled(row.start).wrapping_sub(start));
                noise.number(scaled(row.duration));
                origins.number(row.origin.into());
                shapes.number(row.shape.into());
                weights.number((row.weight.to_bits() ^ weight).swap_bytes().into());
                (start, weight) = (scaled(row.start), row.weight.to_bits());
                let code = parent_code(row, &trace[..at]);
                parents.count(code);
                if let (OTHER_PARENT, Some(id)) = (code, row.parent) {
                    parent_ids.extend_from_slice(&id.to_bytes());
                }
            }
        }
        out.packed(&noise, false);
        out.packed(&joined(&mut columns), self.compress);
    }
}

#[inline]
fn parent_code(row: &Row, before: &[Row]) -> usize {
    let Some(parent) = row.parent else { return NO_PARENT };
    if before.last().is_some_and(|last| last.parent == row.parent) {
        return SAME_PARENT;
    }
    let back = before.iter().rev().take(PARENT_REACH).position(|other| other.span == parent);
    back.map_or(OTHER_PARENT, |back| OTHER_PARENT + 1 + back)
}

/// Moves columns into one buffer, which [`split`] takes apart.
fn joined(columns: &mut [Vec<u8>]) -> Vec<u8> {
    let mut out = Vec::with_capacity(columns.iter().map(|column| column.len() + 3).sum());
    for column in columns {
        out.sized(column);
        column.clear();
    }
    out
}

fn split<const N: usize>(mut bytes: &[u8]) -> Decoded<[&[u8]; N]> {
    let mut columns = [&[][..]; N];
    for column in &mut columns {
        *column = bytes.sized()?;
    }
    Ok(columns)
}

impl Spans {
    /// Reads what [`Encoder::write_rows`] wrote.
    pub(in crate::sqlite) fn read_rows(
        input: &mut &[u8],
        dictionary: Arc<Dictionary>,
    ) -> Decoded<Spans> {
        let (noise, columns) = (input.packed()?, input.packed()?);
        let noise = &mut &*noise;
        let [mut lengths, mut origins, mut shapes, mut weights, mut parents, mut parent_ids] =
            split(&columns)?;
        let mut rows = Vec::<Row>::with_capacity(noise.int::<usize>()?.min(noise.len()));
        let scale = if noise.number()? == 0 { 1 } else { 1000 };
        let (mut start, mut weight, mut values) = (0u64, 0, 0u32);
        while !lengths.is_empty() {
            let trace = TraceId::from_bytes(noise.array()?).ok_or(Damaged)?;
            for _ in 0..lengths.number()? {
                let span = SpanId::from_bytes(noise.array()?).ok_or(Damaged)?;
                start = start.wrapping_add(noise.signed()?);
                weight ^= weights.int::<u32>()?.swap_bytes();
                let back = |n: usize| rows.get(rows.len().wrapping_sub(n)).ok_or(Damaged);
                let parent = match parents.int()? {
                    NO_PARENT => None,
                    SAME_PARENT => back(1)?.parent,
                    OTHER_PARENT => SpanId::from_bytes(parent_ids.array()?),
                    code => Some(back(code - OTHER_PARENT)?.span),
                };
                let row = Row {
                    trace,
                    span,
                    parent,
                    start: start.wrapping_mul(scale),
                    duration: noise.number()?.wrapping_mul(scale),
                    weight: f32::from_bits(weight),
                    origin: origins.int()?,
                    shape: shapes.int()?,
                    values,
                };
                dictionary.origins.get(row.origin as usize).ok_or(Damaged)?;
                let shape = dictionary.shapes.get(row.shape as usize).ok_or(Damaged)?;
                values = values.checked_add(shape.slots.len() as u32).ok_or(Damaged)?;
                rows.push(row);
            }
        }
        Ok(Spans { dictionary, rows, ..Spans::default() })
    }

    /// Reads what [`Encoder::write_values`] wrote for these rows.
    pub(in crate::sqlite) fn read_values(&mut self, input: &mut &[u8]) -> Decoded<()> {
        let bytes = input.packed()?.into_owned();
        let mut columns = split::<COLUMNS>(&bytes)?;
        let count = self.rows.last().map_or(0, |r| r.values as usize + self.shape(r).slots.len());
        let (mut values, mut places) = (Vec::with_capacity(count.min(bytes.len())), Vec::new());
        for row in &self.rows {
            for slot in &self.shape(row).slots {
                let column = &mut columns[slot.key_hash as usize % COLUMNS];
                values.push(match slot.kind {
                    SlotType::Int => column.signed()?,
                    SlotType::Bits => u64::from_le_bytes(column.array()?),
                    SlotType::Text | SlotType::Nested => match column.number()? {
                        0 => {
                            let text = bytes.subslice_range(column.sized()?).ok_or(Damaged)?;
                            places.push((text.start as u32, text.end as u32));
                            places.len() as u64 - 1
                        }
                        number if number <= places.len() as u64 => number - 1,
                        _ => return Err(Damaged),
                    },
                });
            }
        }
        (self.values, self.texts.bytes, self.texts.places) = (values, bytes, places);
        Ok(())
    }
}
