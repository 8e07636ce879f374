//! A segment: blocks that never change, their dictionary and rollups, and an outline of them all.

use std::ops::Range;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};

use super::codec::{Damaged, Decoded, Put, Take};
use super::database::{PAGE_SIZE, each_blob, execute};
use super::spans::{Catalog, Dictionary, Row};
use crate::repository::{Result, TimeRange};

pub(super) const MAX_BLOCKS: usize = 256;
/// A segment's bytes are cut into pieces that each fill one SQLite page: no space is lost between
/// blocks, and any block is reached without following a chain of pages.
const PIECE: usize = PAGE_SIZE - 48;
/// A piece's ID is its segment's, and then its number in these bits. Number 0 is the outline.
const PIECE_BITS: u32 = 20;

/// The outline, which stays in memory.
#[derive(Default)]
pub(super) struct Segment {
    pub(super) id: i64,
    pub(super) spans: usize,
    /// About how much memory its spans take.
    pub(super) size: usize,
    /// When its first and last spans arrived, in milliseconds since the Unix epoch.
    pub(super) arrived: [i64; 2],
    /// For each origin, by hash, when its spans ended.
    pub(super) origins: Vec<(u64, TimeRange)>,
    pub(super) blocks: Vec<BlockOutline>,
    /// Where these are among its bytes.
    pub(super) contents: Range<usize>,
    pub(super) rollups: [Range<usize>; 2],
    /// The minutes that its rollups cover.
    pub(super) counted: TimeRange,
    pub(super) extent: Extent,
}

pub(super) struct BlockOutline {
    pub(super) extent: Extent,
    /// Where its rows start, its values start, and its values end.
    pub(super) offsets: [u32; 3],
}

/// When some spans start, and how long the longest is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    pub(super) starts: TimeRange,
    pub(super) longest: u64,
}

/// The range that holds no time.
pub(super) const NEVER: TimeRange = TimeRange { start: u64::MAX, end: 0 };

#[inline]
pub(super) fn widen(range: &mut TimeRange, to: TimeRange) {
    *range = TimeRange { start: range.start.min(to.start), end: range.end.max(to.end) };
}

#[inline]
pub(super) fn instant(time: u64) -> TimeRange {
    TimeRange { start: time, end: time }
}

impl Default for Extent {
    fn default() -> Self {
        Extent { starts: NEVER, longest: 0 }
    }
}

impl Extent {
    pub(super) fn of(rows: &[Row]) -> Extent {
        Extent::around(
            rows.iter().map(|r| Extent { starts: instant(r.start), longest: r.duration }),
        )
    }

    fn around(parts: impl Iterator<Item = Extent>) -> Extent {
        parts.fold(Extent::default(), |mut all, part| {
            widen(&mut all.starts, part.starts);
            Extent { longest: all.longest.max(part.longest), ..all }
        })
    }

    /// When its spans can have been running.
    pub(super) fn running(self) -> TimeRange {
        TimeRange { end: self.starts.end.saturating_add(self.longest), ..self.starts }
    }
}

impl Segment {
    pub(super) fn insert(&self, db: &Connection, bytes: &[u8]) -> Result<()> {
        execute(db, "INSERT INTO segments VALUES (?)", [self.id])?;
        let outline = self.encode();
        for (id, piece) in
            (self.id << PIECE_BITS..).zip([&*outline].into_iter().chain(bytes.chunks(PIECE)))
        {
            execute(db, "INSERT INTO pieces VALUES (?, ?)", (id, piece))?;
        }
        Ok(())
    }

    pub(super) fn ids(db: &Connection) -> Result<Vec<i64>> {
        let mut statement = db.prepare_cached("SELECT id FROM segments ORDER BY id")?;
        Ok(statement.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub(super) fn delete(db: &Connection, id: i64) -> Result<()> {
        execute(db, "DELETE FROM segments WHERE id = ?", [id])?;
        let pieces = [id, id + 1].map(|id| id << PIECE_BITS);
        execute(db, "DELETE FROM pieces WHERE id >= ? AND id < ?", pieces)
    }

    pub(super) fn load(db: &Connection, id: i64) -> Result<Segment> {
        let sql = "SELECT data FROM pieces WHERE id = ?";
        let data = db.prepare_cached(sql)?.query_row([id << PIECE_BITS], |row| row.get(0));
        let data: Vec<u8> = data.optional()?.ok_or(Damaged)?;
        Ok(Segment::decode(id, &mut &*(&data[..]).packed()?)?)
    }

    /// Some of its bytes.
    pub(super) fn read(&self, db: &Connection, range: Range<usize>) -> Result<Vec<u8>> {
        let first = (self.id << PIECE_BITS) + 1;
        let ids = [range.start, range.end.saturating_sub(1)].map(|at| first + (at / PIECE) as i64);
        let mut bytes = Vec::with_capacity(range.len().min(64 * PIECE));
        each_blob(db, "SELECT id, data FROM pieces WHERE id BETWEEN ? AND ?", ids, |id, piece| {
            let offset = (id - first) as usize * PIECE;
            let wanted =
                range.start.saturating_sub(offset)..range.end.saturating_sub(offset).min(PIECE);
            bytes.extend_from_slice(piece.get(wanted).ok_or(Damaged)?);
            Ok(())
        })?;
        Ok(bytes)
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let put_range = |out: &mut Vec<u8>, range: TimeRange| {
            out.number(range.start);
            out.number(range.end - range.start);
        };
        out.count(self.spans);
        out.count(self.size);
        self.arrived.into_iter().for_each(|time| out.number(time as u64));
        out.count(self.origins.len());
        for &(hash, ends) in &self.origins {
            out.extend_from_slice(&hash.to_le_bytes());
            put_range(&mut out, ends);
        }
        out.count(self.blocks.len());
        for block in &self.blocks {
            put_range(&mut out, block.extent.starts);
            out.number(block.extent.longest);
            block.offsets.into_iter().for_each(|offset| out.number(offset.into()));
        }
        for place in [&self.contents].into_iter().chain(&self.rollups) {
            out.count(place.start);
            out.count(place.end);
        }
        put_range(&mut out, self.counted);
        let mut packed = Vec::new();
        packed.packed(&out, false);
        packed
    }

    fn decode(id: i64, input: &mut &[u8]) -> Decoded<Segment> {
        let range = |input: &mut &[u8]| {
            let start = input.number()?;
            Ok(TimeRange { start, end: start.saturating_add(input.number()?) })
        };
        let size = |input: &mut &[u8]| input.int::<u32>().map(|size| size as usize);
        let place = |input: &mut &[u8]| Decoded::Ok(size(input)?..size(input)?);
        let mut segment = Segment {
            id,
            spans: size(input)?,
            size: size(input)?,
            arrived: [input.int()?, input.int()?],
            origins: input.list(|input| Ok((u64::from_le_bytes(input.array()?), range(input)?)))?,
            blocks: input.list(|input| {
                let extent = Extent { starts: range(input)?, longest: input.number()? };
                Ok(BlockOutline { extent, offsets: [input.int()?, input.int()?, input.int()?] })
            })?,
            contents: place(input)?,
            rollups: [place(input)?, place(input)?],
            counted: range(input)?,
            extent: Extent::default(),
        };
        if segment.blocks.len() > MAX_BLOCKS {
            return Err(Damaged);
        }
        segment.blocks.shrink_to_fit();
        segment.extent = Extent::around(segment.blocks.iter().map(|block| block.extent));
        Ok(segment)
    }
}

/// A segment's dictionary, and what each block has of it.
pub(super) struct Contents {
    pub(super) dictionary: Arc<Dictionary>,
    /// Block by block, a [`peak`] for each origin and then for each shape, or 0 for one that the
    /// block does not have.
    pub(super) peaks: Vec<u8>,
}

/// Durations that rise by a tenth at a time, from a microsecond to hours.
const CEILINGS: [u64; 256] = {
    let (mut ceilings, mut code) = ([u64::MAX; 256], 2);
    (ceilings[0], ceilings[1]) = (0, 1000);
    while code < 255 {
        ceilings[code] = ceilings[code - 1] * 11 / 10;
        code += 1;
    }
    ceilings
};

/// One byte, never 0, whose [`ceiling`] is at least this duration.
pub(super) fn peak(longest: u64) -> u8 {
    CEILINGS.partition_point(|&ceiling| ceiling < longest.max(1)) as u8
}

pub(super) fn ceiling(peak: u8) -> u64 {
    CEILINGS[usize::from(peak)]
}

impl Contents {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let mut bytes = Vec::new();
        self.dictionary.encode(&mut bytes);
        bytes.extend_from_slice(&self.peaks);
        out.packed(&bytes, true);
    }

    pub(super) fn decode(mut bytes: &[u8], catalog: &Catalog) -> Decoded<Contents> {
        let bytes = bytes.packed()?;
        let input = &mut &*bytes;
        let dictionary = Arc::new(Dictionary::decode(input, catalog)?);
        if dictionary.origins.is_empty() {
            return Err(Damaged);
        }
        Ok(Contents { dictionary, peaks: input.to_vec() })
    }

    /// Each block's peaks, of origins and of shapes.
    pub(super) fn block_peaks(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let origins = self.dictionary.origins.len();
        let blocks = self.peaks.chunks_exact(origins + self.dictionary.shapes.len());
        blocks.map(move |peaks| peaks.split_at(origins))
    }
}
