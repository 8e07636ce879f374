//! `spanwire agent` against endpoints that behave and misbehave.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::endpoint::{Answer, Endpoint, OK};
use super::host::{Host, assert_all, happens};

const JSON: &str = "content-type: application/json\r\n";
const PROTOBUF: &str = "content-type: application/x-protobuf\r\n";
const STORED: Answer = (200, JSON, br#"{"spans": 0, "repository": "first"}"#);

fn host_with(spans: usize) -> Host {
    let host = Host::new();
    host.record(spans);
    host
}

#[test]
fn a_collector_gets_the_bytes_of_the_log_and_the_token() {
    let (host, collector) = (host_with(10), Endpoint::new(|_| STORED));
    let said = host.ship(&collector.url, &[("SPANWIRE_TOKEN", "secret\n")]);
    assert_eq!(said, (true, "spanwire: spans: 10 shipped\n".into()));
    let request = collector.requests().pop().unwrap();
    assert_eq!(
        (&*request.path, &*request.headers["authorization"]),
        ("/v1/blocks", "Bearer secret")
    );
    assert_eq!(request.body, fs::read(&host.files()[0].path).unwrap());
}

#[test]
fn a_collector_whose_repository_is_replaced_gets_everything_again() {
    let (host, replaced) = (host_with(10), Arc::new(AtomicBool::new(false)));
    let is_replaced = replaced.clone();
    let collector = Endpoint::new(move |_| match is_replaced.load(SeqCst) {
        true => (200, JSON, br#"{"spans": 0, "repository": "second"}"#),
        false => STORED,
    });
    let ship = || host.ship(&collector.url, &[]).1;
    assert_eq!(ship() + &ship(), "spanwire: spans: 10 shipped\nspanwire: spans: 0 shipped\n");
    replaced.store(true, SeqCst);
    assert_eq!(ship(), "spanwire: spans: 10 shipped\n");
}

#[test]
fn a_collector_that_refused_at_first_is_not_taken_for_otlp_for_good() {
    for status in [401, 404] {
        let (host, mut refusal) = (host_with(10), Some((status, "", &b""[..])));
        let collector = Endpoint::new(move |_| refusal.take().unwrap_or(STORED));
        let (_agent, log) =
            (host.agent(&collector.url, &[]), fs::read(&host.files()[0].path).unwrap());
        assert!(happens(|| collector.requests().iter().any(|request| request.body == log)));
    }
}

#[test]
fn each_destination_has_its_own_cursor() {
    let host = host_with(10);
    for endpoint in [Endpoint::answering([]), Endpoint::answering([])] {
        assert!(host.ship(&endpoint.url, &[]).0 && host.ship(&endpoint.url, &[]).0);
        assert_all(&endpoint.spans(), 10);
    }
    for _ in 0..2 {
        let nameless = Endpoint::new(|_| (200, JSON, br#"{"spans": 0, "repository": ""}"#));
        assert_eq!(host.ship(&nameless.url, &[]).1, "spanwire: spans: 10 shipped\n");
    }
}

#[test]
fn opentelemetrys_variables_apply() {
    let (host, endpoint) = (host_with(10), Endpoint::answering([]));
    let settings = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("{}/tenant/", endpoint.url)),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
    ];
    assert!(host.spanwire(&["agent", "--once"], &settings).wait().0);
    let request = endpoint.exports().remove(0);
    let headers = ["x-key", "content-type", "content-encoding"].map(|name| &*request.headers[name]);
    assert_eq!(
        (&*request.path, headers),
        ("/tenant/v1/traces", ["a b", "application/json", "gzip"])
    );
    assert_all(&endpoint.spans(), 10);
}

#[test]
fn it_retries_what_otlp_says_to_and_waits_as_long_as_asked() {
    let answers = [(429, "retry-after: 1\r\n", &b""[..]), (0, "", b""), (503, "", b"")];
    let (host, endpoint) = (host_with(10), Endpoint::answering(answers));
    let agent = host.agent(&endpoint.url, &[]);
    agent.wait_to_say("shipping works again");
    assert_all(&endpoint.spans(), 10);
    let exports = endpoint.exports();
    assert!(exports[1].at - exports[0].at >= Duration::from_secs(1));
    assert_eq!(agent.terminate().1.matches("keeps trying").count(), 1);
}

#[test]
fn spans_are_kept_when_the_fault_is_not_theirs() {
    let host = host_with(10);
    let page = (200, "content-type: text/html\r\n", &b"<p>Sign in"[..]);
    let moved = (301, "location: /v1/traces\r\n", &b""[..]);
    let statuses = [401, 403, 404, 502, 504].map(|status| (status, "", &b""[..]));
    let mut answers = statuses.into_iter().chain([page, moved]);
    let endpoint = Endpoint::otlp(move |_| answers.next().unwrap_or(OK));
    for hint in ["token", "token", "URL and", "502", "504", "web page", "URL and"] {
        let (succeeded, said) = host.ship(&endpoint.url, &[]);
        assert!(!succeeded && said.contains(hint), "{said}");
    }
    assert_eq!(host.ship(&endpoint.url, &[]).1, "spanwire: spans: 10 shipped\n");
}

#[test]
fn spans_that_are_refused_for_good_are_counted_and_not_sent_again() {
    let partial = br#"{"partialSuccess": {"rejectedSpans": "3", "errorMessage": "too\nold"}}"#;
    for (answer, reason, counts) in [
        ((400, PROTOBUF, &b"\x12\x03bad"[..]), "URL answered 400: bad", "0 shipped, 10"),
        ((500, "", b""), "URL answered 500", "0 shipped, 10"),
        ((200, PROTOBUF, b"\x0a\x06\x08\x02\x12\x02no"), "no", "8 shipped, 2"),
        ((200, JSON, partial), "too\\nold", "7 shipped, 3"),
    ] {
        let (host, endpoint) = (host_with(10), Endpoint::answering([answer]));
        let refused = counts.rsplit(' ').next().unwrap();
        assert_eq!(
            host.ship(&endpoint.url, &[]).1,
            format!(
                "spanwire: {refused} spans were refused for good: {reason}\n\
                 spanwire: spans: {counts} refused\n"
            )
        );
        assert_eq!(host.ship(&endpoint.url, &[]).1, "spanwire: spans: 0 shipped\n");
    }
}

#[test]
fn a_request_that_is_too_large_is_split() {
    let limit = |taken| {
        move |request: &super::endpoint::Request| {
            if request.body.len() > 3000 { (413, "", &b""[..]) } else { taken }
        }
    };
    let host = Host::new();
    let mut program = host.program(&[]);
    (0..30).for_each(|_| program.record(2));
    let (plain, collector) = (Endpoint::otlp(limit(OK)), Endpoint::new(limit(STORED)));
    for endpoint in [&plain, &collector] {
        assert_eq!(host.ship(&endpoint.url, &[]).1, "spanwire: spans: 60 shipped\n");
    }
    assert_all(&plain.spans(), 60);
    let taken = collector.requests().into_iter().filter(|request| request.status == 200);
    let bytes: Vec<_> = taken.flat_map(|request| request.body).collect();
    assert_eq!(bytes, fs::read(&host.files()[0].path).unwrap());
}

#[test]
fn it_has_low_priority_and_drains_on_sigterm() {
    let (host, endpoint) = (Host::new(), Endpoint::answering([]));
    let (mut program, agent) = (host.program(&[]), host.agent(&endpoint.url, &[]));
    program.record(1);
    assert!(happens(|| endpoint.spans().len() == 1));
    #[cfg(target_os = "linux")]
    for thread in fs::read_dir(format!("/proc/{}/task", agent.child.id())).unwrap() {
        let stat = fs::read_to_string(thread.unwrap().path().join("stat")).unwrap();
        let nice = stat.rsplit_once(')').unwrap().1.split(' ').nth(17).unwrap();
        assert!(nice.parse::<i32>().unwrap() >= 10, "{stat}");
    }
    program.record(2000);
    let (succeeded, said) = agent.terminate();
    assert!(succeeded && said.ends_with("spans: 2001 shipped\n"), "{said}");
    assert_all(&endpoint.spans(), 2001);
}

#[test]
fn a_drain_gives_up_on_a_destination_that_is_away() {
    let (host, endpoint) = (host_with(1), Endpoint::otlp(|_| (503, "", b"")));
    let (succeeded, said) = host.agent(&endpoint.url, &[]).terminate();
    assert!(!succeeded && said.contains("the rest waits in the logs"), "{said}");
}

#[test]
fn a_mistake_is_named_at_the_start() {
    let (host, endpoint) = (Host::new(), Endpoint::answering([]));
    let file = host.path("file");
    fs::write(&file, "").unwrap();
    let (file, to) = (file.to_str().unwrap(), &*endpoint.url);
    for (arguments, settings, expected) in [
        (&[][..], &[][..], "give --to URL"),
        (&["--to", "collector:4318"], &[], "http:// or https://"),
        (&["--to", to, "--state", file], &[], "cannot keep a cursor in"),
        (&["--to", to, "--logs", file], &[], "cannot read span logs in"),
        (&["--to", to], &[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")], "expected http/protobuf"),
        (&["--to", to], &[("OTEL_EXPORTER_OTLP_CERTIFICATE", file)], "PEM file"),
    ] {
        let (succeeded, said) = host.spanwire(&[&["agent"], arguments].concat(), settings).wait();
        assert!(!succeeded && said.contains(expected), "{said}");
    }
}
