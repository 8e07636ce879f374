//! Exact counts and latencies of one method on one side, whatever the sampling.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Duration;

use histogram::{AtomicHistogram, Config, Histogram};
use spanwire_trace::TraceId;
use spanwire_trace::transport::{STATUS_NAMES, Ticks};

use crate::Code;
use crate::conn::Side;
use crate::sync::lock;

/// Latencies are kept in 1/1024 of a millisecond, so that bucket edges are round numbers.
pub(super) const UNITS_PER_SECOND: u64 = 1_024_000;
/// Buckets 6% wide, up to 70 minutes.
const BUCKETS: Config = match Config::new(4, 32) {
    Ok(config) => config,
    Err(_) => panic!("invalid histogram"),
};
/// The exported buckets end at 1/32 ms and its doublings. The last one has no end.
pub(super) const EXPORTED: usize = 22;
pub(super) const FIRST_EDGE: u64 = 32;

const SHARDS: usize = 16;
const REFRESH_NANOS: u64 = 100_000_000;
const HALF_LIFE_NANOS: u64 = 10_000_000_000;
const MIN_SAMPLES: u64 = 100;

static ALL: Mutex<BTreeMap<(Side, &str), &Stats>> = Mutex::new(BTreeMap::new());
static EPOCH: LazyLock<Ticks> = LazyLock::new(Ticks::now);

/// A recorded call, and its latency in nanoseconds.
type Exemplar = (TraceId, u64);

pub(crate) struct Stats {
    /// Threads count apart, so that they share no cache line.
    shards: [OnceLock<Box<Shard>>; SHARDS],
    pub(super) retries: AtomicU64,
    pub(super) hedges: AtomicU64,
    /// For each exported bucket, a recorded call, and whether a scrape has made room for a newer.
    exemplars: [(AtomicBool, Mutex<Option<Exemplar>>); EXPORTED],
    /// Recent latency at each of [`Stats::RANKS`], in nanoseconds. Zero until it is known.
    percentiles: [AtomicU64; 50],
    pub(super) epoch: Ticks,
    refresh_at: AtomicU64,
    recent: Mutex<Recent>,
}

#[repr(align(128))]
struct Shard {
    /// Of successes, and of failures. Each count has one source, so that none can go down.
    latency: [AtomicHistogram; 2],
    nanos: AtomicU64,
    failures: [AtomicU64; STATUS_NAMES.len()],
    refusals: [AtomicU64; STATUS_NAMES.len()],
}

#[derive(Default)]
struct Recent {
    /// The part of the totals that has been forgotten.
    forgotten: Option<Histogram>,
    halved_at: u64,
}

/// The totals of all threads.
pub(super) struct Totals {
    pub(super) latency: Histogram,
    pub(super) nanos: u64,
    pub(super) by_code: [u64; STATUS_NAMES.len()],
}

impl Stats {
    pub(crate) const RANKS: RangeInclusive<u8> = 50..=99;

    /// The statistics of this name. Methods that were generated twice share them.
    pub(crate) fn of(side: Side, method: &'static str) -> &'static Stats {
        lock(&ALL).entry((side, method)).or_insert_with(|| Box::leak(Box::new(Stats::new())))
    }

    pub(super) fn all() -> Vec<((Side, &'static str), &'static Stats)> {
        lock(&ALL).iter().map(|(key, stats)| (*key, *stats)).collect()
    }

    fn new() -> Self {
        Stats {
            shards: Default::default(),
            retries: AtomicU64::new(0),
            hedges: AtomicU64::new(0),
            exemplars: std::array::from_fn(|_| (AtomicBool::new(true), Mutex::new(None))),
            percentiles: std::array::from_fn(|_| AtomicU64::new(0)),
            epoch: *EPOCH,
            refresh_at: AtomicU64::new(0),
            recent: Mutex::default(),
        }
    }

    pub(crate) fn count_retry(&self) {
        self.retries.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_hedge(&self) {
        self.hedges.fetch_add(1, Relaxed);
    }

    pub(super) fn count_refusal(&self, code: Code) {
        self.shard().refusals[code as usize].fetch_add(1, Relaxed);
    }

    /// The latency of recent calls at one of [`Stats::RANKS`].
    #[inline]
    pub(crate) fn percentile(&self, rank: u8) -> Option<Duration> {
        let nanos = self.percentiles[usize::from(rank - Stats::RANKS.start())].load(Relaxed);
        (nanos > 0).then(|| Duration::from_nanos(nanos))
    }

    #[inline]
    fn shard(&self) -> &Shard {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        self.shards[INDEX.with(|index| *index)].get_or_init(|| {
            Box::new(Shard {
                latency: [(); 2].map(|()| AtomicHistogram::with_config(&BUCKETS)),
                nanos: AtomicU64::new(0),
                failures: Default::default(),
                refusals: Default::default(),
            })
        })
    }

    /// Counts a call that took `nanos` and ended at `clock`, in nanoseconds of any steady clock.
    #[inline]
    pub(super) fn record(&self, code: Code, nanos: u64, clock: u64, trace: Option<TraceId>) {
        let shard = self.shard();
        let units =
            (nanos.saturating_mul(UNITS_PER_SECOND / 1000) / 1_000_000).min(u32::MAX.into());
        let _ = shard.latency[usize::from(code != Code::Ok)].increment(units);
        shard.nanos.fetch_add(nanos, Relaxed);
        if code != Code::Ok {
            shard.failures[code as usize].fetch_add(1, Relaxed);
        }
        let (wanted, exemplar) = &self.exemplars[exported_bucket(units)];
        if let Some(trace) = trace
            && wanted.load(Relaxed)
            && wanted.swap(false, Relaxed)
        {
            *lock(exemplar) = Some((trace, nanos));
        }
        if clock >= self.refresh_at.load(Relaxed) {
            self.refresh(clock);
        }
    }

    /// The exemplar of an exported bucket. The next recorded call there will replace it.
    pub(super) fn take_exemplar(&self, bucket: usize) -> Option<Exemplar> {
        let (wanted, exemplar) = &self.exemplars[bucket];
        let taken = *lock(exemplar);
        wanted.store(true, Relaxed);
        taken
    }

    pub(super) fn totals(&self) -> Totals {
        let mut totals =
            Totals { latency: Histogram::with_config(&BUCKETS), nanos: 0, by_code: [0; _] };
        for shard in self.shards.iter().filter_map(OnceLock::get) {
            let latency = shard.latency.each_ref().map(AtomicHistogram::load);
            totals.by_code[0] += count(&latency[0]);
            for (code, total) in totals.by_code.iter_mut().enumerate() {
                *total += shard.failures[code].load(Relaxed) + shard.refusals[code].load(Relaxed);
            }
            totals.nanos += shard.nanos.load(Relaxed);
            latency.iter().for_each(|part| _ = totals.latency.checked_add_assign(part));
        }
        totals
    }

    /// Works out the percentiles of recent calls.
    #[cold]
    fn refresh(&self, clock: u64) {
        let Ok(mut recent) = self.recent.try_lock() else { return };
        let all = self.totals().latency;
        let Recent { forgotten, halved_at } = &mut *recent;
        let forgotten = forgotten.get_or_insert_with(|| Histogram::with_config(&BUCKETS));
        let Ok(kept) = all.checked_sub(forgotten) else { return };
        let samples = count(&kept);
        // Until they are known, look again soon.
        let pause = if samples < MIN_SAMPLES { REFRESH_NANOS / 100 } else { REFRESH_NANOS };
        self.refresh_at.store(clock + pause, Relaxed);
        if samples < MIN_SAMPLES {
            return;
        }
        for (rank, percentile) in Stats::RANKS.zip(&self.percentiles) {
            if let Ok(Some(bucket)) = kept.quantile_bucket(f64::from(rank) / 100.0) {
                percentile.store((bucket.end() + 1) * 1_000_000_000 / UNITS_PER_SECOND, Relaxed);
            }
        }
        if clock.saturating_sub(*halved_at) >= HALF_LIFE_NANOS && samples >= 10 * MIN_SAMPLES {
            *halved_at = clock;
            for (forgotten, kept) in forgotten.as_mut_slice().iter_mut().zip(kept.as_slice()) {
                // Odd counts round up and down by turns, so that rare latencies fade at the same rate.
                *forgotten += (kept + spanwire_trace::transport::random() % 2) / 2;
            }
        }
    }
}

fn count(histogram: &Histogram) -> u64 {
    histogram.as_slice().iter().sum()
}

/// The exported bucket that holds this latency.
#[inline]
pub(super) fn exported_bucket(units: u64) -> usize {
    ((units / FIRST_EDGE).checked_ilog2().map_or(0, |log| log as usize + 1)).min(EXPORTED - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn millis(stats: &Stats, rank: u8) -> Option<u128> {
        stats.percentile(rank).map(|latency| latency.as_millis())
    }

    #[test]
    fn percentiles_wait_for_enough_calls_and_then_follow_a_change() {
        let stats = Stats::new();
        (0..99).for_each(|n| stats.record(Code::Ok, 10 * MS, n * 200 * MS, None));
        assert_eq!(millis(&stats, 50), None);
        let mut clock = 20_000 * MS;
        let mut run = |latency: &dyn Fn(u64) -> u64| {
            for n in 0..10_000 {
                clock += 10 * MS;
                stats.record(Code::Ok, latency(n), clock, None);
            }
        };
        run(&|n| if n % 50 == 0 { 100 * MS } else { 10 * MS });
        assert_eq!((millis(&stats, 97), millis(&stats, 99)), (Some(10), Some(104)));
        run(&|_| 2 * MS);
        assert_eq!(millis(&stats, 99), Some(2));
    }

    /// To Prometheus, a count that went up and came down again has restarted.
    #[test]
    fn a_failure_never_counts_as_a_success_for_a_moment() {
        let (stats, done) = (Stats::new(), AtomicBool::new(false));
        let successes = std::thread::scope(|threads| {
            threads.spawn(|| {
                while !done.load(Relaxed) {
                    stats.record(Code::NotFound, MS, 0, None);
                }
            });
            let busy = std::iter::repeat_with(|| stats.totals().by_code).filter(|all| all[5] > 0);
            let successes: u64 = busy.take(2000).map(|all| all[0]).sum();
            done.store(true, Relaxed);
            successes
        });
        assert_eq!(successes, 0);
    }

    #[test]
    fn counts_from_many_threads_add_up_exactly() {
        let stats = Stats::new();
        std::thread::scope(|threads| {
            for _ in 0..20 {
                threads.spawn(|| {
                    (0..500)
                        .for_each(|n| stats.record([Code::Ok, Code::NotFound][n % 2], MS, 0, None));
                });
            }
        });
        let totals = stats.totals();
        assert_eq!((totals.by_code[0], totals.by_code[5], totals.nanos), (5000, 5000, 10_000 * MS));
    }
}
