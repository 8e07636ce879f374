//! A handler whose SQL query and HTTP request are timed as its children.

use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use rusqlite::{Connection, OptionalExtension};
use spanwire::Status;
use spanwire::http::{SendTraced, ServerLayer};
use spanwire::trace::{self, SpanKind};
use tokio::net::TcpListener;
use words::{DictionaryClient, DictionaryServer, Word};

spanwire::include_protos!();

struct Dictionary {
    database: Arc<Mutex<Connection>>,
    http: reqwest::Client,
    speaker: String,
}

impl words::Dictionary for Dictionary {
    async fn define(&self, word: Word) -> Result<Word, Status> {
        let (database, text) = (self.database.clone(), word.text.clone());
        // Unlike tokio's, this `spawn_blocking` keeps the trace.
        let meaning = spanwire::spawn_blocking(move || {
            look_up(&database.lock().unwrap_or_else(PoisonError::into_inner), &text)
        });
        let meaning = meaning.await.map_err(internal)?.map_err(internal)?;
        let meaning = meaning.ok_or_else(|| Status::not_found("no such word"))?;

        let request = self.http.get(format!("{}/sounds/{}", self.speaker, word.text));
        let response = request.send_traced().await.and_then(|it| it.error_for_status());
        let sound = response.map_err(unavailable)?.text().await.map_err(unavailable)?;
        Ok(Word { text: format!("{sound}: {meaning}") })
    }
}

/// The span has the statement, with OpenTelemetry's names, and never its parameters.
fn look_up(database: &Connection, word: &str) -> rusqlite::Result<Option<String>> {
    const SQL: &str = "SELECT meaning FROM words WHERE word = ?";
    trace::span("SELECT words").with_kind(SpanKind::Client).scope(|| {
        trace::set("db.system.name", "sqlite");
        trace::set("db.query.text", SQL);
        let found = database.query_row(SQL, [word], |row| row.get(0)).optional();
        found.inspect_err(|error| trace::fail(error.to_string()))
    })
}

fn internal(error: impl std::error::Error) -> Status {
    Status::internal(error.to_string())
}

/// A status's message is recorded, and reqwest's errors quote the URL.
fn unavailable(error: reqwest::Error) -> Status {
    Status::unavailable(error.without_url().to_string())
}

/// Starts the dictionary, its database, and the HTTP service that it calls.
async fn start() -> anyhow::Result<DictionaryClient> {
    let sound = async |Path(word): Path<String>| format!("/{word}/");
    let speaker = Router::new().route("/sounds/{word}", get(sound));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let speaker = speaker.layer(ServerLayer::new().trust_callers());
    tokio::spawn(axum::serve(listener, speaker).into_future());

    let database = Connection::open_in_memory()?;
    database.execute_batch(
        "CREATE TABLE words (word TEXT PRIMARY KEY, meaning TEXT);
         INSERT INTO words VALUES ('span', 'a timed piece of work')",
    )?;
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let dictionary = Dictionary { database: Arc::new(Mutex::new(database)), http, speaker: url };
    Ok(spanwire::local(DictionaryServer::new(dictionary)))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let meaning = start().await?.define(Word { text: "span".into() }).await?;
    println!("{}", meaning.text);
    Ok(())
}

#[tokio::test]
async fn the_query_and_the_request_are_children_of_the_handler() -> anyhow::Result<()> {
    let recorder = trace::TestRecorder::start();
    let meaning = start().await?.define(Word { text: "span".into() }).await?;
    assert_eq!(meaning.text, "/span/: a timed piece of work");
    assert_eq!(
        recorder.tree().await,
        "\
client words.Dictionary/Define
  server words.Dictionary/Define
    client SELECT words
    client GET
      server GET /sounds/{word}"
    );
    let [_, handler, query, request, _] = &recorder.spans().await[..] else { unreachable!() };
    let times =
        [handler.start, query.start, query.end(), request.start, request.end(), handler.end()];
    assert!(times.is_sorted() && query.duration > 0, "{times:?}");
    Ok(())
}
