//! The `spanwire call` binary, against a real server. Lines of standard error start with `!`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Child;

use expect_test::expect;
use spanwire::tls::{Pem, ServerTls};
use spanwire::trace::keys;
use spanwire::{ServerCall, Status};

use crate::call_server::Fixture;

fn read_line(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    line
}

#[test]
fn methods_are_listed_and_described() {
    let server = Fixture::start();
    expect![[r#"
        grpc.health.v1.Health/Check (grpc.health.v1.HealthCheckRequest) returns (grpc.health.v1.HealthCheckResponse)
        grpc.health.v1.Health/List (grpc.health.v1.HealthListRequest) returns (grpc.health.v1.HealthListResponse)
        grpc.health.v1.Health/Watch (grpc.health.v1.HealthCheckRequest) returns (stream grpc.health.v1.HealthCheckResponse)
        grpc.reflection.v1.ServerReflection/ServerReflectionInfo (stream grpc.reflection.v1.ServerReflectionRequest) returns (stream grpc.reflection.v1.ServerReflectionResponse)
        kinds.Counter/Double (kinds.Number) returns (kinds.Number)
        kinds.Counter/CountTo (kinds.Number) returns (stream kinds.Number)
        kinds.Counter/Sum (stream kinds.Number) returns (kinds.Number)
        kinds.Counter/DoubleEach (stream kinds.Number) returns (stream kinds.Number)
        kinds.Depot/Open (kinds.Crate) returns (kinds.Crate)
        kinds.Post/Echo (kinds.Parcel) returns (kinds.Parcel)
        exit 0
    "#]].assert_eq(&server.run(&[]));
    expect![[r#"
        kinds.Post/Echo (kinds.Parcel) returns (kinds.Parcel)
        exit 0
    "#]]
    .assert_eq(&server.run(&["Post"]));
    expect![[r#"
        kinds.Post/Echo (kinds.Parcel) returns (kinds.Parcel)

        message kinds.Parcel {
          deep.er.v1.Item item = 1;
          bytes data = 2;
          map<string, bytes> extras = 3;
          optional google.protobuf.Timestamp sent = 4;
          oneof label {
            bytes barcode = 5;
            kinds.Parcel inner = 6;
          }
        }

        message deep.er.v1.Item {
          string name = 1;
        }
        exit 0
    "#]]
    .assert_eq(&server.run(&["Echo", "--describe"]));
    expect![[r#"
        kinds.Depot/Open (kinds.Crate) returns (kinds.Crate)

        message kinds.Crate {
          google.protobuf.Any content = 1;
          repeated kinds.Letter letters = 2;
        }

        message kinds.Letter {
          kinds.Letter.Stamp stamp = 1;
        }

        enum kinds.Letter.Stamp {
          STAMP_NONE = 0;
          STAMP_PENNY = 1;
        }
        exit 0
    "#]]
    .assert_eq(&server.run(&["Open", "--describe"]));
    assert!(server.spans().is_empty());
}

#[test]
fn all_four_kinds_of_method_are_called() {
    let server = Fixture::start();
    expect![[r#"
        {
          "value": "8"
        }
        ! spanwire: trace ID
        exit 0
    "#]]
    .assert_eq(&server.run(&["Double", r#"{"value": 4}"#]));
    expect![[r#"
        {"value":"1"}
        {"value":"2"}
        ! spanwire: trace ID
        exit 0
    "#]]
    .assert_eq(&server.run(&["CountTo", r#"{"value": 2}"#]));
    expect![[r#"
        {
          "value": "3"
        }
        ! spanwire: trace ID
        exit 0
    "#]]
    .assert_eq(&server.run(&["Sum", r#"{"value": 1} {"value": "2"}"#]));
    expect![[r#"
        {"value":"2"}
        {"value":"0"}
        ! spanwire: trace ID
        exit 0
    "#]]
    .assert_eq(&server.run(&["DoubleEach", r#"{"value": 1}{}"#]));
}

#[test]
fn a_method_and_its_request_can_be_given_in_several_ways() {
    let server = Fixture::start();
    let saved = "\u{feff}\r\n{\r\n\"value\": 4\r\n}\r\n\r\n";
    fs::write(server.path("request.json"), saved).unwrap();
    let expected = server.run(&["Double", r#"{"value": 4}"#]);
    for name in ["kinds.Counter/Double", "/kinds.Counter/Double", "Counter.Double"] {
        assert_eq!(server.run(&[name, "@request.json"]), expected);
    }
    assert_eq!(server.pipe(&["Double", "-"], saved), expected);
    assert_eq!(server.run(&["Double"]), server.run(&["Double", "{}"]));
    assert_eq!(server.run(&["Sum"]), server.run(&["Double", "{}"]));
}

#[test]
fn replies_keep_their_content_and_cannot_command_a_terminal() {
    let server = Fixture::start();
    let parcel = r#"{"item": {"name": "é\u001b\u009b\u202e\n"}, "data": "AP8=",
        "extras": {"a": ""}, "sent": "2020-01-02T03:04:05Z", "inner": {}}"#;
    expect![[r#"
        {
          "item": {
            "name": "é\u001b\u009b\u202e\n"
          },
          "data": "AP8=",
          "extras": {
            "a": ""
          },
          "sent": "2020-01-02T03:04:05Z",
          "inner": {
            "data": "",
            "extras": {}
          }
        }
        ! spanwire: trace ID
        exit 0
    "#]]
    .assert_eq(&server.run(&["Echo", parcel]));
    // The type in an `Any` comes from another service's proto.
    let content =
        r#"{"content": {"@type": "type.googleapis.com/grpc.health.v1.HealthCheckRequest"}}"#;
    expect![[r#"
        {
          "content": {
            "@type": "type.googleapis.com/grpc.health.v1.HealthCheckRequest",
            "service": ""
          },
          "letters": []
        }
        ! spanwire: trace ID
        exit 0
    "#]]
    .assert_eq(&server.run(&["Open", content]));
}

#[test]
fn the_printed_trace_is_the_server_s_and_can_be_shown() {
    let server = Fixture::start();
    let printed = server.spawn(&["Double"]).wait_with_output().unwrap().stderr;
    let [span] = server.spans().try_into().unwrap();
    let id = span.trace_id.to_string();
    assert_eq!(String::from_utf8(printed).unwrap(), format!("spanwire: trace {id}\n"));
    let shown = server.finish(server.command().args(["trace", &id]).spawn().unwrap());
    assert!(shown.contains("Counter/Double"), "{shown}");
}

#[test]
fn a_failed_call_gives_its_status_its_trace_and_its_own_exit_code() {
    let server = Fixture::start();
    expect![[r#"
        ! spanwire: metadata served-by: test
        ! spanwire: detail google.protobuf.Duration: "3s"
        ! spanwire: trace ID
        ! spanwire: OUT_OF_RANGE: too \u{1b}[31msmall
        exit 75
    "#]]
    .assert_eq(&server.run(&["Double", r#"{"value": -1}"#, "--verbose"]));
    expect![[r#"
        {"value":"1"}
        {"value":"2"}
        ! spanwire: trace ID
        ! spanwire: ABORTED: lost count
        exit 74
    "#]]
    .assert_eq(&server.run(&["CountTo", r#"{"value": -2}"#]));
    let late = server.run(&["Double", r#"{"value": 99}"#, "--timeout", "500ms"]);
    assert!(late.contains("DEADLINE_EXCEEDED") && late.ends_with("exit 68\n"), "{late}");
}

#[test]
fn mistakes_are_named_and_nothing_is_called() {
    let server = Fixture::start();
    let mistakes: [&[&str]; 9] = [
        &["Triple"],
        &["count_to"],
        &["Counter", "{}"],
        &["Double", "{"],
        &["Double", r#"{"valeu": 1}"#],
        &["Double", " "],
        &["Double", "{} {}"],
        &["Sum", r#"{"value": 1} {"value": true}"#],
        &["Double", "-H", "no good: x"],
    ];
    expect![[r#"
        ! spanwire: there is no method or service Triple; leave it out to list them all
        exit 1
        ! spanwire: there is no method count_to; did you mean kinds.Counter/CountTo?
        exit 1
        ! spanwire: Counter is a service; add the method to call, as in Counter/METHOD
        exit 1
        ! spanwire: the JSON is not a valid kinds.Number: EOF while parsing an object at line 1 column 1; --describe shows its fields
        exit 1
        ! spanwire: the JSON is not a valid kinds.Number: unrecognized field name 'valeu' at line 1 column 9; --describe shows its fields
        exit 1
        ! spanwire: the request is blank; an empty one is written {}
        exit 1
        ! spanwire: this method takes one request, and several were given
        exit 1
        ! spanwire: the JSON is not a valid kinds.Number: invalid type: boolean `true`, expected a 64-bit signed integer or decimal string at line 1 column 27; --describe shows its fields
        exit 1
        ! spanwire: cannot ask ADDR for its methods: INVALID_ARGUMENT: "no good" is not a metadata key: use ASCII letters, digits, `-`, `_` and `.`
        exit 67
    "#]].assert_eq(&mistakes.map(|arguments| server.run(arguments)).concat());
    assert!(server.run(&["Double", "@gone"]).starts_with("! spanwire: cannot read gone: "));
    assert!(server.spans().is_empty());
}

#[test]
fn a_server_that_does_not_answer_is_named() {
    let mut server = Fixture::start();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    server.address = silent.local_addr().unwrap().to_string();
    let printed = server.run(&["--timeout", "50ms"]);
    let start = "! spanwire: cannot ask ADDR for its methods: DEADLINE_EXCEEDED";
    assert!(printed.starts_with(start) && printed.ends_with("exit 68\n"), "{printed}");
}

#[test]
fn standard_input_is_sent_as_it_comes_and_a_fault_in_it_cancels_the_call() {
    let server = Fixture::start();
    let mut child = server.spawn(&["DoubleEach", "-"]);
    writeln!(child.stdin.as_mut().unwrap(), r#"{{"value": 3}}"#).unwrap();
    assert_eq!(read_line(&mut child), "{\"value\":\"6\"}\n");
    writeln!(child.stdin.as_mut().unwrap(), "oops").unwrap();
    expect![[r#"
        ! spanwire: trace ID
        ! spanwire: standard input is not a valid kinds.Number: expected value at line 2 column 1; --describe shows its fields
        exit 1
    "#]].assert_eq(&server.finish(child));
    let [span] = server.spans().try_into().unwrap();
    assert_ne!(span.attribute(keys::RPC_STATUS).unwrap().as_str().unwrap(), "OK");
}

#[test]
fn an_endless_stream_stops_when_its_reader_leaves() {
    let server = Fixture::start();
    let mut child = server.spawn(&["CountTo", &format!(r#"{{"value": {}}}"#, i64::MAX)]);
    assert_eq!(read_line(&mut child), "{\"value\":\"1\"}\n");
    child.stdout = None;
    assert_eq!(server.finish(child), "! spanwire: trace ID\nexit 0\n");
}

#[test]
#[cfg(unix)]
fn ctrl_c_cancels_a_stream_and_still_prints_its_trace() {
    let server = Fixture::start();
    let mut child = server.spawn(&["Watch"]);
    assert_eq!(read_line(&mut child), "{\"status\":\"SERVING\"}\n");
    let interrupt = format!("kill -INT {}", child.id());
    assert!(std::process::Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    expect![[r#"
        ! spanwire: trace ID
        ! spanwire: CANCELLED: interrupted
        exit 65
    "#]]
    .assert_eq(&server.finish(child));
}

#[test]
fn metadata_goes_with_reflection_and_with_the_call() {
    let server = Fixture::with(|server| {
        server.middleware(|call: ServerCall, next| async move {
            match call.metadata().get("authorization") {
                Some("Bearer a:b=") => next.run(call).await,
                _ => Err(Status::unauthenticated("who is this?")),
            }
        })
    });
    expect![[r#"
        ! spanwire: cannot ask ADDR for its methods: UNAUTHENTICATED: who is this?
        exit 80
    "#]]
    .assert_eq(&server.run(&["Double"]));
    expect![[r#"
        {
          "value": "0"
        }
        ! spanwire: metadata served-by: test
        ! spanwire: trace ID
        exit 0
    "#]]
    .assert_eq(&server.run(&["Double", "-v", "-H", "Authorization: Bearer a:b="]));
}

#[test]
fn a_descriptor_set_stands_in_for_reflection() {
    let server = Fixture::with(|server| server.without_reflection());
    expect![[r#"
        ! spanwire: ADDR has reflection turned off, so give its protos with --descriptors: UNIMPLEMENTED: the server has no service "grpc.reflection.v1.ServerReflection"
        exit 76
    "#]].assert_eq(&server.run(&["Double"]));

    let protos = concat!(env!("CARGO_MANIFEST_DIR"), "/../codegen/cases/proto");
    let builder = spanwire_build::Builder::new().out_dir(server.path("out"));
    let builder = builder.descriptor_set(server.path("set"));
    builder.compile(&["kinds.proto", "names_nested.proto"], &[protos]).unwrap();
    expect![[r#"
        {
          "value": "2"
        }
        ! spanwire: trace ID
        exit 0
    "#]]
    .assert_eq(&server.run(&["Double", r#"{"value": 1}"#, "--descriptors", "set"]));
    expect![[r#"
        ! spanwire: Get could be names.outer.Result/Get or names.outer.Status/Get or names.outer.Box/Get or names.outer.Option/Get or names.outer.Send/Get or names.outer.Self/Get; give more of the name
        exit 1
    "#]].assert_eq(&server.run(&["Get", "--descriptors", "set"]));
}

#[test]
fn mutual_tls_needs_the_authority_the_name_and_a_certificate() {
    let [ours, theirs] =
        ["client", "server"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let key = Pem::text(theirs.signing_key.serialize_pem());
    let tls = ServerTls::new(Pem::text(theirs.cert.pem()), key).unwrap();
    let tls = tls.require_clients_from(Pem::text(ours.cert.pem())).unwrap();
    let server = Fixture::with(|server| server.tls(tls));
    fs::write(server.path("ca.pem"), theirs.cert.pem()).unwrap();
    fs::write(server.path("cert.pem"), ours.cert.pem()).unwrap();
    fs::write(server.path("key.pem"), ours.signing_key.serialize_pem()).unwrap();

    let run = |options: &str| server.run(&options.split(' ').collect::<Vec<_>>());
    expect![[r#"
        {
          "value": "0"
        }
        ! spanwire: trace ID
        exit 0
    "#]]
    .assert_eq(&run("Double --ca ca.pem --server-name server --cert cert.pem --key key.pem"));
    for incomplete in [
        "Double",
        "Double --ca cert.pem --server-name server --cert cert.pem --key key.pem",
        "Double --ca ca.pem --cert cert.pem --key key.pem",
        "Double --ca ca.pem --server-name server",
    ] {
        let printed = run(incomplete);
        assert!(printed.ends_with("exit 78\n"), "{incomplete}: {printed}");
    }
}

#[test]
fn a_grpc_address_is_listed_and_called_the_same_way() {
    let mut server = Fixture::start();
    let arguments = [&[][..], &["Double", r#"{"value": 4}"#], &["CountTo", r#"{"value": 2}"#]];
    let native = arguments.map(|arguments| server.run(arguments));
    assert!(native.iter().all(|output| output.ends_with("exit 0\n")), "{native:?}");
    server.address.insert_str(0, "grpc://");
    assert_eq!(arguments.map(|arguments| server.run(arguments)), native);
    let over_grpc = |span: &&spanwire::trace::Span| {
        span.attribute(keys::RPC_SYSTEM).and_then(|wire| wire.as_str()) == Some("grpc")
    };
    assert_eq!(server.spans().iter().filter(over_grpc).count(), 2);
}

#[test]
fn a_server_with_only_the_earlier_reflection_that_sends_one_file_at_a_time_is_understood() {
    use futures_util::TryStreamExt;
    use spanwire::Streaming;
    use spanwire::builtin::reflection::server_reflection_response::MessageResponse as Answer;
    use spanwire::builtin::reflection::{ServerReflectionClient, ServerReflectionRequest};
    use spanwire::codegen::{Kind, Method, Routes};

    /// Asks another server, and drops the imports from its answers.
    struct Stingy(ServerReflectionClient);

    impl spanwire::Service for Stingy {
        type Client = spanwire::Channel;

        fn routes(self) -> Routes {
            const NAME: &str = "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
            static ASK: Method = Method::new(NAME, Kind::Bidirectional, false);
            let ask = |me: std::sync::Arc<Self>, asks: Streaming<ServerReflectionRequest>| async move {
                let asks = futures_util::stream::iter(asks.try_collect::<Vec<_>>().await?);
                Ok(Streaming::new(me.0.server_reflection_info(asks).await?.map_ok(|mut reply| {
                    if let Some(Answer::FileDescriptorResponse(files)) = &mut reply.message_response
                    {
                        files.file_descriptor_proto.truncate(1);
                    }
                    reply
                })))
            };
            Routes::new("grpc.reflection.v1alpha.ServerReflection", &[]).route(
                &ASK,
                &self.into(),
                ask,
            )
        }
    }

    let full = Fixture::start();
    let stingy = Stingy(spanwire::connect(&full.address).unwrap());
    let old = Fixture::with(|server| server.without_reflection().service(stingy));
    let described = old.run(&["Echo", "--describe"]);
    assert!(described.contains("google.protobuf."), "{described}");
    assert_eq!(described, full.run(&["Echo", "--describe"]));
}
