//! Unary calls: their spans, statuses and metadata.

use spanwire::prost_types::Timestamp;
use spanwire_cases::shop;

use crate::support::*;

struct Shop(shop::PaymentsClient);

impl shop::Checkout for Shop {
    async fn place_order(&self, order: shop::Order) -> Result<shop::Receipt, Status> {
        self.0.charge(shop::Charge { cents: order.cents }).await
    }
}

struct Bank;

impl shop::Payments for Bank {
    async fn charge(&self, charge: shop::Charge) -> Result<shop::Receipt, Status> {
        Ok(shop::Receipt { id: charge.cents + 1 })
    }
}

#[tokio::test]
async fn a_call_made_by_a_handler_joins_its_trace() {
    let test = begin();
    let bank = start(Server::new().service(shop::PaymentsServer::new(Bank))).await;
    let shop = Shop(connect(&bank.address).unwrap());
    let shop = start(Server::new().service(shop::CheckoutServer::new(shop))).await;
    let client: shop::CheckoutClient = connect(&shop.address).unwrap();
    assert_eq!(client.place_order(shop::Order { cents: 6 }).await.unwrap().id, 7);
    assert_eq!(
        test.tree().await,
        "\
client shop.Checkout/PlaceOrder
  server shop.Checkout/PlaceOrder
    client shop.Payments/Charge
      server shop.Payments/Charge"
    );
}

#[tokio::test]
async fn spans_say_who_how_much_and_how_it_ended_and_hold_no_payload() {
    let test = begin();
    let served = serve(lab().on_one(async |_| Ok(sized(300)))).await;
    served.client().one(text("a secret")).metadata("token", "a secret").await.unwrap();
    let [client, server] = &test.spans().await[..] else { panic!("expected two spans") };
    for span in [client, server] {
        let keys = [
            keys::RPC_SYSTEM,
            keys::RPC_METHOD,
            keys::RPC_STATUS,
            keys::REQUEST_SIZE,
            keys::RESPONSE_SIZE,
            keys::PEER_ADDRESS,
            keys::ENCRYPTED,
        ];
        let values = keys.map(|key| attribute(span, key)).join(" ");
        let (wire, peer) =
            if over_grpc() { ("grpc", "-") } else { ("spanwire", trace::service_name()) };
        assert_eq!(values, format!("{wire} lab.Lab/One OK 10 300 127.0.0.1 false"));
        assert_eq!(attribute(span, keys::PEER_SERVICE), peer);
        assert!(!format!("{span:?}").contains("secret"));
    }
    assert_eq!(format!("127.0.0.1:{}", attribute(client, keys::PEER_PORT)), served.address);
    assert!(server.attribute(keys::WAIT).unwrap().as_int().unwrap() <= server.duration as i64);
    assert!([client.start, server.start, server.end(), client.end()].is_sorted());
}

#[tokio::test]
async fn two_calls_on_one_connection_are_two_traces_recorded_while_it_lives() {
    let test = begin();
    let served = serve(lab()).await;
    let (client, call) = (served.client(), "client lab.Lab/One\n  server lab.Lab/One");
    client.one(note(1)).await.unwrap();
    assert_eq!(test.tree().await, call);
    client.one(note(2)).await.unwrap();
    assert_eq!(test.tree().await, format!("{call}\n{call}"));
    let servers = spans_of(&test, SpanKind::Server).await;
    assert_ne!(servers[0].trace_id, servers[1].trace_id);
    assert_eq!(attribute(&servers[0], keys::PEER_PORT), attribute(&servers[1], keys::PEER_PORT));
}

#[tokio::test]
async fn services_share_a_server_and_a_channel_and_an_unknown_one_fails_alone() {
    let _test = begin();
    let served = start(server(lab()).service(shop::PaymentsServer::new(Bank))).await;
    let channel: Channel = served.channel().connect().unwrap();
    assert_eq!(
        error(shop::LedgerClient::from(channel.clone()).find(shop::Receipt { id: 1 }).await),
        "UNIMPLEMENTED: the server has no service \"shop.Ledger\""
    );
    assert_eq!(LabClient::from(channel.clone()).one(note(1)).await, Ok(note(1)));
    let receipt = shop::PaymentsClient::from(channel).charge(shop::Charge { cents: 1 }).await;
    assert_eq!(receipt.unwrap().id, 2);
}

#[tokio::test]
async fn messages_on_both_sides_of_each_framing_threshold_arrive_intact() {
    let _test = begin();
    let served = serve(lab()).await;
    let client = served.client();
    let edges = [KIB, 8 * KIB, 32 * KIB, 64 * KIB, 256 * KIB, 512 * KIB];
    for size in edges.into_iter().flat_map(|edge| edge - 1..=edge + 1).chain([0, 3, 8 * MIB]) {
        assert!(client.one(sized(size)).await.unwrap() == sized(size), "{size}");
    }
}

#[tokio::test]
async fn every_code_arrives_with_the_same_text() {
    let _test = begin();
    let fail = async |asked: Note| Err(Status::new(Code::from_number(asked.n as u32), asked.text));
    let served = serve(lab().on_one(fail)).await;
    let (client, message) = (served.client(), "\t\n100% sure %20\r\nwith ☺ and 😈\0 ");
    for n in 1..=16 {
        let status = client.one(Note { n, ..text(message) }).await.unwrap_err();
        assert_eq!((status.code() as u64, status.message()), (n, message));
    }
    let long = client.one(Note { n: 5, ..text("€".repeat(30_000)) }).await.unwrap_err();
    assert_eq!(long.message(), "€".repeat(8 * KIB / 3));
}

#[tokio::test]
async fn details_follow_a_status_up_the_tree_unless_they_are_too_large() {
    let _test = begin();
    let fail = async |asked: Note| Err(Status::not_found("gone").with_detail(&asked));
    let client = local(relay(local(lab().on_one(fail))));
    let status = client.one(note(7)).await.unwrap_err();
    assert_eq!((status.detail(), status.detail::<Timestamp>()), (Some(note(7)), None));
    assert_eq!(
        error(client.one(sized(100 * KIB)).await),
        "NOT_FOUND: gone (details of 100.1 KiB exceed the 32 KiB limit: left out)"
    );
}

#[tokio::test]
async fn a_panic_in_a_child_span_fails_both_spans_and_that_call_alone() {
    let test = begin();
    let [entered, release] = Count::many();
    let served = serve(lab().on_one(move |request| async move {
        if request.n == 0 {
            trace::span("parse").scope(|| panic!("on purpose"));
        }
        entered.add();
        release.reaches(1).await;
        Ok(request)
    }))
    .await;
    let client = served.client();
    let other = tokio::spawn(client.get(note(1)));
    entered.reaches(1).await;
    assert_eq!(error(client.one(note(0)).await), "INTERNAL: the handler panicked");
    release.add();
    assert_eq!(other.await.unwrap(), Ok(note(1)));
    assert_eq!(
        test.tree().await,
        "\
client lab.Lab/Get
  server lab.Lab/Get
client lab.Lab/One error: the handler panicked
  server lab.Lab/One error: the handler panicked: on purpose
    internal parse error: panicked"
    );
}

#[tokio::test]
async fn metadata_goes_both_ways_and_no_further() {
    let _test = begin();
    let back = local(lab().on_one(async |request| {
        assert!(spanwire::call().metadata().is_empty());
        spanwire::call().reply_metadata("from", "back");
        if request.n == 0 { Ok(request) } else { Err(Status::aborted("no")) }
    }));
    let front = local(lab().on_one(move |request| {
        let call = spanwire::call();
        call.metadata().iter().for_each(|(key, value)| call.reply_metadata(key, value));
        back.one(request)
    }));
    let call = |n| front.one(note(n)).metadata("Tag-bin", "a").metadata("tag-bin", [0xff, 0]);
    let (_, replied) = call(0).with_metadata().await.unwrap();
    assert_eq!(
        replied.iter().collect::<Vec<_>>(),
        [("tag-bin", &b"a"[..]), ("tag-bin", &[0xff, 0])]
    );
    assert_eq!(replied.get("TAG-BIN"), Some("a"));
    assert!(call(1).await.unwrap_err().metadata().iter().eq(replied.iter()));
}

#[tokio::test]
async fn bad_metadata_fails_its_call_and_is_named() {
    let _test = begin();
    let client = local(lab().on_one(async |request| {
        spanwire::call().reply_metadata("a", vec![b'a'; request.n as usize]);
        Ok(request)
    }));
    let most = 16 * KIB - 33;
    client.one(note(most as u64)).metadata("a", vec![b'a'; most]).await.unwrap();
    assert_eq!(
        error(client.one(note(0)).metadata("a", vec![b'a'; most + 1]).await),
        "RESOURCE_EXHAUSTED: metadata of 16.1 KiB exceeds the 16 KiB limit; \
         put large values in the message"
    );
    let reply = error(client.one(note(most as u64 + 1)).await);
    assert_has(&reply, "INTERNAL: the reply's metadata of 16.1 KiB exceeds");
    let key = error(client.one(note(0)).metadata("a b", "").await);
    assert_has(&key, "INVALID_ARGUMENT: \"a b\" is not a metadata key");
}

#[tokio::test]
async fn a_handler_knows_its_call_across_awaits_and_a_spawned_task_does_not() {
    let _test = begin();
    let served = serve(lab().on_one(async |_| {
        assert_eq!(spanwire::spawn(async { spanwire::call().method() }).await.unwrap(), "");
        let call = spanwire::call();
        let peer = call.peer().unwrap();
        assert!(peer.address().to_string().starts_with("127.0.0.1:"));
        assert_eq!(peer.service(), if over_grpc() { "" } else { trace::service_name() });
        assert_eq!((peer.identity(), peer.is_encrypted()), (None, false));
        Ok(text(call.method()))
    }))
    .await;
    assert_eq!(served.client().get(note(0)).await, Ok(text("lab.Lab/Get")));
    assert!(spanwire::call().peer().is_none());
}

#[tokio::test]
async fn an_untraced_hop_records_nothing_and_passes_the_trace_on() {
    let test = begin();
    let middle = server(relay(local(lab()))).untraced();
    let client: LabClient = middle.local().map(on_wire).unwrap().untraced().connect().unwrap();
    trace::span("root").scope(async { client.one(note(0)).await }).await.unwrap();
    assert_eq!(test.tree().await, "internal root\n  client lab.Lab/One\n    server lab.Lab/One");
}

#[test]
fn the_guide_shows_the_proto_that_its_rust_is_compiled_against() {
    let proto = include_str!("../../proto/shop.proto");
    assert!(include_str!("../../../../docs/services.md").contains(proto));
}

#[tokio::test]
async fn trailers_wait_for_the_end_and_are_told_apart() {
    let (_test, release) = (begin(), Count::new());
    let add = || {
        spanwire::call().reply_trailer("last", "2");
        spanwire::call().reply_metadata("first", "1");
    };
    let client = local(lab().on_one(move |request| async move { Ok((add(), request).1) }).on_both(
        move |_| async move {
            add();
            Ok(Streaming::produce(move |_| async move {
                release.reaches(1).await;
                Ok(())
            }))
        },
    ));
    let (_, metadata) = client.one(note(0)).with_metadata().await.unwrap();
    assert_eq!((metadata.get("first"), metadata.get("last")), (Some("1"), Some("2")));
    assert_eq!(format!("{:?}", metadata.trailers()), r#"["last"]"#);
    let (mut replies, early) = client.both(stream::empty()).with_metadata().await.unwrap();
    assert_eq!(early.get("last"), None);
    release.add();
    assert_eq!(replies.recv().await, Ok(None));
    assert_eq!(format!("{:?}", replies.metadata()), r#"["first", "last"]"#);
    assert_eq!(replies.metadata().trailers(), metadata.trailers());
}
