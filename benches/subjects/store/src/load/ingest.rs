//! The cases that fill a store: in batches over HTTP, from span logs, and in a trickle.

use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use spanwire_collector::{Repository, SqliteStore, StoreOptions};

use crate::data::{Data, TRACE_SPANS};
use crate::server::{Server, disk_bytes};
use crate::{Values, query, wait_for};

/// The OpenTelemetry SDKs' default.
pub const BATCH: usize = 512;
const TRICKLE: usize = 16;
pub const CONNECTIONS: usize = 4;
/// Sending waits while a server has queued more than this, so that its memory is not a backlog.
const MAX_QUEUED: u64 = 50_000;
const POLL: Duration = Duration::from_millis(200);

pub fn http(subject: &str, folder: &Path, spans: u64) -> Result<Values> {
    let server =
        if subject == "jaeger" { Server::jaeger(folder) } else { Server::spanwire(folder) }?;
    let data = Data::new(spans);
    send(&server, &data, BATCH)?;
    measure(server, &data)
}

pub fn logs(folder: &Path, spans: u64) -> Result<Values> {
    let data = Data::new(spans);
    crate::logs::write_all(&data, &folder.join("logs"))?;
    let server = Server::spanwire(folder)?;
    let last = data.trace(data.traces - 1)[0].1.trace_id;
    wait_for("the last trace", POLL, || Ok(query::span_count(&server, last)? == TRACE_SPANS))?;
    measure(server, &data)
}

pub fn trickle(folder: &Path, spans: u64) -> Result<Values> {
    let data = Data::new(spans);
    let fill = |name, batch| {
        let server = Server::spanwire(&folder.join(name))?;
        send(&server, &data, batch)?;
        server.process.settle()?;
        let at_once = server.stop(data.spans())?;
        // A server would do this in its own time, which is longer than a benchmark's.
        let store = folder.join(name).join("data");
        SqliteStore::open(&store, StoreOptions::default())?.maintain()?;
        anyhow::Ok((at_once, disk_bytes(&store)? as f64 / data.spans() as f64))
    };
    let ((at_once, trickled), (_, bulk)) = (fill("trickle", TRICKLE)?, fill("bulk", BATCH)?);
    Ok(vec![("fresh_bytes", at_once), ("bytes", trickled), ("bulk_bytes", bulk)])
}

pub fn send(server: &Server, data: &Data, batch: usize) -> Result<()> {
    let (bodies, queue) = sync_channel::<Vec<u8>>(CONNECTIONS);
    let (queue, failure) = (Mutex::new(queue), Mutex::new(None));
    let next = || queue.lock().ok()?.recv().ok();
    let made = thread::scope(|scope| {
        for _ in 0..CONNECTIONS {
            scope.spawn(|| {
                for error in std::iter::from_fn(next).filter_map(|body| server.post(&body).err()) {
                    *failure.lock().expect("no holder panics") = Some(error);
                }
            });
        }
        let (bodies, mut sent, mut checked) = (bodies, 0, 0);
        data.batches(
            |spans, _| spans.len() == batch,
            |_, spans| {
                if sent - checked > MAX_QUEUED {
                    checked = sent;
                    wait_for(
                        "the queue to shrink",
                        POLL,
                        || Ok(server.queued(sent)? < MAX_QUEUED),
                    )?;
                }
                sent += spans.len() as u64;
                bodies.send(server.encode(&spans))?;
                failure.lock().expect("no holder panics").take().map_or(Ok(()), Err)
            },
        )
    });
    failure.into_inner().map_err(|_| anyhow!("a sender panicked"))?.map_or(made, Err)?;
    wait_for("every span to be stored", POLL, || Ok(server.queued(data.spans())? == 0))
}

fn measure(server: Server, data: &Data) -> Result<Values> {
    server.process.settle()?;
    let mut values = vec![("spans/cpu_s", data.spans() as f64 / server.process.cpu()?)];
    values.extend(query::measure(&server, data)?);
    values.push(("peak_MiB", server.process.peak_mib()?));
    values.push(("bytes", server.stop(data.spans())?));
    Ok(values)
}
