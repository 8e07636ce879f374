//! Every kind of method and message, through a generated client and server.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::{TryStreamExt, stream};
use spanwire::prost_types::Timestamp;
use spanwire::trace::TestRecorder;
use spanwire::{Bytes, Status, Streaming};
use spanwire_codegen_cases::deep::er::v1::Item;
use spanwire_codegen_cases::kinds::{self, Number, Parcel, parcel};

include!(concat!(env!("OUT_DIR"), "/external/spanwire_protos.rs"));

pub(crate) struct Handlers;

fn numbers<const N: usize>(values: [i64; N]) -> Vec<Number> {
    values.map(|value| Number { value }).to_vec()
}

async fn all<T: Send + 'static>(replies: Result<Streaming<T>, Status>) -> Vec<T> {
    replies.unwrap().try_collect().await.unwrap()
}

impl kinds::Counter for Handlers {
    async fn double(&self, number: Number) -> Result<Number, Status> {
        Ok(Number { value: number.value * 2 })
    }

    async fn count_to(&self, last: Number) -> Result<Streaming<Number>, Status> {
        Ok(Streaming::iter((1..=last.value).map(|value| Number { value })))
    }

    async fn sum(&self, mut numbers: Streaming<Number>) -> Result<Number, Status> {
        let mut value = 0;
        while let Some(number) = numbers.recv().await? {
            value += number.value;
        }
        Ok(Number { value })
    }

    async fn double_each(&self, numbers: Streaming<Number>) -> Result<Streaming<Number>, Status> {
        Ok(Streaming::new(numbers.map_ok(|number| Number { value: number.value * 2 })))
    }
}

#[tokio::test]
async fn all_four_kinds_of_method_work() {
    let _spans = TestRecorder::start();
    let counter = spanwire::local(kinds::CounterServer::new(Handlers));
    assert_eq!(counter.double(Number { value: 4 }).await.unwrap().value, 8);
    assert_eq!(all(counter.count_to(Number { value: 3 }).await).await, numbers([1, 2, 3]));
    assert_eq!(counter.sum(stream::iter(numbers([1, 2, 3]))).await.unwrap().value, 6);
    let doubled = counter.double_each(stream::iter(numbers([0, 5]))).await;
    assert_eq!(all(doubled).await, numbers([0, 10]));
}

impl kinds::WellKnown for Handlers {
    async fn nothing(&self, (): ()) -> Result<(), Status> {
        Ok(())
    }

    async fn nothings(&self, nothings: Streaming<()>) -> Result<Streaming<()>, Status> {
        Ok(nothings)
    }

    async fn text(&self, text: String) -> Result<String, Status> {
        Ok(text.to_uppercase())
    }

    async fn time(&self, time: Timestamp) -> Result<Timestamp, Status> {
        Ok(Timestamp { seconds: time.seconds + 1, ..time })
    }
}

#[tokio::test]
async fn well_known_types_are_requests_and_replies_even_when_empty() {
    let _spans = TestRecorder::start();
    let client = spanwire::local(kinds::WellKnownServer::new(Handlers));
    client.nothing(()).await.unwrap();
    assert_eq!(all(client.nothings(stream::iter([(); 3])).await).await, [(); 3]);
    assert_eq!(client.text("hi".into()).await.unwrap(), "HI");
    assert_eq!(client.text(String::new()).await.unwrap(), "");
    let time = client.time(Timestamp { seconds: 1, nanos: 2 }).await.unwrap();
    assert_eq!(time, Timestamp { seconds: 2, nanos: 2 });
}

impl kinds::Post for Handlers {
    async fn echo(&self, parcel: Parcel) -> Result<Parcel, Status> {
        Ok(parcel)
    }
}

#[tokio::test]
async fn a_service_uses_messages_of_other_files_packages_and_compile_calls() {
    let _spans = TestRecorder::start();
    let parcel = Parcel {
        item: Some(Item { name: "tea".into() }),
        data: Bytes::from_static(b"\0\xff"),
        extras: [("gift".into(), Bytes::from_static(b"wrap"))].into(),
        sent: Some(Timestamp::default()),
        label: Some(parcel::Label::Barcode(Bytes::from_static(b"123"))),
    };
    let post = spanwire::local(kinds::PostServer::new(Handlers));
    assert_eq!(post.echo(parcel.clone()).await.unwrap(), parcel);
}

impl external::Shelf for Handlers {
    async fn label(&self, item: Item) -> Result<external::Labelled, Status> {
        Ok(external::Labelled { label: item.name.clone().into_bytes(), item: Some(item) })
    }
}

#[tokio::test]
async fn a_service_uses_messages_of_another_crate() {
    let _spans = TestRecorder::start();
    let shelf = spanwire::local(external::ShelfServer::new(Handlers));
    let item = Item { name: "tea".into() };
    let labelled = shelf.label(item.clone()).await.unwrap();
    assert_eq!(labelled, external::Labelled { item: Some(item), label: b"tea".to_vec() });
}

/// Fails the first call that it gets.
#[derive(Default)]
struct FailsOnce(AtomicU32);

impl kinds::Flaky for FailsOnce {
    async fn charge(&self, number: Number) -> Result<Number, Status> {
        match self.0.fetch_add(1, Ordering::Relaxed) {
            0 => Err(Status::unavailable("not yet")),
            _ => Ok(number),
        }
    }

    async fn get(&self, number: Number) -> Result<Number, Status> {
        self.charge(number).await
    }

    async fn put(&self, number: Number) -> Result<Number, Status> {
        self.charge(number).await
    }
}

#[tokio::test]
async fn only_methods_with_an_idempotency_level_are_retried() {
    let _spans = TestRecorder::start();
    use kinds::FlakyClient;
    let methods: [fn(&FlakyClient, Number) -> _; 3] =
        [FlakyClient::charge, FlakyClient::get, FlakyClient::put];
    let mut outcomes = Vec::new();
    for method in methods {
        let handlers = Arc::new(FailsOnce::default());
        let client = spanwire::local(kinds::FlakyServer::from_arc(handlers.clone()));
        let succeeded = method(&client, Number::default()).await.is_ok();
        outcomes.push((succeeded, handlers.0.load(Ordering::Relaxed)));
    }
    assert_eq!(outcomes, [(false, 1), (true, 2), (true, 2)]);
}
