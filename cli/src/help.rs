//! The examples and exit statuses that `--help` ends with.

use std::fmt::Write;

use clap::Command;

/// A command line, and what it does.
type Example = (&'static str, &'static str);

const FIRST_STEPS: &[Example] = &[
    ("trace --last", "Show the latest trace of this host's services"),
    ("serve", "Browse traces at http://127.0.0.1:4318"),
    ("help search", "Read about one command"),
];

const EXIT_STATUS: &str = "  0      It worked
  1      It failed, or there is no such trace
  2      The arguments are wrong
  65-80  `call` failed with the gRPC status code that is 64 less";

fn examples(command: &str) -> &'static [Example] {
    match command {
        "trace" => &[
            ("trace --last", "The latest trace"),
            ("trace 763dc3f3bd85f689598fb61c789fd4ab --json", "One trace, as OTLP JSON"),
        ],
        "search" => &[
            ("search 'status=error and duration>500ms'", "Slow failures"),
            ("search service=payments --since 1h --server http://traces:4318", "Ask a collector"),
        ],
        "why" => &[("why service=frontend", "What the front end's slow requests have in common")],
        "serve" => &[
            ("serve", "This host's traces, at http://127.0.0.1:4318"),
            ("serve --listen 0.0.0.0:4318 --token-file token", "Collect from other hosts too"),
        ],
        "agent" => &[
            ("agent --to http://traces:4318", "Ship to a collector until stopped"),
            ("agent --to http://traces-1:4318,http://traces-2:4318", "To whichever answers"),
        ],
        "sampling" => &[
            ("sampling 1% --server http://traces:4318", "Store 1%, and the traces that matter"),
            ("sampling --server http://traces:4318", "What was kept, rescued and missed"),
        ],
        "import" => &[("import --data incident traces.json", "Into a folder of their own")],
        "export" => &[("export service=payments --since 1h", "The last hour of payments")],
        "call" => &[
            ("call 127.0.0.1:7001", "List the server's methods"),
            ("call 127.0.0.1:7001 PlaceOrder '{\"cents\": 250}'", "Call one"),
        ],
        "assigner" => &[
            ("assigner", "One assigner, for this host"),
            ("assigner --listen 0.0.0.0:7100 --etcd http://etcd:2379", "One of several"),
        ],
        "shards" => &[("shards", "The targets of this host's assigner")],
        "completions" => &[
            ("completions bash", "For ~/.local/share/bash-completion/completions/spanwire"),
            ("completions zsh", "For a file named _spanwire in $fpath"),
            ("completions fish", "For ~/.config/fish/completions/spanwire.fish"),
        ],
        _ => &[],
    }
}

/// Ends the help of `root`, and of each of its subcommands, with examples.
pub(crate) fn with_examples(root: Command) -> Command {
    let heading = *root.get_styles().get_header();
    let section = |before: String, examples: &[Example]| {
        examples.iter().fold(format!("{before}{heading}Examples:{heading:#}"), |mut text, e| {
            let _ = write!(text, "\n  # {}\n  spanwire {}", e.1, e.0);
            text
        })
    };
    let first_steps = section(String::new(), FIRST_STEPS);
    root.after_help(format!("{first_steps}\n\n{heading}Exit status:{heading:#}\n{EXIT_STATUS}"))
        .mut_subcommands(|command| {
            let notes = command.get_after_help().map(|notes| format!("{notes}\n\n"));
            let text = section(notes.unwrap_or_default(), examples(command.get_name()));
            command.after_help(text)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_it_accepts() {
        let root = crate::command();
        for name in root.get_subcommands().map(Command::get_name) {
            assert!(!examples(name).is_empty(), "`{name}` has no example");
            for (line, _) in examples(name) {
                let words = shlex::split(&format!("spanwire {line}")).unwrap();
                let matches = root.clone().try_get_matches_from(words);
                let matches = matches.unwrap_or_else(|error| panic!("{line}: {error}"));
                assert_eq!(matches.subcommand_name(), Some(name));
            }
        }
    }
}
