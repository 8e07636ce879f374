//! The cases that fill ClickHouse's current engine through a collector.

use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use harness::store::PYTHON;
use serde_json::Value;

use crate::data::{Data, TRACE_SPANS};
use crate::ingest::CONNECTIONS;
use crate::server::{Process, Server};
use crate::{Values, query, wait_for};

const ENGINE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../../collector/test-servers/current.py");
/// The default of the OpenTelemetry Collector's batch processor.
const BATCH: usize = 8192;

pub fn measure(folder: &Path, spans: u64) -> Result<Values> {
    let mut command = Command::new(PYTHON);
    // The system's temporary folder may be in memory.
    command.arg(ENGINE).env("TMPDIR", folder);
    let mut engine = Process::start(command, &folder.join("engine"))?;
    let url = engine.first_line()?;
    let server = Server::spanwire_with(folder, &["--clickhouse", &url])?;

    // The requests are made beforehand, so that the cores are the collector's and the engine's.
    let mut data = Data::new(spans);
    data.is_detailed = true;
    let middle = data.traces / 2;
    let (first, second) = thread::scope(|scope| {
        let first = scope.spawn(|| requests(&server, &data, 0..middle));
        let second = requests(&server, &data, middle..data.traces);
        (first.join(), second)
    });
    let (first, second) = (first.map_err(|_| anyhow!("a thread panicked"))??, second?);
    let (bodies, attributes) = (first.0.into_iter().chain(second.0).collect(), first.1 + second.1);

    let cpu = || anyhow::Ok(engine.cpu()? + server.process.cpu()?);
    let (cpu_before, start) = (cpu()?, Instant::now());
    post(&server, bodies)?;
    let seconds = start.elapsed().as_secs_f64();
    let rolled_up = "SELECT sum(written) FROM spanwire.rollups FINAL WHERE series = 'build'";
    let step = std::time::Duration::from_secs(1);
    wait_for("the rollups", step, || Ok(number(&url, rolled_up)? == data.spans() as f64))?;
    engine.settle()?;

    let count = data.spans() as f64;
    let bytes = |tables: &str| {
        let parts = "system.parts WHERE database = 'spanwire' AND active";
        number(&url, &format!("SELECT sum(bytes_on_disk) FROM {parts} AND table LIKE '{tables}'"))
    };
    let mut values = vec![
        ("spans/s", count / seconds),
        ("spans/cpu_s", count / (cpu()? - cpu_before)),
        ("bytes", bytes("spans")? / count),
        ("all_bytes", bytes("%")? / count),
        ("attributes", attributes as f64 / count),
    ];
    values.extend(query::measure(&server, &data)?);
    let stored = number(&url, "SELECT count() FROM spanwire.spans")?;
    ensure!(stored == count, "the store holds {stored} spans of {count}");
    check_calls(&server, &data)?;
    server.process.terminate()?;
    engine.finish()?;
    Ok(values)
}

/// The bodies for these traces, and how many attributes their spans have.
fn requests(server: &Server, data: &Data, traces: Range<u64>) -> Result<(Vec<Vec<u8>>, usize)> {
    let (mut bodies, mut attributes) = (Vec::new(), 0);
    data.batches_of(
        traces,
        |spans, _| spans.len() == BATCH,
        |_, spans| {
            attributes += spans.iter().map(|span| span.attributes.len()).sum::<usize>();
            bodies.push(server.encode(&spans));
            Ok(())
        },
    )?;
    Ok((bodies, attributes))
}

fn post(server: &Server, bodies: Vec<Vec<u8>>) -> Result<()> {
    let bodies = Mutex::new(bodies.into_iter());
    let send =
        || std::iter::from_fn(|| bodies.lock().ok()?.next()).try_for_each(|it| server.post(&it));
    thread::scope(|scope| {
        let senders = [(); CONNECTIONS].map(|()| scope.spawn(send));
        senders
            .into_iter()
            .try_for_each(|it| it.join().map_err(|_| anyhow!("a sender panicked"))?)
    })
}

/// The rollups must have every call once.
fn check_calls(server: &Server, data: &Data) -> Result<()> {
    let millis = [("endTs", data.end()), ("lookback", data.end() - data.start)];
    let query = millis.map(|(name, nanos)| (name, (nanos / 1_000_000).to_string()));
    let reply: Value = serde_json::from_slice(&server.get("/api/dependencies", &query)?)?;
    let links = reply["data"].as_array().context("no dependencies")?;
    let calls: u64 = links.iter().filter_map(|link| link["callCount"].as_u64()).sum();
    let made = data.traces * (TRACE_SPANS / 2);
    ensure!(calls == made, "the rollups have {calls} calls of {made}");
    Ok(())
}

fn number(url: &str, sql: &str) -> Result<f64> {
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    Ok(client.post(url).send(sql)?.body_mut().read_to_string()?.trim().parse()?)
}
