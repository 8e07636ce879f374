//! The `store` suite: ingest, size, queries and memory beside Jaeger, the views, and the agent's cost.

use anyhow::{Context, Result, ensure};
use harness::store::{JAEGER, PYTHON, Progress, Role};

use crate::options::Options;
use crate::results::{Report, Results, Series, Values};
use crate::table::Table;
use crate::worker::Launch;

const STORED: &[&str] = &["spans/cpu_s", "bytes", "id_ms", "tag_ms", "duration_ms", "peak_MiB"];
const CLICKHOUSE: &[&str] = &[
    "spans/s",
    "spans/cpu_s",
    "bytes",
    "all_bytes",
    "id_ms",
    "tag_ms",
    "duration_ms",
    "attributes",
];
const TRICKLED: &[&str] = &["fresh_bytes", "bytes", "bulk_bytes"];
const AGENT: &[&str] =
    &["spans/s", "cpu_pct", "peak_MiB", "searchable_p50_ms", "searchable_max_ms"];
const VIEWS: &[&str] = &[
    "overview_ms",
    "map_ms",
    "histogram_ms",
    "complete_ms",
    "patterns_ms",
    "why_slow_ms",
    "why_failed_ms",
    "why_ranges_ms",
    "users_ms",
    "neighbours_ms",
    "live_ms",
    "waterfall_10k_ms",
    "waterfall_100k_ms",
];
/// The case that Jaeger has, and that the others with the same units are compared with.
const BASE: &str = "http-1M";

struct Case {
    name: &'static str,
    role: Role,
    units: &'static [&'static str],
    /// Whether it runs in every round, or only in every third.
    quick: bool,
}

fn cases(options: &Options) -> Vec<Case> {
    let scale = if options.smoke { 100 } else { 1 };
    let (million, case) =
        (1_000_000 / scale, |name, role, units, quick| Case { name, role, units, quick });
    vec![
        case(BASE, Role::Http { spans: million }, STORED, true),
        case("logs-1M", Role::Logs { spans: million }, STORED, true),
        case("http-10M", Role::Http { spans: 10 * million }, STORED, false),
        case("views-10M", Role::Views { spans: 10 * million }, VIEWS, false),
        case("clickhouse-1M", Role::ClickHouse { spans: million }, CLICKHOUSE, false),
        case("clickhouse-10M", Role::ClickHouse { spans: 10 * million }, CLICKHOUSE, false),
        case("trickle", Role::Trickle { spans: million / 10 }, TRICKLED, false),
        case(
            "agent",
            Role::Agent { finished: 5000 / scale, time: options.time(25_000) },
            AGENT,
            false,
        ),
    ]
}

pub fn run(options: &Options) -> Result<Report> {
    let mut cases = options.cases(cases(options), |case| case.name)?;
    // They need a package from PyPI, and the larger takes as long as all the others.
    cases.retain(|case| case.units != CLICKHOUSE || options.names_cases());
    if cases.iter().any(|case| case.units == CLICKHOUSE) {
        let found = std::process::Command::new(PYTHON).args(["-c", "import chdb"]).output();
        let advice =
            "run `pip install chdb-core` in a virtual environment, and put that on the PATH";
        ensure!(found.is_ok_and(|it| it.status.success()), "{PYTHON} has no ClickHouse; {advice}");
    }
    let mut subjects = options.subjects(vec!["spanwire", "jaeger"], |subject| subject)?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    if subjects.contains(&"jaeger")
        && !std::env::split_paths(&path).any(|dir| dir.join(JAEGER).is_file())
    {
        eprintln!("leaving Jaeger out: {JAEGER} is not on the PATH; conda-forge has a package");
        subjects.retain(|&subject| subject != "jaeger");
    }
    let entries =
        cases.iter().flat_map(|case| subjects.iter().map(move |&subject| (case, subject)));
    let entries: Vec<_> =
        entries.filter(|&(case, subject)| subject == "spanwire" || case.name == BASE).collect();
    ensure!(!entries.is_empty(), "no such subject has such a case");

    let mut results = Results::default();
    for round in options.rounds(3) {
        for &(case, subject) in &entries {
            if round % 3 == 0 || (case.quick && subject == "spanwire") {
                let values = measure(case, subject);
                let values =
                    values.with_context(|| format!("{subject} failed in {}", case.name))?;
                results.add(case.name, subject, values);
            }
        }
    }

    let table = |units: &[&str]| {
        let mut table = Table::new(&["case", "subject"], units);
        for (case, subject) in entries.iter().filter(|(case, _)| case.units == units) {
            let cell = |unit: &&str| results.cell(case.name, subject, unit, Series::with_spread);
            table.row(&[case.name, subject], units.iter().map(cell));
        }
        table
    };
    let mut views = Table::new(&["view"], &["slowest of five"]);
    for &unit in VIEWS {
        if results.get("views-10M", "spanwire", unit).is_some() {
            views.row(&[unit], [results.cell("views-10M", "spanwire", unit, Series::with_spread)]);
        }
    }
    let [stored, clickhouse, trickled, agent] = [STORED, CLICKHOUSE, TRICKLED, AGENT].map(table);
    Ok(results.report(vec![stored, ratios(&results), views, clickhouse, trickled, agent]))
}

fn ratios(results: &Results) -> Table {
    let mut table = Table::new(&["case", "over"], STORED);
    for (case, base) in [(BASE, "jaeger"), ("logs-1M", "jaeger"), ("http-10M", "spanwire")] {
        let ratio = |unit: &&str| {
            let ours = results.get(case, "spanwire", unit)?.median();
            Some(format!("{:.2}×", ours / results.get(BASE, base, unit)?.median()))
        };
        if let Some(row) = STORED.iter().map(ratio).collect::<Option<Vec<_>>>() {
            table.row(&[case, &format!("{base}'s {BASE}")], row);
        }
    }
    table
}

fn measure(case: &Case, subject: &str) -> Result<Values> {
    let values = work(case.role, subject)?;
    let value = |unit| values.iter().copied().find(|value| value.0 == unit);
    case.units.iter().copied().map(value).collect::<Option<_>>().context("a unit is missing")
}

/// All that the suite's worker measures in this role.
pub fn work(role: Role, subject: &str) -> Result<Values> {
    let launch =
        Launch { program: "store-load", subject, core: None, sample: None, keep_heap: false };
    let mut worker = launch.start(role)?;
    loop {
        if let Some(values) = worker.receive::<Progress>()? {
            return Ok(values.into_iter().map(|(unit, value)| (&*unit.leak(), value)).collect());
        }
    }
}
