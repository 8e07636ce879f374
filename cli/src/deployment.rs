//! Tests that the files in `deploy/` and the operations guide name what the programs have.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The sources of what users run.
const SOURCES: [&str; 5] =
    ["cli/src", "collector/src", "rpc/src", "sharder/src", "tracing-core/src"];

/// The texts of the files at or under these paths of the workspace.
fn read(paths: &[&str]) -> String {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut left: Vec<PathBuf> = paths.iter().map(|path| root.join(path)).collect();
    let mut text = String::new();
    while let Some(path) = left.pop() {
        if path.is_dir() {
            left.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if !path.ends_with(file!()) {
            text += &String::from_utf8_lossy(&fs::read(path).unwrap());
        }
    }
    text
}

/// The words that go on after `prefix`. There must be some.
fn words<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || c == '_' || prefix.contains(c);
    let all =
        text.split(|c| !is_part(c)).filter(|word| word.starts_with(prefix) && *word != prefix);
    let words: BTreeSet<_> = all.collect();
    assert!(!words.is_empty(), "no word starts with {prefix}");
    words
}

#[test]
fn every_command_line_in_deploy_is_accepted() {
    let (text, mut commands) = (read(&["deploy"]).replace("\\\n", " "), Vec::new());
    for line in text.lines().map(str::trim) {
        let arguments: Vec<String> = match line.strip_prefix("ExecStart=/usr/local/bin/spanwire ") {
            Some(rest) => shlex::split(rest).unwrap(),
            None => match line.strip_prefix("args:") {
                Some(list) => serde_json::from_str(list).expect("a list in JSON, on one line"),
                None => continue,
            },
        };
        let words = ["spanwire".into()].into_iter().chain(arguments);
        let matches = crate::command().try_get_matches_from(words);
        let matches = matches.unwrap_or_else(|error| panic!("{line}: {error}"));
        commands.push(matches.subcommand_name().unwrap().to_owned());
    }
    commands.sort_unstable();
    assert_eq!(commands, ["agent", "agent", "agent", "serve", "serve"]);
}

#[test]
fn every_variable_and_metric_in_deploy_exists() {
    let (deploy, source) = (read(&["deploy"]), read(&SOURCES));
    for variable in words(&deploy, "SPANWIRE_").union(&words(&deploy, "OTEL_")) {
        let name = variable.trim_start_matches("OTEL_EXPORTER_OTLP_");
        assert!(source.contains(&format!("\"{name}\"")), "no program reads {variable}");
    }
    for metric in words(&read(&["deploy/alerts.yaml"]), "spanwire_") {
        let names = [metric, metric.trim_start_matches("spanwire_")];
        assert!(names.iter().any(|name| source.contains(&format!("\"{name}"))), "no {metric}");
    }
}

#[test]
fn the_guide_has_every_variable() {
    let (guide, source) = (read(&["docs/operations.md"]), read(&SOURCES));
    let mut variables = words(&source, "SPANWIRE_");
    variables.retain(|name| !name.starts_with("SPANWIRE_TEST_"));
    assert_eq!(words(&guide, "SPANWIRE_"), variables);
    let listed = words(&guide, "OTEL_");
    let mut others = words(&source, "OTEL_");
    others.retain(|name| !name.starts_with("OTEL_EXPORTER_OTLP_") && !listed.contains(name));
    assert_eq!(others, BTreeSet::new());
}

#[test]
fn every_option_is_on_a_page_that_the_guide_links_to() {
    let guide = read(&["docs/operations.md"]);
    let settings = guide.split("\n## ").find(|part| part.starts_with("Settings")).unwrap();
    let pages = settings.split(['(', ')', '#']).filter(|link| link.ends_with(".md"));
    let pages: String = pages.map(|page| read(&[&format!("docs/{page}")])).collect();
    let (root, documented) = (crate::command(), words(&pages, "--"));
    let options = root.get_subcommands().flat_map(clap::Command::get_arguments);
    let options = options.filter_map(|option| Some(format!("--{}", option.get_long()?)));
    let missing: Vec<_> = options.filter(|option| !documented.contains(&**option)).collect();
    assert_eq!(missing, [""; 0]);
}
