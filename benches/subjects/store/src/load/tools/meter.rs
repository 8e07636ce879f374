//! Runs one step after another, checks what each says, and keeps its time and peak memory.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::Values;
use crate::server::{Server, spanwire};

/// How much of a step's output is checked.
const HEAD: u64 = 1 << 20;

pub struct Meter<'a> {
    pub folder: &'a Path,
    pub values: Values,
}

impl Meter<'_> {
    /// Runs `spanwire` in the folder, with its default data and logs there.
    pub fn command(&mut self, step: &str, arguments: &[&str], expected: &str) -> Result<()> {
        self.program(step, &spanwire(arguments)?, expected)
    }

    pub fn program(&mut self, step: &str, program: &Command, expected: &str) -> Result<()> {
        // A child's own count of its peak starts from its parent's, so GNU time stands between.
        let mut command = Command::new("time");
        command.args(["-f", "%U %S %M", "-o", "usage"]).arg(program.get_program());
        command.args(program.get_args()).current_dir(self.folder);
        command.env("SPANWIRE_DATA_DIR", "data").env("SPANWIRE_LOG_DIR", "logs");
        let ((mut output, input), start) = (io::pipe()?, Instant::now());
        command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);
        let mut child = command.spawn().context("cannot start GNU time")?;
        drop(command);
        let mut head = Vec::new();
        output.by_ref().take(HEAD).read_to_end(&mut head)?;
        io::copy(&mut output, &mut io::sink())?;
        let (status, seconds) = (child.wait()?, start.elapsed().as_secs_f64());
        check(step, &head, expected)?;
        ensure!(status.success(), "{step} ended with {status}");
        let usage = fs::read_to_string(self.folder.join("usage"))?;
        let usage = usage.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        self.record(step, seconds, usage[0] + usage[1], usage[2] / 1024.0);
        Ok(())
    }

    /// Starts a server, and times it until its first answer.
    pub fn serve(&mut self, step: &str, start: impl FnOnce() -> Result<Server>) -> Result<Server> {
        let began = Instant::now();
        let server = start()?;
        let seconds = began.elapsed().as_secs_f64();
        self.record(step, seconds, server.process.cpu()?, server.process.peak_mib()?);
        Ok(server)
    }

    /// Asks a new server for a view, so that nothing is cached and the peak is the view's own.
    pub fn view(&mut self, path: &str, query: &[(&str, String)], expected: &str) -> Result<()> {
        let server = Server::spanwire_with(self.folder, &["--no-logs"])?;
        let step = format!("/{}", path.rsplit('/').next().unwrap_or(path));
        let (cpu, start) = (server.process.cpu()?, Instant::now());
        let body = server.get(&format!("/api/v1/{path}"), query).context(step.clone())?;
        let seconds = start.elapsed().as_secs_f64();
        self.record(&step, seconds, server.process.cpu()? - cpu, server.process.peak_mib()?);
        check(&step, &body, expected)
    }

    fn record(&mut self, step: &str, seconds: f64, cpu: f64, mebibytes: f64) {
        for (unit, value) in [("ms", seconds * 1e3), ("cpu_ms", cpu * 1e3), ("MiB", mebibytes)] {
            self.values.push((format!("{step} {unit}").leak(), value));
        }
    }
}

fn check(step: &str, output: &[u8], expected: &str) -> Result<()> {
    let output = String::from_utf8_lossy(output);
    let shown = &output[..output.floor_char_boundary(2000)];
    ensure!(output.contains(expected), "{step} did not say {expected:?} but {shown}");
    Ok(())
}
