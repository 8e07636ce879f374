//! Call spans, driven as a transport drives them.

use spanwire_trace::transport::{CallEnd, SharedAttributes};
use spanwire_trace::{
    ActiveSpan, Context, SpanKind, SpanStatus, TestRecorder, Value, annotate, keys, set, span,
};

use crate::{METHOD, events, header, serve, start_call, success};

#[tokio::test]
async fn a_call_has_its_own_attributes_then_its_peers_then_its_handlers() {
    let recorder = TestRecorder::start();
    let peer = SharedAttributes::default().with(keys::PEER_PORT, 7000).with("zone", "unknown");
    let mut call = serve(None);
    call.enter(|| set("items", 3));
    call.set("zone", "eu");
    call.end_call(CallEnd { code: 14, error: Some("closed"), ..success(&peer) });
    call.end_call(success(&peer));
    drop(call);

    let [span] = &recorder.spans().await[..] else { panic!("a call ends once") };
    let expected = [
        (keys::RPC_METHOD, Value::Str(METHOD.into())),
        (keys::RPC_STATUS, Value::Str("UNAVAILABLE".into())),
        (keys::REQUEST_SIZE, Value::Int(64)),
        (keys::RESPONSE_SIZE, Value::Int(300)),
        (keys::WAIT, Value::Int(5000)),
        (keys::PEER_PORT, Value::Int(7000)),
        ("zone", Value::Str("eu".into())),
        ("items", Value::Int(3)),
    ];
    assert_eq!(span.attributes, expected.map(|(key, value)| (key.into(), value)));
    assert_eq!(span.status, SpanStatus::Error("closed".into()));
}

#[tokio::test]
async fn a_trace_keeps_its_whole_id_flags_weight_and_state_over_two_hops() {
    let recorder = TestRecorder::start();
    let (entered, peer) = (header(3, 16.0), SharedAttributes::default());
    let context = Context::none().remote(Some(entered), METHOD).with_trace_state("a=b");
    let mut first = start_call(&context, SpanKind::Server);
    let mut client = first.enter(|| start_call(&Context::current(), SpanKind::Client));
    assert_eq!(client.context_ref().trace_state(), "a=b");
    serve(client.context_ref().header()).end_call(success(&peer));
    client.end_call(success(&peer));
    first.end_call(success(&peer));

    let spans = recorder.spans().await;
    let parents: Vec<_> = spans.iter().map(|span| span.parent_id.unwrap()).collect();
    assert_eq!(parents, [entered.span_id, spans[0].span_id, spans[1].span_id]);
    assert_eq!(spans[0].trace_state, "a=b");
    for span in spans {
        assert_eq!((span.trace_id, span.flags, span.weight), (entered.trace_id, 3, 16.0));
    }
}

#[tokio::test]
async fn attempts_share_a_trace_and_differ_in_their_span_ids() {
    let recorder = TestRecorder::start();
    let context = Context::current().or_new_trace(METHOD);
    assert_eq!(context.header(), None);
    for _ in 0..2 {
        start_call(&context, SpanKind::Client).end_call(success(&SharedAttributes::default()));
    }
    let spans = recorder.spans().await;
    assert_ne!(spans[0].span_id, spans[1].span_id);
    for span in spans {
        assert_eq!((Some(span.trace_id), span.parent_id), (context.trace_id(), None));
    }
}

#[tokio::test]
async fn an_unsampled_trace_continues_and_only_its_failed_or_slow_calls_are_kept() {
    let recorder = TestRecorder::start();
    let (entered, peer) = (header(2, 1.0), SharedAttributes::default());
    for (error, slow) in [(None, false), (Some("broke"), false), (None, true)] {
        let mut call = serve(Some(entered));
        let onward = call.enter(|| span("child").context()).header().unwrap();
        assert_eq!((onward.trace_id, onward.flags), (entered.trace_id, 2));
        assert_ne!(onward.span_id, entered.span_id);
        call.end_call(CallEnd { error, slow, ..success(&peer) });
    }
    let spans = recorder.spans().await;
    let kept: Vec<_> = spans.iter().map(|span| (span.failed(), span.weight)).collect();
    assert_eq!(kept, [(true, 0.0), (false, 0.0)]);
}

#[test]
fn a_weight_that_no_sampler_gives_counts_as_one() {
    let _spans = TestRecorder::start();
    let weight = |sent| serve(Some(header(1, sent))).context().header().unwrap().weight;
    assert_eq!([f32::NAN, f32::INFINITY, 1e30, -4.0, 0.5].map(weight), [1.0; 5]);
    assert_eq!([0.0, 2.5].map(weight), [0.0, 2.5]);
}

#[tokio::test]
async fn an_untraced_call_records_nothing_and_passes_its_context_on() {
    let spans = TestRecorder::start();
    let parent = span("parent").context();
    let mut call = ActiveSpan::untraced(&parent);
    call.enter(|| annotate("lost"));
    assert_eq!(call.context_ref().header(), parent.header());
    call.end_call(CallEnd { slow: true, ..success(&SharedAttributes::default()) });
    drop(call);
    assert_eq!(spans.tree().await, "internal parent");
}

#[tokio::test]
async fn a_call_that_is_dropped_without_an_end_is_cancelled() {
    let recorder = TestRecorder::start();
    drop(serve(None));
    assert_eq!(events(&recorder.spans().await[0]), ["cancelled"]);
}
