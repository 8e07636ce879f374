//! `spanwire sampling`: shows or changes how many of the recorded traces are stored.

use std::collections::BTreeMap;
use std::io::{self, Write};

use spanwire_collector::api;
use spanwire_collector::sampling::{self, Change, Keep, MAX_RESCUE, Reason, Status};

use crate::output;
use crate::source::{self, Source};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Store this many: all, a ratio (1%, 1/100), or a budget for the whole fleet (500/s)
    keep: Option<Keep>,
    /// Also store up to this many failed, slow or flagged traces a second [at first 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_RESCUE)))]
    rescue: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: source::Arguments,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let change = Change { keep: arguments.keep, rescue: arguments.rescue };
    let status = match (arguments.source.open()?, change == Change::default()) {
        (Source::Local(local), true) => sampling::status(&*local.repository)?,
        (Source::Local(local), false) => sampling::change(&*local.repository, change)?,
        (Source::Remote(remote), true) => remote.json("sampling", &[])?,
        (Source::Remote(remote), false) => remote.put("sampling", serde_json::to_vec(&change)?)?,
    };
    if arguments.json {
        let json = serde_json::to_string(&status)?;
        return Ok(output::print_data(|out| writeln!(out, "{json}"))?);
    }
    Ok(output::print(|out| describe(&status, out))?)
}

fn describe(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    let Status { keep, rescue, from, ratio, recent } = status;
    let Some(from) = from.as_deref().and_then(|from| api::parse_time(from).ok()) else {
        return writeln!(out, "keep     {keep}");
    };
    match from.checked_sub(api::now()) {
        Some(wait) => writeln!(out, "keep     {keep}, in {} s", wait.div_ceil(1_000_000_000))?,
        None => {
            let since = humantime::format_rfc3339_seconds(crate::text::time(from));
            writeln!(out, "keep     {keep}, since {since}")?;
        }
    }
    writeln!(out, "ratio    {ratio} now")?;
    writeln!(out, "rescue   up to {rescue} traces a second")?;
    writeln!(out, "\nIn the last 5 minutes:")?;
    writeln!(
        out,
        "spans    {} sampled, {} skipped, {} of those rescued",
        recent.sampled_spans, recent.skipped_spans, recent.rescued_spans
    )?;
    writeln!(out, "rescued  {}", by_reason(&recent.rescued))?;
    writeln!(out, "missed   {}", by_reason(&recent.missed))?;
    if recent.lost > 0 {
        writeln!(out, "lost     {} of the hosts' parts of rescued traces", recent.lost)?;
    }
    if recent.late > 0 {
        writeln!(
            out,
            "late     {} asked for when other hosts may have forgotten them",
            recent.late
        )?;
    }
    Ok(())
}

fn by_reason(counts: &BTreeMap<Reason, u64>) -> String {
    let named = |(reason, name)| Some(format!("{} {name}", counts.get(&reason)?));
    let parts: Vec<_> = Reason::ALL.into_iter().filter_map(named).collect();
    if parts.is_empty() { "no traces".into() } else { format!("traces: {}", parts.join(", ")) }
}
