//! The metrics in Prometheus's text formats.

use std::fmt::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use spanwire_trace::transport::STATUS_NAMES;

use super::Stats;
use super::extra::{Samples, label};
use super::stats::{EXPORTED, FIRST_EDGE, Totals, UNITS_PER_SECOND, exported_bucket};
use crate::conn::{ALL, Side};

/// A text format that Prometheus reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The classic format, which has no exemplars.
    Prometheus,
    /// OpenMetrics, with trace IDs as exemplars.
    OpenMetrics,
}

impl Format {
    /// The format for a request with this `Accept` header.
    pub fn for_accept(accept: &str) -> Self {
        match accept.to_ascii_lowercase().contains("application/openmetrics-text") {
            true => Format::OpenMetrics,
            false => Format::Prometheus,
        }
    }

    /// The `Content-Type` to send with it.
    pub fn content_type(self) -> &'static str {
        match self {
            Format::Prometheus => "text/plain; version=0.0.4; charset=utf-8",
            Format::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }
}

/// This process's metrics.
pub fn render(format: Format) -> String {
    let mut page = Page { text: String::new(), format };
    page.write().expect("writing to a string cannot fail");
    page.text
}

struct Page {
    text: String,
    format: Format,
}

struct Row {
    /// `method="…"`
    label: String,
    stats: &'static Stats,
    totals: Totals,
}

impl Page {
    fn write(&mut self) -> fmt::Result {
        let (all, connections) = (Stats::all(), ALL.list());
        for side in [Side::Client, Side::Server] {
            let rows = all.iter().filter(|((of, _), _)| *of == side).map(|((_, method), stats)| {
                Row { label: label("method", method), stats, totals: stats.totals() }
            });
            let (rows, prefix) = (rows.collect::<Vec<_>>(), format!("spanwire_{}", side.name()));
            self.calls(&prefix, &rows)?;
            self.latency(&prefix, &rows)?;
            if side == Side::Client {
                self.attempts(&rows)?;
            }
            let open = connections.iter().filter(|conn| conn.side == side);
            let calls: usize =
                open.clone().map(|conn| conn.quietly(|mux| mux.labels().count())).sum();
            self.single(
                &format!("{prefix}_connections"),
                "gauge",
                "Open connections.",
                open.count() as u64,
            )?;
            self.single(
                &format!("{prefix}_calls_in_flight"),
                "gauge",
                "Calls under way.",
                calls as u64,
            )?;
        }
        let (recorded, dropped) =
            (spanwire_trace::recorded_spans(), spanwire_trace::dropped_spans());
        self.single(
            "spanwire_spans_recorded_total",
            "counter",
            "Spans written to the log.",
            recorded,
        )?;
        self.single(
            "spanwire_spans_dropped_total",
            "counter",
            "Spans lost to a full buffer or disk.",
            dropped,
        )?;
        for (name, (help, lines)) in Samples::collect().0 {
            self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)?;
            self.text += &lines;
        }
        if self.format == Format::OpenMetrics {
            self.text += "# EOF\n";
        }
        Ok(())
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) -> fmt::Result {
        // OpenMetrics names a counter's family without the suffix of its samples.
        let name = match self.format {
            Format::OpenMetrics => name.trim_suffix("_total"),
            Format::Prometheus => name,
        };
        writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}")
    }

    fn single(&mut self, name: &str, kind: &str, help: &str, value: u64) -> fmt::Result {
        self.family(name, kind, help)?;
        writeln!(self.text, "{name} {value}")
    }

    fn calls(&mut self, prefix: &str, rows: &[Row]) -> fmt::Result {
        self.family(
            &format!("{prefix}_calls_total"),
            "counter",
            "Finished calls, by status code.",
        )?;
        for Row { label, totals, .. } in rows {
            let counts = STATUS_NAMES.iter().zip(totals.by_code);
            for (code, count) in counts.filter(|(code, count)| *count > 0 || **code == "OK") {
                writeln!(self.text, "{prefix}_calls_total{{{label},code=\"{code}\"}} {count}")?;
            }
        }
        Ok(())
    }

    fn attempts(&mut self, rows: &[Row]) -> fmt::Result {
        let name = "spanwire_client_extra_attempts_total";
        self.family(name, "counter", "Attempts beyond each call's first.")?;
        for Row { label, stats, .. } in rows {
            for (kind, count) in [("retry", &stats.retries), ("hedge", &stats.hedges)] {
                writeln!(self.text, "{name}{{{label},kind=\"{kind}\"}} {}", count.load(Relaxed))?;
            }
        }
        Ok(())
    }

    fn latency(&mut self, prefix: &str, rows: &[Row]) -> fmt::Result {
        let name = format!("{prefix}_call_duration_seconds");
        self.family(&name, "histogram", "How long calls took.")?;
        for Row { label, stats, totals } in rows {
            let mut counts = [0; EXPORTED];
            for bucket in totals.latency.iter() {
                counts[exported_bucket(bucket.start())] += bucket.count();
            }
            let mut below = 0;
            for (bucket, count) in counts.into_iter().enumerate() {
                below += count;
                let edge = match bucket + 1 {
                    EXPORTED => "+Inf".into(),
                    _ => ((FIRST_EDGE << bucket) as f64 / UNITS_PER_SECOND as f64).to_string(),
                };
                write!(self.text, "{name}_bucket{{{label},le=\"{edge}\"}} {below}")?;
                if self.format == Format::OpenMetrics
                    && let Some((trace, nanos)) = stats.take_exemplar(bucket)
                {
                    write!(self.text, " # {{trace_id=\"{trace}\"}} {}", nanos as f64 / 1e9)?;
                }
                self.text.push('\n');
            }
            writeln!(self.text, "{name}_sum{{{label}}} {}", totals.nanos as f64 / 1e9)?;
            writeln!(self.text, "{name}_count{{{label}}} {below}")?;
        }
        Ok(())
    }
}
