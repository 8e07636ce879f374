//! The `span` suite: a fresh process of each tracer for every measurement.

use anyhow::{Context, Result, ensure};
use harness::span::{BURST, Case, Outcome, Role};

use crate::options::Options;
use crate::results::{Report, Results, Series, Values};
use crate::table::Table;
use crate::worker::Launch;

const CASES: [(&str, Case); 5] = [
    ("root", Case::Root),
    ("child", Case::Child),
    ("unsampled", Case::Unsampled),
    ("unsampled-child", Case::UnsampledChild),
    ("annotation", Case::Annotation),
];

/// What the `tracing` crate costs by itself. It records nothing.
const FLOOR: &str = "tracing-registry";

/// Each subject's name and program.
const SUBJECTS: [(&str, &str); 7] = [
    ("spanwire", "span-spanwire"),
    ("fastrace", "span-fastrace"),
    ("fastrace-local", "span-fastrace"),
    ("otel", "span-otel"),
    ("tracing-spanwire", "span-tracing"),
    ("tracing-otel", "span-tracing"),
    (FLOOR, "span-tracing"),
];

pub fn run(options: &Options) -> Result<Report> {
    let subjects = options.subjects(SUBJECTS.into(), |subject| subject.0)?;
    let mut entries = Vec::new();
    for (name, case) in options.cases(CASES.into(), |case| case.0)? {
        // A `LocalSpan` cannot be a root.
        let roots = matches!(case, Case::Root | Case::Unsampled);
        let able = subjects.iter().filter(|subject| !(roots && subject.0 == "fastrace-local"));
        entries.extend(able.map(|&(subject, program)| (name, case, subject, program)));
    }
    ensure!(!entries.is_empty(), "no such subject has such a case");

    let bursts = (options.time(400).as_millis() as u64).div_ceil(2);
    let mut results = Results::default();
    for _ in options.rounds(7) {
        for &(name, case, subject, program) in &entries {
            let values = measure(subject, program, Role { case, bursts })
                .with_context(|| format!("{subject} failed in {name}"))?;
            results.add(name, subject, values);
        }
    }

    let numbers =
        ["ns", "cpu_ns", "allocations", "bytes", "recorded", "ratio of ns", "ratio of cpu_ns"];
    let mut table = Table::new(&["case", "subject"], &numbers);
    for (case, _, subject, _) in entries {
        let cell = |unit, show| results.cell(case, subject, unit, show);
        let peer = if subject.starts_with("tracing-") { "tracing-otel" } else { "fastrace" };
        let ratio = |unit| results.ratio(case, subject, peer, unit).unwrap_or_default();
        let row = [
            cell("ns", Series::with_spread),
            cell("cpu_ns", Series::with_spread),
            cell("allocations", Series::plain),
            cell("bytes", Series::plain),
            cell("recorded_pct", Series::worst_percent),
            ratio("ns"),
            ratio("cpu_ns"),
        ];
        table.row(&[case, subject], row);
    }
    Ok(results.report(vec![table]))
}

fn measure(subject: &str, program: &str, role: Role) -> Result<Values> {
    let case = role.case;
    // Not `off`, which would spare spanwire the sampling decision and the IDs.
    let sample = Some(if case.is_sampled() { "all" } else { "1/1000000000000" });
    let launch = Launch { program, subject, core: None, sample, keep_heap: true };
    let Outcome { ns, cpu_ns, allocations, bursts, recorded } = launch.start(role)?.receive()?;

    let mut values = vec![("ns", ns), ("cpu_ns", cpu_ns), ("allocations", allocations)];
    let (arrived, per_burst) = match case {
        _ if subject == FLOOR => return Ok(values),
        Case::Root => (recorded.spans, BURST),
        Case::Child => (recorded.spans, BURST + 1),
        Case::Annotation => (recorded.annotations, BURST),
        Case::Unsampled | Case::UnsampledChild => {
            ensure!(recorded.spans == 0, "{} unsampled spans were recorded", recorded.spans);
            return Ok(values);
        }
    };
    values.push(("recorded_pct", 100.0 * arrived as f64 / (bursts * per_burst) as f64));
    if recorded.bytes > 0 {
        values.push(("bytes", recorded.bytes as f64 / arrived as f64));
    }
    Ok(values)
}
