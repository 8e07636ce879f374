//! Counts and latency histograms, scaled by sampling weight.

use std::ops::RangeInclusive;

use histogram::{Config, SparseHistogramRef};
use spanwire_trace::SpanKind::{self, Client, Consumer, Producer, Server};

use super::TimeRange;

pub(crate) const MINUTE: u64 = 60_000_000_000;
/// How far apart in time, by their own clocks, spans that were stored apart are still paired.
pub(crate) const REACH: u64 = 3_600_000_000_000;
/// Rollups and lists of names repeat a service's name for each of its methods.
pub(crate) const MAX_SERVICE: usize = 256;

/// A service's name as rollups and lists have it.
pub(crate) fn short_service(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_SERVICE)]
}

/// Whether a parent and its child, each a service and a kind, are the two ends of a call.
#[inline]
pub(crate) fn is_call<S: PartialEq>(parent: (S, SpanKind), child: (S, SpanKind)) -> bool {
    matches!((parent.1, child.1), (Client | Producer, Server | Consumer)) || parent.0 != child.0
}

/// Which rollups to read. The default is one total for each series, over all of time.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct RollupQuery {
    /// Every minute that overlaps this range counts whole.
    pub range: TimeRange,
    /// How many minutes a point covers, counted from the epoch. 0 gives one point, at time 0.
    pub step_minutes: u32,
    /// Only this service's methods, or the calls to and from it.
    pub service: Option<String>,
}

/// The spans of one name and kind in one service.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Method {
    /// The service.
    pub service: String,
    /// The spans' name.
    pub name: String,
    /// Their kind.
    pub kind: SpanKind,
}

/// The calls from one service to one method of another.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Call {
    /// The calling service.
    pub caller: String,
    /// The called service.
    pub callee: String,
    /// The name of the callee's spans.
    pub name: String,
    /// Their `tls.established`, if they say.
    pub encrypted: Option<bool>,
}

/// Statistics over time.
#[derive(Debug, Clone, PartialEq)]
pub struct Series<K> {
    /// What they are of.
    pub key: K,
    /// The steps that have any spans, oldest first.
    pub points: Vec<Point>,
}

impl<K> Series<K> {
    /// All its points together.
    pub fn total(&self) -> Stats {
        let mut total = Stats::default();
        self.points.iter().for_each(|point| total.merge(&point.stats));
        total
    }
}

/// The statistics of the spans that start in one step of time.
#[derive(Debug, Clone, PartialEq)]
pub struct Point {
    /// When the step starts.
    pub time: u64,
    /// Its statistics.
    pub stats: Stats,
}

/// Estimates for all the spans that some sampled ones stand for.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Stats {
    /// The buckets in use, ascending, and the weight in each. Sums of whole units of weight are
    /// the same in any order, which those of floats are not.
    pub(crate) buckets: Vec<u32>,
    pub(crate) units: Vec<u64>,
    pub(crate) failed_units: u64,
    pub(crate) unit_nanos: u128,
}

const UNITS_PER_SPAN: f64 = 1024.0;
const GROUPING: u32 = 5;
const BUCKETS: Config = match Config::new(GROUPING as u8, 64) {
    Ok(config) => config,
    Err(_) => panic!("the histogram's powers are out of range"),
};

impl Stats {
    /// Durations that agree in their highest bit and this many after it share a bucket.
    pub(crate) const GROUPING: u32 = GROUPING;
    pub(crate) const LAST_BUCKET: u32 = BUCKETS.total_buckets() as u32 - 1;

    /// Counts a span `weight` times. Weights are kept to a thousandth, and up to a billion.
    #[inline]
    pub fn record(&mut self, duration: u64, failed: bool, weight: f32) {
        self.record_alike(duration, failed, weight, 1, duration.into());
    }

    /// Counts `spans` that are in the bucket of `duration`, and took `total` together.
    #[inline]
    pub(crate) fn record_alike(
        &mut self,
        duration: u64,
        failed: bool,
        weight: f32,
        spans: u64,
        total: u128,
    ) {
        let each = (f64::from(weight.clamp(0.0, 1e9)) * UNITS_PER_SPAN + 0.5) as u64;
        let units = each.saturating_mul(spans);
        if units > 0 {
            self.add(bucket(duration), units);
            self.failed_units = self.failed_units.saturating_add(if failed { units } else { 0 });
            self.unit_nanos = self.unit_nanos.saturating_add(total.saturating_mul(each.into()));
        }
    }

    /// Adds other spans to these.
    pub fn merge(&mut self, other: &Stats) {
        for (&bucket, &units) in other.buckets.iter().zip(&other.units) {
            self.add(bucket, units);
        }
        self.failed_units = self.failed_units.saturating_add(other.failed_units);
        self.unit_nanos = self.unit_nanos.saturating_add(other.unit_nanos);
    }

    /// How many spans there were.
    pub fn count(&self) -> f64 {
        self.units.iter().fold(0.0, |sum, &units| sum + units as f64) / UNITS_PER_SPAN
    }

    /// How many of them failed.
    pub fn errors(&self) -> f64 {
        self.failed_units as f64 / UNITS_PER_SPAN
    }

    /// The sum of their durations.
    pub fn total_duration(&self) -> f64 {
        self.unit_nanos as f64 / UNITS_PER_SPAN
    }

    /// The duration that this share of them (0 to 1) did not exceed, to within 2%. `None` if there
    /// are none.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let found = self.histogram().quantile(share).ok()??;
        let bucket = found.entries().values().next()?;
        Some(bucket.start().midpoint(bucket.end()))
    }

    /// The ranges of duration that have any spans, shortest first, and how many each has.
    pub fn buckets(&self) -> impl Iterator<Item = (RangeInclusive<u64>, f64)> {
        let buckets = self.histogram().iter();
        buckets.map(|bucket| (bucket.range(), bucket.count() as f64 / UNITS_PER_SPAN))
    }

    fn histogram(&self) -> SparseHistogramRef<'_> {
        SparseHistogramRef::from_parts_unchecked(BUCKETS, &self.buckets, &self.units)
    }

    #[inline]
    pub(crate) fn add(&mut self, bucket: u32, units: u64) {
        match self.buckets.binary_search(&bucket) {
            Ok(at) => self.units[at] = self.units[at].saturating_add(units),
            Err(at) => {
                self.buckets.insert(at, bucket);
                self.units.insert(at, units);
            }
        }
    }
}

/// The crate records only into dense histograms, and one of those for every series and minute
/// would not fit in memory.
#[inline]
fn bucket(duration: u64) -> u32 {
    let shift = (duration | 1).ilog2().saturating_sub(GROUPING);
    (shift << GROUPING) + (duration >> shift) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_falls_in_the_histograms_bucket_for_it() {
        let powers = (0..64).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) / 2 * 3]);
        for duration in powers.chain(0..200).chain([u64::MAX]) {
            let mut stats = Stats::default();
            stats.record(duration, false, 1.0);
            assert!(stats.buckets().next().unwrap().0.contains(&duration), "{duration}");
            assert!(stats.quantile(0.5).unwrap().abs_diff(duration) <= duration / 50);
        }
    }
}
