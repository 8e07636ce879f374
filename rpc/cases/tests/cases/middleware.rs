//! Middleware on clients and servers.

use std::sync::{Arc, Mutex};

use spanwire::{ClientCall, Next, Reply, ServerCall};

use crate::support::*;

#[derive(Clone)]
struct User(String);

async fn authenticate(call: ServerCall, next: Next<ServerCall>) -> Result<Reply, Status> {
    tokio::task::yield_now().await;
    let name = call.metadata().get("user").ok_or_else(|| Status::unauthenticated("who?"))?;
    call.insert(User(name.into()));
    next.run(call).await
}

#[tokio::test]
async fn a_client_adds_credentials_and_a_server_hands_the_user_to_the_handler() {
    let _test = begin();
    let whoami = lab().on_one(async |_| Ok(text(spanwire::call().get::<User>().unwrap().0)));
    let channel = server(whoami).middleware(authenticate).local().map(on_wire).unwrap();
    let channel = channel.middleware(|mut call: ClientCall, next| async move {
        tokio::task::yield_now().await;
        call.metadata_mut().insert("user", "admin");
        next.run(call).await
    });
    let client: LabClient = channel.connect().unwrap();
    assert_eq!(client.one(note(0)).metadata("user", "replaced").await, Ok(text("admin")));
    assert_eq!(collect(client.down(note(2)).await.unwrap()).await, (vec![0, 1], Ok(())));
    assert_eq!(client.up(stream::iter([1, 2].map(note))).await, Ok(note(3)));
}

#[tokio::test]
async fn a_server_rejects_every_kind_of_call_and_the_spans_show_it() {
    let (test, client) = (begin(), in_memory(server(lab()).middleware(authenticate)));
    assert_eq!(error(client.one(note(0)).await), "UNAUTHENTICATED: who?");
    assert_eq!(
        test.tree().await,
        "client lab.Lab/One error: who?\n  server lab.Lab/One error: who?"
    );
    assert_eq!(code(client.down(note(1)).await), Code::Unauthenticated);
    assert_eq!(code(client.up(stream::pending()).await), Code::Unauthenticated);
    let both = async { client.both(stream::pending()).await?.recv().await };
    assert_eq!(code(both.await), Code::Unauthenticated);
}

#[tokio::test(start_paused = true)]
async fn the_first_added_is_outermost_and_a_clients_runs_once_for_all_attempts() {
    let (_test, log) = (begin(), Arc::new(Mutex::new(Vec::new())));
    fn logged<C>(
        name: &'static str,
        log: &Arc<Mutex<Vec<String>>>,
    ) -> impl Fn(C, Next<C>) -> futures_util::future::BoxFuture<'static, Result<Reply, Status>> + use<C>
    where
        C: Send + 'static,
    {
        let log = log.clone();
        move |call, next| {
            let log = log.clone();
            Box::pin(async move {
                log.lock().unwrap().push(format!("<{name}"));
                let result = next.run(call).await;
                let code = result.as_ref().map_or_else(Status::code, |_| Code::Ok);
                log.lock().unwrap().push(format!("{code}>"));
                result
            })
        }
    }
    let runs = Count::new();
    let server = server(lab().on_one(move |request| async move {
        if runs.add() == 1 { Err(Status::unavailable("")) } else { Ok(request) }
    }));
    let channel = server.middleware(logged("c", &log)).middleware(logged("d", &log)).local();
    let channel = channel.unwrap().middleware(logged("a", &log)).middleware(logged("b", &log));
    channel.connect::<LabClient>().unwrap().get(note(0)).await.unwrap();
    assert_eq!(
        log.lock().unwrap().join(" "),
        "<a <b <c <d UNAVAILABLE> UNAVAILABLE> <c <d OK> OK> OK> OK>"
    );
}

#[tokio::test(start_paused = true)]
async fn a_clients_middleware_can_reject_and_cannot_outlast_the_deadline() {
    let test = begin();
    let channel =
        server(lab()).local().map(on_wire).unwrap().middleware(|call: ClientCall, _| async move {
            match call.method() {
                "lab.Lab/One" => Err(Status::permission_denied("not that")),
                _ => pending().await,
            }
        });
    let client: LabClient = channel.connect().unwrap();
    assert_eq!(error(client.one(note(0)).await), "PERMISSION_DENIED: not that");
    assert_eq!(
        error(client.get(note(0)).await),
        "DEADLINE_EXCEEDED: the deadline passed in the client's middleware"
    );
    assert_eq!(test.tree().await, "");
}

#[tokio::test]
async fn a_servers_middleware_runs_in_the_calls_span_and_its_panic_is_contained() {
    let test = begin();
    let client = in_memory(server(lab()).middleware(|call: ServerCall, next| async move {
        trace::span("check").scope(|| assert!(call.metadata().is_empty(), "on purpose"));
        next.run(call).await
    }));
    client.one(note(0)).await.unwrap();
    assert_eq!(test.tree().await, "client lab.Lab/One\n  server lab.Lab/One\n    internal check");
    assert_eq!(code(client.one(note(0)).metadata("a", "").await), Code::Internal);
    client.one(note(0)).await.unwrap();
}
