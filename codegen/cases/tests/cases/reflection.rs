//! The built-in reflection service, on the descriptors that generated code embeds.

use futures_util::{TryStreamExt, stream};
use prost_reflect::DescriptorPool;
use spanwire::builtin::reflection::server_reflection_request::MessageRequest as Question;
use spanwire::builtin::reflection::server_reflection_response::MessageResponse as Answer;
use spanwire::builtin::reflection::{
    ExtensionRequest, ServerReflectionClient, ServerReflectionRequest,
};
use spanwire::prost::Message;
use spanwire::prost_types::FileDescriptorProto;
use spanwire::trace::TestRecorder;
use spanwire::{Code, Server, Status};
use spanwire_codegen_cases::kinds::{CounterServer, PostServer};

use crate::round_trips::Handlers;

fn server() -> Server {
    Server::new().service(PostServer::new(Handlers)).service(CounterServer::new(Handlers))
}

/// Asks every question on one stream.
async fn ask(server: Server, questions: Vec<Option<Question>>) -> Result<Vec<Answer>, Status> {
    let client: ServerReflectionClient = server.local().unwrap().connect().unwrap();
    let request = |message_request| ServerReflectionRequest { host: "h".into(), message_request };
    let requests: Vec<_> = questions.into_iter().map(request).collect();
    let responses = client.server_reflection_info(stream::iter(requests.clone())).await?;
    let responses: Vec<_> = responses.try_collect().await?;
    assert!(responses.iter().flat_map(|response| &response.original_request).eq(&requests));
    Ok(responses.into_iter().map(|response| response.message_response.unwrap()).collect())
}

fn summary(answer: &Answer) -> String {
    match answer {
        Answer::FileDescriptorResponse(files) => {
            FileDescriptorProto::decode(&*files.file_descriptor_proto[0]).unwrap().name().into()
        }
        Answer::AllExtensionNumbersResponse(numbers) => format!("{:?}", numbers.extension_number),
        Answer::ListServicesResponse(list) => {
            list.service.iter().map(|service| &*service.name).collect::<Vec<_>>().join(" ")
        }
        Answer::ErrorResponse(error) => Code::from_number(error.error_code as u32).to_string(),
    }
}

#[tokio::test]
async fn every_kind_of_question_is_answered() {
    let _spans = TestRecorder::start();
    let symbol = |name: &str| Some(Question::FileContainingSymbol(name.into()));
    let file = |name: &str| Some(Question::FileByFilename(name.into()));
    let numbers = |name: &str| Some(Question::AllExtensionNumbersOfType(name.into()));
    let options = "google.protobuf.MethodOptions";
    let extension = |extension_number| {
        let containing_type = options.into();
        Some(Question::FileContainingExtension(ExtensionRequest {
            containing_type,
            extension_number,
        }))
    };
    let (questions, expected): (Vec<_>, Vec<_>) = [
        (
            Some(Question::ListServices(String::new())),
            "grpc.health.v1.Health grpc.reflection.v1.ServerReflection kinds.Counter kinds.Post",
        ),
        (None, "INVALID_ARGUMENT"),
        (symbol("kinds.Nothing"), "NOT_FOUND"),
        (symbol("kinds.Post"), "kinds_more.proto"),
        (symbol("kinds.Counter.Sum"), "kinds.proto"),
        (symbol("kinds.Parcel.barcode"), "kinds.proto"),
        (symbol("kinds.Letter.Stamp"), "kinds_more.proto"),
        (symbol("kinds.Letter.STAMP_PENNY"), "kinds_more.proto"),
        (symbol("kinds.owner"), "kinds_more.proto"),
        (symbol("deep.er.v1.Item"), "deep/er/v1/item.proto"),
        (symbol("grpc.health.v1.Health"), "grpc/health/v1/health.proto"),
        (file("google/protobuf/empty.proto"), "google/protobuf/empty.proto"),
        (file("names.proto"), "NOT_FOUND"),
        (extension(50000), "kinds_more.proto"),
        (extension(50001), "NOT_FOUND"),
        (numbers(options), "[50000]"),
        (numbers("kinds.Number"), "[]"),
        (numbers("kinds.Nothing"), "NOT_FOUND"),
    ]
    .into_iter()
    .unzip();
    let answers = ask(server(), questions).await.unwrap();
    assert_eq!(answers.iter().map(summary).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_file_comes_with_all_its_imports_and_its_custom_options() {
    let _spans = TestRecorder::start();
    let question = Question::FileContainingSymbol("kinds.Post".into());
    let answers = ask(server(), vec![Some(question)]).await.unwrap();
    let [Answer::FileDescriptorResponse(files)] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!(files.file_descriptor_proto.len(), 8);

    let mut set = Vec::new();
    spanwire::prost::encoding::bytes::encode_repeated(1, &files.file_descriptor_proto, &mut set);
    let pool = DescriptorPool::decode(&*set).unwrap();
    let echo = pool.get_service_by_name("kinds.Post").unwrap().methods().next().unwrap();
    let owner = pool.get_extension_by_name("kinds.owner").unwrap();
    assert_eq!(echo.options().get_extension(&owner).as_str(), Some("mail room"));
}

#[tokio::test]
async fn reflection_can_be_turned_off() {
    let _spans = TestRecorder::start();
    let error = ask(server().without_reflection(), vec![None]).await.unwrap_err();
    assert_eq!(error.code(), Code::Unimplemented);
}
