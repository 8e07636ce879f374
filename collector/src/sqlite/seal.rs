//! Turns the journal into a segment.

use std::sync::Arc;

use foldhash::HashMap;

use super::database::execute;
use super::duplicates::ends_by_origin;
use super::index::{Run, entry, trace_key};
use super::journal::Entry;
use super::limits::Limits;
use super::names;
use super::rollups::Rollups;
use super::segment::{BlockOutline, Contents, Extent, MAX_BLOCKS, Segment, peak};
use super::snapshot::{Place, View, if_readable};
use super::spans::{Builder, Detail, Encoder, Row, Spans};
use super::terms::Terms;
use crate::repository::Result;

/// A block ends early with this much text, so that reading one span never unpacks much.
const BLOCK_TEXT: usize = 256 << 10;

/// Replaces the journal with a segment of these entries, whose ID is `id`. Small segments just
/// before it are taken in, so that spans that trickle end up as compact as those that pour.
pub(super) fn seal(view: View<'_>, id: i64, entries: &[Arc<Entry>], limits: &Limits) -> Result<()> {
    let times = || entries.iter().map(|entry| entry.arrived);
    let mut arrived = [times().min().unwrap_or(0), times().max().unwrap_or(0)];
    let mut builder = gather(entries);
    let mut kept = &view.layout().segments[..];
    while let [before @ .., last] = kept
        && limits.worth_merging(last, builder.len(), builder.size(), arrived[1])
        && let Some(blocks) = if_readable(blocks_of(view, last))?
    {
        blocks.iter().for_each(|block| builder.append(block));
        arrived = [arrived[0].min(last.arrived[0]), arrived[1].max(last.arrived[1])];
        Segment::delete(view.db, last.id)?;
        for run in view.layout().runs.iter().filter(|run| run.segments == [last.id]) {
            Run::delete(view.db, run.id)?;
        }
        kept = before;
    }
    let mut segment = Segment { id, size: builder.size(), arrived, ..Segment::default() };
    let spans = by_trace(builder.finish(&view.memory.catalog)?);
    let rollups = Rollups::new(view, &spans, kept.last().map_or(0, |last| last.id))?;

    let mut bytes = Vec::with_capacity(spans.rows.len() * 32);
    let entries = write_blocks(&spans, &rollups.orphans, limits, &mut segment, &mut bytes)?;
    for (place, table) in segment.rollups.iter_mut().zip(&rollups.tables) {
        let start = bytes.len();
        table.encode(&mut bytes);
        *place = start..bytes.len();
    }
    segment.counted = rollups.minutes();
    segment.spans = spans.rows.len();
    segment.origins = ends_by_origin(&spans);
    segment.origins.sort_unstable_by_key(|&(hash, _)| hash);

    execute(view.db, "DELETE FROM journal", [])?;
    segment.insert(view.db, &bytes)?;
    Run::create(view.db, id, entries)?;
    names::insert(view.db, id, &spans)
}

pub(super) fn gather(entries: &[Arc<Entry>]) -> Builder {
    let mut builder = Builder::with_capacity(entries.iter().map(|e| e.spans.rows.len()).sum());
    entries.iter().for_each(|entry| builder.append(&entry.spans));
    builder
}

fn blocks_of(view: View<'_>, segment: &Segment) -> Result<Vec<Arc<Spans>>> {
    let read = |block| view.spans_once(Place { segment: segment.id, block }, Detail::Values);
    (0..segment.blocks.len()).map(read).collect()
}

/// Puts each trace's rows together. Traces, and the rows of each, go by start time.
pub(super) fn by_trace(mut spans: Spans) -> Spans {
    let (mut numbers, mut traces) = (HashMap::default(), Vec::new());
    let mut trace_of = Vec::with_capacity(spans.rows.len());
    for rows in spans.rows.chunk_by(|a, b| a.trace == b.trace) {
        let number = *numbers.entry(rows[0].trace).or_insert(traces.len() as u32);
        if number as usize == traces.len() {
            traces.push((u64::MAX, number, 0));
        }
        let (start, _, count) = &mut traces[number as usize];
        *start = rows.iter().fold(*start, |start, row| start.min(row.start));
        *count += rows.len() as u32;
        trace_of.extend(std::iter::repeat_n(number, rows.len()));
    }
    traces.sort_unstable_by_key(|&(start, ..)| start);
    let (mut next, mut total) = (vec![0; traces.len()], 0);
    for &(_, number, count) in &traces {
        next[number as usize] = total;
        total += count;
    }
    let mut order = vec![(0, 0); spans.rows.len()];
    for (at, (row, number)) in spans.rows.iter().zip(trace_of).enumerate() {
        order[next[number as usize] as usize] = (row.start, at);
        next[number as usize] += 1;
    }
    for &(_, number, count) in &traces {
        let end = next[number as usize] as usize;
        order[end - count as usize..end].sort_by_key(|&(start, _)| start);
    }
    spans.rows = order.into_iter().map(|(_, at)| spans.rows[at]).collect();
    spans
}

/// Writes the blocks and then the contents, and returns the index entries of each topic.
fn write_blocks(
    spans: &Spans,
    orphans: &[usize],
    limits: &Limits,
    segment: &mut Segment,
    bytes: &mut Vec<u8>,
) -> Result<[Vec<u64>; 3]> {
    let (mut encoder, mut terms) = (Encoder::new(spans, true), Terms::new(spans));
    let (mut traces, mut orphaned, mut peaks) = (Vec::new(), Vec::new(), Vec::new());
    let (mut orphans, mut first) = (orphans.iter().peekable(), 0);
    for (at, row) in spans.rows.iter().enumerate() {
        let block = segment.blocks.len();
        encoder.add_values(row);
        terms.add(row, block)?;
        if orphans.next_if_eq(&&at).is_some() {
            orphaned.push(entry(trace_key(row.trace), block));
        }
        let next = spans.rows.get(at + 1);
        let ends_trace = next.is_none_or(|next| next.trace != row.trace);
        // A block runs on for a while to finish its last trace.
        let stretch = if ends_trace { 1 } else { 2 };
        let full = at + 1 - first >= limits.block_spans * stretch
            || encoder.text_bytes() >= BLOCK_TEXT * stretch;
        let ends_block = next.is_none() || (full && block + 1 < MAX_BLOCKS);
        if ends_trace || ends_block {
            traces.push(entry(trace_key(row.trace), block));
        }
        if ends_block {
            let (rows, start) = (&spans.rows[first..=at], bytes.len());
            encoder.write_rows(rows, bytes);
            let values = bytes.len();
            encoder.write_values(bytes);
            let offsets = [start, values, bytes.len()].map(|offset| offset as u32);
            segment.blocks.push(BlockOutline { extent: Extent::of(rows), offsets });
            peaks.extend(peaks_of(spans, rows));
            first = at + 1;
        }
    }
    let start = bytes.len();
    Contents { dictionary: spans.dictionary.clone(), peaks }.encode(bytes);
    segment.contents = start..bytes.len();
    Ok([traces, orphaned, terms.entries])
}

fn peaks_of(spans: &Spans, rows: &[Row]) -> impl Iterator<Item = u8> {
    let origins = spans.dictionary.origins.len();
    let mut longest = vec![0; origins + spans.dictionary.shapes.len()];
    for row in rows {
        for at in [row.origin as usize, origins + row.shape as usize] {
            longest[at] = longest[at].max(row.duration | 1);
        }
    }
    longest.into_iter().map(|longest| if longest == 0 { 0 } else { peak(longest) })
}
