//! The durations of the selected spans: as a histogram, and over time as a heat map.

use std::sync::Arc;

use serde::Serialize;
use spanwire_trace::{Resource, Span, SpanId, TraceId, Value};

use super::Sample;
use super::figures::{Bounds, Figures, Grid, MINUTE, Period, SECOND, Series, Time, total};
use super::overview::whole_minutes;
use crate::filter::{Field, Filter};
use crate::repository::{Method, Repository, Result, RollupQuery, Selection, TimeRange};

/// About this many stored spans are looked at, at most.
const MAX_SPANS: usize = 1_500_000;

/// How long some spans took.
#[derive(Debug, Serialize)]
pub(crate) struct Histogram {
    #[serde(flatten)]
    period: Period,
    step: Time,
    sample: Sample,
    figures: Figures,
    series: Series,
    bounds: Bounds,
    counts: Vec<f64>,
    cells: Vec<Vec<f64>>,
}

/// The selected spans' durations, in about `points` columns.
pub(crate) fn histogram(
    store: &dyn Repository,
    selection: &Selection,
    points: usize,
) -> Result<Histogram> {
    let grid = |unit| Grid::new(selection.range, points, unit);
    let exact = grid(SECOND / 1000);
    let grid = [MINUTE, SECOND].into_iter().find(|&unit| exact.step > unit / 2).map_or(exact, grid);

    let (range, columns, sample) = if grid.step % MINUTE == 0 && is_of_methods(&selection.filter) {
        let range = whole_minutes(selection.range);
        let mut rollups =
            store.methods(&RollupQuery { range, step_minutes: grid.minutes(), service: None })?;
        rollups
            .retain(|rollup| like(&rollup.key).is_some_and(|span| selection.filter.matches(&span)));
        let points = rollups.iter().flat_map(|rollup| &rollup.points);
        (range, grid.spread(points), Sample { read: 0, fraction: 1.0 })
    } else {
        let drawn = store.sample_distribution(selection, grid.step, MAX_SPANS)?;
        let columns = grid.spread(&drawn.items);
        let read = total(&columns).count().round() as usize;
        (selection.range, columns, Sample { read, fraction: drawn.fraction })
    };
    let (all, fraction) = (total(&columns), sample.fraction);
    let bounds = Bounds::around(&all);
    Ok(Histogram {
        period: TimeRange { start: grid.range.start, end: range.end }.into(),
        step: Time(grid.step),
        sample,
        figures: Figures::new(&all, range).scaled(fraction),
        series: Series::new(&columns, fraction),
        counts: bounds.counts(&all, fraction),
        cells: columns.iter().map(|column| bounds.counts(column, fraction)).collect(),
        bounds,
    })
}

/// Whether the filter asks only what the rollups are kept by. Its depth is bounded when it is read.
fn is_of_methods(filter: &Filter) -> bool {
    match filter {
        Filter::And(all) | Filter::Or(all) => all.iter().all(is_of_methods),
        Filter::Not(filter) => is_of_methods(filter),
        Filter::Is(field, _) => matches!(field, Field::Service | Field::Name | Field::Kind),
    }
}

/// A span of this method, to ask a filter about.
fn like(method: &Method) -> Option<Span> {
    let attributes = vec![("service.name".into(), Value::Str(method.service.as_str().into()))];
    Some(Span {
        kind: method.kind,
        resource: Arc::new(Resource { attributes, ..Resource::default() }),
        ..Span::new(TraceId::new(1)?, SpanId::new(1)?, method.name.as_str())
    })
}
