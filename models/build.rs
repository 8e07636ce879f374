//! Makes tests of each model in `src/`: one of the product's code, which must pass, and one for each
//! way of weakening that code, which must fail. A model gives its orders in comments:
//!
//! ```text
//! //> FILE: START | START   Put here the items or statements of FILE that start so, in its order.
//! //~ OLD => NEW            Change this in them, in every test.
//! //- OLD                   A weakening: it replaces these lines,
//! //+ NEW                   with these,
//! //= MESSAGE               and the model must then panic with this message.
//! ```

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const MODELS: [&str; 10] = [
    "chunk",
    "chunk_pool",
    "counters",
    "gate",
    "lane",
    "sampler",
    "shared_span",
    "tending",
    "watchdog",
    "writer",
];

fn main() {
    let mut tests = String::new();
    for name in MODELS {
        let model = read(&format!("src/{name}.rs"));
        let mut test = |test: &str, expectation: &str, weakening: Option<(&str, &str)>| {
            let code = assemble(&model, weakening);
            let test = format!("mod {name}_{test} {{\n{code}\n#[test] {expectation} fn test() {{");
            writeln!(tests, "{test} model() }} }}").unwrap();
        };
        test("holds", "", None);
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for (number, line) in (1..).zip(model.lines()) {
            old.extend(order(line, '-'));
            new.extend(order(line, '+'));
            if let Some(message) = order(line, '=') {
                let expectation = format!("#[should_panic = {message:?}]");
                let weakening = Some((&*old.join("\n"), &*new.join("\n")));
                test(&format!("fails_as_weakened_at_line_{number}"), &expectation, weakening);
                (old, new) = (Vec::new(), Vec::new());
            }
        }
    }
    fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join("tests.rs"), tests).unwrap();
}

fn read(path: &str) -> String {
    println!("cargo::rerun-if-changed={path}");
    fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}

fn order(line: &str, sign: char) -> Option<&str> {
    line.trim().strip_prefix("//")?.strip_prefix(sign).map(str::trim)
}

/// The model, with the product's code in it.
fn assemble(model: &str, weakening: Option<(&str, &str)>) -> String {
    let changes = model.lines().filter_map(|line| order(line, '~')?.split_once(" => "));
    let mut changes: Vec<_> = changes.chain(weakening).map(|change| (change, 0)).collect();
    let mut code = String::new();
    for line in model.lines() {
        let Some((file, starts)) = order(line, '>').and_then(|it| it.split_once(": ")) else {
            code += &format!("{line}\n");
            continue;
        };
        let mut taken = take(file, &Vec::from_iter(starts.split(" | ")));
        for ((old, new), count) in &mut changes {
            *count += taken.matches(*old).count();
            taken = taken.replace(*old, new);
        }
        code += &taken;
    }
    for ((old, _), count) in changes {
        assert!(count == 1, "{old:?} is in the product's code {count} times; update the model");
    }
    code
}

/// Relies on rustfmt's layout: a block closes at the indentation at which it opened.
fn take(file: &str, starts: &[&str]) -> String {
    let text = read(&format!("../{file}"));
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut lines = text.lines().take_while(|&line| line != "#[cfg(test)]").peekable();
    let (mut taken, mut before, mut unseen) = (Vec::new(), "", starts.to_vec());
    while let Some(line) = lines.next() {
        let words = line.trim().split_once(' ').filter(|words| words.0.starts_with("pub"));
        let item = words.map_or(line.trim(), |words| words.1);
        if starts.iter().any(|start| item.starts_with(start)) {
            unseen.retain(|start| !item.starts_with(start));
            taken.extend(before.trim().starts_with("#[derive").then_some(before));
            let mut last = *taken.push_mut(line);
            while indent(last) != indent(line) || !last.ends_with([';', '}']) {
                // A block's last expression ends with the block.
                let Some(next) =
                    lines.next_if(|next| next.is_empty() || indent(next) >= indent(line))
                else {
                    break;
                };
                last = *taken.push_mut(next);
            }
        }
        before = line;
    }
    assert!(unseen.is_empty(), "nothing in {file} starts with {unseen:?}; update the model");
    let code = taken.into_iter().map(str::trim).filter(|line| !line.starts_with("//"));
    code.flat_map(|line| [line, "\n"]).collect()
}
