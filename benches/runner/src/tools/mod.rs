//! The `tools` suite: commands, views and builds, each on an input and on ten times as much.

mod build;

use anyhow::{Context, Result};
use harness::store::{Input, Role};

use crate::options::Options;
use crate::results::{Report, Results, Series};
use crate::table::Table;

/// Each with its input and its smaller number of spans. `build` has none.
const CASES: [(&str, Option<(Input, u64)>); 11] = [
    ("shop", Some((Input::Shop, 50_000))),
    ("services", Some((Input::Services, 50_000))),
    ("names", Some((Input::Names, 50_000))),
    ("text", Some((Input::Text, 50_000))),
    ("events", Some((Input::Events, 50_000))),
    ("days", Some((Input::Days, 50_000))),
    ("wide", Some((Input::Wide, 50_000))),
    ("deep", Some((Input::Deep, 50_000))),
    ("logs", Some((Input::Logs, 1_700_000))),
    ("formats", Some((Input::Formats, 50_000))),
    ("build", None),
];
const SIZES: [(&str, u64); 2] = [("1x", 1), ("10x", 10)];

pub fn run(options: &Options) -> Result<Report> {
    let cases = options.cases(CASES.into(), |case| case.0)?;
    let sizes = options.subjects(SIZES.into(), |size| size.0)?;
    let mut results = Results::default();
    for _ in options.rounds(1) {
        for &(case, input) in &cases {
            let Some((input, spans)) = input else {
                build::measure(&mut results)?;
                continue;
            };
            for &(size, times) in &sizes {
                let spans = spans * times / if options.smoke { 20 } else { 1 };
                let values = crate::store::work(Role::Tools { input, spans }, "spanwire");
                results.add(case, size, values.with_context(|| format!("{case} at {size}"))?);
            }
        }
    }
    let (apart, together): (Vec<_>, Vec<_>) =
        cases.iter().map(|case| case.0).partition(|case| ["logs", "formats"].contains(case));
    let mut tables = Vec::new();
    for cases in [&*together].into_iter().chain(apart.chunks(1)) {
        tables.extend([" ms", " MiB"].map(|unit| table(&results, cases, unit)));
    }
    tables.push(build::table(&results));
    Ok(results.report(tables))
}

/// A row for each step, in which a cell has the figures of both sizes.
fn table(results: &Results, cases: &[&str], unit: &str) -> Table {
    let sized = results.series().iter().filter(|it| it.case != "build");
    let series: Vec<_> = sized.filter(|it| cases.contains(&&*it.case)).collect();
    let cases: Vec<_> =
        cases.iter().copied().filter(|&case| series.iter().any(|it| it.case == case)).collect();
    let mut table = Table::new(&[unit.trim()], &cases);
    for first in series.iter().filter(|it| it.case == series[0].case) {
        if let Some(step) = first.unit.strip_suffix(unit)
            && first.subject == series[0].subject
        {
            let cell = |case: &&str| {
                let both = SIZES.iter().filter_map(|size| results.get(case, size.0, first.unit));
                both.map(Series::plain).collect::<Vec<_>>().join(" → ")
            };
            table.row(&[step], cases.iter().map(cell));
        }
    }
    table
}
