//! Each service's and method's rate, errors and latency over time.

use std::cmp::Reverse;

use serde::Serialize;
use spanwire_trace::SpanKind;

use super::figures::{Figures, Grid, MINUTE, Period, Series, Time, total};
use super::recorded::recorded;
use super::text::{method_filter, service_filter};
use crate::repository::{self, Method, Repository, Result, RollupQuery, Stats, TimeRange};

/// Names that hold an ID make a method of each request, and a series for each would swamp the page.
const MAX_SERIES: usize = 200;

/// The services and their methods, busiest first.
#[derive(Debug, Serialize)]
pub(crate) struct Overview {
    #[serde(flatten)]
    period: Period,
    recorded: Period,
    step: Time,
    services: Vec<ServiceRow>,
}

#[derive(Debug, Serialize)]
struct ServiceRow {
    service: String,
    filter: String,
    figures: Figures,
    series: Series,
    methods: Vec<MethodRow>,
}

#[derive(Debug, Serialize)]
struct MethodRow {
    name: String,
    kind: &'static str,
    filter: String,
    figures: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    series: Option<Series>,
}

type Rollup = repository::Series<Method>;

/// Every service, or one with its methods' series too, in about `points` steps.
pub(crate) fn overview(
    store: &dyn Repository,
    range: TimeRange,
    service: Option<&str>,
    points: usize,
) -> Result<Overview> {
    let (grid, range) = (Grid::new(range, points, MINUTE), whole_minutes(range));
    let recorded = recorded(store, range)?;
    let query =
        RollupQuery { range, step_minutes: grid.minutes(), service: service.map(Into::into) };
    let method_row = |(rank, (stats, rollup)): (usize, (Stats, &Rollup))| {
        let Method { service: owner, name, kind } = &rollup.key;
        MethodRow {
            name: name.clone(),
            kind: kind.as_str(),
            filter: format!("{} and kind={}", method_filter(owner, name), kind.as_str()),
            figures: Figures::new(&stats, recorded),
            series: (service.is_some() && rank < MAX_SERIES)
                .then(|| Series::new(&grid.spread(&rollup.points), 1.0)),
        }
    };
    let service_row = |rollups: &[Rollup]| {
        let columns = grid.spread(entries(rollups).flat_map(|rollup| &rollup.points));
        let mut methods: Vec<_> = rollups.iter().map(|rollup| (rollup.total(), rollup)).collect();
        methods.sort_by_cached_key(|(stats, _)| Reverse(stats.count().to_bits()));
        ServiceRow {
            service: rollups[0].key.service.clone(),
            filter: entry_filter(rollups),
            figures: Figures::new(&total(&columns), recorded),
            series: Series::new(&columns, 1.0),
            methods: methods.into_iter().enumerate().map(method_row).collect(),
        }
    };
    let mut services: Vec<_> = by_service(&store.methods(&query)?).map(service_row).collect();
    services.sort_by(|a, b| b.figures.count.total_cmp(&a.figures.count));
    let period = TimeRange { start: grid.range.start, end: range.end }.into();
    Ok(Overview { period, recorded: recorded.into(), step: Time(grid.step), services })
}

/// The range that the rollups answer for, when asked for this one.
pub(super) fn whole_minutes(range: TimeRange) -> TimeRange {
    let end = (range.end / MINUTE * MINUTE).saturating_add(MINUTE - 1);
    TimeRange { start: range.start / MINUTE * MINUTE, end }
}

pub(super) fn by_service(rollups: &[Rollup]) -> impl Iterator<Item = &[Rollup]> {
    rollups.chunk_by(|a, b| a.key.service == b.key.service)
}

/// Those of one service's rollups that stand for it: the requests it serves, if it serves any.
pub(super) fn entries(rollups: &[Rollup]) -> impl Iterator<Item = &Rollup> {
    let has_entries = rollups.iter().any(|rollup| is_entry(rollup.key.kind));
    rollups.iter().filter(move |rollup| !has_entries || is_entry(rollup.key.kind))
}

/// The filter for the spans that [`entries`] counts.
pub(super) fn entry_filter(rollups: &[Rollup]) -> String {
    let has = |kind| rollups.iter().any(|rollup| rollup.key.kind == kind);
    let kinds = match (has(SpanKind::Server), has(SpanKind::Consumer)) {
        (true, true) => " and (kind=server or kind=consumer)",
        (true, false) => " and kind=server",
        (false, true) => " and kind=consumer",
        (false, false) => "",
    };
    service_filter(&rollups[0].key.service) + kinds
}

pub(super) fn is_entry(kind: SpanKind) -> bool {
    matches!(kind, SpanKind::Server | SpanKind::Consumer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repository::suite::data::span;
    use crate::{SqliteStore, StoreOptions};

    #[test]
    fn every_method_is_listed_and_only_the_busiest_have_a_series() {
        let folder = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(folder.path(), StoreOptions::default()).unwrap();
        let named = |n: u64| span(&format!("a/{}", n.min(250)), [n, 1, 0], [1, 2]);
        store.write(&Vec::from_iter((1..=252).map(named))).unwrap();
        let view = overview(&store, TimeRange { start: 0, end: MINUTE }, Some("a"), 60).unwrap();
        let methods = &view.services[0].methods;
        let with_series = methods.iter().take_while(|method| method.series.is_some()).count();
        assert_eq!((&*methods[0].name, methods.len(), with_series), ("250", 250, MAX_SERIES));
    }
}
