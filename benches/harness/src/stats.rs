//! Summaries of samples.

use serde::{Deserialize, Serialize};

/// Latencies in microseconds, computed from every sample.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    pub mean_us: f64,
    pub p50_us: f64,
    pub p95_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
}

impl Latency {
    pub fn of(mut nanos: Vec<u64>) -> Latency {
        if nanos.is_empty() {
            return Latency::default();
        }
        let count = nanos.len();
        let mean_us = nanos.iter().sum::<u64>() as f64 / count as f64 / 1e3;
        let [p50_us, p95_us, p99_us, p999_us] = [500, 950, 990, 999].map(|per_mille: usize| {
            *nanos.select_nth_unstable((count * per_mille).div_ceil(1000) - 1).1 as f64 / 1e3
        });
        Latency { mean_us, p50_us, p95_us, p99_us, p999_us }
    }
}

/// The middle of at least one value.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// The mean of at least one value, without the highest and the lowest tenth.
pub fn trimmed_mean(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let cut = values.len() / 10;
    let kept = &values[cut..values.len() - cut];
    kept.iter().sum::<f64>() / kept.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let latency = Latency::of((1..=200).rev().map(|us| us * 1000).collect());
        assert_eq!(
            [latency.mean_us, latency.p50_us, latency.p95_us, latency.p99_us],
            [100.5, 100.0, 190.0, 198.0]
        );
    }

    #[test]
    fn trimming_drops_a_tenth_at_each_end() {
        assert_eq!(trimmed_mean(vec![90.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 9.0, -50.0]), 2.0);
        assert_eq!(trimmed_mean(vec![3.0]), 3.0);
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_two_values() {
        assert_eq!(median(&[3.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(&[4.0, 1.0, 2.0, 9.0]), 3.0);
    }
}
