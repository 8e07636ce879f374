//! One request through a mixed fleet: Python, axum, two spanwire services, and Python's gRPC.

use std::env;
use std::io::Read;

use axum::extract::Path;
use axum::{Router, routing::get};
use spanwire::codegen::{Kind, Method, Routes, unary};
use spanwire::http::ServerLayer;
use spanwire::{Channel, Server, Service};
use spanwire_codegen_cases::kinds::{CounterClient, Number};
use spanwire_trace::{Span, otlp};

use crate::host::{Host, Process};

const TEST: &str = "fleet::one_request_through_a_mixed_fleet_is_one_trace";
/// The address that a Rust process of the fleet calls. Its service name says what it is.
const NEXT: &str = "FLEET_NEXT";

/// Has the next service double the number, and adds one.
struct Relay(Channel);

impl Service for Relay {
    type Client = Channel;

    fn routes(self) -> Routes {
        static DOUBLE: Method = Method::new("kinds.Counter/Double", Kind::Unary, false);
        let relay = |next: std::sync::Arc<Channel>, number: Number| async move {
            let doubled: Number = unary(&next, &DOUBLE, number).await?;
            Ok(Number { value: doubled.value + 1 })
        };
        Routes::new("kinds.Counter", &[]).route(&DOUBLE, &self.0.into(), relay)
    }
}

/// Serves until its input ends.
#[tokio::main]
async fn be_member(next: &str) {
    let stop = async {
        tokio::task::spawn_blocking(|| std::io::stdin().read(&mut [0])).await.unwrap().unwrap();
    };
    if spanwire_trace::service_name() != "edge" {
        let server = Server::new().service(Relay(spanwire::connect(next).unwrap()));
        let server = server.bind("127.0.0.1:0").await.unwrap();
        println!("\naddress {}", server.address());
        return server.serve_until(stop).await.unwrap();
    }
    let next: CounterClient = spanwire::connect(next).unwrap();
    let double =
        async move |Path(value)| next.double(Number { value }).await.unwrap().value.to_string();
    let app = Router::new().route("/double/{n}", get(double));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("\naddress {}", listener.local_addr().unwrap());
    let app = app.layer(ServerLayer::new().trust_callers());
    axum::serve(listener, app).with_graceful_shutdown(stop).await.unwrap();
}

#[test]
#[ignore = "needs Python with grpcio and OpenTelemetry, named by SPANWIRE_TEST_PYTHON"]
fn one_request_through_a_mixed_fleet_is_one_trace() {
    if let Ok(next) = env::var(NEXT) {
        return be_member(&next);
    }
    let interpreter = env::var_os("SPANWIRE_TEST_PYTHON").expect("SPANWIRE_TEST_PYTHON is not set");
    let host = Host::new();
    host.write("fleet.py", include_str!("fleet.py"));
    let (_collector, url) = host.serve(&[]);
    let python = |service: &str, arguments: &[&str]| {
        let mut program = host.program(&interpreter);
        program.arg("fleet.py").args(arguments).env("no_proxy", "*");
        program.env("OTEL_SERVICE_NAME", service).env("OTEL_EXPORTER_OTLP_ENDPOINT", &url);
        program
    };
    let mut fleet = vec![Process::start(&mut python("ledger", &["serve"]))];
    let mut next = format!("grpc://127.0.0.1:{}", fleet[0].line_after("port "));
    for service in ["pricing", "orders", "edge"] {
        let mut program = host.program(env::current_exe().unwrap());
        program.args([TEST, "--exact", "--ignored", "--nocapture"]);
        let mut member = Process::start(program.env("OTEL_SERVICE_NAME", service).env(NEXT, next));
        next = member.line_after("address ");
        fleet.push(member);
    }

    let asked = host.outcome(&mut python("till", &["ask", &format!("http://{next}/double/20")]));
    let id = "4bf92f3577b34da6a3fe929d0e0e4736";
    assert_eq!((&*asked.out, &*asked.err), (&*format!("42 {id}\n"), ""));
    for member in fleet.iter_mut().rev() {
        // This closes its input, and it writes its spans as it ends.
        assert!(member.0.wait().unwrap().success());
    }

    let mut spans = Vec::new();
    let json = host.run(&["trace", id, "--json"]).text();
    otlp::read_json(json.as_bytes(), |span| spans.push(span)).unwrap();
    let child = |parent| spans.iter().find(|span| span.parent_id == Some(parent));
    let first = child("00f067aa0ba902b7".parse().unwrap());
    let chain: Vec<_> = std::iter::successors(first, |span| child(span.span_id)).collect();
    let line = |span: &&Span| {
        let wire = span.attribute("rpc.system.name").and_then(|wire| wire.as_str());
        format!("{} {:?} {} {}", span.service(), span.kind, span.name, wire.unwrap_or("-"))
    };
    assert_eq!(
        chain.iter().map(line).collect::<Vec<_>>(),
        [
            "till Internal buy -",
            "till Client GET -",
            "edge Server GET /double/{n} -",
            "edge Client kinds.Counter/Double spanwire",
            "orders Server kinds.Counter/Double spanwire",
            "orders Client kinds.Counter/Double spanwire",
            "pricing Server kinds.Counter/Double spanwire",
            "pricing Client kinds.Counter/Double grpc",
            "ledger Server /kinds.Counter/Double -",
        ]
    );
    assert_eq!(spans.len(), chain.len());
    for span in &spans {
        assert_eq!((span.weight, &*span.trace_state), (4.0, "ot=th:c,vendor=kept"), "{span:?}");
    }
    assert_eq!(chain[8].attribute("tenant").and_then(|tenant| tenant.as_str()), Some("café"));
}
