//! Writes a span log and a store with every kind of content, for later releases to open.
//! `docs/testing.md` says when to run it. It never replaces a fixture.

use std::error::Error;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use flate2::{Compression, write::GzEncoder};
use spanwire_collector::repository::Note;
use spanwire_collector::{Repository, SqliteStore, StoreOptions};
use spanwire_trace::log::{self, Entry};
use spanwire_trace::transport::{CallEnd, SharedAttributes, Ticks};
use spanwire_trace::{ActiveSpan, Context, SpanKind, flush, keys, otlp, span, w3c};

type Outcome = Result<(), Box<dyn Error>>;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const CENTURIES: Duration = Duration::from_secs(500 * 365 * 86_400);

fn main() -> Outcome {
    if env::args().any(|argument| argument == "--record") {
        record();
        return Ok(());
    }
    let scratch = tempfile::tempdir()?;
    let mut recorder = Command::new(env::current_exe()?);
    recorder.arg("--record").env_clear().env("SPANWIRE_LOG_DIR", scratch.path());
    recorder.env("OTEL_SERVICE_NAME", "recorder");
    recorder.env("OTEL_RESOURCE_ATTRIBUTES", "host.name=two,process.pid=1,zone=a");
    assert!(recorder.status()?.success());

    let [log] = &log::files(scratch.path())?[..] else { panic!("expected one log") };
    let bytes = fs::read(&log.path)?;
    let version = u32::from_le_bytes(bytes[4..8].try_into()?);
    add(&format!("log-{version}"), |folder| {
        Ok(fs::write(folder.join(log.path.file_name().ok_or("it has no name")?), &bytes)?)
    })?;
    write_store(&scratch.path().join("store"), &bytes)
}

/// Two blocks, which between them use every bit of a span's head and every kind of note.
fn record() {
    let caller = w3c::extract([
        ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-03"),
        ("tracestate", "ot=th:c,vendor=x"),
    ]);
    let peer = SharedAttributes::default().with(keys::ENCRYPTED, true).with(keys::PEER_PORT, 7000);
    let peer = peer.with(keys::PEER_SERVICE, "shop");
    let call = |parent: &Context, kind| ActiveSpan::call(parent, kind, "a.B/C", Ticks::now());
    let end = |code, error, wait_ns| {
        let (at, request_bytes, response_bytes) = (Ticks::now(), 64, 1 << 40);
        CallEnd {
            at,
            code,
            error,
            request_bytes,
            response_bytes,
            wait_ns,
            slow: false,
            peer: &peer,
        }
    };
    let mut server = call(&caller, SpanKind::Server);
    call(&server.context(), SpanKind::Client).end_call(end(14, Some("no route"), 0));
    server.set(keys::PEER_SERVICE, "replaces the shared one");
    server.end_call(end(0, None, 5000));
    drop(server);
    flush();

    let mut root = span("crème brûlée");
    root.set("yes", true);
    root.set("least", i64::MIN);
    root.set("share", 0.1);
    root.set("text", "line\nbreak");
    root.set("cut", "long ".repeat(500).as_str());
    root.annotate("cache miss");
    root.link(&caller);
    root.fail("declined");
    root.scope(|| drop(span("bare")));

    // It is kept for its failure, with weight 0.
    let unsampled = [("traceparent", "00-00000000000000000000000000000007-0000000000000007-00")];
    call(&w3c::extract(unsampled), SpanKind::Server).end_call(end(13, Some("oops"), 0));
}

/// A segment with its index and rollups, a journal, and a note.
fn write_store(folder: &Path, log: &[u8]) -> Outcome {
    let (mut spans, mut blocks) = (Vec::new(), Vec::new());
    otlp::read_json(&fs::read(format!("{FIXTURES}/every-field.json"))?, |span| spans.push(span))?;
    for entry in log::Blocks::new(log) {
        let Entry::Block(block) = entry? else { panic!("the log is damaged") };
        blocks.push(block);
    }
    let store =
        SqliteStore::open(folder, StoreOptions { max_age: Some(CENTURIES), max_bytes: None })?;
    store.post_notes(&[Note {
        topic: "t".into(),
        time: 5,
        text: "é".into(),
        expires: Note::NEVER,
    }])?;
    store.write(&spans)?;
    store.write_blocks(&blocks[..1])?;
    store.maintain()?;
    store.write_blocks(&blocks[1..])?;

    // The file as it is now: closing the store would empty its journal.
    let path = folder.join("traces.sqlite");
    let db = rusqlite::Connection::open(&path)?;
    db.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()))?;
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    add(&format!("store-{version}"), |folder| {
        let file = File::create(folder.join("traces.sqlite.gz"))?;
        let mut packed = GzEncoder::new(file, Compression::best());
        io::copy(&mut File::open(&path)?, &mut packed)?;
        Ok(packed.try_finish()?)
    })
}

fn add(name: &str, fill: impl FnOnce(&Path) -> Outcome) -> Outcome {
    let folder = Path::new(FIXTURES).join(name);
    if folder.exists() {
        println!("kept {name}");
        return Ok(());
    }
    fs::create_dir(&folder)?;
    println!("adding {name}; run the tests to write its contents.txt");
    fill(&folder)
}
