//! Copies chosen spans out of blocks into new ones, with new weights.

use foldhash::HashMap;

use super::decode::{self, Rows};
use super::encode::{BlockBuilder, Counts, Table};
use super::format::{Envelope, HALF_PAYLOAD, Input, Output};
use super::{Block, DecodeError, Summary};
use crate::clock::Ticks;
use crate::notes::tag;
use crate::record::Record;

/// Gathers some of the spans of many blocks into few, so that those of one process share their
/// resource and names again. The new blocks are for sending: their summaries count no earlier spans.
#[derive(Default)]
pub struct Excerpts {
    /// By writer and resource.
    drafts: HashMap<(u64, Vec<u8>), Draft>,
    done: Vec<Block>,
}

struct Draft {
    builder: BlockBuilder,
    /// Encoded with the builder's keys.
    resource: Vec<u8>,
}

/// A block's tables, as they are stored.
struct Source<'a> {
    keys: Vec<&'a [u8]>,
    resource: &'a [u8],
    shapes: Vec<(u8, &'a [u8], &'a [u8])>,
}

impl Excerpts {
    /// Takes each span of `block` that has a weight in `weights`, which follows the order of
    /// [`Block::visit`]. It reads back as it was in all else. Some may be taken before an error.
    pub fn add(&mut self, block: &Block, weights: &[Option<f32>]) -> Result<(), DecodeError> {
        if weights.iter().all(Option::is_none) {
            return Ok(());
        }
        self.copy(block.payload()?, weights).ok_or(DecodeError::Malformed)
    }

    /// The blocks that hold all that was taken.
    pub fn finish(mut self) -> Vec<Block> {
        for ((writer, _), draft) in &mut self.drafts {
            self.done.extend(draft.finish(*writer));
        }
        self.done
    }

    fn copy(&mut self, mut input: Input<'_>, weights: &[Option<f32>]) -> Option<()> {
        let Summary { writer, .. } = decode::summary(&mut input)?;
        let source = Source::read(&mut input)?;
        let (mut origin, mut keys) = (Vec::new(), Table::default());
        source.recode(source.resource, &mut keys, &mut origin)?;
        keys.move_to(&mut origin);
        let new = || Draft { builder: BlockBuilder::new(), resource: Vec::new() };
        let draft = self.drafts.entry((writer, origin)).or_insert_with(new);

        let (mut rows, mut notes, mut shape) = (Rows::new(input), Vec::new(), Vec::new());
        for weight in weights {
            let row = rows.read()?;
            let Some(weight) = *weight else { continue };
            if draft.builder.is_full(HALF_PAYLOAD) {
                self.done.extend(draft.finish(writer));
            }
            let Draft { builder, resource } = draft;
            if builder.span_count() == 0 {
                source.recode(source.resource, &mut builder.keys, resource)?;
            }
            let &(kind, name, shared) = source.shapes.get(row.shape)?;
            source.recode(shared, &mut builder.keys, &mut notes)?;
            shape.clear();
            shape.push(kind);
            shape.sized(name);
            shape.sized(&notes);
            source.recode(row.notes, &mut builder.keys, &mut notes)?;
            let trace = row.trace_id.get();
            let record = Record {
                trace: [(trace >> 64) as u64, trace as u64],
                span: row.span_id.get(),
                parent: row.parent_id.map_or(0, |parent| parent.get()),
                start: Ticks(0),
                end: Ticks(0),
                weight,
                flags: row.flags,
                call: row.call,
            };
            builder.push_encoded(&record, &shape, (row.start, row.duration), &notes);
        }
        Some(())
    }
}

impl std::fmt::Debug for Excerpts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Excerpts").finish_non_exhaustive()
    }
}

impl Draft {
    fn finish(&mut self, writer: u64) -> Option<Block> {
        if self.builder.span_count() == 0 {
            return None;
        }
        let bytes = self.builder.finish_as(writer, &self.resource, Counts::default());
        Some(Block::new(Envelope::parse(bytes)?, bytes.to_vec(), 0))
    }
}

impl<'a> Source<'a> {
    fn read(input: &mut Input<'a>) -> Option<Source<'a>> {
        let keys = (0..input.varint()?).map(|_| input.sized()).collect::<Option<_>>()?;
        let (resource, count) = (input.sized()?, input.varint()?);
        let shapes = (0..count).map(|_| Some((input.byte()?, input.sized()?, input.sized()?)));
        Some(Source { keys, resource, shapes: shapes.collect::<Option<_>>()? })
    }

    /// Replaces `out` with `notes`, whose keys it numbers as in `keys`.
    fn recode(&self, notes: &[u8], keys: &mut Table, out: &mut Vec<u8>) -> Option<()> {
        let mut input = Input(notes);
        out.clear();
        while let Some(tag) = input.byte() {
            out.push(tag);
            if tag <= tag::STR {
                let key = self.keys.get(input.index()?)?;
                out.varint(keys.index(key, |table| table.sized(key)));
            }
            let value = input.0;
            match tag {
                tag::BOOL => _ = input.byte()?,
                tag::INT => _ = input.varint()?,
                tag::FLOAT => _ = input.array::<8>()?,
                tag::STR | tag::ERROR | tag::TRACE_STATE => _ = input.sized()?,
                tag::EVENT => _ = (input.varint()?, input.sized()?),
                tag::LINK => _ = input.array::<25>()?,
                tag::DROPPED => _ = input.array::<12>()?,
                _ => return None,
            }
            out.put(&value[..value.len() - input.0.len()]);
        }
        Some(())
    }
}
