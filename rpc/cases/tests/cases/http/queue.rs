//! A trace through a carrier that is not HTTP.

use super::*;

type Message = Vec<(&'static str, String)>;

fn publish() -> Message {
    trace::span("send orders").with_kind(SpanKind::Producer).scope(|| {
        let mut headers = Message::new();
        w3c::inject(&Context::current(), |name, value| headers.push((name, value.into())));
        headers
    })
}

#[tokio::test]
async fn a_consumer_continues_a_messages_trace_and_a_batch_links_to_each() {
    let test = begin();
    let process = || trace::span("process orders").with_kind(SpanKind::Consumer);
    w3c::extract(publish()).scope(process).scope(|| ());
    let messages = [publish(), publish()];
    let mut batch = Context::none().scope(process);
    messages.into_iter().for_each(|message| batch.link(&w3c::extract(message)));
    drop(batch);

    assert_eq!(
        test.tree().await,
        "\
producer send orders
  consumer process orders
producer send orders
producer send orders
consumer process orders"
    );
    let spans = test.spans().await;
    let linked: Vec<_> = spans[4].links.iter().map(|link| link.span_id).collect();
    assert_eq!(linked, [spans[2].span_id, spans[3].span_id]);
    assert!(spans.iter().all(|span| span.events.is_empty()));
}
