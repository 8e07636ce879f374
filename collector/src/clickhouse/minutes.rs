//! How many spans were written to each minute, by which reads are cut into windows of bounded size.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::connection::Connection;
use super::sql::{self, Fields};
use crate::repository::{MINUTE, Result, TimeRange};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Minute {
    /// Counted from the epoch.
    pub(super) number: u32,
    /// Resends included, so it rises with every write.
    pub(super) written: u64,
    /// The last partition that has any of them.
    pub(super) arrived: u32,
}

pub(super) fn number(time: u64) -> u32 {
    (time / MINUTE) as u32
}

pub(super) fn range(number: u32) -> TimeRange {
    let start = u64::from(number).saturating_mul(MINUTE);
    TimeRange { start, end: start.saturating_add(MINUTE - 1) }
}

/// A row's `minute` overlaps this range.
pub(super) fn overlapping(range: TimeRange) -> String {
    sql::between("minute", [range.start / MINUTE, range.end / MINUTE], u64::MAX)
}

/// Those that overlap the range, oldest first.
pub(super) fn read(db: &Connection, range: TimeRange) -> Result<Vec<Minute>> {
    let sql = format!(
        "SELECT minute, sum(written), max(arrived) FROM minutes WHERE {}
         GROUP BY minute ORDER BY minute",
        overlapping(range)
    );
    db.quick().select(&sql, |row| {
        Ok(Minute { number: row.u32()?, written: row.u64()?, arrived: row.u32()? })
    })
}

/// Cuts a range of time into windows, newest first. They leave no gaps, even where nothing was
/// written when it was made.
pub(super) struct Windows {
    /// What is not yet given out.
    left: Option<TimeRange>,
    /// The parts of it that have spans, oldest first, and about how many each has.
    busy: Vec<(TimeRange, u64)>,
}

impl Windows {
    pub(super) fn new(cluster: &Cluster, whole: TimeRange) -> Result<Windows> {
        let mut minutes = BTreeMap::<u32, u64>::new();
        for minute in cluster.gather(|db| read(db, whole))? {
            *minutes.entry(minute.number).or_default() += minute.written;
        }
        let busy = minutes.into_iter().map(|(number, spans)| (range(number), spans)).collect();
        Ok(Windows { left: Some(whole).filter(|it| it.start <= it.end), busy })
    }

    /// At most how many spans the windows that are left have.
    pub(super) fn spans(&self) -> u64 {
        self.busy.iter().map(|(_, spans)| spans).sum()
    }

    /// The next window, which has about this many spans if they are spread evenly in their minute.
    pub(super) fn next(&mut self, spans: u64) -> Option<TimeRange> {
        let (left, mut room) = (self.left.take()?, spans.max(1));
        while let Some((part, held)) = self.busy.last_mut() {
            if *held <= room || part.end - part.start < sql::SECOND {
                room = room.saturating_sub(*held);
                self.busy.pop();
                continue;
            }
            part.end -=
                (u128::from(part.end - part.start) * u128::from(room) / u128::from(*held)) as u64;
            *held -= room;
            if part.end >= left.end {
                room = spans.max(1);
            } else if part.end >= left.start {
                self.left = Some(TimeRange { end: part.end, ..left });
                return Some(TimeRange { start: part.end + 1, ..left });
            } else {
                break;
            }
        }
        Some(left)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::repository::suite::data::Random;

    #[test]
    fn windows_cover_a_range_once_and_share_out_its_spans() {
        let random = &mut Random::seed_from_u64(1);
        for _ in 0..200 {
            let start = random.random_range(0..MINUTE);
            let whole = TimeRange { start, end: random.random_range(9 * MINUTE..10 * MINUTE) };
            let busy = [0, 1, 5, 9].map(|n| (range(n), 1 << random.random_range(0..14))).to_vec();
            let (mut windows, mut end) =
                (Windows { left: Some(whole), busy: busy.clone() }, whole.end + 1);
            while let Some(window) = windows.next(1000) {
                assert!(window.start <= window.end && window.end + 1 == end, "{window:?}");
                let share = |&(it, spans): &(TimeRange, u64)| {
                    it.end.min(window.end).saturating_sub(it.start.max(window.start)) * spans
                        / MINUTE
                };
                assert!(busy.iter().map(share).sum::<u64>() <= 1300, "{window:?} of {busy:?}");
                end = window.start;
            }
            assert_eq!(end, whole.start);
        }
    }
}
