//! `spanwire import`: stores the traces in files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use spanwire_collector::StoreOptions;
use spanwire_collector::import::{Found, ImportError, Importer};
use spanwire_collector::repository::Written;
use spanwire_trace::otlp::Rejected;

use crate::store::{ClickHouse, Data};
use crate::text::count;
use crate::{gzip, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// OTLP JSON (also as lines), Jaeger JSON or Zipkin v2 JSON, plain or gzipped; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    data: Data,
    #[command(flatten)]
    clickhouse: ClickHouse,
}

pub(crate) fn run(Arguments { files, data, clickhouse }: Arguments) -> anyhow::Result<()> {
    let (repository, _) = clickhouse.open_or(&data, StoreOptions::default(), false)?;
    let bar = progress_bar(&files)?;
    let (mut written, mut failed) = (Written::default(), 0);
    let mut importer = Importer::new(|spans| {
        let Written { stored, duplicates } = repository.write(spans)?;
        written.stored += stored;
        written.duplicates += duplicates;
        Ok(())
    });
    for path in &files {
        let problem = match read_file(path, &bar, &mut importer) {
            Err(ImportError::Store(_)) => break,
            Err(error) => error.to_string(),
            Ok(Found { rejected: Rejected { spans: spans @ 1.., reason }, .. }) => {
                format!("left out {}, first {reason}", count(spans as usize, "span"))
            }
            Ok(Found { spans: 0, .. }) => "it holds no spans".into(),
            Ok(_) => continue,
        };
        bar.suspend(|| output::report(format_args!("{}: {problem}", path.display())));
        failed += 1;
    }
    let stored = importer.finish();
    bar.finish_and_clear();
    stored.context("cannot store the spans")?;
    let mut summary = format!("imported {}", count(written.stored as usize, "span"));
    if written.duplicates > 0 {
        summary += &format!("; {} already stored", written.duplicates);
    }
    output::print(|out| writeln!(out, "{summary}"))?;
    ensure!(failed == 0, "{failed} of {} could not be imported whole", count(files.len(), "file"));
    Ok(())
}

fn read_file(path: &Path, bar: &ProgressBar, into: &mut Importer) -> Result<Found, ImportError> {
    let file: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin().lock()) } else { Box::new(File::open(path)?) };
    into.read(gzip::unpacked(bar.wrap_read(file))?)
}

/// It shows only on a terminal.
fn progress_bar(files: &[PathBuf]) -> anyhow::Result<ProgressBar> {
    let size = |path: &PathBuf| Some(path.metadata().ok().filter(|file| file.is_file())?.len());
    let (bar, template) = match files.iter().map(size).sum() {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?))
}
