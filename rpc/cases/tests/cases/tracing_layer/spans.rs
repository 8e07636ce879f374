//! Where spans go in the tree, and when they end.

use std::sync::Barrier;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tracing::dispatcher::{self, Dispatch};
use tracing_subscriber::filter::Targets;

use super::*;

#[instrument]
async fn price(back: LabClient) -> Result<Note, Status> {
    info!(items = 3, "priced");
    trace::annotate("by hand");
    trace::span("tax").scope(|| info_span!("round").in_scope(|| ()));
    back.one(note(0)).await
}

#[tokio::test]
async fn an_instrumented_function_is_a_child_of_its_call_and_the_parent_of_its_own() {
    let (test, _bridge) = begin_bridged();
    let back: LabClient = spanwire::local(lab());
    let front: LabClient = spanwire::local(lab().on_one(move |_| {
        error!("recovered");
        price(back.clone())
    }));
    front.one(note(0)).await.unwrap();
    assert_eq!(
        test.tree().await,
        "\
client lab.Lab/One
  server lab.Lab/One
    internal price
      internal tax
        internal round
      client lab.Lab/One
        server lab.Lab/One"
    );
    assert_eq!(events(&test.spans().await[1]), ["ERROR recovered"]);
    assert_eq!(events(&named(&test, "price").await), ["priced items=3", "by hand"]);
}

#[tokio::test]
async fn a_plain_spawn_keeps_the_trace_and_baggage_but_not_the_deadline() {
    let (test, _bridge) = begin_bridged();
    let seen = || async {
        trace::span("work")
            .scope(|| (Context::current().deadline().is_some(), trace::baggage("tier")))
    };
    let request = async {
        assert_eq!(seen().await, (true, Some("gold".into())));
        [
            tokio::spawn(seen().in_current_span()),
            tokio::spawn(seen().instrument(info_span!("task"))),
        ]
    };
    let context = Context::current().with_deadline(std::time::Instant::now() + HOUR);
    let context = context.with_baggage("tier", "gold").unwrap();
    for task in context.scope(async { request.instrument(info_span!("request")).await }).await {
        assert_eq!(task.await.unwrap(), (false, Some("gold".into())));
    }
    assert_eq!(
        test.tree().await,
        "internal request\n  internal work\n  internal task\n    internal work\n  internal work"
    );
}

#[tokio::test]
async fn an_unsampled_trace_is_carried_and_not_recorded() {
    let (test, _bridge) = begin_bridged();
    let task = async { (trace::trace_id(), trace::is_recording()) };
    let task = unsampled().scope(|| task.instrument(info_span!("task")));
    assert_eq!(tokio::spawn(task).await.unwrap(), (unsampled().trace_id(), false));
    assert_eq!(test.tree().await, "");
}

#[tokio::test]
async fn a_span_ends_with_its_own_work_though_a_child_keeps_it_from_closing() {
    let (test, _bridge) = begin_bridged();
    let child = info_span!("request").in_scope(|| info_span!("background"));
    drop(trace::span("later"));
    drop(child);
    let [request, background, later] = &test.spans().await[..] else { panic!("expected three") };
    assert!(request.start + request.duration <= later.start);
    assert!(background.start + background.duration >= later.start);
}

#[tokio::test]
async fn explicit_parents_and_causes_are_followed() {
    let (test, _bridge) = begin_bridged();
    let (first, second) = (info_span!("first"), info_span!("second"));
    second.in_scope(|| {
        info_span!(parent: &first, "child").follows_from(&second);
        drop(info_span!(parent: None, "apart"));
        warn!(parent: &first, "to the first");
        warn!(parent: None, "to nobody");
    });
    drop((first, second));
    assert_eq!(
        test.tree().await,
        "internal first\n  internal child\ninternal second\ninternal apart"
    );
    let [first, second, child, apart] = &test.spans().await[..] else { panic!("expected four") };
    assert_eq!((events(first), events(second)), (vec!["WARN to the first"], vec![]));
    assert_eq!([child.links[0].span_id, apart.links[0].span_id], [second.span_id; 2]);
}

#[tokio::test]
async fn many_threads_can_be_inside_one_span() {
    let (test, _bridge) = begin_bridged();
    let (span, all_in) = (info_span!("shared"), Barrier::new(4));
    let dispatch = dispatcher::get_default(Dispatch::clone);
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                let _default = dispatcher::set_default(&dispatch);
                span.in_scope(|| {
                    all_in.wait();
                    info!("here");
                    drop(info_span!("part"));
                });
                assert_eq!(trace::trace_id(), None);
            });
        }
    });
    drop(span);
    assert_eq!(test.tree().await, format!("internal shared{}", "\n  internal part".repeat(4)));
    assert_eq!(events(&named(&test, "shared").await), ["here"; 4]);
}

#[tokio::test]
async fn whatever_the_order_of_entries_and_exits_the_latest_span_still_entered_is_current() {
    let (test, _bridge) = begin_bridged();
    let mut random = Xoshiro256PlusPlus::seed_from_u64(7);
    let current = || Context::current().span_id();
    let spans: [_; 4] = std::array::from_fn(|_| info_span!("span"));
    let ids = spans.each_ref().map(|span| span.in_scope(current));
    let mut entered = Vec::new();
    for _ in 0..2000 {
        let which = random.random_range(0..4);
        match entered.iter().rposition(|&(index, _)| index == which) {
            Some(place) if random.random_bool(0.6) => drop(entered.remove(place)),
            _ => entered.push((which, spans[which].enter())),
        }
        assert_eq!(current(), entered.last().and_then(|&(index, _)| ids[index]));
    }
    drop(entered);
    drop(spans);
    assert_eq!((current(), test.spans().await.len()), (None, 4));
}

#[tokio::test]
async fn an_exit_in_another_scope_than_its_entry_leaves_nothing_behind() {
    let (test, _bridge) = begin_bridged();
    let span = info_span!("span");
    let outside = span.enter();
    trace::span("left inside").scope(|| drop(outside));
    assert_eq!(trace::trace_id(), None);

    let inside = trace::span("entered inside").scope(|| span.enter());
    assert_eq!(trace::trace_id(), None);
    drop(inside);
    span.in_scope(|| drop(trace::span("again")));
    drop(span);
    assert_eq!(
        test.tree().await,
        "internal span\n  internal left inside\n  internal again\ninternal entered inside"
    );
}

#[tokio::test]
async fn a_guard_held_across_an_await_stays_with_its_own_call() {
    let (test, _bridge) = begin_bridged();
    let entered = Count::new();
    let client: LabClient = spanwire::local(lab().on_one(move |request| async move {
        let span = info_span!("held");
        let _guard = span.enter();
        entered.add();
        entered.reaches(2).await;
        drop(info_span!("after"));
        Ok(request)
    }));
    join_all([client.one(note(1)), client.one(note(2))]).await;
    let one = "client lab.Lab/One\n  server lab.Lab/One\n    internal held\n      internal after";
    assert_eq!(test.tree().await, [one; 2].join("\n"));
}

#[tokio::test]
async fn errors_and_panics_fail_a_span() {
    #[instrument(err)]
    fn charge() -> Result<(), &'static str> {
        Err("declined")
    }

    #[instrument]
    async fn explode() {
        std::panic::resume_unwind(Box::new(()));
    }

    let (test, _bridge) = begin_bridged();
    let task = info_span!("order").in_scope(|| {
        charge().unwrap_err();
        warn!("only a warning");
        tokio::spawn(explode().instrument(info_span!("task")))
    });
    task.await.unwrap_err();
    assert_eq!(
        test.tree().await,
        "\
internal order
  internal charge error: declined
  internal task error: panicked
    internal explode error: panicked"
    );
}

#[tokio::test]
async fn debug_spans_stay_out_without_silencing_other_layers_or_breaking_the_trace() {
    let (test, log) = (begin(), Log::default());
    let logs =
        fmt::layer().without_time().with_ansi(false).with_target(false).with_writer(log.writer());
    let _bridge = install(registry().with(layer()).with(logs.with_filter(LevelFilter::DEBUG)));
    let task = info_span!("request").in_scope(|| {
        let detail = debug_span!("detail").entered();
        tracing::debug!("quiet");
        info!("loud");
        drop(info_span!(parent: &detail, "explicit"));
        tokio::spawn(async { drop(info_span!("spawned")) }.in_current_span())
    });
    task.await.unwrap();
    assert_eq!(test.tree().await, "internal request\n  internal explicit\n  internal spawned");
    assert_eq!(events(&named(&test, "request").await), ["loud"]);
    assert_eq!(log.take(), ["DEBUG request:detail: quiet\n", " INFO request:detail: loud\n"]);
}

#[tokio::test]
async fn a_layer_with_no_filter_sees_everything_on_either_side_of_this_one() {
    use tracing::Subscriber;

    let (_test, log) = (begin(), Log::default());
    let inside = registry().with(layer()).with(fmt::layer().with_writer(log.writer()));
    let outside = registry().with(fmt::layer().with_writer(log.writer())).with(layer());
    assert_eq!([inside.max_level_hint(), outside.max_level_hint()], [None; 2]);
    assert_eq!(registry().with(layer()).max_level_hint(), Some(LevelFilter::INFO));
    for dispatch in [Dispatch::new(inside), Dispatch::new(outside)] {
        dispatcher::with_default(&dispatch, || tracing::trace!("faint"));
    }
    assert_eq!(log.take().len(), 2);
}

#[test]
fn a_downcast_finds_the_layer_as_itself_and_its_neighbours_as_themselves() {
    fn hint<L: tracing_subscriber::Layer<tracing_subscriber::Registry> + Send + Sync>(
        layer: L,
    ) -> Option<LevelFilter> {
        let dispatch = Dispatch::new(registry().with(layer).with(LevelFilter::WARN));
        assert_eq!(dispatch.downcast_ref(), Some(&LevelFilter::WARN));
        assert_eq!(dispatch.downcast_ref::<Targets>(), None);
        dispatch.downcast_ref::<L>()?.max_level_hint()
    }
    let targets = Targets::new().with_target("shop", Level::DEBUG);
    assert_eq!(hint(Builder::new().targets(targets).build()), Some(LevelFilter::DEBUG));
}

#[tokio::test]
async fn chosen_debug_spans_join_a_trace_and_never_start_one() {
    let targets = Targets::new().with_default(Level::INFO).with_target("mine", Level::DEBUG);
    let (test, _bridge) =
        (begin(), install(registry().with(Builder::new().targets(targets).build())));
    let both = || drop((debug_span!(target: "mine", "mine"), debug_span!(target: "h2", "theirs")));
    both();
    info_span!("request").in_scope(both);
    assert_eq!(test.tree().await, "internal request\n  internal mine");
}

#[tokio::test]
async fn a_recursive_function_nests() {
    #[instrument]
    fn descend(levels: usize) {
        if levels > 1 {
            descend(levels - 1);
        }
    }

    let (test, _bridge) = begin_bridged();
    descend(200);
    let lines: Vec<_> = (0..200).map(|depth| "  ".repeat(depth) + "internal descend").collect();
    assert_eq!(test.tree().await, lines.join("\n"));
}

#[tokio::test]
async fn a_test_recorder_started_inside_a_span_gets_the_tests_spans() {
    let (_outer, _bridge) = begin_bridged();
    let _harness = info_span!("harness").entered();
    let test = begin();
    drop(info_span!("mine"));
    assert_eq!(test.tree().await, "internal mine");
}
