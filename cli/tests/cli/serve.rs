//! `spanwire serve`, and the commands that ask it.

use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use spanwire_trace::Span;

use crate::files::host_with_traces;
use crate::host::{Host, Outcome, Process};

#[test]
fn a_server_answers_as_its_folder_does() {
    let (host, laptop) = (host_with_traces(), Host::new());
    let (_server, url) = host.serve(&[]);
    for command in [
        &["trace", "a", "--verbose"][..],
        &["trace", "--last", "--json"],
        &["search", "--slowest", "-n", "1", "--until", "2018-01-01"],
        &["search", "not region=eu", "--json"],
        &["export", "--since", "2017-07-14T02:40:30Z"],
    ] {
        let remote = laptop.run(&[command, &["--server", &url]].concat());
        assert_eq!(remote, host.run(command));
        assert!(!remote.text().is_empty());
    }
    let missing = laptop.run(&["trace", "c", "--server", &url]).err;
    assert!(missing.contains(&format!("00c is not in {url}; it may not")), "{missing}");
    assert!(!laptop.path("data").exists());
}

#[test]
fn a_server_follows_its_hosts_logs() {
    let host = Host::new();
    let (_server, url) = host.serve(&[]);
    host.record("first");
    let start = Instant::now();
    while host.run(&["search", "method=first", "--server", &url]).text().is_empty() {
        assert!(start.elapsed() < Duration::from_secs(20), "the trace never arrived");
    }
    let metrics = request(&url, "GET /metrics", b"");
    assert!(metrics.contains("spanwire_store_spans 2\n"), "{metrics}");
    assert!(metrics.contains("spanwire_agent_spans_total{outcome=\"damaged\"} 0\n"), "{metrics}");
}

pub(crate) fn request(url: &str, line: &str, body: &[u8]) -> String {
    let mut socket = std::net::TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    let length = body.len();
    write!(socket, "{line} HTTP/1.0\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n")
        .unwrap();
    socket.write_all(body).unwrap();
    std::io::read_to_string(socket).unwrap()
}

#[test]
fn a_block_that_cannot_be_decoded_costs_only_itself() {
    let (host, collector) = (Host::with(&["first second"]), Host::new());
    let (_server, url) = collector.serve(&[]);
    // An envelope of format 99, for 7 spans in no bytes.
    let mut newer = [*b"\xffSPN", 99u32.to_le_bytes(), [0; 4], 7u32.to_le_bytes(), [0; 4]].concat();
    newer.extend(crc32fast::hash(&newer).to_le_bytes());
    let body = [newer, std::fs::read(host.only_log()).unwrap()].concat();
    for _resend in 0..2 {
        let reply = request(&url, "POST /v1/blocks", &body);
        let reply: serde_json::Value = reply.split_once("\r\n\r\n").unwrap().1.parse().unwrap();
        assert_eq!([&reply["spans"], &reply["rejectedSpans"]], [4, 7]);
        assert!(reply["errorMessage"].as_str().unwrap().contains("format 99"), "{reply}");
    }
    assert_eq!(collector.run(&["export"]).text(), host.run(&["export"]).text());
}

#[test]
#[cfg(unix)]
fn sigterm_drains_the_logs() {
    let host = Host::new();
    let (mut server, _) = host.serve(&[]);
    host.record("first");
    host.outcome(host.program("sh").args(["-c", &format!("kill {}", server.0.id())])).text();
    assert!(server.0.wait().unwrap().success());
    assert_eq!(host.run(&["trace", "--last", "--no-logs"]).labels(), ["app first", "└─ app step"]);
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let host = Host::new();
    host.write("token", "\n");
    let (_server, url) = host.serve(&[]);
    let taken = url.trim_start_matches("http://");
    for (arguments, code, message) in [
        (["--listen", "0.0.0.0:0"], 1, "listening on 0.0.0.0:0 needs a token"),
        (["--listen", taken], 1, &format!("cannot listen on {taken}: ")),
        (["--listen=127.0.0.1:0", "--grpc-listen=0.0.0.0:0"], 1, "0.0.0.0:0 needs a token"),
        (["--token-file", "token"], 1, "cannot use token: a token is one word"),
        (["--max-age", "0"], 2, "expected an age of at least 1s"),
        (["--max-size", "10"], 2, "expected a size of at least 1MB"),
    ] {
        let outcome = host.run(&[&["serve"], &arguments[..]].concat());
        assert!(outcome.code == Some(code) && outcome.err.contains(message), "{outcome:?}");
    }
}

#[test]
fn a_start_that_finds_its_port_taken_does_not_touch_the_store() {
    let (host, taken) = (Host::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = taken.local_addr().unwrap().to_string();
    assert_eq!(host.run(&["serve", "--listen", &taken, "--max-age", "1s"]).code, Some(1));
    assert!(!host.path("data").exists());
}

/// On Linux all of 127.0.0.0/8 is loopback, so the test can have the usual ports to itself.
#[test]
#[cfg(target_os = "linux")]
fn port_4317_is_taken_beside_4318_if_it_is_free() {
    let [.., high, middle, low] = std::process::id().to_be_bytes();
    let (host, ip) = (Host::new(), format!("127.{}.{middle}.{low}", high + 1));
    let start = || {
        let mut command = host.command(&["serve", "--no-logs", "--listen", &format!("{ip}:4318")]);
        let mut server = Process::start(command.stderr(File::create(host.path("said")).unwrap()));
        server.line_after("listening on ");
        (server, std::fs::read_to_string(host.path("said")).unwrap())
    };
    let other = TcpListener::bind((&*ip, 4317)).unwrap();
    let said = start().1;
    assert!(said.contains(&format!("; send OTLP over gRPC to {ip}:4318 in its place\n")), "{said}");

    drop(other);
    let (_server, said) = start();
    assert!(said.contains(&format!("taking OTLP over gRPC on {ip}:4317 too\n")), "{said}");
    assert!(request(&format!("http://{ip}:4317"), "GET /health", b"").contains("200 OK"));
}

#[test]
fn https_needs_the_token_and_takes_a_renewed_certificate() {
    let host = host_with_traces();
    let issue = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        host.write("cert.pem", issued.cert.pem());
        host.write("key.pem", issued.signing_key.serialize_pem());
    };
    issue();
    host.write("token", "s3cret\n");
    let (_server, url) =
        host.serve(&["--cert", "cert.pem", "--key", "key.pem", "--token-file", "token"]);
    let ask = |ca, token| {
        let mut command = host.command(&["search", "--server", &url, "--ca", ca]);
        host.outcome(command.env("SPANWIRE_TOKEN", token))
    };
    assert_eq!(ask("cert.pem", "s3cret").text().lines().count(), 3);
    let refusal = format!("{url} answered 401 Unauthorized: the token is not this collector's");
    assert_eq!(ask("cert.pem", "guess"), Outcome::failure(&refusal));

    std::fs::rename(host.path("cert.pem"), host.path("old.pem")).unwrap();
    issue();
    assert_eq!(ask("cert.pem", "s3cret").code, Some(0));
    assert!(ask("old.pem", "s3cret").err.contains("invalid peer certificate"));
}

#[test]
#[ignore = "needs Python with OpenTelemetry's SDK, named by SPANWIRE_TEST_PYTHON"]
fn pythons_sdk_exports_into_it() {
    let python = std::env::var_os("SPANWIRE_TEST_PYTHON").expect("SPANWIRE_TEST_PYTHON is not set");
    let host = Host::new();
    host.write("token", "s3cret");
    host.write("checkout.py", include_str!("checkout.py"));
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    host.write("cert.pem", issued.cert.pem());
    host.write("key.pem", issued.signing_key.serialize_pem());
    let tls = ["--cert", "cert.pem", "--key", "key.pem"];
    for (protocol, compression, tls) in [
        ("http", "none", &[][..]),
        ("http", "gzip", &tls),
        ("grpc", "gzip", &[]),
        ("grpc", "", &tls),
    ] {
        let (_server, url) = host.serve(&[&["--token-file", "token"], tls].concat());
        let mut program = host.program(&python);
        program.args(["checkout.py", protocol]).env("no_proxy", "*");
        if !compression.is_empty() {
            program.env("OTEL_EXPORTER_OTLP_COMPRESSION", compression);
        }
        program.envs([
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", "cert.pem"),
            // Where this is set, it takes the other's place for HTTP.
            ("REQUESTS_CA_BUNDLE", "cert.pem"),
            ("OTEL_SERVICE_NAME", "till"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
            ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20s3cret"),
        ]);
        let exported = host.outcome(&mut program);
        assert_eq!(exported.err, "");
        let id = exported.text();

        let ask = |command: &[&str]| host.run(command).text();
        let mut spans = Vec::new();
        let json = ask(&["trace", id.trim(), "--json"]);
        spanwire_trace::otlp::read_json(json.as_bytes(), |span| spans.push(span)).unwrap();
        let [root, child] = &spans[..] else { panic!("{json}") };
        let summary = |span: &Span| {
            let Span { name, kind, status, attributes, .. } = span;
            format!(
                "{} {} {name} {kind:?} {status:?} {attributes:?}",
                span.service(),
                span.scope.name
            )
        };
        assert_eq!(
            summary(root),
            "till checkout buy Server Unset [(\"order\", Int(9223372036854775807)), \
             (\"items\", Array([Str(\"tea\"), Str(\"café\")])), (\"total\", Float(4.5))]"
        );
        assert_eq!(summary(child), "till checkout pay Client Error(\"ValueError: declined\") []");
        assert_eq!((child.parent_id, child.links[0].span_id), (Some(root.span_id), root.span_id));
        assert!(ask(&["search", "-n", "1", "exception.type=ValueError"]).contains(id.trim()));
    }
}
