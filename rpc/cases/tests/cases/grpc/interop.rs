//! The 14 core cases of gRPC's interoperability tests, both ways against Python's `grpcio`.
//!
//! Each way runs once plain, and once with gzip at both ends.

use spanwire::codegen::{self, Kind, Method};
use spanwire::{Bytes, Call, Metadata};
use spanwire_cases::grpc::testing::*;
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::support::process::Process;
use crate::support::*;

const INITIAL: (&str, &[u8]) = ("x-grpc-test-echo-initial", b"test_initial_metadata_value");
const TRAILING: (&str, &[u8]) = ("x-grpc-test-echo-trailing-bin", b"\xab\xab\xab");
const SENT: [u32; 4] = [27182, 8, 1828, 45904];
const ASKED: [u32; 4] = [31415, 9, 2653, 58979];

/// Runs `interop.py` on gRPC's own protos. The folder holds their descriptors.
fn python(arguments: &[&str]) -> (Process, TempDir) {
    let python = std::env::var("SPANWIRE_TEST_PYTHON").expect("SPANWIRE_TEST_PYTHON is not set");
    let (here, folder) = (env!("CARGO_MANIFEST_DIR"), tempfile::tempdir().unwrap());
    let (protos, set) =
        (format!("{here}/../../../shared/data/protos/grpc-proto"), folder.path().join("set"));
    let builder = spanwire_build::Builder::new().out_dir(folder.path()).descriptor_set(&set);
    builder.compile(&[format!("{protos}/grpc/testing/test.proto")], &[protos]).unwrap();
    let script = format!("{here}/tests/cases/grpc/interop.py");
    let command = [&[&*python, &script, set.to_str().unwrap()], arguments].concat();
    (Process::run(&command, &[]), folder)
}

fn zeros(size: u32) -> Option<Body> {
    Some(Body { zeros: Bytes::from(vec![0; size as usize]) })
}

fn answer(size: u32) -> Answer {
    Answer { body: zeros(size) }
}

fn ask_many(sizes: &[u32], sent: u32) -> AskMany {
    let sizes = sizes.iter().map(|&bytes| Total { bytes }).collect();
    AskMany { sizes, body: zeros(sent), failure: None }
}

struct Interop;

fn echo_metadata() {
    let call = spanwire::call();
    if let Some(value) = call.metadata().get_bytes(INITIAL.0) {
        call.reply_metadata(INITIAL.0, value);
    }
    if let Some(value) = call.metadata().get_bytes(TRAILING.0) {
        call.reply_trailer(TRAILING.0, value);
    }
}

fn echo_status(failure: Option<Failure>) -> Result<(), Status> {
    failure.map_or(Ok(()), |asked| Err(Status::new(Code::from_number(asked.code), asked.message)))
}

impl TestService for Interop {
    async fn empty_call(&self, nothing: Nothing) -> Result<Nothing, Status> {
        Ok(nothing)
    }

    async fn unary_call(&self, ask: Ask) -> Result<Answer, Status> {
        echo_metadata();
        echo_status(ask.failure)?;
        Ok(answer(ask.size))
    }

    async fn streaming_output_call(&self, ask: AskMany) -> Result<Streaming<Answer>, Status> {
        self.full_duplex_call(Streaming::iter([ask])).await
    }

    async fn streaming_input_call(&self, mut parts: Streaming<Answer>) -> Result<Total, Status> {
        let mut total = Total::default();
        while let Some(part) = parts.recv().await? {
            total.bytes += part.body.unwrap_or_default().zeros.len() as u32;
        }
        Ok(total)
    }

    async fn full_duplex_call(
        &self,
        mut asks: Streaming<AskMany>,
    ) -> Result<Streaming<Answer>, Status> {
        echo_metadata();
        Ok(Streaming::produce(|mut out| async move {
            while let Some(ask) = asks.recv().await? {
                echo_status(ask.failure)?;
                for size in ask.sizes {
                    out.send(answer(size.bytes)).await;
                }
            }
            Ok(())
        }))
    }
}

#[tokio::test]
#[ignore = "needs ../shared, and Python with grpcio, named by SPANWIRE_TEST_PYTHON"]
async fn pythons_client_passes_every_case_against_our_server() {
    for encoding in ["identity", "gzip"] {
        let test = begin();
        let server = Server::new().service(TestServiceServer::new(Interop));
        let (served, mut faults) =
            start_watched(if encoding == "gzip" { server.compress() } else { server }).await;
        let (mut client, _folder) = python(&["call", &served.address, encoding]);
        let mut complaints = String::new();
        while let Some(line) = client.warning().await {
            complaints += &format!("{line}\n");
        }
        assert!(client.child.wait().await.unwrap().success(), "{complaints}");
        for _ in 0..13 {
            client.line().await;
        }
        assert_eq!(client.line().await, "timeout_on_sleeping_server");
        served.stop().await;
        assert_eq!(faults.recv().await, None);

        let spans = test.spans().await;
        assert_compressed(&spans[1], encoding);
        let cancelled = "server grpc.testing.TestService/FullDuplexCall CANCELLED";
        assert!(spans.iter().any(|span| summary(span) == cancelled));
    }
}

/// Checks the span of `large_unary`.
fn assert_compressed(span: &trace::Span, encoding: &str) {
    for key in [keys::REQUEST_SIZE, keys::RESPONSE_SIZE] {
        let size = span.attribute(key).unwrap().as_int().unwrap();
        assert_eq!(size < 10_000, encoding == "gzip", "{key} is {size}");
    }
}

#[tokio::test]
#[ignore = "needs ../shared, and Python with grpcio, named by SPANWIRE_TEST_PYTHON"]
async fn our_client_passes_every_case_against_pythons_server() {
    for encoding in ["identity", "gzip"] {
        let test = begin();
        let (mut server, _folder) = python(&["serve", encoding]);
        let channel = Channel::builder(&format!("grpc://{}", server.line().await));
        let channel: Channel =
            if encoding == "gzip" { channel.compress() } else { channel }.connect().unwrap();
        let client = TestServiceClient::from(channel.clone());

        assert_eq!(client.empty_call(Nothing {}).await, Ok(Nothing {}), "empty_unary");
        assert!(client.unary_call(large()).await == Ok(answer(314159)), "large_unary");
        assert_compressed(&test.spans().await[1], encoding);
        streams(&client).await;
        ping_pong(&client).await;
        custom_metadata(&client).await;
        statuses(&client).await;
        unimplemented(&channel).await;
        cancellations(&client, &test).await;
        assert_eq!(client.empty_call(Nothing {}).await, Ok(Nothing {}));
    }
}

#[tokio::test]
#[ignore = "needs ../shared, and Python with grpcio, named by SPANWIRE_TEST_PYTHON"]
async fn a_native_client_of_pythons_server_is_told_the_fix() {
    let (_test, (mut server, _folder)) = (begin(), python(&["serve"]));
    let client: TestServiceClient = spanwire::connect(&server.line().await).unwrap();
    assert_has(&error(client.empty_call(Nothing {}).await), "start its address with `grpc://`");
}

#[tokio::test]
#[ignore = "needs ../shared, and Python with grpcio, named by SPANWIRE_TEST_PYTHON"]
async fn keepalive_does_not_make_pythons_server_hang_up_on_a_quiet_call() {
    let (_test, (mut server, _folder)) = (begin(), python(&["serve"]));
    let channel = Channel::builder(&format!("grpc://{}", server.line().await));
    let client: TestServiceClient = channel.keepalive(MS * 200).connect().unwrap();
    // Long enough for five pings. The server allows three.
    let slow = stream::once(sleep(MS * 2200)).map(|()| answer(1));
    assert_eq!(client.streaming_input_call(slow).await, Ok(Total { bytes: 1 }));
}

fn large() -> Ask {
    Ask { size: 314159, body: zeros(271828), failure: None }
}

async fn all(replies: Call<Streaming<Answer>>) -> Result<(Vec<Answer>, Metadata), Status> {
    let (mut replies, mut all) = (replies.await?, Vec::new());
    while let Some(reply) = replies.recv().await? {
        all.push(reply);
    }
    Ok((all, replies.metadata().clone()))
}

async fn streams(client: &TestServiceClient) {
    let total = client.streaming_input_call(stream::iter(SENT.map(answer))).await;
    assert_eq!(total, Ok(Total { bytes: 74922 }), "client_streaming");
    let (replies, _) = all(client.streaming_output_call(ask_many(&ASKED, 0))).await.unwrap();
    assert!(replies == ASKED.map(answer), "server_streaming");
    let (replies, _) = all(client.full_duplex_call(stream::empty())).await.unwrap();
    assert_eq!(replies, [], "empty_stream");
}

async fn ping_pong(client: &TestServiceClient) {
    let (asks, mut queue) = mpsc::channel(1);
    // This server sends its headers only with its first reply.
    asks.send(ask_many(&ASKED[..1], SENT[0])).await.unwrap();
    let call = client.full_duplex_call(stream::poll_fn(move |cx| queue.poll_recv(cx)));
    let mut replies = call.await.unwrap();
    for round in 0..4 {
        if round > 0 {
            asks.send(ask_many(&[ASKED[round]], SENT[round])).await.unwrap();
        }
        assert!(replies.recv().await == Ok(Some(answer(ASKED[round]))));
    }
    drop(asks);
    assert_eq!(replies.recv().await, Ok(None));
}

async fn custom_metadata(client: &TestServiceClient) {
    fn tagged<T>(call: Call<T>) -> Call<T> {
        call.metadata(INITIAL.0, INITIAL.1).metadata(TRAILING.0, TRAILING.1)
    }
    let (_, unary) = tagged(client.unary_call(large())).with_metadata().await.unwrap();
    let asks = stream::iter([ask_many(&[314159], 271828)]);
    let (_, duplex) = all(tagged(client.full_duplex_call(asks))).await.unwrap();
    for metadata in [unary, duplex] {
        assert_eq!(Vec::from_iter(metadata.iter()), [INITIAL, TRAILING]);
        assert_eq!(Vec::from_iter(metadata.trailers().iter()), [TRAILING]);
    }
}

/// `status_code_and_message` and `special_status_message`.
async fn statuses(client: &TestServiceClient) {
    let special = "\t\ntest with whitespace\r\nand Unicode BMP ☺ and non-BMP 😈\t\n";
    for message in ["test status message", special] {
        let failure = Some(Failure { code: 2, message: message.into() });
        let unary = client.unary_call(Ask { failure: failure.clone(), ..Ask::default() });
        assert_eq!(error(unary.await), format!("UNKNOWN: {message}"));
        let asks = stream::iter([AskMany { failure, ..AskMany::default() }]);
        assert_eq!(error(all(client.full_duplex_call(asks)).await), format!("UNKNOWN: {message}"));
    }
}

/// `unimplemented_method` and `unimplemented_service`.
async fn unimplemented(channel: &Channel) {
    static METHODS: [Method; 2] = [
        Method::new("grpc.testing.TestService/UnimplementedCall", Kind::Unary, false),
        Method::new("grpc.testing.UnimplementedService/UnimplementedCall", Kind::Unary, false),
    ];
    for method in &METHODS {
        assert_eq!(
            code(codegen::unary::<Nothing>(channel, method, Nothing {}).await),
            Code::Unimplemented
        );
    }
}

/// A call is cancelled by dropping it, so its span is where the status shows.
async fn cancellations(client: &TestServiceClient, test: &Test) {
    let last = async || summary(test.spans().await.last().unwrap());
    let begun = tokio::time::timeout(MS * 20, client.streaming_input_call(stream::pending()));
    begun.await.unwrap_err();
    let cancelled = "client grpc.testing.TestService/StreamingInputCall CANCELLED";
    assert_eq!(last().await, cancelled, "cancel_after_begin");

    let asks = |sizes| stream::iter([ask_many(sizes, 27182)]).chain(stream::pending());
    let mut replies = client.full_duplex_call(asks(&[31415])).await.unwrap();
    assert!(replies.recv().await == Ok(Some(answer(31415))));
    drop(replies);
    let cancelled = "client grpc.testing.TestService/FullDuplexCall CANCELLED";
    assert_eq!(last().await, cancelled, "cancel_after_first_response");

    let late = all(client.full_duplex_call(asks(&[])).timeout(MS)).await;
    assert_eq!(code(late), Code::DeadlineExceeded, "timeout_on_sleeping_server");
}
