//! The built-in health service.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::stream;
use spanwire::builtin::health::health_check_response::ServingStatus::{self, *};
use spanwire::builtin::health::{self, HealthCheckRequest, HealthCheckResponse, HealthClient};
use spanwire::builtin::health::{HealthListRequest, HealthListResponse};
use spanwire::builtin::reflection::ServerReflectionClient;
use spanwire::trace::TestRecorder;
use spanwire::{Channel, Code, Server, Status, Streaming};
use spanwire_codegen_cases::kinds::{CounterClient, CounterServer, Number};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::round_trips::Handlers;

const COUNTER: &str = "kinds.Counter";

fn server() -> Server {
    Server::new().service(CounterServer::new(Handlers))
}

fn about(service: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: service.into() }
}

async fn check(client: &HealthClient, service: &str) -> Result<ServingStatus, Code> {
    client.check(about(service)).await.map(|report| report.status()).map_err(|error| error.code())
}

async fn next(watch: &mut Streaming<HealthCheckResponse>) -> Option<ServingStatus> {
    watch.recv().await.unwrap().map(|report| report.status())
}

/// Serves over TCP until the sender is dropped.
async fn start(server: Server) -> (Channel, oneshot::Sender<()>, JoinHandle<()>) {
    let bound = server.bind("127.0.0.1:0").await.unwrap();
    let channel = spanwire::connect(&bound.address().to_string()).unwrap();
    let (stop, stopped) = oneshot::channel();
    (channel, stop, tokio::spawn(async { bound.serve_until(stopped).await.unwrap() }))
}

#[tokio::test]
async fn the_server_and_its_services_start_as_serving() {
    let _spans = TestRecorder::start();
    let client: HealthClient = server().local().unwrap().connect().unwrap();
    assert_eq!(check(&client, "").await, Ok(Serving));
    assert_eq!(check(&client, COUNTER).await, Ok(Serving));
    assert_eq!(check(&client, "Counter").await, Err(Code::NotFound));
}

#[tokio::test]
async fn the_application_sets_each_status_before_or_after_the_start() {
    let _spans = TestRecorder::start();
    let server = server();
    let health = server.health();
    health.set_not_serving(COUNTER);
    let client: HealthClient = server.local().unwrap().connect().unwrap();
    health.set_serving("database");

    let statuses = client.list(HealthListRequest {}).await.unwrap().statuses;
    let statuses = statuses.iter().map(|(name, report)| (&**name, report.status()));
    let expected = [("", Serving), ("database", Serving), (COUNTER, NotServing)];
    assert_eq!(statuses.collect::<BTreeMap<_, _>>(), expected.into());
}

#[tokio::test]
async fn a_watch_reports_each_change_to_its_service_and_nothing_else() {
    let _spans = TestRecorder::start();
    let server = server();
    let health = server.health();
    let client: HealthClient = server.local().unwrap().connect().unwrap();
    let mut watch = client.watch(about("later")).await.unwrap();
    assert_eq!(next(&mut watch).await, Some(ServiceUnknown));
    health.set_serving("later");
    assert_eq!(next(&mut watch).await, Some(Serving));

    health.set_serving("later");
    health.set_not_serving("");
    assert_eq!(check(&client, "").await, Ok(NotServing));
    health.set_not_serving("later");
    assert_eq!(next(&mut watch).await, Some(NotServing));
}

#[tokio::test]
async fn checks_fail_from_the_start_of_shutdown_while_calls_still_run() {
    let _spans = TestRecorder::start();
    let server = server().shutdown_delay(Duration::from_secs(3600));
    let health = server.health();
    let (channel, stop, _serving) = start(server).await;
    let client = HealthClient::from(channel.clone());
    let mut watch = client.watch(about("")).await.unwrap();
    assert_eq!(next(&mut watch).await, Some(Serving));

    drop(stop);
    assert_eq!(next(&mut watch).await, Some(NotServing));
    health.set_serving(COUNTER);
    assert_eq!(check(&client, COUNTER).await, Ok(NotServing));
    assert_eq!(CounterClient::from(channel).double(Number { value: 1 }).await.unwrap().value, 2);
}

#[tokio::test]
async fn open_built_in_streams_do_not_hold_up_shutdown() {
    let _spans = TestRecorder::start();
    let (channel, stop, serving) = start(server().shutdown_grace(Duration::from_secs(3600))).await;
    let mut watch = HealthClient::from(channel.clone()).watch(about("")).await.unwrap();
    let reflection = ServerReflectionClient::from(channel);
    let mut idle = reflection.server_reflection_info(stream::pending()).await.unwrap();
    assert_eq!(next(&mut watch).await, Some(Serving));

    drop(stop);
    timeout(Duration::from_secs(30), serving).await.expect("the server is still up").unwrap();
    assert_eq!([next(&mut watch).await, next(&mut watch).await], [Some(NotServing), None]);
    assert_eq!(idle.recv().await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn the_server_records_no_span_for_a_built_in() {
    let spans = TestRecorder::start();
    let channel: Channel = server().local().unwrap().connect().unwrap();
    check(&channel.clone().into(), "").await.unwrap();
    let reflection = ServerReflectionClient::from(channel);
    let mut answers = reflection.server_reflection_info(stream::empty()).await.unwrap();
    assert_eq!(answers.recv().await, Ok(None));
    assert_eq!(
        spans.tree().await,
        "client grpc.health.v1.Health/Check\n\
         client grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
    );
}

struct OwnHealth;

impl health::Health for OwnHealth {
    async fn check(&self, _: HealthCheckRequest) -> Result<HealthCheckResponse, Status> {
        Err(Status::aborted("mine"))
    }

    async fn list(&self, _: HealthListRequest) -> Result<HealthListResponse, Status> {
        Err(Status::aborted("mine"))
    }

    async fn watch(&self, _: HealthCheckRequest) -> Result<Streaming<HealthCheckResponse>, Status> {
        Err(Status::aborted("mine"))
    }
}

#[tokio::test]
async fn the_application_s_own_health_service_takes_the_built_in_s_place() {
    let _spans = TestRecorder::start();
    let client = spanwire::local(health::HealthServer::new(OwnHealth));
    assert_eq!(check(&client, "").await, Err(Code::Aborted));
}
