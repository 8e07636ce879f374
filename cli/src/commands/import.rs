//! `spanwire import`: stores the traces in files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use spanwire_collector::import::{self, ImportError};
use spanwire_collector::repository::Written;
use spanwire_collector::{Repository, StoreOptions};
use spanwire_trace::otlp::Rejected;

use crate::output;
use crate::store::{ClickHouse, Data};
use crate::text::count;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// OTLP JSON (also as lines), Jaeger JSON or Zipkin v2 JSON; - is standard input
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
    for path in &files {
        let before = written;
        let problem = match import_file(path, &*repository, &bar, &mut written) {
            Err(ImportError::Store(error)) => {
                bar.finish_and_clear();
                return Err(anyhow!(error).context(format!("cannot store {}", path.display())));
            }
            Err(error) => error.to_string(),
            Ok(Rejected { spans: 0, .. }) if written == before => "it holds no spans".into(),
            Ok(Rejected { spans: 0, .. }) => continue,
            Ok(Rejected { spans, reason }) => {
                format!("left out {}, first {reason}", count(spans as usize, "span"))
            }
        };
        bar.suspend(|| output::report(format_args!("{}: {problem}", path.display())));
        failed += 1;
    }
    bar.finish_and_clear();
    let mut summary = format!("imported {}", count(written.stored as usize, "span"));
    if written.duplicates > 0 {
        summary += &format!("; {} already stored", written.duplicates);
    }
    output::print(|out| writeln!(out, "{summary}"))?;
    ensure!(failed == 0, "{failed} of {} could not be imported whole", count(files.len(), "file"));
    Ok(())
}

fn import_file(
    path: &Path,
    repository: &dyn Repository,
    bar: &ProgressBar,
    total: &mut Written,
) -> Result<Rejected, ImportError> {
    let file: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin().lock()) } else { Box::new(File::open(path)?) };
    import::read(bar.wrap_read(file), |spans| {
        let written = repository.write(spans)?;
        total.stored += written.stored;
        total.duplicates += written.duplicates;
        Ok(())
    })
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
