//! No call holds up another on its connection. Each test hangs if one does.

use std::sync::{Arc, Barrier};

use crate::support::*;

/// Handlers that block their thread at `barrier`: at once for 1, and after an await for 2.
fn blocking(barrier: &Arc<Barrier>, entered: Count) -> Handlers {
    let barrier = barrier.clone();
    lab().on_one(move |request| {
        let barrier = barrier.clone();
        async move {
            if request.n == 2 {
                sleep(MS).await;
            }
            if request.n > 0 {
                entered.add();
                barrier.wait();
            }
            Ok(request)
        }
    })
}

/// A server runs a method differently once it has seen it to be quick.
async fn quick_calls(client: &LabClient, count: usize) {
    for reply in join_all((0..count).map(|_| client.one(note(0)))).await {
        reply.unwrap();
    }
}

#[tokio::test]
async fn a_handler_that_blocks_its_thread_holds_up_no_other_call() {
    let (_test, workers) = (begin(), Workers::new(2));
    for (warm_up, when) in [(0, 1), (0, 2), (100, 1), (100, 2)].repeat(5) {
        let (barrier, entered) = (Arc::new(Barrier::new(2)), Count::new());
        let served = workers.start(server(blocking(&barrier, entered)).untraced()).await;
        let client: LabClient = served.channel().untraced().connect().unwrap();
        quick_calls(&client, warm_up).await;
        let others = async {
            // Some leave in the same batch as the call that blocks, and some after it has.
            quick_calls(&client, 50).await;
            entered.reaches(1).await;
            quick_calls(&client, 50).await;
            assert!(client.one(sized(MIB)).await == Ok(sized(MIB)));
            barrier.wait();
        };
        tokio::join!(client.one(note(when)), others).0.unwrap();
    }
}

#[tokio::test]
async fn a_handler_that_usually_waits_holds_up_no_other_call_when_it_blocks() {
    let (_test, workers) = (begin(), Workers::new(2));
    for _ in 0..10 {
        let (barrier, entered) = (&*Box::leak(Box::new(Barrier::new(2))), Count::new());
        let handlers = lab().on_one(move |request| async move {
            if request.n == 1 {
                entered.add();
                barrier.wait();
            }
            sleep(MS).await;
            Ok(request)
        });
        let served = workers.start(server(handlers).untraced()).await;
        let client: LabClient = served.channel().untraced().connect().unwrap();
        quick_calls(&client, 100).await;
        let others = async {
            quick_calls(&client, 50).await;
            entered.reaches(1).await;
            quick_calls(&client, 50).await;
            barrier.wait();
        };
        tokio::join!(client.one(note(1)), others).0.unwrap();
    }
}

#[tokio::test]
async fn handlers_that_compute_use_every_worker_over_one_connection() {
    let (_test, workers) = (begin(), Workers::new(4));
    for (warm_up, when) in [(0, 1), (0, 2), (100, 1), (100, 2)].repeat(2) {
        let handlers = blocking(&Arc::new(Barrier::new(4)), Count::new());
        let served = workers.start(server(handlers).untraced()).await;
        let client: LabClient = served.channel().untraced().connect().unwrap();
        quick_calls(&client, warm_up).await;
        for _ in 0..5 {
            for reply in join_all((0..4).map(|_| client.one(note(when)))).await {
                reply.unwrap();
            }
        }
    }
}

#[tokio::test]
async fn streams_that_are_always_ready_leave_room_for_other_calls_on_one_thread() {
    let (_test, [made, sent]) = (begin(), Count::many());
    let handlers =
        lab().on_down(move |item| async move { Ok(Streaming::new(endless(item, made).map(Ok))) });
    let served = serve(handlers).await;
    let channel = served.channel().stream_window(16 * KIB);
    let client: LabClient = channel.connect().unwrap();
    tokio::spawn(client.down(sized(500)).await.unwrap().count());
    tokio::spawn(client.up(endless(sized(500), sent)));
    made.reaches(1000).await;
    sent.reaches(1000).await;
    for n in 0..20 {
        assert_eq!(client.one(note(n)).await, Ok(note(n)));
    }
}

#[tokio::test]
async fn block_in_place_on_a_single_worker_holds_up_no_other_call() {
    let (_test, workers, entered) = (begin(), Workers::new(1), Count::new());
    let barrier = &*Box::leak(Box::new(Barrier::new(2)));
    let handlers = lab().on_one(move |request| async move {
        if request.n == 1 {
            entered.add();
            tokio::task::block_in_place(|| barrier.wait());
        }
        Ok(request)
    });
    let served = workers.start(server(handlers).untraced()).await;
    let client: LabClient = served.channel().untraced().connect().unwrap();
    quick_calls(&client, 100).await;
    let others = async {
        entered.reaches(1).await;
        quick_calls(&client, 50).await;
        barrier.wait();
    };
    tokio::join!(client.one(note(1)), others).0.unwrap();
}
