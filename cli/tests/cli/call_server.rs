//! A real server for `spanwire call` to call, and a way to run the command against it.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use futures_util::TryStreamExt;
use spanwire::prost_types::Duration;
use spanwire::trace::TestRecorder;
use spanwire::{Server, Status, Streaming};
use spanwire_codegen_cases::kinds::{self, Crate, Number, Parcel};
use tempfile::TempDir;
use tokio::runtime::Runtime;

struct Handlers;

impl kinds::Counter for Handlers {
    /// Fails below 0, and never answers 99.
    async fn double(&self, number: Number) -> Result<Number, Status> {
        spanwire::call().reply_metadata("served-by", "test");
        match number.value {
            ..0 => Err(Status::out_of_range("too \x1b[31msmall")
                .with_detail(&Duration { seconds: 3, nanos: 0 })),
            99 => std::future::pending().await,
            value => Ok(Number { value: value * 2 }),
        }
    }

    async fn count_to(&self, last: Number) -> Result<Streaming<Number>, Status> {
        Ok(Streaming::produce(|mut out| async move {
            for value in 1..=last.value.abs() {
                out.send(Number { value }).await;
            }
            if last.value < 0 { Err(Status::aborted("lost count")) } else { Ok(()) }
        }))
    }

    async fn sum(&self, numbers: Streaming<Number>) -> Result<Number, Status> {
        let value =
            numbers.try_fold(0, |sum, number| async move { Ok(sum + number.value) }).await?;
        Ok(Number { value })
    }

    async fn double_each(&self, numbers: Streaming<Number>) -> Result<Streaming<Number>, Status> {
        Ok(Streaming::new(numbers.map_ok(|number| Number { value: number.value * 2 })))
    }
}

impl kinds::Post for Handlers {
    async fn echo(&self, parcel: Parcel) -> Result<Parcel, Status> {
        Ok(parcel)
    }
}

impl kinds::Depot for Handlers {
    async fn open(&self, sent: Crate) -> Result<Crate, Status> {
        Ok(sent)
    }
}

pub(crate) struct Fixture {
    pub(crate) address: String,
    folder: TempDir,
    spans: TestRecorder,
    runtime: Runtime,
}

impl Fixture {
    pub(crate) fn start() -> Fixture {
        Fixture::with(|server| server)
    }

    pub(crate) fn with(configure: impl FnOnce(Server) -> Server) -> Fixture {
        let (runtime, spans, handlers) =
            (Runtime::new().unwrap(), TestRecorder::start(), Arc::new(Handlers));
        let server = Server::new()
            .service(kinds::CounterServer::from_arc(handlers.clone()))
            .service(kinds::PostServer::from_arc(handlers.clone()))
            .service(kinds::DepotServer::from_arc(handlers))
            .on_connection_error(|_, _| {});
        let bound = runtime.block_on(configure(server).bind("127.0.0.1:0")).unwrap();
        let address = bound.address().to_string();
        runtime.spawn(bound.serve_until(std::future::pending::<()>()));
        Fixture { address, folder: TempDir::new().unwrap(), spans, runtime }
    }

    /// A path in the command's working folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The server's spans, once none is open.
    pub(crate) fn spans(&self) -> Vec<spanwire::trace::Span> {
        self.runtime.block_on(self.spans.spans())
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spanwire"));
        command.current_dir(self.folder.path()).env("SPANWIRE_LOG_DIR", self.path("logs"));
        command.env("SPANWIRE_SAMPLE", "all").env("SPANWIRE_DATA_DIR", self.path("data"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn spawn(&self, arguments: &[&str]) -> Child {
        self.command().args(["call", &self.address]).args(arguments).spawn().unwrap()
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> String {
        self.finish(self.spawn(arguments))
    }

    pub(crate) fn pipe(&self, arguments: &[&str], input: &str) -> String {
        let mut child = self.spawn(arguments);
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        self.finish(child)
    }

    /// Standard output, standard error and the exit status, with `ADDR` and `ID` for what varies.
    pub(crate) fn finish(&self, child: Child) -> String {
        let output = child.wait_with_output().unwrap();
        let mut text = String::from_utf8(output.stdout).unwrap();
        for line in String::from_utf8(output.stderr).unwrap().lines() {
            let id = line.strip_prefix("spanwire: trace ").filter(|id| id.len() == 32);
            let line = id.map_or(line.replace(&self.address, "ADDR"), |id| line.replace(id, "ID"));
            text += &format!("! {line}\n");
        }
        text + &format!("exit {}\n", output.status.code().unwrap())
    }
}
