//! Where the trace follows by itself, where it needs help, and what travels with it.

use std::collections::HashMap;

use tokio::sync::mpsc;

use crate::support::*;

/// The tree of a call whose handler runs `work` with a client of another server.
async fn tree_of<F>(work: fn(LabClient) -> F) -> String
where
    F: Future<Output = ()> + Send + 'static,
{
    let (test, back) = (begin(), local(lab()));
    let front = serve(lab().on_one(move |request| {
        let work = work(back.clone());
        async move { Ok((work.await, request).1) }
    }))
    .await;
    front.client().get(note(0)).await.unwrap();
    test.tree().await
}

fn with_calls(count: usize) -> String {
    let call = "\n    client lab.Lab/One\n      server lab.Lab/One";
    format!("client lab.Lab/Get\n  server lab.Lab/Get{}", call.repeat(count))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_follows_await_join_select_and_stream_combinators() {
    let tree = tree_of(|back| async move {
        let call = async || drop(back.one(note(0)).await.unwrap());
        sleep(MS).await;
        call().await;
        tokio::join!(call(), call());
        tokio::select! {
            () = call() => {}
            () = pending() => {}
        }
        stream::iter(0..3).for_each_concurrent(2, |_| call()).await;
    });
    assert_eq!(tree.await, with_calls(7));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_call_takes_it_into_any_task() {
    let tree = tree_of(|back| async move {
        tokio::spawn(back.one(note(0))).await.unwrap().unwrap();
        let calls: tokio::task::JoinSet<_> = (0..2).map(|n| back.one(note(n))).collect();
        assert!(calls.join_all().await.iter().all(Result::is_ok));
    });
    assert_eq!(tree.await, with_calls(3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_three_spawners_keep_it_and_a_plain_spawn_loses_it() {
    let tree = tree_of(|back| async move {
        let make = move || back.one(note(0));
        let [task, blocking] = [make.clone(), make.clone()];
        spanwire::spawn(async move { task().await }).await.unwrap().unwrap();
        spanwire::spawn_blocking(blocking).await.unwrap().await.unwrap();
        spanwire::spawn_thread(make).join().unwrap().await.unwrap();
        assert_eq!(tokio::spawn(async { trace::trace_id() }).await.unwrap(), None);
    });
    assert_eq!(tree.await, with_calls(3));
}

#[tokio::test]
async fn it_travels_with_a_queued_item_and_a_batch_links_to_its_items() {
    let test = begin();
    let (queue, mut queued) = mpsc::channel(2);
    let client = local(lab().on_one(move |request| {
        queue.try_send(Context::current()).unwrap();
        async { Ok(request) }
    }));
    client.one(note(1)).await.unwrap();
    client.one(note(2)).await.unwrap();
    let items = [queued.recv().await.unwrap(), queued.recv().await.unwrap()];
    let servers = spans_of(&test, SpanKind::Server).await;

    let back = local(lab());
    items[0].clone().scope(async { back.get(note(0)).await }).await.unwrap();
    trace::span("batch").scope(|| items.iter().for_each(trace::link));
    assert_eq!(
        test.tree().await,
        "\
client lab.Lab/One
  server lab.Lab/One
    client lab.Lab/Get
      server lab.Lab/Get
client lab.Lab/One
  server lab.Lab/One
internal batch"
    );
    let links = spans_of(&test, SpanKind::Internal).await.remove(0).links;
    assert!(links.iter().map(|link| link.span_id).eq(servers.iter().map(|span| span.span_id)));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_outlives_its_request_keeps_the_trace_and_not_the_deadline() {
    let (test, back, done) = (begin(), local(lab()), Count::new());
    let front = local(lab().on_one(move |request| {
        let back = back.clone();
        spanwire::spawn(async move {
            sleep(MS * 200).await;
            let _done = done.on_drop();
            back.one(note(0)).await
        });
        async { Ok(request) }
    }));
    front.get(note(0)).timeout(MS * 10).await.unwrap();
    assert_eq!(test.tree().await, with_calls(0));
    done.reaches(1).await;
    assert_eq!(test.tree().await, with_calls(1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn interleaved_requests_never_see_each_others_context() {
    let (test, entered) = (begin(), Count::new());
    let served = serve(lab().on_one(move |request| async move {
        trace::annotate(request.n.to_string());
        entered.add();
        entered.reaches(1000).await;
        trace::annotate(spanwire::call().metadata().get("n").unwrap());
        assert_eq!(tokio::spawn(async { trace::trace_id() }).await.unwrap(), None);
        Ok(text(trace::trace_id().unwrap().to_string()))
    }))
    .await;
    let client = served.client();
    let calls = (0..1000).map(|n| client.one(note(n)).metadata("n", n.to_string()));
    let replies = join_all(calls).await.into_iter().map(|reply| reply.unwrap().text);
    let numbers: HashMap<_, _> = replies.zip(0..).collect();
    let spans = spans_of(&test, SpanKind::Server).await;
    assert_eq!((spans.len(), numbers.len()), (1000, 1000));
    for span in spans {
        let n: u64 = numbers[&span.trace_id.to_string()];
        assert_eq!(events(&span), [n.to_string(), n.to_string()]);
    }
}

#[tokio::test]
async fn it_holds_inside_the_producers_of_both_streams() {
    let (test, back) = (begin(), local(lab()));
    let inner = back.clone();
    let front = local(lab().on_both(move |mut requests| {
        let back = inner.clone();
        let replies = Streaming::produce(|mut out| async move {
            while let Some(request) = requests.recv().await? {
                assert_eq!(spanwire::call().method(), "lab.Lab/Both");
                out.send(back.one(request).await?).await;
            }
            Ok(())
        });
        async { Ok(replies) }
    }));
    let requests = stream::iter(0..2).then(move |n| back.get(note(n))).map(Result::unwrap);
    let call = trace::span("root").scope(|| front.both(requests));
    assert_eq!(collect(call.await.unwrap()).await, (vec![0, 1], Ok(())));
    assert_eq!(
        test.tree().await,
        "\
internal root
  client lab.Lab/Both
    server lab.Lab/Both
      client lab.Lab/One
        server lab.Lab/One
      client lab.Lab/One
        server lab.Lab/One
  client lab.Lab/Get
    server lab.Lab/Get
  client lab.Lab/Get
    server lab.Lab/Get"
    );
}

#[tokio::test]
async fn baggage_goes_down_the_whole_tree_and_into_no_span_or_later_call() {
    let test = begin();
    let back = local(lab().on_one(async |_| {
        let context = Context::current();
        Ok(text(format!("{:?}", context.baggage_items().collect::<Vec<_>>())))
    }));
    let front = serve(lab().on_one(move |request| {
        Context::current().with_baggage("via", "front").unwrap().scope(|| back.one(request))
    }))
    .await;
    let client = front.client();
    let context = Context::current().with_baggage("tier", "gôld, =").unwrap();
    let reply = context.scope(|| client.one(note(0))).await.unwrap();
    assert_eq!(reply.text, r#"[("tier", "gôld, ="), ("via", "front")]"#);
    assert_eq!(client.one(note(0)).await.unwrap().text, r#"[("via", "front")]"#);
    assert!(!format!("{:?}", test.spans().await).contains("gôld"));
}

#[tokio::test]
async fn the_properties_of_baggage_are_passed_on() {
    let _test = begin();
    let back = local(lab().on_one(async |_| {
        let mut sent = String::new();
        spanwire::trace::w3c::inject(&Context::current(), |_, value| sent = value.into());
        Ok(text(sent))
    }));
    let context = spanwire::trace::w3c::extract([("baggage", "user=al;ttl=5;own,tier=gold")]);
    let reply = context.scope(|| back.one(note(0))).await.unwrap();
    assert_eq!(reply.text, "user=al;ttl=5;own,tier=gold");
}

#[tokio::test]
async fn a_channel_without_baggage_carries_only_the_trace() {
    let _test = begin();
    let stranger = serve(lab().on_one(async |_| {
        let context = Context::current();
        Ok(text(format!("{:?} {}", context.trace_id(), context.baggage_items().count())))
    }))
    .await;
    let client: LabClient = stranger.channel().without_baggage().connect().unwrap();
    let context = spanwire::trace::span("ask").context().with_baggage("tier", "gold").unwrap();
    let expected = format!("{:?} 0", context.trace_id());
    assert_eq!(context.scope(|| client.one(note(0))).await.unwrap().text, expected);
}

#[cfg(tokio_unstable)]
mod task_hooks {
    use super::*;

    fn run<T>(test: impl Future<Output = T>) -> T {
        spanwire::runtime().worker_threads(2).build().unwrap().block_on(test)
    }

    #[test]
    fn any_spawn_keeps_the_trace_and_not_the_deadline() {
        let tree = run(tree_of(|back| async move {
            let call = move || {
                let back = back.clone();
                async move {
                    tokio::task::yield_now().await;
                    assert_eq!(Context::current().deadline(), None);
                    back.one(note(0)).await.unwrap();
                }
            };
            let tasks: tokio::task::JoinSet<_> = [call(), call()].into_iter().collect();
            tasks.join_all().await;
            tokio::spawn(async move { tokio::spawn(call()).await.unwrap() }).await.unwrap();
        }));
        assert_eq!(tree, with_calls(3));
    }

    #[test]
    fn connections_and_other_tasks_stay_out_of_a_requests_trace() {
        run(async {
            let test = begin();
            let served = serve(lab().on_one(async |request| {
                let aborted = tokio::spawn(pending::<()>());
                tokio::spawn(async { trace::annotate("in a task") }).await.unwrap();
                aborted.abort();
                Ok(request)
            }))
            .await;
            let client = served.client();
            for _ in 0..20 {
                trace::span("root").scope(async { client.one(note(0)).await }).await.unwrap();
                assert_eq!(tokio::spawn(async { trace::trace_id() }).await.unwrap(), None);
            }
            let one =
                "internal root\n  client lab.Lab/One\n    server lab.Lab/One\n      internal task";
            assert_eq!(test.tree().await, [one; 20].join("\n"));
        });
    }
}
