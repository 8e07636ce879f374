//! The command as a shell meets it: help, completion, and pipes that close.

use std::process::Stdio;

use crate::host::Host;

const ZIPKIN: &str =
    r#"[{"traceId": "a", "id": "b", "name": "pay", "timestamp": 5, "duration": 2}]"#;

#[test]
fn help_ends_with_examples_and_exit_statuses() {
    let host = Host::new();
    let help = host.run(&["--help"]).text();
    assert!(help.contains("\nExamples:\n") && help.contains("\nExit status:\n"), "{help}");
    let help = host.run(&["why", "--help"]).text();
    assert!(help.ends_with("have in common\n  spanwire why service=frontend\n"), "{help}");
    assert_eq!(host.run(&["why", "--no-such-option"]).code, Some(2));
}

#[test]
#[cfg(target_os = "linux")]
fn bash_completes_commands_and_their_options() {
    let host = Host::new();
    host.write("completions", host.run(&["completions", "bash"]).text());
    let complete = |words: &str| {
        let script = format!(
            "source ./completions; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _spanwire spanwire ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        host.outcome(host.program("bash").args(["-c", &script])).text()
    };
    assert_eq!(complete("spanwire tr"), "trace\n");
    assert_eq!(complete("spanwire trace --la"), "--last\n");
}

#[test]
fn a_pipe_that_nobody_reads_is_no_failure() {
    let host = Host::new();
    host.write("trace.json", ZIPKIN);
    for line in [
        "import trace.json",
        "trace a",
        "trace a --json",
        "search",
        "search --json",
        "export",
        "--help",
        "--version",
        "completions bash",
        "completions zsh",
        "completions fish",
        "completions powershell",
    ] {
        let closed = Stdio::from(std::io::pipe().unwrap().1);
        let outcome =
            host.outcome(host.command(&line.split(' ').collect::<Vec<_>>()).stdout(closed));
        assert_eq!(outcome.code, Some(0), "{line}: {}", outcome.err);
    }
}

#[test]
fn a_failure_keeps_its_status_when_nobody_reads_its_message() {
    let host = Host::new();
    let closed = Stdio::from(std::io::pipe().unwrap().1);
    assert_eq!(host.outcome(host.command(&["trace", "b"]).stderr(closed)).code, Some(1));
}
