//! Metrics, their endpoint, and the list of calls in flight.

use std::io::Write;
use std::process::{Command, Stdio};

use spanwire::metrics::{self, Format, calls_in_flight, render};
use spanwire::prost::Message;
use spanwire_cases::lab::{MeterClient, MeterServer};

use crate::support::process::Process;
use crate::support::raw::*;
use crate::support::*;

/// The samples that mention `part`, but for buckets and sums, which depend on the machine.
fn samples(page: &str, part: &str) -> String {
    let exact =
        |line: &&str| !line.starts_with('#') && !line.contains("_bucket") && !line.contains("_sum");
    Vec::from_iter(page.lines().filter(exact).filter(|line| line.contains(part))).join("\n")
}

async fn http(address: &str, request: &str) -> String {
    let mut raw = Raw::silent(address).await;
    raw.send(request).await;
    String::from_utf8(raw.rest().await).unwrap()
}

fn meter(handlers: Handlers) -> MeterClient {
    let channel =
        Server::new().service(MeterServer::new(handlers)).untraced().local().map(on_wire).unwrap();
    channel.untraced().connect().unwrap()
}

#[tokio::test(start_paused = true)]
async fn calls_are_counted_exactly_on_both_sides_with_no_spans_at_all() {
    let _test = begin();
    let client = meter(lab().on_one(async |request| match request.n {
        0 => Ok(request),
        1 => Err(Status::not_found("")),
        _ => pending().await,
    }));
    join_all([0, 0, 0, 1, 1, 2].map(|n| client.count(note(n)))).await;
    tokio::time::timeout(SECOND, client.count(note(2))).await.unwrap_err();
    sleep(SECOND).await;
    let page = render(Format::Prometheus);
    let method = r#"method="lab.Meter/Count""#;
    for side in ["client", "server"] {
        let counts = [("OK", 3), ("CANCELLED", 1), ("DEADLINE_EXCEEDED", 1), ("NOT_FOUND", 2)];
        let name = format!("spanwire_{side}_calls_total{{{method}");
        let expected = counts.map(|(code, count)| format!("{name},code=\"{code}\"}} {count}"));
        assert_eq!(samples(&page, &name), expected.join("\n"));
        let name = format!("spanwire_{side}_call_duration_seconds");
        assert_has(&page, &format!("{name}_count{{{method}}} 7\n"));
        assert_has(&page, &format!("{name}_bucket{{{method},le=\"+Inf\"}} 7\n"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_counts_a_call_once_and_its_extra_attempts_apart() {
    let _test = begin();
    meter(lab().on_one(async |_| Err(Status::unavailable("")))).retry(note(0)).await.unwrap_err();
    assert_eq!(
        samples(&render(Format::Prometheus), "lab.Meter/Retry"),
        r#"spanwire_client_calls_total{method="lab.Meter/Retry",code="OK"} 0
spanwire_client_calls_total{method="lab.Meter/Retry",code="UNAVAILABLE"} 1
spanwire_client_call_duration_seconds_count{method="lab.Meter/Retry"} 1
spanwire_client_extra_attempts_total{method="lab.Meter/Retry",kind="retry"} 2
spanwire_client_extra_attempts_total{method="lab.Meter/Retry",kind="hedge"} 0
spanwire_server_calls_total{method="lab.Meter/Retry",code="OK"} 0
spanwire_server_calls_total{method="lab.Meter/Retry",code="UNAVAILABLE"} 3
spanwire_server_call_duration_seconds_count{method="lab.Meter/Retry"} 3"#
    );
}

#[tokio::test]
async fn a_process_serves_its_metrics_exemplars_and_stuck_calls_and_peers_add_no_labels() {
    let (test, port) = (begin(), Port::new());
    let settings = [("SPANWIRE_METRICS_ADDR", &*port.address)];
    let (mut process, address) = Process::serve(HOUR, &settings).await;
    let client: LabClient = connect(&address).unwrap();
    client.one(note(0)).await.unwrap();
    let finished = test.spans().await[0].trace_id;
    let root = trace::span("root");
    let stuck = root.context().trace_id().unwrap();
    tokio::spawn(root.scope(|| client.get(text("hang"))));
    process.line().await;
    let mut raw = Raw::silent(&address).await;
    raw.send(preface(1, 1, &hello().encode_to_vec())).await;
    raw.hello().await;
    for id in 1..=3 {
        raw.send(Open::of(&format!("Invented{id}")).on(id)).await;
        raw.expect(id, END).await;
    }

    let request = "GET /metrics HTTP/1.1\r\nAccept: application/openmetrics-text;q=1\r\n\r\n";
    let mut page = String::new();
    // A server counts a call just after it has replied.
    while !page.contains(&format!(" # {{trace_id=\"{finished}\"}} "))
        || !page.contains("One\",code=\"OK\"} 1")
    {
        page = http(&port.address, request).await;
    }
    assert_has(&page, "content-type: application/openmetrics-text; version=1.0.0");
    assert!(page.ends_with("\n# EOF\n") && !page.contains("Invented"));
    for line in [
        r#"spanwire_server_calls_total{method="_OTHER",code="UNIMPLEMENTED"} 3"#,
        "spanwire_server_connections 2",
        "spanwire_server_calls_in_flight 1",
        "spanwire_spans_dropped_total 0",
    ] {
        assert_has(&page, &format!("\n{line}\n"));
    }
    let calls = http(&port.address, "GET /calls HTTP/1.1\r\n\r\n").await;
    assert_has(&calls, &format!("s  {stuck}  server  lab.Lab/Get  127.0.0.1:"));
}

#[tokio::test]
async fn a_metrics_address_that_cannot_be_used_gives_a_warning_and_calls_go_on() {
    let _test = begin();
    let (mut process, address) = Process::serve(HOUR, &[("SPANWIRE_METRICS_ADDR", "9464")]).await;
    assert_has(&process.warning().await.unwrap(), "SPANWIRE_METRICS_ADDR=\"9464\"");
    spanwire::connect::<LabClient>(&address).unwrap().one(note(0)).await.unwrap();
}

#[tokio::test]
async fn the_endpoint_answers_bad_requests_and_is_not_held_up_by_a_silent_one() {
    let (_test, address) = (begin(), metrics::serve("127.0.0.1:0").unwrap().to_string());
    let _silent = Raw::silent(&address).await;
    for (request, answer) in [
        (
            "GET /metrics?x HTTP/1.1\r\nHost: localhost:1\r\n\r\n",
            "200 OK\r\ncontent-type: text/plain",
        ),
        ("GET /metrics HTTP/1.1\r\nHost: [::1]\r\n\r\n", "200 OK"),
        ("GET /calls HTTP/1.1\r\nHost: rebound.test\r\n\r\n", "403 Forbidden"),
        ("GET / HTTP/1.1\r\n\r\n", "404 Not Found"),
        ("\0\0\0", "400 Bad Request"),
        (&"A".repeat(8 * KIB), "400 Bad Request"),
    ] {
        assert_has(&http(&address, request).await, &format!("HTTP/1.1 {answer}"));
    }
}

#[tokio::test]
async fn calls_in_flight_are_listed_oldest_first_until_they_end() {
    let (_test, [entered, release]) = (begin(), Count::many());
    let served = serve(held(entered, release)).await;
    let client = served.client();
    leaving_nothing(async {
        let running = tokio::spawn(client.one(note(0)));
        entered.reaches(1).await;
        let _replies = client.both(stream::pending()).with_metadata().await.unwrap();
        let mut calls = calls_in_flight();
        calls.retain(|call| call.trace_id == trace::trace_id());
        let lines = calls.iter().map(|call| format!("{} {}", call.kind.as_str(), call.method));
        assert_eq!(
            lines.collect::<Vec<_>>(),
            [
                "client lab.Lab/One",
                "server lab.Lab/One",
                "client lab.Lab/Both",
                "server lab.Lab/Both"
            ]
        );
        assert!(calls[0].age > calls[3].age);
        assert_eq!(calls[0].peer.address().to_string(), served.address);
        release.add();
        running.await.unwrap().unwrap();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs promtool, from Debian's prometheus"]
async fn promtool_accepts_the_metrics() {
    let _test = begin();
    let client = local(lab().on_one(async |_| Err(Status::unavailable(""))));
    client.get(note(0)).await.unwrap_err();
    client.up(stream::empty()).await.unwrap();
    let page = render(Format::Prometheus);
    assert_has(&page, "spanwire_server_call_duration_seconds_bucket{");
    let mut promtool = Command::new("promtool");
    let mut promtool = promtool.args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}
