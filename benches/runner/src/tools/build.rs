//! A small service's first build, and its build script's time on other protos, beside tonic's.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::results::{Results, Series, Values};
use crate::table::Table;

const BENCHES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const SUBJECTS: [&str; 2] = ["spanwire", "tonic"];
/// Each unit, with an include folder under `../shared/data/protos` and a file in that.
const PROTOS: [(&str, &str, &str); 3] = [
    ("boutique_ms", "online-boutique", "demo.proto"),
    ("otlp_ms", "otlp", "opentelemetry/proto/collector/trace/v1/trace_service.proto"),
    ("channelz_ms", "grpc-proto", "grpc/channelz/v1/channelz.proto"),
];
const GENERATED: [(&str, usize); 2] = [("200_messages_ms", 200), ("2000_messages_ms", 2000)];

pub fn measure(results: &mut Results) -> Result<()> {
    for subject in SUBJECTS {
        results.add(
            "build",
            subject,
            build(subject).with_context(|| format!("{subject}'s build"))?,
        );
    }
    Ok(())
}

pub fn table(results: &Results) -> Table {
    let mut table = Table::new(&["build, CPU time"], &SUBJECTS);
    for first in results.series().iter().filter(|it| it.subject == SUBJECTS[0]) {
        let cell = |subject| results.cell("build", subject, first.unit, Series::plain);
        table.row(&[first.unit], SUBJECTS.map(cell));
    }
    table
}

fn build(subject: &str) -> Result<Values> {
    let benches = Path::new(BENCHES);
    let (package, scratch) = (benches.join("services").join(subject), tempfile::tempdir()?);
    // The same versions as every other suite, and no download to time.
    fs::copy(benches.join("Cargo.lock"), package.join("Cargo.lock"))?;
    let cargo = |verb: &[&str]| {
        let mut command = Command::new("cargo");
        command.args(verb).current_dir(&package).env("CARGO_TARGET_DIR", scratch.path());
        cpu_seconds(&mut command)
    };
    cargo(&["fetch", "--target", "host-tuple"])?;
    let mut values = vec![("cold_s", cargo(&["build"])?)];

    let scripts = fs::read_dir(scratch.path().join("debug/build"))?.flatten();
    let ours = scripts.filter(|it| it.file_name().to_string_lossy().starts_with("service-"));
    let script = ours.map(|it| it.path().join("build-script-build")).find(|path| path.is_file());
    let script = script.context("no build script")?;
    let generate = |include: &Path, file: &str| {
        let mut command = Command::new(&script);
        command.args([&include.join(file), include]).env("OUT_DIR", scratch.path());
        anyhow::Ok(cpu_seconds(&mut command)? * 1e3)
    };
    for (unit, include, file) in PROTOS {
        let include = benches.join("../../shared/data/protos").join(include).canonicalize();
        values.push((unit, generate(&include.context("no ../shared/data/protos")?, file)?));
    }
    for (unit, messages) in GENERATED {
        fs::write(scratch.path().join("large.proto"), large_proto(messages)?)?;
        values.push((unit, generate(scratch.path(), "large.proto")?));
    }
    Ok(values)
}

/// Messages of ten fields with a comment each, and a service for every twenty.
fn large_proto(messages: usize) -> Result<String> {
    let mut text = String::from("syntax = \"proto3\";\npackage large;\n");
    for message in 0..messages {
        writeln!(text, "// One of many.\nmessage M{message} {{")?;
        (1..=10).try_for_each(|n| writeln!(text, "  // A field.\n  string f{n} = {n};"))?;
        writeln!(text, "}}")?;
        if message % 20 == 19 {
            writeln!(text, "service S{message} {{")?;
            (0..5).try_for_each(|n| writeln!(text, "  rpc Get{n}(M{n}) returns (M{message});"))?;
            writeln!(text, "}}")?;
        }
    }
    Ok(text)
}

/// The CPU time of a command and all that it starts.
fn cpu_seconds(command: &mut Command) -> Result<f64> {
    let of_children = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        anyhow::Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    };
    let (before, output) = (of_children()?, command.output()?);
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(of_children()? - before)
}
