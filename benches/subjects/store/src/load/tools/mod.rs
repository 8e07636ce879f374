//! The `tools` suite: each command and each view, once, on one kind of input.

mod files;
mod inputs;
mod meter;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use harness::store::Input;

use self::meter::Meter;
use crate::Values;
use crate::data::{Data, FRONTEND, RARE_KEY};
use crate::server::{Process, Server, disk_bytes, spanwire};

/// How many traces each of many small files has.
const SMALL_FILE: usize = 4;

pub fn measure(folder: &Path, input: Input, spans: u64) -> Result<Values> {
    let (mut meter, data) = (Meter { folder, values: Vec::new() }, Data::new(spans));
    let imported = format!("imported {} spans", data.spans());
    match input {
        Input::Formats => formats(&mut meter, &data, &imported)?,
        Input::Logs => logs(&mut meter, &data)?,
        _ => {
            files::otlp(&folder.join("otlp"), inputs::traces(&data, input))?;
            meter.command("import", &["import", "otlp"], &imported)?;
            read(&mut meter, &data, input)?;
            meter.command("export", &["export", "--no-logs"], "resourceSpans")?;
        }
    }
    Ok(meter.values)
}

/// The commands and views that read the store, over all of its time.
fn read(meter: &mut Meter<'_>, data: &Data, input: Input) -> Result<()> {
    let is_one_trace = matches!(input, Input::Wide | Input::Deep);
    let mut traces = inputs::traces(data, input).filter_map(|mut spans| spans.pop());
    let first = traces.next().context("no spans")?;
    let order = first.attribute(RARE_KEY).and_then(|it| it.as_str()).context("no order")?;
    let (id, since) = (first.trace_id.to_string(), first.start.to_string());
    let front = format!("service={FRONTEND} and kind=server");
    for (step, arguments, expected) in [
        ("trace", &["trace", &id][..], &*id),
        ("search", &["search"], FRONTEND),
        ("search, indexed", &["search", &format!("{RARE_KEY}={order}")], &id),
        ("search, scanning", &["search", &format!("{RARE_KEY}~{order}")], &id),
        ("why", &["why", &front, "--since", &since], "Read "),
    ] {
        meter.command(step, &[arguments, &["--no-logs"]].concat(), expected)?;
    }
    let folder = meter.folder;
    meter.serve("serve", || Server::spanwire_with(folder, &["--no-logs"]))?;

    let all = |name, value: &str| {
        vec![("start", since.clone()), ("end", data.end().to_string()), (name, value.into())]
    };
    meter.view("overview", &all("points", "60"), FRONTEND)?;
    meter.view("map", &all("", "")[..2], "\"caller\":\"frontend\"")?;
    meter.view("histogram", &all("filter", "user.id>=0"), "\"cells\":[[")?;
    meter.view("complete", &[("filter", "name=Reserve".into())], "shop.stock/Reserve")?;
    meter.view("patterns", &all("filter", &front), "\"nodes\":[{")?;
    meter.view("users", &all("service", FRONTEND), "\"application\":\"frontend\"")?;
    meter.view("live", &[], if is_one_trace { &id } else { "\"traces\":[" })?;
    meter.view(&format!("traces/{id}/waterfall"), &[], "\"rows\":[{")?;
    meter.view(&format!("traces/{id}/spans/{}/neighbours", first.span_id), &[], "\"calls\":[")
}

fn logs(meter: &mut Meter<'_>, data: &Data) -> Result<()> {
    let folder = meter.folder;
    crate::logs::write_all(data, &folder.join("logs"))?;
    let last = data.trace(data.traces - 1)[0].1.trace_id.to_string();
    meter.command("trace --last, first", &["trace", "--last"], &last)?;
    meter.command("trace --last, again", &["trace", "--last"], &last)?;
    read(meter, data, Input::Logs)?;

    let half = (disk_bytes(&folder.join("data"))? / 2).max(1_000_000).to_string();
    meter.serve("retention", || {
        let server = Server::spanwire_with(folder, &["--no-logs", "--max-size", &half])?;
        let fits = || Ok(disk_bytes(&folder.join("data"))? <= half.parse()?);
        crate::wait_for("retention", std::time::Duration::from_millis(10), fits)?;
        Ok(server)
    })?;

    let server = Server::spanwire(&folder.join("collector"))?;
    let shipped = format!("{} shipped", data.spans());
    meter.command("agent", &["agent", "--once", "--state", "state", "--to", &server.url], &shipped)
}

/// Imports each format into an empty store, and runs the commands that need no traces.
fn formats(meter: &mut Meter<'_>, data: &Data, imported: &str) -> Result<()> {
    let (folder, traces) = (meter.folder, || inputs::traces(data, Input::Shop));
    files::otlp(&folder.join("otlp"), traces())?;
    files::jaeger(&folder.join("jaeger"), traces())?;
    files::zipkin(&folder.join("zipkin"), traces())?;
    ensure!(Command::new("gzip").arg("-1k").arg(folder.join("otlp")).status()?.success());
    fs::create_dir(folder.join("small"))?;
    let (mut rest, mut small) = (traces().peekable(), Vec::new());
    while rest.peek().is_some() {
        let name = format!("small/{}", small.len());
        files::otlp(&folder.join(&name), rest.by_ref().take(SMALL_FILE))?;
        small.push(name);
    }

    for (name, files) in [
        ("OTLP", vec!["otlp"]),
        ("Jaeger", vec!["jaeger"]),
        ("Zipkin", vec!["zipkin"]),
        ("small files", small.iter().map(String::as_str).collect()),
        ("gzip", vec!["otlp.gz"]),
    ] {
        let arguments = [vec!["import", "--data", name], files].concat();
        meter.command(&format!("import, {name}"), &arguments, imported)?;
    }
    meter.command("import, again", &["import", "--data", "OTLP", "otlp"], "imported 0 spans")?;
    meter.program("jq empty, OTLP", Command::new("jq").args(["empty", "otlp"]), "")?;

    let server = Server::spanwire(&folder.join("collector"))?;
    let mut assigner = Process::start(spanwire(&["assigner", "--listen", "127.0.0.1:0"])?, folder)?;
    let greeting = assigner.first_line()?;
    let address = greeting.rsplit(' ').next().context("no address")?;
    meter.command("call", &["call", address, "Health/Check"], "SERVING")?;
    meter.command("shards", &["shards", "--json", "--assigner", address], "[")?;
    meter.command("sampling", &["sampling", "--server", &server.url], "keep")?;
    meter.command("completions", &["completions", "bash"], "spanwire")
}
